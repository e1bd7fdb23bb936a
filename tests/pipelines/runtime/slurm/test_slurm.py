"""Against a real Slurm of one node."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from pipelines._errors import CleanmixError
from pipelines._runtime.slurm import Slurm, _checks_accounts
from pipelines._runtime.workers import open_workers
from support.processes import finish, started, until
from support.slurm import cluster, live_jobs, slurm
from support.tasks import Die, Fail, Sleep, Square, Threads

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def one_node():
    with cluster() as configuration, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(configuration))
        yield


def results(tasks, logs, count=2, **options):
    found = {}
    with open_workers(count, logs, Slurm(**options)) as workers:
        workers.submit(tasks, found.__setitem__)
        workers.wait()
    return found


def failure(tasks, logs, **options):
    with pytest.raises(CleanmixError) as caught:
        results(tasks, logs, **options)
    assert live_jobs() == []
    return str(caught.value)


def test_tasks_run_in_jobs_with_the_options_asked_for_in_any_folder(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SQUEUE_PARTITION", "main")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "7")
    logs = tmp_path / "it's 100%a $(touch ran) [é]::"
    comment = "two words; $(touch ran)"
    options = {"partition": "brief", "time": "4", "memory": "1500M"}
    tasks = [*map(Square, range(7)), Threads()]
    found = results(tasks, logs, **options, options=(f"--comment={comment}",))
    assert [found[Square(n)][0] for n in range(7)] == [n * n for n in range(7)]
    assert len({found[Square(n)][1] for n in range(7)} - {os.getpid()}) == 2
    assert found[tasks[-1]] == 1
    asked = slurm("squeue", "-h", "-r", "-t", "all", "-p", "brief", "-o", "%l %m %k")
    assert asked.splitlines().count(f"4:00 1500M {comment}") == 2
    assert list(tmp_path.rglob("*")) == [logs]
    assert not Path("ran").exists()
    assert capfd.readouterr() == ("", "")


def test_memory_can_be_asked_for_each_cpu(tmp_path):
    found = results([Square(3)], tmp_path, options=("--mem-per-cpu=1234M",))
    assert found[Square(3)][0] == 9
    assert "1234M" in slurm("squeue", "-h", "-t", "all", "-o", "%m").split()


def test_a_cluster_without_accounting_is_known_as_one():
    assert not _checks_accounts()


def test_a_failed_task_gives_its_message_and_its_log_and_ends_the_others(tmp_path):
    message = failure([Fail(), Sleep(tmp_path)], tmp_path)
    assert message.startswith("web.jsonl, row 7: no text\n")
    log = re.search(r"Slurm job \d+_0 failed on a bad file. Its log is (.*)", message)[1]
    assert "Traceback" in Path(log).read_text()


def test_a_killed_job_is_a_failure_with_the_end_of_its_log(tmp_path):
    message = failure([Square(1), Die(), Square(2)], tmp_path, count=1)
    assert re.match(r"Slurm job \d+_0 failed \(FAILED\) before it finished a fatal unit", message)
    assert message.endswith("Working on a fatal unit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "nowhere"}, "(?s)refused.*--partition=nowhere.*invalid partition"),
        ({"memory": "9T"}, "(?s)refused.*configuration is not available"),
        ({"partition": "brief", "time": "1:00:00"}, "can never start: Partition(TimeLimit|Config)"),
        ({"partition": "lean"}, "(?s)start: (MaxMemPerLimit|PartitionConfig)|refused.*Memory"),
        ({"options": ("--no-such-option",)}, "(?s)refused.*unrecognized option"),
    ],
)
def test_a_refusal_comes_with_slurms_reason(options, message, tmp_path):
    assert re.search(message, failure([Square(1)], tmp_path, **options))


SCRIPT = """
import sys
from pathlib import Path
from pipelines._errors import CleanmixError
from pipelines._runtime.workers import open_workers
from pipelines._runtime.slurm import Slurm
from support.tasks import Sleep
try:
    with open_workers(3, Path("logs"), Slurm()) as workers:
        workers.submit([Sleep(Path.cwd())] * int(sys.argv[1]), print)
        workers.wait()
except CleanmixError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
"""


def interfere(folder, jobs, action):
    """Start sleeping jobs, of which the node has room for two, and then do something."""
    with started([sys.executable, "-c", SCRIPT, jobs], folder) as process:
        until(lambda: len(list(folder.glob("*.pid"))) == min(jobs, 2))
        action(process)
        return finish(process)


def nothing_is_left(folder):
    sleepers = [int(path.stem) for path in folder.glob("*.pid")]
    return not live_jobs() and not any(map(psutil.pid_exists, sleepers))


def test_a_cancelled_job_is_a_failure_with_its_log(tmp_path):
    status, errors = interfere(tmp_path, 1, lambda _: slurm("scancel", *live_jobs()))
    assert status == 1
    assert "was cancelled before it finished a long sleep" in errors
    assert re.search(r"0\.log, ends:\n.*CANCELLED AT", errors, re.DOTALL)


def test_a_job_out_of_time_is_a_failure_with_a_remedy(tmp_path):
    # Slurm looks for such jobs every 30 seconds.
    status, errors = interfere(
        tmp_path, 1, lambda _: slurm("scontrol", "update", f"JobId={live_jobs()[0]}", "EndTime=now")
    )
    assert status == 1
    assert "ran out of time before it finished a long sleep. Raise --time" in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_run_cancels_running_and_queued_jobs(number, tmp_path):
    assert interfere(tmp_path, 3, lambda run: os.killpg(run.pid, number)) == (128 + number, "")
    assert nothing_is_left(tmp_path)


def test_the_next_run_cancels_a_killed_runs_jobs_but_not_a_live_runs(tmp_path):
    def kill(process):
        with open_workers(1, tmp_path / "logs"):
            assert len(live_jobs()) == 1
        process.kill()

    interfere(tmp_path, 1, kill)
    assert len(live_jobs()) == 1
    with open_workers(1, tmp_path / "logs"):
        assert nothing_is_left(tmp_path)
