"""Files in the shapes that their authors publish, through the recipe and the commands."""

import gzip
import json
import re
import shlex
import tomllib

import pytest
from click.testing import CliRunner

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._cli.decontam import app
from support.projects import QUESTION, SHORT, texts
from support.saved import EVERY, PACKERS, json_lines, save

TEXTS = texts("web", 3)
RECORDS = [{"text": text} for text in TEXTS]


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


def put(project, name, content):
    path = project.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        return save(path, content)
    return path.write_bytes(content if isinstance(content, bytes) else content.encode())


def documents(project, **keys):
    project.tables["sources"]["web"] = keys
    found = pipelines.inspect(source="web", limit=99, recipe=project.recipe, out=project.out)
    return sorted(each.text for each in found.documents)


def test_squad_mmlu_sharegpt_and_tinystories_need_only_keys(project):
    qas = [
        {"question": each, "answers": [{"text": "x"}, {"text": "y"}]} for each in ("Who?", SHORT)
    ]
    put(project, "squad.json", json.dumps({"data": [{"paragraphs": [{"qas": qas}]}]}))
    put(project, "mmlu.csv", f'Who?,a,b,A\n"{QUESTION}",c,d,B\n')
    turns = [{"from": "human", "value": each} for each in ("Hello.", "Hi.", QUESTION)]
    put(project, "chat.json", [{"conversations": turns[:2]}, {"conversations": turns}])
    put(project, "tales", "\n<|endoftext|>\n".join([TEXTS[0], SHORT, TEXTS[1]]))
    project.tables["sources"] = {
        "chat": {"files": "chat.json", "text": "{conversations[*].from}: {conversations[*].value}"},
        "tales": {"files": "tales", "format": "txt", "separator": "<|endoftext|>"},
    }
    project.tables["evals"] = {
        "squad": {
            "files": "squad.json",
            "records": "data[*].paragraphs[*].qas[*]",
            "question": "{question}",
            "answer": ["{answers[0].text}", "{answers[*].text}"],
        },
        "own_mmlu": {
            "files": "mmlu.csv",
            "columns": ["question", "A", "B", "answer"],
            "question": "{question}",
            "choices": ["{A}", "{B}"],
            "labels": ["A", "B"],
            "answer": "{answer}",
        },
    }
    result = pipelines.scan(recipe=project.recipe, keep="clean", workers=1)
    assert [each.items for each in result.evals.values()] == [2, 2]
    shown = {(m.place.source, m.place.row, m.eval, m.item) for m in pipelines.show().matches}
    assert shown == {("chat", 1, "own_mmlu", 1), ("tales", 1, "squad", 1)}
    clean = project.folder / "clean"
    assert json.loads((clean / "chat/chat.json").read_text()) == [{"conversations": turns[:2]}]
    assert (clean / "tales/tales").read_text() == "\n<|endoftext|>\n".join(TEXTS[:2])
    preview = pipelines.inspect(source="chat", recipe=project.recipe).documents
    assert preview[0].text == "human: Hello.\nhuman: Hi."


def test_a_build_from_records_traces_each_document_to_its_element(project):
    many = texts("web", 40)
    put(project, "lang=en/dump", json.dumps({"data": [{"text": text} for text in many]}))
    keys = {"format": "json", "records": "data[*]", "where": {"lang": "en"}}
    project.tables["sources"]["web"] = {"files": "lang=en", **keys}
    project.mix("main", 2, {"web": 1})
    project.run()
    rows = pipelines.inspect("main", step=0).rows
    traced = [each for row in rows for each in row.documents]
    assert traced and all(
        each.text.removesuffix("<|endoftext|>") in many[each.row] for each in traced
    )
    assert not project.run().scanned


def misnamed(key):
    """Files that hold `TEXTS` under `key`, and that need the recipe to say how."""
    rows = [{key: text} for text in TEXTS]
    return {
        "wiki_00": json_lines(rows),
        "RC_2010-01.zst": PACKERS["zst"](json_lines(rows)),
        "packed.jsonl": gzip.compress(json_lines(rows)),
        "unpacked.jsonl.gz": json_lines(rows),
        "unpacked.csv.gz": "\n".join([key, *TEXTS]),
        "bare.csv": "".join(f"{text},1,1\n" for text in TEXTS),
        "loose.tsv": "\n".join([f"{key}\tn", *(f'{text}\t"1' for text in TEXTS)]),
        "task.json": json.dumps({"canary": "x", "examples": rows}),
        "columns.json": json.dumps({"id": dict(enumerate("abc")), key: dict(enumerate(TEXTS))}),
        "lists.json": json.dumps({"id": [1, 2, 3], key: TEXTS}),
        "table.json": json.dumps({"schema": {"primaryKey": ["index"]}, "data": rows}),
        "joined.tsv": f'n\t{key}\n"0\t{TEXTS[0]}\n1\t{TEXTS[1]}\n2"\t{TEXTS[2]}',
        "tales.txt": "".join(f"{text}<|endoftext|>" for text in TEXTS),
        "wrapped.gz": gzip.compress(json.dumps({"data": [{"qas": rows}]}).encode()),
    }


