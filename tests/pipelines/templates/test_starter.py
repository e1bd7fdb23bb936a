import json
import socket

import pyarrow.parquet as pq
import pytest

import pipelines
from shards import Feed
from support.printing import printed
from support.projects import documents_of


@pytest.mark.slow
def test_the_starter_runs_offline_and_removes_exactly_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    pipelines.init(folder=tmp_path)
    out = tmp_path / "out"
    result = pipelines.run("decay_mix", recipe=tmp_path / "sources.toml", out=out, workers=1)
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
    (copy,) = pq.read_table(out / "report/duplicates.parquet").to_pylist()
    assert all("door from squeaking" in lines[copy[key]] for key in ("row", "kept_row"))
    (advert,) = (n for n, line in enumerate(lines) if "CLICK HERE" in line)
    removed = {leak[0], leak[1], leak[2], copy["row"], advert}
    kept = [row for n, row in enumerate(rows) if n not in removed and row["votes"] >= 2]
    texts = {f"Q: {row['question']}\nA: {row['reply']['text']}" for row in kept}
    prepared = {text.replace("tools@example.org", "name@example.com") for text in texts}
    assert set(documents_of(out / "decay_mix")["forum"]) == prepared != texts
    assert "Also removed from forum: 1 as duplicates, 1 by reject." in printed(result)
    assert len(Feed(out / "decay_mix")) == 125
