"""A frozen mix keeps its batches, and so do the mixes that it was built on."""

import shutil

import pytest

from pipelines import CleanmixError
from support.projects import Project, files_of, texts


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("original"))
    for name in ("web", "books"):
        project.source(name, texts(name, 200))
    project.mix("first", 8, {"web": 3, "books": 1})
    project.mix("main", 4, {"web": 1, "books": 1}, after="first", frozen=True)
    project.run()
    return project


@pytest.fixture
def built(original, tmp_path):
    return original.copy_to(tmp_path / "own")


def mixes(project):
    return [project.files(name) for name in ("first", "main")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "run", "reason"),
    [
        (lambda p: p.tables["mixes"]["main"].update(steps=5), "main", "mixes.main changed"),
        (lambda p: p.tables["mixes"]["main"].update(after_step=7), "main", "mixes.main changed"),
        (lambda p: p.tables["mixes"]["first"].update(steps=9), "first", "mixes.first changed"),
        (lambda p: p.tables["mixes"]["first"].update(shares={"web": 1}), "first", "mixes.first"),
        (lambda p: p.tables.update(seed=1), "main", "seed changed"),
        (lambda p: p.write("books/000.jsonl", texts("novels", 200)), "main", "sources.books"),
    ],
)
def test_a_change_to_its_batches_is_refused_with_the_cause_and_the_way_on(
    built, change, run, reason
):
    before = mixes(built)
    change(built)
    assert "main is frozen" in built.plan(run).warnings[0]
    with pytest.raises(CleanmixError, match=rf'(?s)main is frozen.*{reason}.*after = "main"'):
        built.run(run)
    assert mixes(built) == before and not (built.out / ".building").exists()


def test_its_validation_documents_stay_though_the_batches_would_too(project):
    project.source("web", texts("web", 200), order="listed", validation_documents=2)
    project.source("books", texts("books", 20), validation_documents=2)
    project.mix("main", 1, {"web": 1, "books": 0}, frozen=True)
    project.run()
    before = project.files("main")
    project.tables["sources"]["books"]["validation_documents"] = 3
    with pytest.raises(CleanmixError, match="would change the validation documents"):
        project.run()
    assert project.files("main") == before


def test_what_leaves_the_batches_alone_is_done(built):
    built.write("more.jsonl", [{"question": "a question that no document of ours has ever held"}])
    built.tables["evals"]["more"] = {"files": "more.jsonl", "question": "{question}"}
    built.mix("later", 3, {"books": 1}, after="main")
    assert [mix.built for mix in built.run("later").mixes] == [False, False, True]
    assert "more" not in built.findings()["evals"]
    assert not any(mix.built for mix in built.run().mixes) and "more" in built.findings()["evals"]
    assert not any(mix.frozen for mix in built.run("later").mixes)


def test_a_lost_parent_or_a_damaged_shard_is_built_again_only_as_it_was(built):
    before = mixes(built)
    shutil.rmtree(built.out / "first")
    (built.out / "main/00000.bin").write_bytes(b"")
    built.tables["seed"] = 1
    with pytest.raises(CleanmixError, match="main is frozen and comes after first"):
        built.run()
    del built.tables["seed"]
    built.run()
    assert mixes(built) == before


def test_an_unreadable_manifest_is_not_taken_for_no_build(built):
    (built.out / "main/manifest.json").write_text("{")
    with pytest.raises(CleanmixError, match="a change to it could not be noticed"):
        built.run()


def test_pilots_are_free(built):
    pilot = built.folder / "pilot"
    built.run(out=pilot, scale=0.5)
    before = files_of(pilot / "main")
    built.tables["seed"] = 1
    built.run(out=pilot, scale=0.5)
    assert files_of(pilot / "main") != before
