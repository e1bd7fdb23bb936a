"""The installed product, away from the checkout. `test_guide.py` runs on the wheel."""

import json
import re
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packaging.requirements import Requirement

from support.installed import PACKAGES, ROOT, call, from_git, install, new_venv
from support.projects import QUESTION, Project, texts


@pytest.mark.slow
def test_from_a_git_url_the_starter_runs_in_an_empty_folder(tmp_path):
    venv, empty = install(from_git, tmp_path), tmp_path / "empty"
    empty.mkdir()
    call(venv / "bin/datatrove", "init", cwd=empty)
    call(venv / "bin/datatrove", "run", "stable_mix", cwd=empty)
    assert "forum" in call(venv / "bin/decontam", "report", cwd=empty)
    report = json.loads((empty / "out/report/report.json").read_text())
    assert report["sources"]["forum"]["dropped"] == 3


def required(lines, extra="", seen=None):
    """The distributions that pip would install for these requirements, by name and extra."""
    seen = {} if seen is None else seen
    for wanted in map(Requirement, lines):
        if wanted.marker is None or wanted.marker.evaluate({"extra": extra}):
            found = distribution(wanted.name)
            for each in ("", *wanted.extras):
                if (found.name, each) not in seen:
                    seen[found.name, each] = found
                    required(found.requires or (), each, seen)
    return seen


def python_with_only(requirements, venv):
    site = new_venv(venv)
    links = {name: ROOT / name for name in PACKAGES}
    for found in required(requirements).values():
        links |= {file.parts[0]: found.locate_file(file.parts[0]) for file in found.files}
    for folder in Path(sysconfig.get_path("purelib")).glob("cleanmix-*.dist-info"):
        links[folder.name] = folder
    for name in links.keys() - {"..", "__pycache__"}:
        (site / name).symlink_to(links[name])
    return venv / "bin/python"


@pytest.mark.slow
def test_every_public_name_and_the_manuals_python_work_with_no_extra(tmp_path):
    stated = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    python = python_with_only(stated, tmp_path / "venv")
    project = Project(tmp_path)
    project.source("web", texts("web", 300), validation_documents=20, max_epochs=9)
    project.tables["evals"]["piqa"] = project.tables["evals"]["quiz"] | {"choices": []}
    project.mix("stable_mix", 30, {"web": 1})
    for name in ("decay_mix", "rest"):
        project.mix(name, 2, {"web": 1}, after="stable_mix")
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table({"text": [QUESTION, "kept"]}), tmp_path / "data/a.parquet")

    script = [
        "import importlib.util; assert not importlib.util.find_spec('pytest')",
        *(f"from {name} import *" for name in PACKAGES),
        f"run(['rest', 'decay_mix'], recipe={str(project.recipe)!r}, workers=1); report()",
    ]
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
        # PyTorch is an extra, and the filter's preset would be fetched from the Hub.
        script += [each.replace('["piqa", ', "[") for each in blocks if "torch" not in each]
    call(python, "-c", "\n".join(script), cwd=tmp_path)
    assert pq.read_table(tmp_path / "clean")["text"].to_pylist() == ["kept"]


SERVE = """
import hashlib
from shards import Feed

for folder in ("out/main", "out/search/run-00"):
    feed = Feed(folder)
    feed.load_state_dict(feed.state_dict())
    for batch in (feed.batch(0), feed.batch(len(feed) - 1), *feed.validation().values()):
        arrays = batch.inputs, batch.targets, batch.position_ids, batch.sources
        print(hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest())
feed.record({"web": 3.0})
"""


@pytest.mark.slow
def test_the_manuals_install_for_a_training_machine_serves_the_same_batches(tmp_path):
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    (libraries,) = re.findall(r"^pip install (.*)\npip install --no-deps \.$", page, re.M)
    python = python_with_only(libraries.split(), tmp_path / "venv")
    project = Project(tmp_path)
    project.source("web", texts("web", 300), validation_documents=20, pack=True)
    project.tables["sources"] |= {
        "sums": {"generator": "arithmetic"},
        "nests": {"generator": "brackets"},
    }
    project.mix("main", 2, {"web": 1, "sums": 1})
    # So long a schedule is compiled where Numba is installed.
    project.mix("long", 60_000, {"sums": 100_003, "nests": 200_000}, rows=1, seq_len=2)
    project.tables["sweeps"] = {
        "search": {"like": "long", "runs": 2, "steps": 60_000, "rows": 1, "seq_len": 2}
    }
    project.run(["main", "search"])

    lacks = "import importlib.util as u; assert not any(map(u.find_spec, ['numba', 'pyarrow']))"
    served = call(python, "-c", lacks + SERVE, cwd=tmp_path)
    in_full = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    assert served == call(sys.executable, "-c", in_full + SERVE, cwd=tmp_path)
    assert len(set(served.split())) == 6
    assert len(list(tmp_path.glob("out/search/run-00/results-*.json"))) == 2
