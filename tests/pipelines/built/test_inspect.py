import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console

import pipelines
from pipelines._errors import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from shards import Feed
from support.projects import TOKENIZER


def printed(result):
    console = Console(width=300, force_terminal=True, color_system=None)
    with console.capture() as capture:
        console.print(result)
    return capture.get()


def preview(project, source, **options):
    return pipelines.inspect(source=source, recipe=project.recipe, out=project.out, **options)


def test_every_token_of_every_step_is_traced_to_its_file_and_row(project, tmp_path):
    for name in ("first", "main"):
        shutil.copytree(project.out / name, tmp_path / "moved" / name)
    shutil.rmtree(project.out)
    feed, encoder, epochs = Feed(tmp_path / "moved/main"), open_json(TOKENIZER, 0, None), set()
    for batch in feed:
        result = pipelines.inspect(feed.folder, step=batch.step)
        assert result.mix == batch.mix
        assert [row.source for row in result.rows] == [feed.sources[n] for n in batch.sources]
        for row, tokens in zip(result.rows, batch.tokens, strict=True):
            traced = []
            for each in row.documents:
                line = (project.folder / each.file).read_text().splitlines()[each.row]
                ids = encoder.encode(pa.array([json.loads(line)["text"]], pa.large_string()))[0]
                assert each.start == len(traced)
                traced += ids[each.offset :][: each.stop - each.start].tolist()
                epochs.add(each.epoch)
            assert traced == tokens.tolist()
            assert "".join(each.text for each in row.documents) == encoder.decode(tokens)
    assert epochs == {0, 1}


def test_rows_can_be_chosen_by_number_and_by_source(project):
    whole = pipelines.inspect("main", step=2, out=project.out).rows
    assert pipelines.inspect("main", step=2, rows=[5, 0], out=project.out).rows == (
        whole[0],
        whole[5],
    )
    books = pipelines.inspect("main", step=2, source="books", out=project.out)
    assert books.rows == (whole[0], whole[4])
    first = whole[0].documents[0]
    assert f"books/000.jsonl, row {first.row}" in printed(books)


def test_a_wrong_step_row_or_source_says_what_there_is(project):
    for options, message in [
        ({"step": 13}, "steps 0 to 12"),
        ({"step": -1}, "steps 0 to 12"),
        ({"step": 0, "rows": [8]}, "rows are 0 to 7"),
        ({"step": 0, "source": "book"}, "Did you mean 'books'"),
        ({}, "--step N"),
    ]:
        with pytest.raises(CleanmixError, match=message):
            pipelines.inspect("main", out=project.out, **options)


@pytest.mark.parametrize("name", ["00000.bin", "00000.documents.parquet"])
def test_damage_is_not_blamed_on_a_document(project, name):
    np.memmap(project.out / "main" / name, mode="r+")[40] ^= 1
    with pytest.raises(CleanmixError, match=f"{name} fails its checksum"):
        pipelines.inspect("main", step=7, out=project.out)


def test_a_preview_renders_each_part_and_needs_no_mix_or_tokenizer(project):
    project.write("qa.jsonl", [{"q": f"q{n}", "score": n} for n in range(9)])
    project.tables = {
        "sources": {
            "both": {
                "parts": [
                    {"files": "qa.jsonl", "text": "Q: {q}", "where": {"score": {"min": 6}}},
                    {"files": "books/*.jsonl"},
                ]
            },
            "sums": {"generator": "arithmetic"},
        }
    }
    result = preview(project, "both", limit=3)
    assert [(each.part, each.row) for each in result.documents] == [(0, 6), (1, 0), (0, 7)]
    assert (result.documents[0].text, result.read, result.filtered) == ("Q: q6", 13, 6)
    assert len(preview(project, "sums").documents) == 5
    with pytest.raises(CleanmixError, match="Did you mean 'both'"):
        preview(project, "bath")


def test_a_filter_that_matches_nothing_gives_up_and_says_so(project, small_windows):
    project.source("none", [{"text": "x", "n": 1}] * 40, files=40, where={"n": 2})
    result = preview(project, "none")
    assert not result.documents and "Rows read: 17 (filtered 17" in printed(result)


def test_markup_and_escapes_in_a_text_stay_text_and_long_ones_are_cut(project):
    project.source("books", ["[bold]hi[/] \x1b[2J " + "and on " * 200 + "the end"], max_epochs=9)
    project.run()
    short, full = preview(project, "books"), preview(project, "books", full=True)
    for result in (short, pipelines.inspect("main", step=0, out=project.out)):
        assert "[bold]hi[/] \\x1b" in printed(result) and "\x1b" not in printed(result)
    assert "the end" in printed(full) and "the end" not in printed(short)
    assert "--full" in printed(short) and short.documents == full.documents
