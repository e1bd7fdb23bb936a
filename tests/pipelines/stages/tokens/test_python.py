import re
import shutil
from pathlib import Path

import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._stages.tokens.encoder import open_encoder
from pipelines._stages.tokens.locate import locate_tokenizer
from shards import Feed
from support.projects import Project, load_recipe, streams_of, texts
from support.tokens import BYTE_TOKENIZER, EOS, encoded

EXAMPLE = Path(__file__).parents[4] / "examples/own_code/sources.toml"
IMPORT = "from settings import SHIFT\n"


def run_with(project, change):
    """The ids of the documents "A" and "?", over and over."""
    (project.folder / "own.py").write_text(f"{BYTE_TOKENIZER}import numpy\n{change}\n")
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS, "bos": "<s>", "lossy": True}
    project.source("web", ["A", "?"], max_epochs=99)
    project.mix("main", 1, {"web": 1})
    project.run(trust_code=True)
    return streams_of(project.out / "main")["web"].tolist()


def giving_each(ids):
    return giving(f"[{ids} for _ in texts]")


def giving(ids):
    return f"Bytes.encode_batch = lambda self, texts: {ids}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "ids",
    [
        "[[66] * (text == 'A') for text in texts]",
        "tuple((66,) * (text == 'A') for text in texts)",
        "(iter([66] * (text == 'A')) for text in texts)",
        "[numpy.array([66], 'uint64') if text == 'A' else numpy.array([]) for text in texts]",
        "[b'B' * (text == 'A') for text in texts]",
    ],
)
def test_ids_can_come_in_any_sequence(project, ids):
    assert run_with(project, giving(ids))[:5] in ([399, 66, 0, 399, 0], [399, 0, 399, 66, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (giving_each("[400]"), "gave 400, but should give ids from 0 to 399"),
        (giving_each("[5, -1]"), "gave -1,"),
        (giving_each("[2**32 + 5]"), "gave 4294967301,"),
        (giving_each("[2**70]"), "whole numbers"),
        (giving_each("[1.0]"), "gave [1.0], but should give a list of whole numbers"),
        (giving_each("['a']"), "whole numbers"),
        (giving_each("[[1], [2, 3]]"), "whole numbers"),
        (giving_each("5"), "whole numbers"),
        (giving_each("{5, 6}"), "whole numbers"),
        (giving("[[1]] * 3"), "one list for each of"),
        (giving("None"), "gave None"),
        (giving_each("[5, 0]"), "inside a document"),
        (giving_each("[399, 5]"), "inside a document"),
        (giving("1 / 0"), "own.py, line 20: ZeroDivisionError"),
        ("Bytes.decode = lambda self, ids: b'x'", "decode gave b'x'"),
        ("Bytes.vocab_size = lambda self: 400", "vocab_size gave <bound"),
        ("Bytes.vocab_size = 0", "vocab_size gave 0"),
        ("Bytes.token_to_id = lambda self, token: None", "token_to_id('<|endoftext|>') gave None"),
        ("Bytes.vocab_size = 399", "token_to_id('<s>') gave 399"),
        ("del Bytes.decode", "returned a Bytes, which lacks decode"),
        ("def load(): pass", "takes 0 positional arguments"),
    ],
)
def test_a_wrong_return_is_explained(project, change, message):
    with pytest.raises(CleanmixError, match=re.escape(message)) as error:
        run_with(project, change)
    assert "own:load" in str(error.value)


@pytest.mark.slow
def test_changed_code_is_tokenized_again_and_not_scanned_again(tmp_path):
    project = Project(tmp_path)
    project.source("web", texts("web", 60), files=2)
    project.mix("main", 10, {"web": 1})
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS}
    (tmp_path / "own.py").write_text(BYTE_TOKENIZER.replace("Bytes(1)", "Bytes(SHIFT)") + IMPORT)
    (tmp_path / "settings.py").write_text("SHIFT = 1")
    with pytest.raises(CleanmixError, match="--trust-code"):
        project.run()
    project.run(trust_code=True)
    before = streams_of(project.out / "main")["web"]
    assert project.run(trust_code=True).tokenized == 0
    (tmp_path / "settings.py").write_text("SHIFT = 2")
    result = project.run(trust_code=True)
    assert (result.scanned, result.tokenized) == (0, 1)
    assert streams_of(project.out / "main")["web"].tolist() == (before + (before > 0)).tolist()


def test_the_example_writes_numbers_units_first():
    recipe = load_recipe(EXAMPLE)
    encoder = open_encoder(locate_tokenizer(recipe.tokenizer, recipe.folder, None))
    [[length, *digits, _]] = encoded(encoder, ["62"])
    assert (length, [encoder.decode([each]) for each in digits]) == (1025, ["2", "6"])
    text = f"007 and 3.14, {'1234567890' * 4} ٣ {EOS} é"
    assert encoder.decode(encoded(encoder, [text])[0]) == text + EOS


@pytest.mark.slow
def test_the_example_runs_in_other_processes(tmp_path):
    (tmp_path / "starter-data").symlink_to(EXAMPLE.parents[2] / "starter-data")
    recipe = shutil.copytree(EXAMPLE.parent, tmp_path / "examples/own_code") / "sources.toml"
    options = {"out": tmp_path / "out", "trust_code": True}
    pipelines.run("sums", recipe=recipe, workers=2, **options)
    pipelines.verify("sums", **options)
    encoder = open_encoder(locate_tokenizer(load_recipe(recipe).tokenizer, recipe.parent, None))
    sums = encoder.decode(streams_of(tmp_path / "out/sums")["sums"]).split(EOS)[:-1]
    numbers = [list(map(int, re.fullmatch(r"(\d+) \+ (\d+) = (\d+)", s).groups())) for s in sums]
    assert len(numbers) > 1000
    assert all(a + b == total for a, b, total in numbers)
    assert Feed(tmp_path / "out/sums").vocab_size == 1040


def test_what_a_tokenizer_prints_stays_out_of_the_result(project, capsys):
    run_with(project, giving("print('busy') or [[66] for _ in texts]"))
    printed = capsys.readouterr()
    assert not printed.out and "busy\n" in printed.err
