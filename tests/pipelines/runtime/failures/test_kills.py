"""The real command, stopped just before one of its changes to the disk."""

import random
import signal

import pytest

from support.processes import finish, started

pytestmark = pytest.mark.slow


def points(seed, count, quick=1):
    """Shares of the way through a run: one from each of `count` equal stretches."""
    rng = random.Random(seed)
    chosen = [round((n + rng.random()) / count, 3) for n in range(count)]
    in_quick = rng.sample(chosen, quick)
    return [pytest.param(n, marks=() if n in in_quick else pytest.mark.slow) for n in chosen]


@pytest.fixture
def stop(trial, changes):
    def stop(point, name, target, workers):
        tripwire = f"{max(1, round(point * changes))} {name} {target}"
        trial.start_from_an_old_build()
        with started(trial.command("--workers", workers), trial.project.folder, tripwire) as run:
            status, errors = finish(run)
        assert "Traceback" not in errors
        trial.check_that_nothing_only_looks_finished()
        trial.check_a_rerun()
        return status, errors

    return stop


@pytest.mark.parametrize("point", points(1, 8))
def test_a_run_killed_at_any_point_goes_on_to_the_clean_bytes(stop, point):
    assert stop(point, "SIGKILL", "run", workers=1)[0] == -signal.SIGKILL


@pytest.mark.parametrize("point", points(2, 3))
def test_a_killed_run_takes_its_workers_with_it(stop, point):
    assert stop(point, "SIGKILL", "run", workers=2)[0] == -signal.SIGKILL


@pytest.mark.parametrize("point", points(3, 3))
def test_a_killed_worker_stops_the_run(stop, point):
    # From when the worker exists until the last mix is launched.
    status, errors = stop(0.1 + 0.6 * point, "SIGKILL", "worker", workers=2)
    assert status == 1
    assert "error: A worker died (SIGKILL)" in errors


@pytest.mark.parametrize("point", points(4, 2, quick=0))
def test_ctrl_c_stops_the_run_with_a_word_on_how_to_go_on(stop, point):
    status, errors = stop(point, "SIGINT", "group", workers=1 + (point > 0.5))
    assert status == 130
    assert errors.endswith("Stopped. Run the same command again to go on from here.\n")


@pytest.mark.parametrize(("target", "point"), [("run", 0.3), ("group", 0.7)])
def test_pre_emption_stops_the_run(stop, target, point):
    assert stop(point, "SIGTERM", target, workers=2)[0] == 143
