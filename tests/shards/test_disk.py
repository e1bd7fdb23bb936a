import signal
import subprocess
import sys
import threading

import pytest

from shards import ShardError
from shards._disk import whole, whole_folder, write_whole
from support.projects import files_of

FILES = {"a.bin": b"first", "deep/er/b.bin": b"second", "c.bin": b"third"}
# Forks a writer for each call of `os` that changes the disk, and kills it just before that call.
KILLED = f"""
import itertools, os, signal, sys
from pathlib import Path
from shards._disk import whole_folder, write_whole

for last in itertools.count():
    if not os.fork():
        calls = itertools.count()
        def hook(event, _):
            if event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir") and next(calls) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        with whole_folder(Path(sys.argv[1], str(last))) as staging:
            for name, content in {FILES!r}.items():
                write_whole(staging / name, content)
        os._exit(0)
    if not os.wait()[1]:
        break
"""


def fill(to):
    with whole_folder(to) as staging:
        for name, content in FILES.items():
            write_whole(staging / name, content)


def test_after_a_kill_at_any_point_the_same_call_finishes_and_leaves_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    *killed, _ = sorted(tmp_path.iterdir(), key=lambda each: int(each.name))
    assert {len(files_of(to).keys() & FILES.keys()) for to in killed} == {0, 1, 2, 3}
    for to in killed:
        fill(to)
        assert files_of(to) == FILES and not any(to.glob(".*"))


def test_a_killed_writers_file_is_taken_over(tmp_path):
    code = (
        "import os, sys, pathlib, shards._disk as disk\n"
        "with disk.whole(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(bytes(10**5)); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "a"], check=False)
    assert done.returncode == -signal.SIGKILL and files_of(tmp_path)
    write_whole(tmp_path / "a", b"short")
    assert files_of(tmp_path) == {"a": b"short"}


def test_a_second_writer_waits_for_a_living_one(tmp_path):
    second = threading.Thread(target=write_whole, args=(tmp_path / "a", b"second"))
    with whole(tmp_path / "a") as file:
        file.write(b"the first writer's")
        second.start()
        second.join(0.1)
        assert not (tmp_path / "a").exists()
    second.join()
    assert files_of(tmp_path) == {"a": b"second"}


def test_no_file_of_the_users_is_written_over(tmp_path):
    (tmp_path / "c.bin").write_bytes(b"mine")
    with pytest.raises(ShardError, match=r"c\.bin is in the way"):
        fill(tmp_path)
    assert files_of(tmp_path) == {"c.bin": b"mine"}


def test_an_error_leaves_no_folder(tmp_path):
    with pytest.raises(KeyError), whole_folder(tmp_path / "new") as staging:
        write_whole(staging / "a", b"a")
        raise KeyError
    assert not any(tmp_path.iterdir())
