import json
import platform
import random
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from rich.console import Console

import pipelines
from pipelines import CleanmixError
from pipelines._stages.tokens import giga
from pipelines._stages.tokens.encoder import open_encoder, open_json
from pipelines._stages.tokens.locate import locate_tokenizer
from support.hard_text import odd_text
from support.projects import QUESTION, files_of, load_recipe, streams_of, texts
from support.published import serve_published
from support.tokens import EOS, encoded, plain_ids, random_texts

ROOT = Path(__file__).parents[3]


@pytest.fixture
def project(project):
    del project.tables["tokenizer"]
    project.web = project.source("web", texts("web", 600), files=3)
    project.source("odd", [e.replace("\u0301", "") for e in random_texts(random.Random(0), 200)])
    project.mix("main", 2, {"web": 1, "odd": 1})
    return project


def train(project, to="new", **options):
    options = {"vocab_size": 500, "bytes": 30_000, "workers": 1} | options
    return pipelines.tokenizer(
        "main", to=project.folder / to, recipe=project.recipe, out=project.out, **options
    )


def vocab_of(folder):
    return json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]


@pytest.mark.slow
@pytest.mark.parametrize("digits", [None, 1, 2, 3])
@pytest.mark.parametrize("more", ["", " किताब"])
def test_any_text_round_trips_and_takes_the_fast_path(project, monkeypatch, digits, more):
    monkeypatch.setattr(giga, "_WORTH_LOADING", 0)
    monkeypatch.delenv("CLEANMIX_ENCODER", raising=False)
    project.source("web", [f"{text} 12345 123 45{more}" for text in project.web])
    path = train(project, digits=digits, special=[EOS, "<|len12|>"]).folder / "tokenizer.json"
    vocab, encoder, rng = vocab_of(path.parent), open_json(path, EOS, None), random.Random(1)
    assert sorted(vocab.values()) == [*range(500)] and vocab.keys() >= set(giga.ALPHABET)
    assert (vocab[EOS], vocab["<|len12|>"]) == (0, 1)
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        assert isinstance(encoder.engine, giga.GigaEngine)
    hard = [*random_texts(rng, 50), odd_text(rng, 200), "".join(map(chr, range(300))), "  007  1 "]
    hard += ["एक किताब, 'ि १२", "a\x1c \x0b\x1f\u0301 ❤\ufe0f"]
    ids = [each[:-1] for each in encoded(encoder, hard)]
    assert [*map(encoder.decode, ids)] == hard and ids == plain_ids(path, hard)
    pieces = {None: " 12345", 1: " |1|2|3|4|5", 2: " |12|34|5", 3: " |123|45"}[digits]
    assert [encoder.decode([id]) for id in encoded(encoder, [" 12345"])[0][:-1]] == pieces.split(
        "|"
    )


@pytest.mark.parametrize("digits", [None, 1, 2, 3])
def test_marks_stay_with_their_letters(project, digits):
    words = [" किताब", " বিদ্যালয়", " పుస్తకం", " ที่นี่", " كِتَاب", " cafe\u0301"]
    project.source("odd", [f"{n % 10}{''.join(words)}." for n in range(200)])
    project.mix("main", 2, {"web": 1, "odd": 2})
    size = 470 if digits == 2 else 370
    path = train(project, vocab_size=size, digits=digits).folder / "tokenizer.json"
    assert [*map(len, plain_ids(path, words))] == [1] * len(words)


def test_text_with_few_marks_keeps_the_pattern_of_gpt_2(project):
    project.source("odd", [f"{text} ❤\ufe0f" for text in texts("odd", 600)])
    tables = json.loads((train(project, vocab_size=300).folder / "tokenizer.json").read_text())
    assert tables["pre_tokenizer"]["type"] == "ByteLevel" and tables["pre_tokenizer"]["use_regex"]


