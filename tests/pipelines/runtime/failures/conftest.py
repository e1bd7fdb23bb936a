import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.processes import DATATROVE, finish, started
from support.projects import QUESTION, Project, files_of, texts

MIXES = ("first", "second")


def new_project(folder, seed):
    """Two mixes that read every unit of two sources, so the amount of work is known."""
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    project.tables["seed"] = seed
    # The files of web are too large to be bundled, and those of math are not.
    rows = [{"text": text, "padding": " " * 14_000} for text in [*texts("web", 399), QUESTION]]
    project.source("web", rows, files=5, validation_documents=3)
    project.source("math", texts("math", 90), files=3, max_epochs=9)
    project.mix("first", 30, {"web": 70, "math": 30})
    project.mix("second", 20, {"web": 20, "math": 80}, after="first")
    assert project.recipe.exists()
    return project


def mixes_of(out):
    return {name: files_of(out / name) for name in MIXES if (out / name).exists()}


@dataclass
class Trial:
    """A project to do harm to. `clean` is what a run gives; `old`, with the seed before."""

    project: Project
    clean: dict
    old: dict
    old_out: Path
    units: int
    had_a_build: bool = False

    def command(self, *options):
        return [*DATATROVE, "run", "second", *options]

    def start_from_an_old_build(self):
        self.had_a_build = True
        for name in MIXES:
            shutil.copytree(self.old_out / name, self.project.out / name)

    def finished_units(self):
        paths = (self.project.out / "cache").glob("*/*/*")
        return {p: p.stat().st_mtime_ns for p in paths if p.parts[-3] in ("hits", "tokens")}

    def check_that_nothing_only_looks_finished(self):
        found = mixes_of(self.project.out)
        for name, files in found.items():
            assert files in (self.clean[name], self.old[name])
        assert "second" not in found or found in (self.clean, self.old)
        kept = [mixes_of(each) for each in self.project.out.glob(".earlier/*")]
        assert not self.had_a_build or self.old in (found, *kept)

    def check_a_rerun(self):
        """It does only the unfinished units, ends in the clean bytes, and leaves no litter."""
        before = self.finished_units()
        result = self.project.run("second")
        assert result.scanned + result.tokenized == 2 * self.units - len(before)
        assert self.finished_units().items() >= before.items()
        self.check_the_end()

    def check_the_end(self):
        out = self.project.out
        assert mixes_of(out) == self.clean
        assert [path.name for path in out.iterdir() if path.name.startswith(".b")] == []
        assert [*out.rglob("*.tmp"), *out.glob("cache/partial/*")] == []


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    old, clean = (new_project(tmp_path_factory.mktemp("build"), seed) for seed in (1, 2))
    old.run("second")
    units = clean.run("second").tokenized
    assert units == 6
    assert old.files("first")["00000.bin"] != clean.files("first")["00000.bin"]
    return mixes_of(clean.out), mixes_of(old.out), old.out, units


@pytest.fixture(scope="session")
def changes(builds, tmp_path_factory):
    """How many changes a rebuild makes to the disk, less those that two workers may race for."""
    trial = Trial(new_project(tmp_path_factory.mktemp("count"), seed=2), *builds)
    trial.start_from_an_old_build()
    with started(trial.command("--workers", 1), trial.project.folder, "0 SIGKILL run") as process:
        assert finish(process)[0] == 0
    trial.check_the_end()
    count = (trial.project.folder / "changes").stat().st_size
    assert count > 80
    return count - 3


@pytest.fixture
def trial(builds, tmp_path):
    return Trial(new_project(tmp_path / "project", seed=2), *builds)
