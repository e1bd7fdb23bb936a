"""The reasons that a job waits for. Most need a newer Slurm, or accounting, so squeue is faked."""

import subprocess
from types import SimpleNamespace

import pytest

from pipelines._errors import CleanmixError
from pipelines._runtime import slurm
from support.tasks import Square

HOUR = 3600


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Follows one job, whose reason is a function of the seconds that it has waited."""
    clock = SimpleNamespace(now=1.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(slurm, "time", clock)

    def follow(reason_at, enforced="associations,limits"):
        def call(program, *_):
            if program == "scontrol":
                answer = f"AccountingStorageEnforce = {enforced}\nAuthType = auth/munge\n"
            elif clock.now < HOUR:
                answer = f"0|PENDING|{reason_at(clock.now)}\n"
            else:
                slurm.append_outcome(results, slurm.Outcome(0, 4))
                answer = "0|COMPLETED|None\n"
            return subprocess.CompletedProcess((), 0, answer)

        monkeypatch.setattr(slurm, "_call", call)
        results, found = slurm.results_file(tmp_path, 0), {}
        results.touch()
        slurm._follow([slurm._Job("7", tmp_path, 0, [(Square(2), found.__setitem__)])], tmp_path)
        return found == {Square(2): 4}

    follow.clock = clock
    return follow


@pytest.mark.parametrize(
    "reason",
    [
        *("QOSMinCpuNotSatisfied", "QOSMinGRES", "QOSMaxMemoryPerNode", "AssocMaxCpuPerNode"),
        *("MaxMemPerLimit", "QOSMaxWallDurationPerJobLimit"),
    ],
)
def test_a_job_that_can_never_start_stops_the_run_at_once(queue, reason):
    with pytest.raises(CleanmixError, match=f"can never start: {reason}"):
        queue(lambda _: reason)
    assert queue.clock.now < 2


@pytest.mark.parametrize(
    "reason", ["Priority", "QOSMaxNodePerUserLimit", "AssocGrpCpuLimit", "MaxMemoryPerAccount"]
)
def test_a_job_that_waits_for_others_is_waited_for(queue, reason):
    assert queue(lambda _: reason)


def test_an_invalid_account_that_comes_and_goes_is_waited_for(queue):
    assert queue(lambda now: "InvalidAccount" if now % 300 < 240 else "Priority")


def test_no_account_is_invalid_on_a_cluster_that_checks_none(queue):
    assert queue(lambda _: "InvalidAccount", enforced="none")


@pytest.mark.parametrize(
    ("reason", "enforced"), [("InvalidAccount", "qos"), ("InvalidQOS", "none")]
)
def test_what_stays_invalid_for_five_minutes_stops_the_run(queue, reason, enforced):
    with pytest.raises(CleanmixError, match=f"can never start: {reason}"):
        queue(lambda _: reason, enforced)
    assert 300 < queue.clock.now < 320