def test_a_word_that_only_dropped_documents_have_gets_no_token(project):
    project.source("web", [*project.web, *[f"{QUESTION}{' zqxjv' * 50}"] * 100])
    assert not [token for token in vocab_of(train(project).folder) if "qx" in token]
    project.tables["sources"]["web"]["audit_only"] = True
    assert "Ġzqxjv" in vocab_of(train(project, "dirty").folder)


def test_prepared_text_is_trained_on_and_the_sources_special_tokens_are_added(project):
    (project.folder / "steps.py").write_text(
        "import pipelines\n\ndef think(text, row):\n    return [text, pipelines.Special('<zq>')]\n"
    )
    steps = [{"use": "replace", "pattern": "apple", "with": "kiwi"}, {"use": "steps:think"}]
    template = {"text": "<|jx|>{text}", "special": ["<|jx|>"], "prepare": steps}
    project.tables["sources"]["web"] |= template
    with pytest.raises(CleanmixError, match="would end documents, but a source has it inside"):
        train(project, special="<|jx|>", trust_code=True)
    vocab = vocab_of(train(project, special=[EOS, "<pad>"], trust_code=True).folder)
    assert [*vocab][:4] == [EOS, "<pad>", "<|jx|>", "<zq>"] and len(vocab) == 500
    assert "Ġkiwi" in vocab and not vocab.keys() & {"Ġapple", "jx", "zq"}
    project.tables["tokenizer"] = {"path": "new", "eos": EOS}
    project.run(trust_code=True)
    assert {2, 3} < set(streams_of(project.out / "main")["web"].tolist())


def test_bytes_per_token_are_of_text_outside_the_sample_if_there_is_any(project):
    project.source("odd", ["a tiny source"])
    options = {"bytes": 30_000, "recipe": project.recipe, "out": project.out, "workers": 1}
    with pytest.warns(pipelines.CleanmixWarning, match="odd has only 13 bytes"):
        result = train(project, vocab_size=300)
        sampled = pipelines.sample("main", to=project.folder / "sample.jsonl", **options)
    assert (result.sources, result.measured_inside) == (sampled.sources, ("odd",))
    inside = {json.loads(line)["text"] for line in sampled.file.read_text().splitlines()}
    for name, own in (("web", set(project.web) - inside), ("odd", {"a tiny source"})):
        tokens = sum(map(len, plain_ids(result.folder / "tokenizer.json", own)))
        assert result.bytes_per_token[name] == sum(map(len, own)) / tokens
    note = json.loads((result.folder / "trained_on.json").read_text())
    assert (note["mix"], [*note["evals"]]) == ("main", ["quiz"])
    assert note["sources"][1]["bytes"] == sum(map(len, inside)) - 13
    assert len(note["sources"][1]["pins"]) == 3


def test_the_printed_lines_build_from_another_folder_and_new_shares_keep_the_file(
    project, monkeypatch
):
    (project.folder / "elsewhere").mkdir()
    monkeypatch.chdir(project.folder / "elsewhere")
    options = {"recipe": project.recipe, "out": project.out, "workers": 1, "bytes": 9000}
    result = pipelines.tokenizer(
        "main", vocab_size=300, to='[b] "x" ' * 9, special="<\\s>", **options
    )
    with (console := Console(width=40)).capture() as printed:
        console.print(result, crop=False)
    project.tables |= tomllib.loads(printed.get()[printed.get().index("[tokenizer]") :])
    written = files_of(result.folder)
    project.mix("main", 2, {"web": 1})
    project.run()
    assert set(project.documents()["web"]) < set(project.web)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert project.files()[name] == written[name]