@pytest.mark.parametrize("name", misnamed("text"))
def test_the_advised_lines_lead_to_every_row(project, name):
    put(project, name, misnamed("text")[name])
    keys = {"files": name}
    for _ in range(3):
        try:
            assert documents(project, **keys) == TEXTS
            return
        except CleanmixError as error:
            advised = tomllib.loads(re.search("put (.*?) in the recipe", str(error))[1])
            assert not advised.keys() & keys.keys()
            keys |= advised
    pytest.fail(f"still refused with {keys}")


@pytest.mark.parametrize("name", ["bare.csv", "loose.tsv", "joined.tsv", "wrapped.gz"])
def test_so_do_the_advised_flags(project, name):
    put(project, name, misnamed("text")[name])
    put(project, f"quiz/{name}", misnamed("question")[name])
    flags = ["scan", name, "--eval", f"quiz/{name}", "--workers", "1", "--json"]
    for _ in range(5):
        done = CliRunner().invoke(app, flags)
        if not done.exception:
            break
        flags += shlex.split(re.search(r"or pass (--.*?)\.(?: |$)", str(done.exception))[1])
    report = json.loads((project.out / "report/report.json").read_text())
    assert [each["items"] for each in report["evals"].values()] == [3]
    assert [each["documents"] for each in report["sources"].values()] == [3]


