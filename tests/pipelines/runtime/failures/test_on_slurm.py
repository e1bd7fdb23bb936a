"""The real command on a real Slurm of one node."""

import os
import signal

import pytest

from support.processes import finish, started, until
from support.slurm import cluster, live_jobs


@pytest.mark.slow
def test_a_stopped_run_on_slurm_goes_on_to_the_bytes_of_a_local_run(trial, monkeypatch):
    options = ["--executor", "slurm", "--partition", "brief", "--time", "5", "--memory", "2G"]
    command, folder = trial.command(*options, "--workers", 2), trial.project.folder
    with cluster() as configuration:
        monkeypatch.setenv("SLURM_CONF", str(configuration))
        with started(command, folder) as process:
            until(trial.finished_units)
            os.killpg(process.pid, signal.SIGINT)
            assert finish(process)[0] == 130
        assert live_jobs() == []
        trial.check_that_nothing_only_looks_finished()
        before = trial.finished_units()
        with started(command, folder) as process:
            status, errors = finish(process)
    assert status == 0, errors
    assert "Slurm job " in errors
    assert "Writing second" in errors
    assert trial.finished_units().items() >= before.items()
    trial.check_the_end()
