"""Every example in the manual runs on the starter, or is checked as far as it can be offline.

A block marked `py` is a piece of someone else's program. The guide, and the Python of the pages in
`TESTED_ELSEWHERE`, need files of their own and have tests of their own.
"""

import ast
import pkgutil
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import pipelines
from pipelines._cli import datatrove, decontam
from pipelines._recipe.load import parse_recipe
from pipelines._recipe.model import Written
from support.needs import needs
from support.projects import texts

pytestmark = pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TESTED_ELSEWHERE = ("guide.md", "architecture.md", "decontamination.md")
APPS = {"datatrove": datatrove.app, "decontam": decontam.app}
# A block with one of these needs the Hub, a cluster, a trained model or minutes of work.
NOT_RUN = re.compile(
    r"mantis|--eval (piqa|gsm8k)|--update web|datatrove (push|tokenizer)|publish|slurm|rescore"
    r"|suggest"
)


def blocks(*languages, leaving=()):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (language, block) in enumerate(
            re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
        )
        if language in languages and page.name not in leaving
    ]


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [line[: [*line, ">"].index(">")] for line in lines if line and line[0] in APPS]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The starter with its mixes, and the files that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    pipelines.init(folder=folder)
    pipelines.run("decay_mix", recipe=folder / "sources.toml", out=folder / "out", workers=1)
    for name in "ab":
        pq.write_table(pa.table({"text": texts("same", 9)}), folder / f"{name}.parquet")
    return folder


@pytest.fixture
def starter(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "copy"))


@pytest.mark.parametrize("block", blocks("sh", "console"))
def test_each_command_has_the_options_that_it_is_given(block):
    for program, name, *arguments in commands(block):
        APPS[program].commands[name].make_context(name, arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "block",
    [
        each
        for each in blocks("sh", "console", leaving=("README.md", "guide.md"))
        if commands(*each.values) and not NOT_RUN.search(*each.values)
    ],
)
def test_the_commands_run(starter, block):
    for kept in set(re.findall(r"out/\.earlier/\w+", block)):
        shutil.copytree("out", kept, ignore=shutil.ignore_patterns("cache", ".earlier"))
    for program, *arguments in commands(block):
        one = ["--workers", "1"] if arguments[0] in ("run", "scan") else []
        result = CliRunner().invoke(APPS[program], [*arguments, *one], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in TESTED_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_the_python_runs(request, page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
        request.getfixturevalue("starter")
        if "torch" not in block:
            exec(block, names)


@pytest.mark.slow
@pytest.mark.parametrize("block", [each for each in blocks("python") if "torch" in each.values[0]])
def test_the_python_with_torch_runs(starter, block):
    needs(module="torch")
    exec(block, {})


@pytest.mark.parametrize("block", blocks("py"))
def test_the_pieces_of_programs_are_python(block):
    ast.parse(block)


@pytest.mark.parametrize("block", blocks("toml", leaving=("guide.md",)))
def test_the_toml_is_a_lock_or_valid_in_a_recipe(tmp_path, block):
    tables, recipe = tomllib.loads(block), tmp_path / "sources.toml"
    if "recipes" in tables:
        recipe.with_name("sources.lock").write_text(block)
        recipe.write_text('[sources.web]\nrepo = "acme/web"\nsplit = "train"')
        (pin,) = pipelines.lock(recipe=recipe, out=tmp_path / "out").pins
        assert pin.change == "kept"
        return
    if tables.keys().isdisjoint(Written.model_fields):
        tables = {"sources": {"example": tables}}
    # An example may speak of sources that it does not show in full.
    sources = tables.setdefault("sources", {})
    named = [name for group in tables.get("dedup", ()) for name in group["sources"]]
    for name in filter(None, [*named, tables.get("decontam", {}).get("control"), "other"]):
        sources.setdefault(name, {})
    for name, source in sources.items():
        if source.keys().isdisjoint(("files", "repo", "generator", "parts")):
            source["files"] = "data.jsonl"
        if "dedup_key" in source and name not in named:
            tables.setdefault("dedup", []).append({"sources": [name], "rule": "exact"})
    for sweep in tables.get("sweeps", {}).values():
        tables["batch"] = {"rows": 8, "seq_len": 64}
        sources["more"] = sources["other"]
        tables["mixes"] = {sweep["like"]: {"tokens": "1B", "shares": {"other": 1, "more": 1}}}
    parse_recipe(tables, recipe)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_names_in_the_prose_exist(page):
    prose = page.read_text(encoding="utf-8") if page.name != "CHANGELOG.md" else ""
    names = re.findall(r"`((?:pipelines|shards)\.\w+|decontam\.[A-Z]\w+)", prose)
    for name in set(names) - {"shards.torch", "shards.transformers"}:
        pkgutil.resolve_name(name)