def test_an_eval_file_of_one_wrapped_row_is_never_one_item_unseen(project):
    put(project, "task.json", json.dumps({"examples": [{"input": QUESTION}, {"input": SHORT}]}))
    put(project, "a.txt", f"{SHORT}\n\nclean")
    options = {"evals": "task.json", "workers": 1, "separator": "\n\n"}
    with pytest.raises(CleanmixError, match=r"not text\. If .*--eval-records 'examples\[\*\]'"):
        pipelines.scan("a.txt", question="{examples}", **options)
    with pytest.raises(CleanmixError, match=r"gives only 1 item.*--eval-records"):
        pipelines.scan("a.txt", question="{examples[0].input}", **options)
    found = pipelines.scan("a.txt", question="{input}", eval_records="examples[*]", **options)
    assert (found.sources["a"].documents, found.sources["a"].dropped) == (2, 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "xlsx"}, "format: 'xlsx' is no known format"),
        ({"format": "parquet.gz"}, "no known format"),
        ({"records": "examples"}, r'as in "examples\[\*\]"'),
        ({"records": "data[0].qas[*]"}, r'as in "data\[\*\].qas\[\*\]"'),
        ({"columns": ["a", "a"]}, "a name twice"),
        ({"separator": r"\n\n"}, "backslash"),
        ({"separator": "--"}, "`separator` is for plain text, and a.jsonl"),
        ({"quotes": False}, "`quotes` is for CSV and TSV"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(project, keys, message):
    put(project, "a.jsonl", RECORDS)
    with pytest.raises(CleanmixError, match=message):
        documents(project, files="a.jsonl", **keys)


def test_each_key_is_part_of_the_caches_key(project):
    put(project, "a.txt", "text\tb\n1\t2\n")
    table = {"files": "a.txt", "format": "tsv"}
    assert documents(project, files="a.txt") == ["text\tb\n1\t2\n"]
    assert documents(project, files="a.txt", separator="b") == ["1\t2", "text\t"]
    assert documents(project, **table) == ["1"]
    assert documents(project, **table, columns=["a", "text"]) == ["2", "b"]


def test_so_is_a_key_for_one_of_several_small_files(project):
    put(project, "d/a.jsonl", [{"text": "a"}])
    put(project, "d/b.csv", 'text\n"b"\n')
    assert documents(project, files="d", order="listed") == ["a", "b"]
    assert documents(project, files="d", order="listed", quotes=False) == ['"b"', "a"]


@pytest.mark.parametrize("name", [*EVERY, "a.txt"])
def test_a_folder_is_a_field(project, name):
    for folder in ("lang=en/year=2020", "lang=en/year=9", "lang=a%2Fb/year=2021", "lang=fr"):
        put(project, f"d/{folder}/{name}", "x" if name == "a.txt" else [{"text": "x"}])
    put(project, "d/lang=en/year=__HIVE_DEFAULT_PARTITION__/a.txt", "x")
    where = {"lang": ["en", "a/b"], "year": {"min": 10}}
    with pytest.warns(CleanmixWarning, match="lang=fr.* has no year"):
        found = documents(
            project, files="d", text="{text} {lang} {year}", where=where, bad_rows="skip"
        )
    assert found == ["x a/b 2021", "x en 2020"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_a_files_own_column_wins_over_its_folder(project, name):
    put(project, f"lang=en/{name}", [{"text": "a", "lang": None}, {"text": "b", "lang": "fr"}])
    assert documents(project, files="lang=en", text="{text} {lang}") == ["a ", "b fr"]


def test_an_eval_set_takes_fields_from_folders_and_may_lack_an_answer(project):
    start, end = SHORT.split(" leave ")
    put(project, "a.jsonl", [{"text": SHORT}])
    put(project, "e/end=no/a.jsonl", [{"q": start}])
    put(project, "e/0.jsonl", [{"q": "Who?", "a": "x"}])
    project.tables["evals"] = {"e": {"files": "e", "question": "{q} leave {end}", "answer": "{a}"}}
    project.tables["evals"]["e"]["allow_unchecked"] = True
    project.tables["sources"] = {"web": {"files": "a.jsonl"}}
    assert not pipelines.scan(recipe=project.recipe, workers=1).hits
    (project.folder / "e/end=no").rename(project.folder / f"e/end={end}")
    assert pipelines.scan(recipe=project.recipe, workers=1).hits


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.arrow"])
def test_an_optional_field_reads_the_same_however_rows_are_split(project, name):
    rows = [
        {"title": "T", "turns": [{"who": "a", "say": "b"}], "m": {"n": 1}},
        {"turns": [{"say": "c"}, {"say": "d"}], "m": {"n": 2}},
        {"title": "U", "turns": [{"other": 1}], "m": {"other": 1}},
    ]
    text = "{title}|{m.n}|{turns[*].who}|{turns[*].say}"
    put(project, "whole.jsonl", rows)
    for number, row in enumerate(rows):
        put(project, f"d/{number}{name}", [row])
    expected = ["T|1|a|b", "U|||", "|2||c\n|2||d"]
    assert documents(project, files="whole.jsonl", text=text) == expected
    with pytest.raises(CleanmixError, match=r"gives documents without it.*bad_rows"):
        documents(project, files="d", text=text)
    with pytest.warns(CleanmixWarning, match="gives documents without it"):
        assert documents(project, files="d", text=text, bad_rows="skip") == expected
    with pytest.raises(CleanmixError, match=r"no column 'titel'.*No other file has it"):
        documents(project, files="d", text="{titel} {m.n}", bad_rows="skip")


@pytest.mark.parametrize("name", ["b.parquet", "b.jsonl", "b.csv"])
def test_a_file_that_gives_nothing_for_want_of_a_field_is_refused_or_counted(project, name):
    put(project, "d/a.csv", RECORDS)
    put(project, f"d/{name}", [{"content": "lost"}] * 2)
    with pytest.raises(CleanmixError, match=f"d/{name} has no text, which other files have"):
        pipelines.scan("d", evals="quiz.jsonl", workers=1)
    with pytest.warns(CleanmixWarning, match="gives no document"):
        found = pipelines.scan("d", evals="quiz.jsonl", workers=1, skip_bad_rows=True).sources["d"]
    assert (found.documents, found.skipped) == (3, 2)


@pytest.mark.parametrize("marker", ["<|endoftext|>", "</s>", "[END]"])
@pytest.mark.parametrize("keys", [{}, {"separator": "<|endoftxt|>"}])
def test_a_marker_between_documents_is_refused_until_the_recipe_explains_it(project, marker, keys):
    project.tables["tokenizer"]["eos"] = "[END]"
    put(project, "a.txt", f"One.\r\n{marker}\r\nTwo.")
    assert len(documents(project, files="a.txt", special_in_fields=False, **keys)) == 1
    with pytest.raises(CleanmixError, match=re.escape(f'separator = "{marker}"')):
        documents(project, files="a.txt", **keys)
    assert documents(project, files="a.txt", separator=marker) == ["One.", "Two."]
    put(project, "a.txt", f"It ends with {marker}\n{marker} starts it. Write `{marker}`.")
    assert len(documents(project, files="a.txt")) == 1


def test_a_misspelt_field_downloads_few_files(project, hub, sizes):
    sizes(SEARCH_BYTES=20)
    files = {f"{n}.jsonl": json.dumps({"text": f"row {n}"}) for n in range(30)}
    commit = hub.add("acme/web", files)
    with pytest.raises(CleanmixError, match="not in 2 of the 29 other files either"):
        documents(project, repo="acme/web", revision=commit, files="*", text="{txt}")
    assert len(list(project.out.glob("cache/hub/files/**/*.jsonl"))) <= 3
