"""Long documents in pieces: no text is lost, and no leak hides in a cut."""

import json
import random
import re
import tomllib
import unicodedata
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st

import pipelines
from decontam import Index, Item
from decontam._arrays import from_bytes, from_texts
from decontam._scan.index import scan_within
from pipelines import CleanmixWarning
from pipelines._read.documents import Documents
from pipelines._read.special import mark
from pipelines._stages.cuts import scan_pieces
from pipelines._stages.prepare.split import Split
from shards import Feed
from support.printing import printed
from support.projects import QUESTION, decode, texts


def documents(rows):
    return Documents(from_texts(["unused", *rows])[1:], np.arange(len(rows)) * 2, 0, 0, 0)


def book(name, paragraphs=12):
    return "\n\n".join(texts(name, paragraphs, words=(8, 12)))


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("ab\n\ncd\nef gh ij", ["ab\n\n", "cd\n", "ef gh ij"]),
        ("ab\r\n \r\nc\nd efgh", ["ab\r\n \r\n", "c\nd efgh"]),
        ("abc def ghi jkl", ["abc def ", "ghi jkl"]),
        ("中" * 21, ["中" * 10, "中" * 10, "中"]),
        ("é" * 10, ["é" * 10]),
        ("\n\nabc def ghi", ["\n\nabc def ", "ghi"]),
        ("abc defgh\n\n", ["abc ", "defgh\n\n"]),
        ("天亮了。他说“走。”我们就走了", ["天亮了。他说“走。”", "我们就走了"]),
        ("好。用 Go 写的程序很快", ["好。", "用 Go ", "写的程序很快"]),
        ("雨が降る.風が、吹いて3.5度だ", ["雨が降る.", "風が、", "吹いて3.5度だ"]),
        ("घर है। वह आ गया", ["घर है। ", "वह आ गया"]),
        ("ሰላም።እንዴትነህወንድሜ", ["ሰላም።", "እንዴትነህወንድሜ"]),
        ("กขคงจฉชซน้ำดี", ["กขคงจฉชซ", "น้ำดี"]),
        ("กขคงจฉชซนไปดี", ["กขคงจฉชซน", "ไปดี"]),
        ("abcdefghie\u0301z", ["abcdefghi", "e\u0301z"]),
        ("abcdefgh👩\u200d🔬z", ["abcdefgh", "👩\u200d🔬z"]),
        ("a" + "\u0301" * 12 + "b", ["a" + "\u0301" * 12, "b"]),
    ],
)
def test_a_cut_is_at_a_paragraph_else_a_line_a_sentence_a_space_or_between_letters(text, pieces):
    assert Split(10).apply(documents([text])).text.to_pylist() == pieces


@given(
    st.lists(st.lists(st.sampled_from([*"aé中😀 \n\r", "\n\n", "<s >"]), min_size=1, max_size=30)),
    st.integers(4, 12),
    st.booleans(),
)
def test_pieces_are_short_and_join_to_their_row(rows, chars, is_special):
    whole = documents(["".join(row) for row in rows])
    if is_special:
        marked = [text.replace(b"<s >", mark("<s >")) for text in whole.exact.to_pylist()]
        whole = whole.rewritten(from_bytes(marked), has_marks=True)
    split = Split(chars).apply(whole)
    assert all(0 < len(text) <= chars for text in split.spelled().to_pylist())
    assert all(text.count(b"\xff") % 2 == 0 for text in split.exact.to_pylist())
    for row, text, spelled in zip(whole.rows, whole.exact.to_pylist(), rows, strict=True):
        own = split.take(np.flatnonzero(split.rows == row))
        assert b"".join(own.exact.to_pylist()) == text
        assert (len(own.rows) > 1) == (len("".join(spelled)) > chars)
        assert own.pieces is None or own.pieces.tolist() == list(range(len(own.rows)))


@given(st.text("aกเ้ำकि्中。 \n", min_size=1, max_size=40), st.integers(1, 9))
def test_no_piece_starts_with_the_mark_of_a_letter(text, chars):
    pieces = Split(chars).apply(documents([text])).text.to_pylist()
    assert "".join(pieces) == text and all(pieces)
    for before, after in pairwise(pieces):
        assert before[-1].isspace() or not unicodedata.category(after[0]).startswith("M")


