import os
import signal
import subprocess
import sys

import psutil
import pytest

from pipelines._errors import CleanmixError
from pipelines._runtime.workers import open_workers
from support.processes import finish, members, started, until
from support.tasks import Die, Fail, Sleep, Square, Threads

# With so many, the caller runs no task itself. Only as many start as there are tasks.
MANY = 5

pytestmark = pytest.mark.slow


def results(workers, tasks):
    found = {}
    workers.submit(tasks, found.__setitem__)
    workers.wait()
    return found


def sleepers(folder):
    return [int(path.stem) for path in folder.glob("*.pid")]


@pytest.mark.parametrize("count", [1, 2, MANY])
def test_every_launch_runs_whole_on_the_same_quiet_single_threads(count, tmp_path, capfd):
    logs = tmp_path / "a [b]::c*"
    pids = set()
    with open_workers(count, logs) as workers:
        for numbers in (range(30), range(30), range(20, 23)) if count < MANY else [range(2)] * 3:
            found = results(workers, [Square(n) for n in numbers])
            assert {task.number: value[0] for task, value in found.items()} == {
                n: n * n for n in numbers
            }
            pids |= {pid for _, pid in found.values()}
        assert list(results(workers, [Threads()]).values()) == [1]
    assert len(pids) <= count
    assert (os.getpid() in pids, pids != {os.getpid()}) == (count < MANY, count > 1)
    assert capfd.readouterr() == ("", "")
    assert set(tmp_path.rglob("*")) <= {logs}


@pytest.mark.parametrize("count", [1, 2])
def test_a_result_may_launch_more_work(count, tmp_path):
    seen = []

    def done(task, result):
        seen.append(result[0])
        if task.number < 4:
            workers.submit([Square(task.number + 1)], done)

    with open_workers(count, tmp_path) as workers:
        workers.submit([Square(1)], done)
        workers.wait()
    assert seen == [1, 4, 9, 16]


@pytest.mark.parametrize("count", [1, MANY])
def test_a_users_error_arrives_as_itself_and_stops_the_rest(count, tmp_path, capfd):
    with open_workers(count, tmp_path / "logs") as workers:
        with pytest.raises(CleanmixError, match=r"^web\.jsonl, row 7: no text$"):
            results(workers, [Fail(), Sleep(tmp_path)])
        assert not any(map(psutil.pid_exists, sleepers(tmp_path)))
    assert capfd.readouterr() == ("", "")


def test_a_dead_worker_is_an_error_that_names_its_task(tmp_path):
    with open_workers(MANY, tmp_path / "logs") as workers, pytest.raises(CleanmixError) as caught:
        results(workers, [Sleep(tmp_path), Die(after=tmp_path)])
    assert "A worker died (SIGKILL) while working on a fatal unit." in str(caught.value)
    assert not any(map(psutil.pid_exists, sleepers(tmp_path)))


def test_a_death_is_noticed_while_the_caller_is_at_work_too(tmp_path):
    with open_workers(2, tmp_path) as workers, pytest.raises(CleanmixError, match="a fatal unit"):
        results(workers, [Die(), *map(Square, range(50))])


def test_a_worker_that_dies_between_launches_is_an_error(tmp_path):
    with open_workers(2, tmp_path) as workers:
        ((_, pid),) = results(workers, [Square(1)]).values()
        os.kill(pid, signal.SIGKILL)
        until(lambda: not psutil.pid_exists(pid))
        with pytest.raises(CleanmixError, match=r"A worker died \(SIGKILL\)\. "):
            results(workers, [Square(2), Square(3)])


def test_no_more_processes_start_than_there_are_tasks(tmp_path):
    before = set(psutil.Process().children())
    with open_workers(64, tmp_path) as workers:
        results(workers, [Square(1), Square(2)])
        new = set(psutil.Process().children()) - before
        assert sum("--process-name" in each.cmdline() for each in new) == 2


@pytest.mark.parametrize("count", [0, -1])
def test_a_count_below_one_is_refused(count, tmp_path):
    with pytest.raises(CleanmixError, match="1 or more"), open_workers(count, tmp_path):
        pass


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_opening_imports_nothing_heavy_and_writes_nothing(tmp_path):
    code = f"""
import pathlib, sys
from pipelines._runtime.workers import open_workers
with open_workers(None, pathlib.Path({str(tmp_path / "logs")!r})) as workers:
    workers.submit([], print)
    workers.wait()
print(sorted({{"datatrove", "numpy", "pyarrow"}} & set(sys.modules)))
"""
    assert python(code) == "[]"
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_count_follows_affinity():
    code = """
import os, pathlib
from pipelines._runtime.workers import open_workers
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with open_workers(None, pathlib.Path("logs")) as workers:
    print(workers.count)
"""
    assert python(code) == "1"


UNGUARDED_SCRIPT = """
import sys
from pathlib import Path
from pipelines._runtime.workers import open_workers
from support.tasks import Sleep
try:
    with open_workers(2, Path("logs")) as workers:
        workers.submit([Sleep(Path.cwd())] * 4, print)
        workers.wait()
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize(
    ("send", "number", "status", "early"),
    [
        (os.killpg, signal.SIGINT, 130, False),
        (os.killpg, signal.SIGINT, 130, True),
        (os.kill, signal.SIGTERM, 143, False),
        (os.kill, signal.SIGKILL, -9, False),
        (os.kill, signal.SIGKILL, -9, True),
    ],
)
def test_a_stopped_parent_leaves_no_process_and_no_noise(send, number, status, early, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with started([sys.executable, "script.py"], tmp_path) as process:
        # Early means during the workers' imports: the parent, two helpers and a worker exist.
        until(lambda: len(members(process)) == 4 if early else len(sleepers(tmp_path)) == 2)
        send(process.pid, number)
        code, errors = finish(process)
    assert code == status
    assert errors == "" or (early and number == signal.SIGKILL)


def test_python_files_in_the_current_folder_are_not_run(tmp_path):
    for name in ("loky", "multiprocessing", "psutil"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close()")
    script = tmp_path / "bin" / "script.py"
    script.parent.mkdir()
    script.write_text(UNGUARDED_SCRIPT)
    with started([sys.executable, script], tmp_path) as process:
        until(lambda: len(sleepers(tmp_path)) == 2 or process.poll() is not None)
    assert len(sleepers(tmp_path)) == 2
    assert not (tmp_path / "ran").exists()
