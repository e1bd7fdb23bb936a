from pathlib import Path

import pytest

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


def test_a_mix_stored_without_them_says_so():
    with pytest.raises(ShardError):
        Feed(STORED / "out/decay_mix").validation_bytes  # noqa: B018