@pytest.mark.slow
def test_a_match_drops_exactly_the_pieces_that_it_touches():
    index, chance = Index({"quiz": [Item(QUESTION)]}), random.Random(0)
    scanner = partial(scan_within, index, most=1000)
    for _ in range(60):
        parts = [" ".join(texts(f"é{chance.random()}", chance.randint(1, 6))) for _ in range(4)]
        rows = [f" {QUESTION} ".join(parts), parts[0], f"{parts[1]} {QUESTION}"]
        split = Split(chance.choice([30, 100, 150, 400])).apply(documents(rows))
        scan, pieces, touched = scan_pieces(split, scanner), split.text.to_pylist(), []
        for number, text in enumerate(rows):
            spans, at = [found.span() for found in re.finditer(QUESTION, text)], 0
            for place in np.flatnonzero(split.rows == 2 * number):
                touched.append(any(a < at + len(pieces[place]) and at < b for a, b in spans))
                at += len(pieces[place])
        assert scan.dropped.tolist() == touched
        hits = scan.hits.to_pylist()
        assert len({(hit["document"], hit["rule"]) for hit in hits}) == len(hits)
        for hit in hits:
            text = rows[split.rows[hit["document"]] // 2]
            assert text[hit["start"] : hit["end"]] == QUESTION and hit["coverage"] == 1
            assert hit["word"] == index.scan([text[: hit["start"]]]).words[0]


@pytest.fixture
def books(project):
    rows = [book(f"book{n}") for n in range(8)]
    start, _, end = QUESTION.partition(" rowed ")
    audited = " ".join(QUESTION.split()[:10])
    rows[5] = f"{book('a', 4)} {start}\n\nrowed {end} {book('b', 4)} {audited} {book('c', 2)}"
    project.rows = project.source(
        "books", rows, files=2, max_epochs=2, prepare=[{"use": "split", "chars": 150}]
    )
    project.mix("main", 30, {"books": 1})
    return project


def pieces_of(project):
    found = pipelines.inspect(source="books", limit=9999, recipe=project.recipe, out=project.out)
    return {(each.file, each.row, each.piece): each.text for each in found.documents}


def test_pieces_are_shuffled_apart_traced_and_counted(books):
    result, pieces = books.run(), pieces_of(books)
    assert "".join(pieces[place] for place in sorted(pieces)) == "".join(books.rows)
    trace = pq.read_table(books.out / "main/00000.documents.parquet").to_pylist()
    places = [(each["file"], each["row"], each["piece"]) for each in trace if not each["epoch"]]
    assert [pieces[place] for place in places] == books.documents()["books"][: len(places)]
    assert sum(a[:2] == b[:2] for a, b in pairwise(places)) < len(places) / 4
    lost = sorted(pieces.keys() - set(places))
    assert len(lost) == 2 and QUESTION in " ".join("".join(map(pieces.get, lost)).split())
    first = pipelines.inspect("main", step=0, out=books.out).rows[0].documents[0]
    assert (first.file, first.row, first.piece) == places[0]

    assert f"Documents added by split: books {len(pieces) - 8}." in printed(result)
    pipelines.report(out=books.out)
    assert f"has {len(pieces) - 8} documents more" in (books.out / "report/report.md").read_text()
    found = json.loads((books.out / "report/report.json").read_text())["sources"]["books"]
    assert found["rows"] + found["extra_pieces"] == found["documents"] == len(pieces)
    assert (found["rows"], found["dropped"], found["flagged"]) == (8, 2, 2)
    assert found["overlap"]["quiz"]["10-gram"]["items_left"] == 1
    assert f"{len(pieces) - 8} by splitting" in pipelines.card("main", out=books.out).markdown
    shown = pipelines.show(out=books.out)
    assert [(each.place.file, 1, each.piece) for each in shown.matches[:2]] == lost
    assert f"row 1, piece {lost[1][2]}, offsets" in printed(shown)
    match = shown.matches[0]
    assert (match.place.row, match.excerpt.match.split()) == (1, QUESTION.split())
    assert pipelines.verify("main", out=books.out).ok


def test_a_row_is_held_out_whole_with_its_copies_in_any_form(books):
    books.source("whole", [*books.rows[:5], *books.rows[6:], *texts("whole", 60)], max_epochs=3)
    books.tables["sources"]["books"] |= {"validation_documents": 3, "max_epochs": 4}
    books.mix("main", 60, {"books": 1, "whole": 1})
    summary = {each.name: each for each in books.run().mixes[0].sources}
    stream = np.fromfile(books.out / "main/validation/00000.bin", np.uint16)
    held, pieces = decode(books.out / "main", stream), pieces_of(books)
    rows = {place[:2] for place, text in pieces.items() if text in held}
    assert len(rows) == 3 and len(held) == summary["books"].held_out
    trained = {text for own in books.documents().values() for text in own}
    assert not any(text in trained for place, text in pieces.items() if place[:2] in rows)
    copies = [row for row in books.rows if row in "".join(held)]
    assert summary["whole"].held_out == len(copies) >= 2 and not trained & set(copies)


@pytest.mark.parametrize("key", [{}, {"dedup_key": "{title}"}])
def test_a_piece_is_a_duplicate_by_its_text_or_with_its_row_by_a_key(project, key):
    ending = "This text is free to copy, and comes with no warranty at all."
    a, b = (f"{name * 40}\n\n" for name in "ab")
    rows = [{"text": start + ending, "title": "same"} for start in (a, b)]
    project.source("books", rows, max_epochs=9, prepare=[{"use": "split", "chars": 70}], **key)
    project.tables["dedup"] = [{"sources": ["books"], "rule": "exact"}]
    project.mix("main", 2, {"books": 1})
    project.run()
    assert set(project.documents()["books"]) == ({a, ending} if key else {a, b, ending})
    pairs = pipelines.show(out=project.out, duplicates=True).duplicates
    for context, is_cut in ((10, True), (99, False)):
        said = printed(pipelines.show(out=project.out, duplicates=True, context=context))
        assert ("Raise --context" in said) == is_cut
    assert "removes a document of books" in printed(pipelines.report(out=project.out))
    found = [(each.removed.piece, each.removed.text, each.kept.text) for each in pairs]
    assert found == ([(0, b, a), (1, ending, a)] if key else [(1, ending, ending)])
    assert pipelines.verify("main", out=project.out).ok


def longest_run(folder, source):
    """The most steps in a row that one document has all of a source's rows in."""
    feed, longest, run = Feed(folder), 0, 0
    for batch in feed:
        rows = batch.tokens[batch.sources == feed.sources.index(source)]
        run = 0 if (rows == feed.eos).any() else run + 1
        longest = max(longest, run)
    return longest


def advised_split(project):
    with pytest.warns(CleanmixWarning, match="fill its rows for more than 8 steps") as caught:
        project.run()
    return tomllib.loads(str(caught[0].message).partition("split: ")[2])


def test_run_advises_a_split_that_ends_the_warning(project):
    project.source("books", [book("long", 80), *texts("short", 30)], max_epochs=2)
    project.mix("main", 30, {"books": 1})
    project.tables["sources"]["books"] |= advised_split(project)
    assert longest_run(project.out / "main", "books") > 8
    with warnings.catch_warnings(action="error"):
        project.run()
    assert longest_run(project.out / "main", "books") <= 2


@pytest.mark.slow
@pytest.mark.network
def test_no_real_book_fills_many_steps_once_it_is_split(project, shared_data):
    with pa.input_stream(str(shared_data / "corpora/russian_literature.jsonl.zst")) as file:
        rows = [json.loads(line)["text"] for line in file.read().split(b"\n") if line]
    project.tables["tokenizer"] = {"repo": "openai-community/gpt2", "eos": "<|endoftext|>"}
    project.tables["batch"] = {"rows": 64, "seq_len": 1024}
    project.source("books", rows)
    project.source("rest", texts("rest", 2000, words=(200, 300)), max_epochs=99)
    project.mix("main", 300, {"books": 10, "rest": 90})
    advice = advised_split(project)
    assert longest_run(project.out / "main", "books") > 30
    longest = rows.index(max(rows, key=len))
    rows[longest] = f"{rows[longest][:100_000]} {QUESTION} {rows[longest][100_000:]}"
    project.source("books", rows, **advice)
    with warnings.catch_warnings(action="error"):
        assert project.run().mixes[0].sources[0].dropped in (1, 2)
    assert longest_run(project.out / "main", "books") <= 4
    pieces = pieces_of(project)
    assert "".join(pieces[place] for place in sorted(pieces)) == "".join(rows)
