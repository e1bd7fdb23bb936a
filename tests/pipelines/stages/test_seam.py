"""A new step takes one file and its key, and a failing stage is traced to its row."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError, _workspace
from pipelines._stages.stage import Steps
from pipelines._streams.order import first_units
from support.projects import QUESTION, texts

ROOT = Path(__file__).parents[3]

COMMANDS = """
import json, sys
import pipelines
from rich.console import Console

def shown(result):
    with (console := Console(width=200)).capture() as printed:
        console.print(result)
    return printed.get()

def set_key(line):
    open("sources.toml", "w").write(recipe.replace("[sources.web]", f"[sources.web]\\n{line}"))

recipe, seen = open("sources.toml").read(), {}
set_key("min_letters = 40")
seen["plan"] = shown(pipelines.plan("main"))
seen["run"] = shown(pipelines.run("main", workers=1))
seen["report"] = shown(pipelines.report())
seen["figures"] = json.load(open("out/report/report.json"))["sources"]["web"]
seen["freed"] = pipelines.clean().freed
set_key("min_letters = 50")
seen["reasons"] = pipelines.plan("main").mixes[0].reasons
again = pipelines.run("main", workers=1)
seen["again"] = again.scanned, again.tokenized, again.mixes[0].built
set_key("")
seen["unused"] = [each.kind for each in pipelines.clean().kinds if each.freed]
json.dump(seen, sys.stdout)
"""


def letters(text):
    return sum(map(str.isalpha, text))


@pytest.mark.slow
def test_the_manuals_example_needs_one_file_and_its_key(project, tmp_path_factory):
    page = (ROOT / "docs/architecture.md").read_text()
    source = tmp_path_factory.mktemp("source") / "pipelines"
    shutil.copytree(ROOT / "pipelines", source)
    (source / "_stages/letters.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    key, model = re.search(r"```py\n(.*?)\n", page)[1], source / "_recipe/model.py"
    model.write_text(model.read_text().replace("    max_epochs:", f"    {key}\n    max_epochs:"))
    rows = project.source("web", [*texts("web", 300), QUESTION], files=3)
    project.mix("main", 5, {"web": 1})
    output = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        cwd=project.recipe.parent,
        env=os.environ | {"PYTHONPATH": str(source.parent)},
        stdout=subprocess.PIPE,
        check=True,
    )
    seen, few = json.loads(output.stdout), sum(letters(text) < 40 for text in rows)
    assert "scan, tokenize, count letters" in seen["plan"] and "% by few_letters" in seen["plan"]
    assert f"{few} by few_letters" in seen["run"]
    assert re.search(rf"web +few_letters +{few}", seen["report"])
    figures = seen["figures"]
    assert figures["filtered_by"] == {"few_letters": few} and figures["filtered"] == few > 50
    assert (figures["rows"], figures["documents"], figures["dropped"]) == (301, 301 - few, 1)
    assert (seen["freed"], seen["reasons"]) == (0, ["sources.web changed"])
    assert seen["again"] == [0, 0, True]
    assert "letters" in seen["unused"] and not {"hits", "tokens"} & {*seen["unused"]}
    assert min(map(letters, project.documents()["web"])) >= 50


@dataclass(frozen=True)
class Substitute:
    old: str
    new: str

    @property
    def key(self):
        return f"{self.old} {self.new}"

    def apply(self, documents):
        return replace(documents, text=pc.replace_substring(documents.text, self.old, self.new))


def test_every_command_sees_the_edited_text(project, monkeypatch):
    def use(edit):
        monkeypatch.setattr(_workspace, "steps_of", lambda *_: Steps(edits=(edit,)))

    project.source("web", [*texts("web", 50), "see SECRET"])
    project.mix("main", 2, {"web": 1})
    use(Substitute("SECRET", QUESTION))
    assert project.run().mixes[0].sources[0].dropped == 1
    assert pipelines.show(out=project.out).matches[0].excerpt.before == "see "
    preview = pipelines.inspect(source="web", limit=51, recipe=project.recipe, out=project.out)
    assert preview.documents[-1].text == f"see {QUESTION}"
    use(Substitute("SECRET", "nothing"))
    again = project.run()
    assert (again.scanned, again.tokenized, again.mixes[0].sources[0].dropped) == (1, 1, 0)


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_other_fields_of_a_row_travel_with_its_document(project, monkeypatch, ending):
    rows = [
        {"text": f"text {n}" * (n != 2), "keep": n != 1, "meta": {"tags": ["a", str(n)]}, "n": n}
        for n in range(6)
    ]
    rows[4]["n"] = None
    for name, some in (("a", rows[:4]), ("b", rows[4:])):
        project.write(f"{name}.jsonl", some)
        pq.write_table(pa.Table.from_pylist(some), project.folder / f"{name}.parquet")
    files = {"files": f"[ab].{ending}", "where": {"keep": True}, "order": "listed"}
    project.tables["sources"]["web"] = files

    def read(**asked):
        monkeypatch.setattr(_workspace, "steps_of", lambda *_: Steps(**asked))
        catalog = _workspace.open_workspace(project.recipe, project.out, None).catalog("web")
        return next(iter(first_units(catalog))).read()

    beside = read(templates=("#{meta.tags[*]}",), values=("meta", "n")).beside
    assert beside["#{meta.tags[*]}"].to_pylist() == [f"#a\n#{n}" for n in (0, 3, 4, 5)]
    assert beside["meta"] == [rows[n]["meta"] for n in (0, 3, 4, 5)]
    assert beside["n"] == [0, 3, None, 5]
    for asked in ({"values": ("mtea",)}, {"templates": ("{mtea}",)}):
        with pytest.raises(CleanmixError, match=r"no column 'mtea'\. Did you mean 'meta'"):
            read(**asked)


PICKY = """
class Bytes:
    vocab_size = 257
    def token_to_id(self, token): return 256
    def decode(self, ids): return bytes(ids).decode()
    def encode_batch(self, texts):
        if any("poison" in text for text in texts):
            raise KeyError("poison")
        return [list(text.encode()) for text in texts]

def load(folder): return Bytes()
"""


def test_a_failing_stage_stops_the_run_exactly_when_its_unit_is_needed(project, small_windows):
    rows = [*texts("web", 40, words=(1, 1)), *texts("web", 160, words=(300, 300))]
    rows[88] = "poison"
    # Files of one size, so that the poor yield of the first eight makes a wave overshoot.
    rows = [{"text": text, "padding": " " * (3000 - len(text))} for text in rows]
    project.source("web", rows, files=40, order="listed")
    (project.folder / "picky.py").write_text(PICKY)
    project.tables["tokenizer"] = {"python": "picky:load", "eos": "end"}
    project.mix("main", 10, {"web": 1})
    result = project.run(trust_code=True)
    assert result.scanned > 18 and result.mixes[0].sources[0].documents < 85
    project.mix("main", 700, {"web": 1})
    for _ in range(2):
        with pytest.raises(CleanmixError, match=r"sources.web: web/017.jsonl, row 3: .*KeyError"):
            project.run(trust_code=True)
