import pytest

from shards import Feed
from support.projects import Project, texts


def with_sweep(project):
    """At full scale, `small` has 1/8 of the mix and may be repeated, and `capped` has a third."""
    project.source("web", texts("web", 3000), validation_documents=4)
    project.source("small", texts("small", 130), max_epochs=6, validation_documents=4)
    project.source("capped", texts("capped", 330))
    project.mix("main", 200, {"web": 70, "small": 20, "capped": 10})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 9, "steps": 20}}
    return project


@pytest.fixture
def swept(project):
    return with_sweep(project)


@pytest.fixture(scope="module")
def with_results(tmp_path_factory):
    project = with_sweep(Project(tmp_path_factory.mktemp("recorded")))
    project.tables["sweeps"]["search"]["runs"] = 3
    project.run("search")
    for number in range(3):
        Feed(project.out / f"search/run-0{number}").record({"web": number})
    return project


@pytest.fixture
def recorded(with_results, tmp_path):
    return with_results.copy_to(tmp_path / "own")
