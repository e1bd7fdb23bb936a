"""A user's functions, and datatrove's filters and formatters."""

import importlib.util
import json
import random

import pyarrow as pa
import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._runtime.slurm import Slurm
from support.needs import needs
from support.projects import QUESTION, count_tokens, files_of, texts
from support.slurm import cluster

FILTERS, FORMATTERS = "datatrove.pipeline.filters", "datatrove.pipeline.formatters"


def use(project, code, rows, **keys):
    (project.folder / "own.py").write_text(code)
    project.source("web", rows, files=2, order="listed", prepare=[{"use": "own:fix", **keys}])
    project.mix("main", 2, {"web": 1})


def inspect(project, **options):
    where = {"recipe": project.recipe, "out": project.out}
    return pipelines.inspect(source="web", limit=9999, trust_code=True, **where, **options)


def test_a_function_gets_its_columns_and_nothing_that_an_earlier_step_removed(project):
    code = """
def fix(text, row):
    assert len(text) > 3
    return None if row["meta.n"] == 2 else [text, " ", repr(row["url"])]
"""
    rows = [{"text": "a" * (3 + n), "url": f"u{n}", "meta": {"n": n}} for n in range(4)]
    del rows[3]["url"]
    use(project, code, rows, columns=["url", "meta.n"])
    project.tables["sources"]["web"]["prepare"].insert(0, {"use": "length", "min": 4})
    found = inspect(project)
    assert [each.text for each in found.documents] == ["aaaa 'u1'", "aaaaaa None"]
    assert found.filtered_by == {"length": 1, "fix": 1}
    with pytest.raises(CleanmixError, match=r"runs the Python code own:fix.*--trust-code"):
        project.run()


@pytest.mark.slow
def test_editing_a_function_or_its_file_redoes_its_source_alone(project):
    code = """
import pathlib
WORD = pathlib.Path(__file__).with_name("word" + ".txt").read_text()
def fix(text, row): return f"{WORD} {text}"
"""
    word = project.folder / "word.txt"
    word.write_text("first")
    use(project, code, [*texts("web", 50), QUESTION], files="word.*")
    project.source("other", texts("other", 50))
    project.mix("main", 4, {"web": 1, "other": 1})

    def run():
        result = project.run(trust_code=True)
        return result.tokenized, {text.split()[0] for text in project.documents()["web"]}

    assert (run(), run()) == ((2, {"first"}), (0, {"first"}))
    word.write_text("second")
    with pytest.raises(CleanmixError, match="The step own:fix of web has changed since"):
        pipelines.show(out=project.out, trust_code=True)
    assert run() == (1, {"second"})
    (project.folder / "own.py").write_text(code.replace("{WORD}", "{WORD}ly"))
    assert run() == (1, {"secondly"})
    assert pipelines.show(out=project.out, trust_code=True).matches[0].excerpt.before == "secondly "
    assert pipelines.verify("main", out=project.out).ok
    word.unlink()
    with pytest.raises(CleanmixError, match=r"has 'word\.\*' in its `files`, and there is no"):
        run()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("1 / 0", r"own:fix failed at .*own.py, line 2: ZeroDivisionError"),
        ("exit(3)", "SystemExit"),
        ("True", "gave True. Return a str, None, or a list of str and pipelines.Special"),
        ("[text, 3]", r"gave \[.*3\]"),
        ("text.encode()", "gave b'"),
        (r"'\udcff'", "gave a lone surrogate"),
        ("__import__('absent_thing')", "often `pip install absent_thing`"),
    ],
)
def test_a_failing_function_stops_the_run_with_its_source_file_and_row(project, result, message):
    code = f"def fix(text, row):\n    return {result} if text.startswith('web 33 ') else text"
    use(project, code, texts("web", 50))
    with pytest.raises(CleanmixError, match=f"^sources.web: web/001.jsonl, row 8: .*{message}"):
        project.run(trust_code=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("def fix(text, row): ...", {"colums": ["a"]}, "takes only `columns`.*Remove `colums`"),
        ("def fix(text, row): ...", {"columns": ["txet"]}, "no column 'txet'. Did you mean"),
        ("def fxi(text, row): ...", {}, "no function 'fix'. Did you mean 'fxi'"),
        ("class fix: ...", {}, "no datatrove filter or formatter"),
        ("", {"use": f"{FILTERS}:SamplerFilter", "rte": 1}, "unexpected keyword argument 'rte'"),
    ],
)
def test_a_step_that_cannot_run_is_named(project, code, keys, message):
    use(project, code, texts("web", 4), **keys)
    with pytest.raises(CleanmixError, match=message):
        inspect(project)


def test_a_filter_gets_arguments_and_metadata_and_may_edit_and_give_reasons(project):
    code = """
from datatrove.pipeline.filters.base_filter import BaseFilter

class fix(BaseFilter):
    def __init__(self, least):
        super().__init__(batch_size=2)
        self.least = float.__add__(least, 0)
    def filter(self, doc): ...
    def filter_batch(self, batch):
        for doc in batch:
            doc.text = doc.text.upper()
        return [doc.metadata["score"] >= self.least or (False, "low") for doc in batch]
"""
    rows = [{"text": f"text {n}", "score": n / 4} for n in range(5)]
    use(project, code, rows, columns="score", least=0.3)
    assert [each.text for each in inspect(project).documents] == ["TEXT 2", "TEXT 3", "TEXT 4"]
    removed = [(d.text, d.removed_by, d.reason) for d in inspect(project, removed=True).documents]
    assert removed == [("text 0", "fix", "low"), ("text 1", "fix", "low")]


