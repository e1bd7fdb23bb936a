import pytest

from support.projects import texts


@pytest.fixture
def swept(project):
    """At full scale, `small` has 1/8 of the mix and may be repeated, and `capped` has a third."""
    project.source("web", texts("web", 3000), validation_documents=4)
    project.source("small", texts("small", 130), max_epochs=6, validation_documents=4)
    project.source("capped", texts("capped", 330))
    project.mix("main", 200, {"web": 70, "small": 20, "capped": 10})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 9, "steps": 20}}
    return project
