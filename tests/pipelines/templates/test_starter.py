import json
import socket

import pyarrow.parquet as pq
import pytest

import pipelines
from shards import Feed
from support.projects import documents_of


def test_the_starter_runs_offline_and_drops_exactly_its_labelled_leaks(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    pipelines.init(folder=tmp_path)
    out = tmp_path / "out"
    pipelines.run("decay_mix", recipe=tmp_path / "sources.toml", out=out, workers=1)
    pipelines.report(out=out)

    lines = (tmp_path / "starter-data/forum.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    leak = {int(row["leak"].split()[2][:-1]): n for n, row in enumerate(rows) if row["leak"]}
    hits = pq.read_table(out / "report/hits.parquet").to_pylist()
    assert {(hit["source"], hit["row"], hit["item"], hit["rule"]) for hit in hits} == {
        *(("forum", leak[item], item, "13-gram") for item in (0, 1)),
        *(("forum", leak[item], item, "10-gram") for item in (0, 1, 3)),
        ("forum", leak[2], 2, "short"),
    }
    dropped = {leak[0], leak[1], leak[2]}
    kept = [row for n, row in enumerate(rows) if n not in dropped and row["votes"] >= 2]
    trained = set(documents_of(out / "decay_mix")["forum"])
    assert trained == {f"Q: {row['question']}\nA: {row['reply']['text']}" for row in kept}
    assert len(Feed(out / "decay_mix")) == 125
