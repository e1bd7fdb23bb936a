import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.writers import ParquetWriter

from decontam import DecontamError, Item, Rules
from pipelines import CleanmixError, DecontamFilter
from pipelines._recipe.presets import PRESETS
from support.standin import hub  # noqa: F401

LEAK = "Which tool would you pick to loosen a rusted bolt on an old garden gate?"
TEXTS = ["Nothing here.", f"Quiz: {LEAK}", " ".join(LEAK.split()[:10])]


def documents(texts=TEXTS):
    return [Document(text, id=f"doc{number}") for number, text in enumerate(texts)]


def kept(step):
    return [doc.id for doc in step.run(documents())]


def read(folder):
    return pq.read_table(folder).to_pylist()


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_runs_in_a_pipeline_with_an_exclusion_writer_and_stats(tmp_path, workers):
    removed, clean, logs = (tmp_path / name for name in ("removed", "clean", "logs"))
    step = DecontamFilter({"quiz": [Item(LEAK)]}, exclusion_writer=ParquetWriter(str(removed)))
    pipeline = [documents(), step, ParquetWriter(str(clean))]
    stats = LocalPipelineExecutor(
        pipeline, tasks=2, workers=workers, logging_dir=str(logs), start_method="spawn"
    ).run()

    assert read(clean) == 2 * [{"text": TEXTS[n], "id": f"doc{n}"} for n in (0, 2)]
    hit = {"eval": "quiz", "item": 0, "start": 6, "end": len(TEXTS[1]) - 1, "coverage": 1.0}
    overlap = [
        hit | {"rule": rule, "dropped": rule == "13-gram"} for rule in ("10-gram", "13-gram")
    ]
    metadata = {"overlap": overlap, "filter_reason": "contaminated"}
    assert read(removed) == 2 * [{"text": TEXTS[1], "id": "doc1", "metadata": metadata}]
    wanted = {"total": 6, "forwarded": 4, "dropped": 2, "dropped_contaminated": 2}
    wanted |= {"overlap/quiz/10-gram": 4, "overlap/quiz/13-gram": 2}
    assert {name: stats.stats[0][name].total for name in wanted} == wanted
    assert "rusted" not in str(json.loads((logs / "executor.json").read_text())["pipeline"][1])


def test_the_batch_size_changes_nothing():
    for size in (1, 2, 500):
        assert kept(DecontamFilter({"quiz": [Item(LEAK)]}, batch_size=size)) == ["doc0", "doc2"]


def test_it_takes_rules():
    step = DecontamFilter({"quiz": [Item(LEAK)]}, Rules(["10-gram"], []))
    assert [step.filter(doc) for doc in documents()] == [True, *[(False, "contaminated")] * 2]


def test_it_takes_eval_files_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "piqa.jsonl").write_text(json.dumps({"question": LEAK}))
    (tmp_path / "lines.txt").write_text(f"Short.\n{LEAK}\n")
    (tmp_path / "own.csv").write_text(f"goal,a,b\n{LEAK},oil,salt\n")
    table = {"files": tmp_path / "own.csv", "question": "{goal}", "choices": ["{a}", "{b}"]}
    for evals in ("piqa.jsonl", [tmp_path / "lines.txt"], {"own": table}):
        assert kept(DecontamFilter(evals)) == ["doc0", "doc2"]
    assert len(list(tmp_path.iterdir())) == 3


def test_a_preset_comes_from_the_hub_once(hub, tmp_path):  # noqa: F811
    preset, file = PRESETS["piqa"], tmp_path / "piqa.parquet"
    pq.write_table(pa.table({"goal": [LEAK], "sol1": ["oil"], "sol2": ["ice"], "label": [0]}), file)
    hub.add(preset["repo"], {preset["files"]: file.read_bytes()}, commit=preset["revision"])
    for evals in (["piqa"], {"renamed": "piqa"}):
        assert kept(DecontamFilter(evals, cache=tmp_path / "cache")) == ["doc0", "doc2"]
    assert hub.downloads() == [preset["files"]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((["piqq"],), "Did you mean 'piqa'"),
        ((["gone.jsonl"],), "gone.jsonl"),
        ((["empty.jsonl"],), "empty"),
        (([Item(LEAK)],), "need the name of their eval set"),
        (([],), "needs eval sets"),
        (({"quiz": []},), "has no items"),
        (({"quiz": [Item(LEAK)]}, Rules(audit=["similar"])), "lacks the rule 'similar'"),
    ],
)
def test_a_mistake_is_refused_before_the_pipeline_runs(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises((CleanmixError, DecontamError), match=message):
        DecontamFilter(*given)


def test_a_document_that_cannot_be_scanned_is_named():
    with pytest.raises(DecontamError, match="Document 'doc1' has a lone surrogate"):
        list(DecontamFilter({"quiz": [Item(LEAK)]}).run(documents(["fine", "\ud83d"])))


def test_an_audit_only_set_drops_nothing(tmp_path):
    (tmp_path / "quiz.jsonl").write_text(json.dumps({"question": LEAK}))
    table = {"files": tmp_path / "quiz.jsonl", "question": "{question}"}
    assert kept(DecontamFilter({"quiz": table})) == ["doc0", "doc2"]
    assert len(kept(DecontamFilter({"quiz": table | {"audit_only": True}}))) == 3


def test_a_set_that_is_mostly_unchecked_is_refused_under_the_default_drop(tmp_path):
    items = [Item(LEAK), Item("Why rust?"), Item("Which oil?")]
    rows = (json.dumps({"question": each.question}) for each in items)
    (tmp_path / "quiz.jsonl").write_text("\n".join(rows))
    table = {"files": tmp_path / "quiz.jsonl", "question": "{question}"}
    for given in (items, table, table["files"]):
        for rules in (Rules(), Rules(audit=[])):
            with pytest.raises(CleanmixError, match=r"2 of 3 items .* pass allow_unchecked=True"):
                DecontamFilter({"quiz": given}, rules)
        assert kept(DecontamFilter({"quiz": given}, allow_unchecked=True)) == ["doc0", "doc2"]
        assert kept(DecontamFilter({"quiz": given}, Rules(("13-gram", "short")))) == [
            "doc0",
            "doc2",
        ]
    assert kept(DecontamFilter({"quiz": table | {"allow_unchecked": True}})) == ["doc0", "doc2"]
    assert kept(DecontamFilter({"quiz": items[:2]})) == ["doc0", "doc2"]