def test_a_missing_package_is_named_with_its_install_line(project):
    assert importlib.util.find_spec("fasttext") is None
    use(project, "", texts("web", 4), use=f"{FILTERS}:FastTextClassifierFilter", model_url="none")
    with pytest.raises(CleanmixError, match=r"`fasttext`.*`pip install .*fasttext-numpy2-wheel"):
        project.run(trust_code=True)


@pytest.fixture
def stateful(project, small_windows):
    code = "import random\ndef fix(text, row): return f'{text} {random.randrange(99)}'"
    (project.folder / "own.py").write_text(code)
    steps = [
        {"use": f"{FORMATTERS}:PIIFormatter"},
        {"use": f"{FILTERS}:SamplerFilter", "rate": 0.5, "seed": 1},
        {"use": "own:fix"},
    ]
    rows = [f"{text} me@site.com" for text in texts("web", 306)]
    project.source("web", rows, files=6, prepare=steps, max_epochs=3)
    project.mix("main", 90, {"web": 1})
    before = random.getstate()
    project.run(trust_code=True)
    assert random.getstate() == before
    return project


@pytest.mark.slow
def test_each_unit_gets_a_new_class_and_a_seed_of_its_own(stateful):
    documents = {int(text.split()[1]): text.split() for text in stateful.documents()["web"]}
    assert 110 < len(documents) < 200
    assert len({tuple(n % 51 for n in sorted(documents) if n // 51 == f) for f in range(6)}) == 6
    addresses = ["email@example.com", "firstname.lastname@example.org"]
    assert all(words[-2] == addresses[n % 51 % 2] for n, words in documents.items())
    previewed = {
        int(each.text.split()[1]): each.text.split() for each in inspect(stateful).documents
    }
    assert previewed == documents


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_workers(stateful):
    stateful.run(trust_code=True, workers=3, out=stateful.folder / "other")
    assert files_of(stateful.folder / "other/main") == stateful.files()


@pytest.mark.slow
def test_the_bytes_are_the_same_on_slurm(stateful, monkeypatch):
    with cluster() as configuration:
        monkeypatch.setenv("SLURM_CONF", str(configuration))
        stateful.run(trust_code=True, workers=2, slurm=Slurm(), out=stateful.folder / "other")
    assert files_of(stateful.folder / "other/main") == stateful.files()


@pytest.mark.slow
def test_real_filters_keep_what_they_keep_in_datatrove(project, shared_data):
    needs(module="spacy")
    from datatrove.data import Document
    from datatrove.pipeline.filters import FineWebQualityFilter, GopherRepetitionFilter

    with pa.input_stream(str(shared_data / "corpora/dclm_web.jsonl.zst")) as file:
        pages = [json.loads(line)["text"] for line in file.read().split(b"\n") if line][:60]
    steps = [{"use": f"{FILTERS}:{name}Filter"} for name in ("GopherRepetition", "FineWebQuality")]
    project.source("web", pages, prepare=steps, max_epochs=2)
    project.tables["batch"] = {"rows": 8, "seq_len": 1024}
    stream = (Document(text, str(number)) for number, text in enumerate(pages))
    kept = [each.text for each in FineWebQualityFilter()(GopherRepetitionFilter()(stream))]
    project.mix("main", count_tokens(kept) // 8192 + 1, {"web": 1})
    removed = project.run(trust_code=True).mixes[0].sources[0].removed
    assert set(project.documents()["web"]) == set(kept)
    assert len(removed) == 2 and sum(removed.values()) == len(pages) - len(kept)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["def fix(text)", "def fix(a, b, c)", "async def fix(text, row)"])
def test_a_function_of_another_shape_is_given_its_first_line(project, start):
    use(project, f"{start}: return ''", ["a", "b"])
    with pytest.raises(CleanmixError, match=r"Start it with `def fix\(text, row\):`"):
        inspect(project)


def test_what_a_function_or_a_generator_prints_stays_out_of_the_result(project, capsys):
    code = "print(1)\ndef fix(text, row): return print(2) or text\n"
    use(project, code + "def make(seed, block): return print(3) or ['a']", ["a", "b"])
    project.tables["sources"]["web"] = {"generator": "own:make", "prepare": [{"use": "own:fix"}]}
    inspect(project)
    printed = capsys.readouterr()
    assert not printed.out and {"1", "2", "3"} <= set(printed.err.split())


@pytest.mark.slow
def test_a_function_named_as_a_fate_is_not_counted_as_that(project):
    fates = "filtered", "empty", "skipped", "dropped", "held_out", "duplicates"
    fates += "train_on", "chat_template", "seq_len"
    numbered = list(enumerate(fates))
    code = "".join(f"def {name}(t, _): return t * (t != '{n}')\n" for n, name in numbered)
    use(project, code, [*map(str, range(9)), *texts("web", 30), QUESTION])
    project.tables["sources"]["web"]["prepare"] = [{"use": f"own:{name}"} for _, name in numbered]
    [source] = project.run(trust_code=True).mixes[0].sources
    assert (source.dropped, source.removed) == (1, {f"own:{name}": 1 for _, name in numbered})
