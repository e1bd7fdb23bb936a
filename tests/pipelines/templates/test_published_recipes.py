import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import pipelines
from pipelines._recipe.chain import chain_of
from pipelines._recipe.presets import PRESETS
from shards import Feed
from support.cards import tables_in
from support.projects import load_recipe
from support.published import LEAKED, question, saved, serve_presets, serve_published, text_of

# For each source: its percentage of the stable and of the decay mix, and the tags of its files.
MANTIS = {
    "climbmix": (45, 20),
    "txt360_web": (12, 6),
    "txt360_qa": (4, 7),
    "txt360_nltk_qa": (4, 7),
    "fineweb_edu": (10, 14, "dedup"),
    "cosmopedia_v2": (5, 9),
    "wikihow": (2, 9),
    "finemath": (7, 8),
    "word_problems": (4, 8, "gsm8k", "orca_math"),
    "arithmetic_v1": (7, 0),
    "arithmetic_v2": (0, 12),
}
PULVIS = {
    "finephrase_faq": (7, 4),
    "finephrase_tutorial": (7, 2),
    "finephrase_math": (5, 4),
    "fineweb_edu": (20, 12),
    "dclm": (3, 0),
    "finemath": (7, 4),
    "cosmopedia_v2": (10, 3),
    "cosmopedia_science": (6, 4, "openstax", "khanacademy", "stanford"),
    "megascience": (3, 2),
    "openmath": (10, 0, "gsm8k", "competition"),
    "openmath_gsm8k": (7, 20, "gsm8k"),
    "orca_math": (0, 5),
    "web_wikihow": (15, 0, "web_v1", "web_v2"),
    "wikihow": (0, 40),
}
TEMPLATES = Path(pipelines.__file__).with_name("_templates")


@pytest.mark.parametrize(
    ("name", "table", "shapes"),
    [
        ("mantis-50m", MANTIS, [(10_200, 6149), (27_200 - 10_200, 1024), (34_000 - 27_200, 1024)]),
        ("pulvis-v2", PULVIS, [(172, 1024), (57_220 - 172, 1024), (19_073, 1024)]),
    ],
)
def test_steps_and_shares_are_the_published_ones(name, table, shapes):
    chain = chain_of(load_recipe(TEMPLATES / name / "sources.toml"), "decay_mix")
    assert [(mix.steps, mix.seq_len) for mix in chain] == shapes
    for column, mix in enumerate(chain[1:]):
        percent = {source: 100 * share for source, share in mix.shares.items()}
        assert percent == {source: row[column] for source, row in table.items() if row[column]}


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "error::pipelines._errors.CleanmixWarning",
    # Pulvis draws on the GSM8K rows of one repository twice, on purpose.
    "ignore:.* share rows of",
    "ignore:.* of the documents read from openmath_gsm8k are also in openmath",
)
@pytest.mark.parametrize(
    ("name", "table", "scale"), [("mantis-50m", MANTIS, 9e-5), ("pulvis-v2", PULVIS, 5e-5)]
)
def test_a_pilot_has_exact_shares_the_right_text_and_no_leak(
    hub, tmp_path, monkeypatch, name, table, scale
):
    serve_published(hub)
    monkeypatch.chdir(tmp_path)
    pipelines.init(name)
    pipelines.run("decay_mix", scale=scale, workers=1)
    feed, seen = Feed("out/pilot/decay_mix"), {}
    for batch in feed:
        rows = Counter(feed.sources[source] for source in batch.sources)
        for source, row in zip(batch.sources, batch.tokens, strict=True):
            seen.setdefault(feed.sources[source], []).append(text_of(row))
        if batch.mix == "bracket_mix":
            assert rows == {"brackets": 256}
            continue
        for source, percents in table.items():
            assert abs(100 * rows[source] - 256 * percents[batch.mix == "decay_mix"]) < 100
    for source, batch in feed.validation().items():
        seen[source] += map(text_of, batch.tokens)

    assert set("".join(seen.pop("brackets", ""))) <= set("()[]{}<> \n")
    tags = {source: set(re.findall(r"<(\w+)>", "\n".join(rows))) for source, rows in seen.items()}
    assert tags == {source: set(row[2:] or [source]) for source, row in table.items()}

    head, *rows = tables_in(pipelines.card("decay_mix", out="out/pilot").markdown)[1]
    assert head[-2:] == ["stable_mix", "decay_mix"]
    assert {row[0]: row[-2:] for row in rows if row[0] != "brackets"} == {
        source: [f"{each}%" if each else "–" for each in row[:2]] for source, row in table.items()
    }
    with pytest.warns(pipelines.CleanmixWarning):
        warned = pipelines.push("decay_mix", "me/mix", dry_run=True, out="out/pilot").warnings
    assert [re.match(r"The source (\w+) .* non-commercial", each)[1] for each in warned] == [
        "climbmix" if table is MANTIS else "megascience"
    ]

    pipelines.report(out="out/pilot", cache="out/cache")
    report = json.loads(Path("out/pilot/report/report.json").read_text())
    for source, found in tags.items():
        files = 2 * len(found - {"competition"})
        counts = report["sources"][source]
        assert counts["dropped"] == files * len(LEAKED)
        assert {counts["overlap"][each]["13-gram"]["documents"] for each in LEAKED} == {files}


@pytest.mark.slow
def test_the_wikihow_check_in_the_docs_reads_only_wikihow(hub, tmp_path):
    serve_published(hub)
    command = "decontam scan --source wikihow"
    assert command in (Path(__file__).parents[3] / "docs/hub.md").read_text()
    for line in ("datatrove init mantis-50m", command):
        program, *arguments = line.split()
        subprocess.run(
            [Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True
        )
    sources = json.loads((tmp_path / "out/report/report.json").read_text())["sources"]
    assert {name: (s["documents"], s["dropped"]) for name, s in sources.items()} == {
        "wikihow": (2 * 1905, 2 * 5)
    }
    assert {path.split("/")[1] for path in hub.downloads("cosmopedia")} == {"wikihow"}


def test_every_preset_reads_its_repositorys_columns(hub, tmp_path):
    serve_presets(hub)
    corpus = tmp_path / "corpus.parquet"
    corpus.write_bytes(saved(corpus.name, [{"text": question(name, 3)} for name in PRESETS]))
    pipelines.scan([corpus], evals=list(PRESETS), out=tmp_path / "out", workers=1)
    report = json.loads((tmp_path / "out/report/report.json").read_text())
    items = {name: found["items"] for name, found in report["evals"].items()}
    assert items == dict.fromkeys(PRESETS, 5) | {"svamp": 10}
    (source,) = report["sources"].values()
    assert {source["overlap"][name]["13-gram"]["documents"] for name in PRESETS} == {1}
