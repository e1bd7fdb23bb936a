import shutil
from pathlib import Path

import pytest

import pipelines
from shards import Feed, ShardError
from support.projects import Project, decode, texts

STORED = Path(__file__).parents[2] / "stored/v1"


def bytes_of_the_decoded_documents(feed):
    return {
        source: sum(len(decode(feed.folder, each)[0].encode()) for each in documents)
        for source, documents in feed.validation_documents().items()
    }


def test_the_bytes_are_those_of_the_validation_documents_text(tmp_path):
    project = Project(tmp_path)
    project.source("web", [f"{each} é 漢字" for each in texts("web", 50)], validation_documents=7)
    project.mix("main", 1, {"web": 1})
    project.run()
    feed = Feed(project.out / "main")
    assert len(feed.validation_documents()["web"]) == 7
    assert feed.validation_bytes == bytes_of_the_decoded_documents(feed)


def test_a_mix_stored_without_them_names_the_command_that_gets_them(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    old = Feed("out/decay_mix")
    with pytest.raises(ShardError, match="datatrove run decay_mix --out NEW_FOLDER"):
        old.validation_bytes  # noqa: B018
    pipelines.run("decay_mix", out="new", workers=1)
    new = Feed("new/decay_mix")
    assert new.build_id == old.build_id
    assert new.validation_bytes == bytes_of_the_decoded_documents(old)