@pytest.mark.slow
def test_the_files_are_the_same_with_any_number_of_workers(project, small_windows):
    one, three = train(project), train(project, "again", workers=3, cache=project.folder / "cache")
    assert files_of(one.folder) == files_of(three.folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 256}, "is 256, too few for 256 bytes and 1 special. Give at least 257"),
        ({"vocab_size": 356, "digits": 2}, "100 pairs of digits and 1 special. Give at least 357"),
        ({"digits": 4}, "Give 1, 2 or 3"),
        ({"special": [EOS, EOS]}, "is given twice"),
        ({"special": [EOS, "###"]}, "'###' could also be a token of ordinary text"),
        ({"special": ["12"], "digits": 2}, "could also be a token of ordinary text"),
        ({"special": [""]}, "could also be a token of ordinary text"),
        ({"special": ["<é>"]}, "uses for bytes"),
        ({"special": ["<\udcff>"]}, "cannot be printed"),
        ({"to": "."}, r"in the way: .*tokenizer\.json"),
        ({"to": "web/new"}, "sources.web would take in"),
        ({"special": [EOS, "कि"]}, "could also be a token of ordinary text"),
        ({"to": "quiz.jsonl"}, "is no folder that you can write to"),
    ],
)
def test_what_cannot_work_is_refused_before_any_reading(project, options, message):
    project.tables["sources"]["web"]["files"] = "web"
    with pytest.raises(CleanmixError, match=message):
        train(project, **options)
    assert not project.out.exists() and not (project.folder / "new").exists()


def test_a_vocabulary_that_the_sample_cannot_fill_is_refused_with_the_largest_that_it_can(project):
    with pytest.raises(CleanmixError, match="--vocab-size is 1,000,000,000,000, but") as refusal:
        train(project, vocab_size=10**12, bytes=2000)
    assert not (project.folder / "new").exists()
    most = int(re.search(r"can fill only (\d+) tokens", str(refusal.value))[1])
    with pytest.raises(CleanmixError, match=f"can fill only {most} tokens"):
        train(project, vocab_size=most + 1, bytes=2000)
    assert len(vocab_of(train(project, vocab_size=most, bytes=2000).folder)) == most
    assert len(vocab_of(train(project, "least", vocab_size=257).folder)) == 257


def run_comment(recipe, more=""):
    """The recipe's `datatrove tokenizer` command, as a shell takes it."""
    command = re.search(r"datatrove tokenizer (.*\\\n)*.*", recipe.read_text())[0].replace("#", "")
    line = f"{Path(sys.executable).parent}/{command} --workers 1 {more}"
    subprocess.run(["bash", "-c", line], cwd=recipe.parent, check=True, capture_output=True)
    return vocab_of(recipe.parent / "tokenizer")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mantis-50m", "pulvis-v2"])
def test_the_published_recipes_commands_make_tokenizers_of_their_kind(hub, tmp_path, name):
    serve_published(hub)
    pipelines.init(name, folder=tmp_path)
    # The stand-in's text has few words.
    vocab = [*run_comment(tmp_path / "sources.toml", "--vocab-size 400 --bytes 100kB")]
    numbers = {token for token in vocab if re.search("[0-9]", token) and len(token) > 1}
    if name == "mantis-50m":
        assert vocab[:5] == [EOS, "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    assert numbers == {f"{number:02d}" for number in range(100) if name == "pulvis-v2"}


@pytest.mark.slow
def test_the_examples_command_makes_length_tokens_that_its_code_uses(tmp_path):
    (tmp_path / "starter-data").symlink_to(ROOT / "starter-data")
    folder = shutil.copytree(ROOT / "examples/own_code", tmp_path / "examples/own_code")
    vocab = run_comment(folder / "sources.toml")
    spec = load_recipe(folder / "sources.toml").tokenizer.model_copy(update={"path": "tokenizer"})
    encoder = open_encoder(locate_tokenizer(spec, folder, None))
    assert encoded(encoder, ["62"]) == [[vocab[each] for each in ("<|len2|>", "2", "6", EOS)]]
    text = "<|len3|> and 12345678901"
    assert (encoder.decode(encoded(encoder, [text])[0]), encoder.vocab_size) == (text + EOS, 512)
