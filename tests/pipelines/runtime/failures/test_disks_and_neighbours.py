"""A full disk, a damaged cache, a second run, and a trainer that has the mix open."""

import os
import random
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

from shards import Feed
from support.needs import absent, needs
from support.processes import finish, started, until
from support.projects import files_of

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# The small disk ends with the command, so what is on it then is copied off.
ON_A_SMALL_DISK = """
mkdir out && mount -t tmpfs -o "$1" tmpfs out && shift || exit 99
"$@"; status=$?
cp -a out kept; exit $status
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "workers"),
    # Pages short of what a whole run leaves: in the index, the units, and each mix.
    [(200, 1), (50, 2), (30, 1), (18, 1), (4, 2), ("nr_inodes=40", 1)],
)
def test_a_full_disk_is_a_clear_stop(trial, limit, workers):
    needs(program="unshare")
    if subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode:
        absent("needs the right to mount a small disk")
    if isinstance(limit, int):
        pages = sum(-(-len(data) // 4096) for data in files_of(trial.old_out).values())
        limit = f"size={(pages - limit) * 4096}"
    folder = trial.project.folder
    command = [*OWN_MOUNTS, "sh", "-c", ON_A_SMALL_DISK, "sh", limit]
    with started([*command, *trial.command("--workers", workers)], folder) as process:
        status, errors = finish(process)
    assert status == 1
    assert "Free some space" in errors.splitlines()[-1]
    assert "Traceback" not in errors
    (folder / "kept").replace(trial.project.out)
    trial.check_that_nothing_only_looks_finished()
    trial.check_a_rerun()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [(), ("--out", "other", "--cache", "out/cache"), ("--cache", "other")]
)
def test_a_second_run_on_the_same_output_or_cache_waits(trial, options):
    folder, command = trial.project.folder, trial.command("--workers", 1, "--json")
    with started(command, folder, "30 SIGSTOP run") as first:
        until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
        before = files_of(trial.project.out)
        with started([*command, *options], folder) as second:
            assert next(second.stderr).startswith("Waiting for another run")
            assert files_of(trial.project.out) == before
            os.kill(first.pid, signal.SIGCONT)
            assert '"tokenized": 0' in second.stdout.read()
            assert finish(first)[0] == finish(second)[0] == 0
    trial.check_the_end()
    if "--out" in options:
        assert files_of(folder / "other" / "second") == trial.clean["second"]


def flip(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [flip, lambda data, rng: data[: rng.randrange(len(data))], lambda data, _: bytes(len(data))],
    ids=["flipped", "cut", "zeroed"],
)
@pytest.mark.slow
def test_each_damaged_cache_entry_is_noticed_and_made_again(trial, damage):
    project, rng = trial.project, random.Random(0)
    project.run("second")
    entries = sorted((project.out / "cache").glob("*/*/*"))
    assert {"hits", "index", "tokens"} <= {path.parts[-3] for path in entries}
    for path in {path.parts[-3]: path for path in entries}.values():
        path.write_bytes(damage(path.read_bytes(), rng))
        for name in trial.clean:
            shutil.rmtree(project.out / name)
        result, kind = project.run("second"), path.parts[-3]
        assert (result.scanned, result.tokenized) == (kind == "hits", kind in ("tokens", "ids"))
        trial.check_the_end()


def test_a_rebuild_changes_no_byte_under_an_open_feed(trial):
    trial.start_from_an_old_build()
    old = [batch.tokens for batch in Feed(trial.old_out / "second")]
    feed = Feed(trial.project.out / "second")
    held = feed.batch(0).tokens
    trial.project.run("second")
    assert np.array_equal(held, old[0])
    assert np.array_equal([batch.tokens for batch in feed], old)
    assert not np.array_equal(Feed(trial.project.out / "second").batch(0).tokens, old[0])
