"""Whole files through the real hf_xet. It keeps state for a process, so each test starts one."""

import random
import subprocess
import sys

import pytest

from support.processes import until
from support.published import saved
from support.standin import SIGNED, TOKEN, Reply
from support.xet import Xet

pytest.importorskip("hf_xet")
pytestmark = pytest.mark.slow

TEXT = random.Random(0).randbytes(150_000).hex()
CONTENT = saved(".parquet", [{"text": TEXT}])


@pytest.fixture
def xet(hub, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    yield (server := Xet(hub))
    server.close()


@pytest.fixture
def datatrove(hub, project):
    hub.add("acme/web", {"a.parquet": CONTENT})

    def datatrove(files="a.parquet", command=("inspect", "--source", "web")):
        project.tables["sources"]["web"] = {"repo": "acme/web", "files": files, "order": "listed"}
        project.mix("main", 1, {"web": 1})
        words = [sys.executable, "-m", "pipelines", *command, "--recipe", project.recipe]
        return subprocess.run(
            words, cwd=project.folder, capture_output=True, text=True, timeout=200
        )

    return datatrove


def test_a_whole_file_comes_through_xet_without_the_token(hub, xet, datatrove):
    done = datatrove()
    assert TEXT[:40] in done.stdout and "Xet" not in done.stderr
    assert xet.asked("/blocks/") and hub.asked("/cdn/") == []
    assert TOKEN not in str(xet.requests)


@pytest.mark.parametrize("route", ["/v", "/blocks/"])
def test_behind_a_firewall_it_says_so_and_goes_on_over_http(hub, xet, datatrove, route):
    xet.fail(route, *[403] * 99)
    done = datatrove()
    assert TEXT[:40] in done.stdout and done.stderr.count("go on over HTTP") == 1
    assert len(xet.asked(route)) <= 2
    logs = "".join(path.read_text() for path in hub.home.rglob("*.log"))
    assert SIGNED not in logs + done.stderr


def test_a_run_that_stops_during_a_transfer_gives_only_the_real_error(
    hub, xet, datatrove, monkeypatch
):
    def answer(method, url, *request, usual=hub.answer):
        if "denied" in url and "/resolve/" in url:
            until(lambda: xet.asked("/blocks/"))
            return Reply(403)
        return usual(method, url, *request)

    hub.add("acme/web", {"denied.parquet": CONTENT, "slow.parquet": CONTENT[::-1]})
    monkeypatch.setattr(hub, "answer", answer)
    xet.fail("/blocks/", "trickle")
    done = datatrove("*.parquet", ("run", "main", "--workers", "1"))
    assert done.returncode == 1 and "status 403" in done.stderr
    assert "Traceback" not in done.stderr and "Xet" not in done.stderr
