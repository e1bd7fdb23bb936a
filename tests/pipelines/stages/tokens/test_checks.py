"""`plan` and `run` refuse a tokenizer that loses text, and special tokens that would stay text."""

import json
import tomllib

import numpy as np
import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import streams_of, texts
from support.tokens import BYTE_TOKENIZER, EOS, added, save, starter, tables_of, word_level

START, END = "<|im_start|>", "<|im_end|>"
GREEK = [f"το ποτάμι κυλά προς τη θάλασσα {n}" for n in range(60)]
CHATS = [f"{START}user\n{text}{END}" for text in texts("chat", 40)]
ASCII = "".join(map(chr, range(32, 127)))


def by_letter(letters=ASCII, unknown=None, **more):
    vocab = {token: number for number, token in enumerate([EOS, "[UNK]", *letters])}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "unk_token": unknown}
    return tables_of(model, {EOS: 0}, decoder={"type": "Fuse"}, **more)


def refusal(project, **options):
    """The message, which must be the same from both commands, cold and warm."""
    said = set()
    for command in (project.plan, project.run, project.plan):
        with pytest.raises(CleanmixError) as error:
            command(**options)
        said.add(str(error.value))
    assert len(said) == 1 and not (project.out / "main").exists()
    return said.pop()


def advised(message):
    return tomllib.loads("\n".join(line for line in message.splitlines()[1:] if line[0].islower()))


def with_source(project, rows, **keys):
    project.source("web", rows, max_epochs=999, **keys)
    project.mix("main", 4, {"web": 1})
    return project.tables["sources"]["web"]


def ids_of(project, **options):
    project.run(**options)
    return streams_of(project.out / "main")["web"]


@pytest.fixture
def chatml(project):
    tables = starter()
    tables["added_tokens"] += [added(1024, START, special=True), added(1025, END, special=True)]
    save(project.folder, tables)
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    "tables",
    [
        by_letter(),
        by_letter(unknown="[UNK]"),
        word_level({EOS: 0, "<unk>": 1, "το": 2}, {EOS: 0}),
        starter() | {"normalizer": {"type": "Replace", "pattern": {"String": "α"}, "content": ""}},
    ],
    ids=["dropped", "unknown", "unknown words", "normalised away"],
)
def test_lost_letters_are_refused_until_the_recipe_accepts_them(project, tables):
    save(project.folder, tables)
    with_source(project, GREEK)
    message = refusal(project)
    assert message.startswith("sources.web: the tokenizer loses") and "such as α" in message
    project.tables["tokenizer"] |= advised(message)
    project.plan()
    assert project.run().tokenized == 0
    del project.tables["tokenizer"]["lossy"]
    with pytest.raises(CleanmixError, match="the tokenizer loses"):
        project.run()


def test_so_are_those_of_a_python_tokenizer(project):
    code = BYTE_TOKENIZER.replace("text.encode()", "text.encode('ascii', 'replace')")
    (project.folder / "own.py").write_text(code)
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS}
    with_source(project, GREEK)
    assert "loses 100.0% of the letters" in refusal(project, trust_code=True)


def test_a_python_tokenizer_that_truncates_is_refused_if_documents_are_that_long(project):
    code = BYTE_TOKENIZER.replace("text.encode()", "text.encode()[:300]")
    (project.folder / "own.py").write_text(code)
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS}
    with_source(project, ["word " * 60, "word " * 180])
    assert "short, and so loses about 50% of the text" in refusal(project, trust_code=True)
    with_source(project, ["word " * 60, "a"])
    project.plan(trust_code=True)


def test_a_python_tokenizer_may_need_whole_documents(project):
    code = BYTE_TOKENIZER.replace("text.encode()", "text[text.index('web') :].encode()")
    (project.folder / "own.py").write_text(code)
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS}
    with_source(project, texts("web", 20, words=(30, 40)))
    assert ids_of(project, trust_code=True)[0] == ord("w") + 1


def test_so_are_lost_signs(project):
    save(project.folder, by_letter(ASCII.replace("{", "").replace("}", "")))
    with_source(project, [f"if (x) {{ return {n}; }}" for n in range(50)])
    assert "of the characters in a sample, such as { }." in refusal(project)


@pytest.mark.parametrize(("foreign", "is_refused"), [(3, False), (20, True)])
def test_the_limit_is_one_letter_in_a_hundred_also_in_a_large_file(project, foreign, is_refused):
    save(project.folder, by_letter())
    period = ["abc " * 20] * (1000 - foreign) + ["αβγ " * 20] * foreign
    with_source(project, period * 3)
    if is_refused:
        assert "of the letters" in refusal(project)
    else:
        project.plan()


@pytest.mark.parametrize("normalizer", ["Lowercase", "NFKC", "NFD"])
def test_case_folding_and_composition_lose_nothing(project, normalizer):
    letters = ASCII + "éÉßﬁ²σςΣİ\u0301\u0307"
    save(project.folder, by_letter(letters, normalizer={"type": normalizer}))
    with_source(project, [f"CAFÉ cafe\u0301 Straße ﬁn x² Σς İ {n}" for n in range(30)])
    project.plan()


def test_a_byte_level_file_without_a_decoder_loses_nothing(project, monkeypatch):
    monkeypatch.setenv("CLEANMIX_ENCODER", "tokenizers")
    save(project.folder, starter() | {"decoder": None})
    with_source(project, GREEK)
    project.run()
    assert set(project.documents()["web"]) <= set(GREEK)


def test_a_small_part_is_judged_by_itself_and_a_source_without_a_share_is_not(project):
    save(project.folder, by_letter())
    project.write("greek.jsonl", GREEK[:1])
    source = with_source(project, texts("web", 500))
    source["parts"] = [{"files": source.pop("files")}, {"files": "greek.jsonl"}]
    assert refusal(project).startswith("sources.web.parts[1]: the tokenizer loses 100.0%")
    project.tables["sources"]["greek"] = source["parts"].pop()
    project.mix("main", 1, {"web": 1, "greek": 0})
    project.plan()
    project.run()


def test_a_run_judges_all_that_it_reads_and_not_only_the_first_unit(project, small_windows):
    save(project.folder, by_letter())
    with_source(project, [*texts("web", 300), *GREEK], files=6, order="listed")
    project.mix("main", 160, {"web": 1})
    with pytest.raises(CleanmixError, match="the tokenizer loses"):
        project.run()


@pytest.mark.slow
@pytest.mark.parametrize("template", [f"{START}{{text}}{END}", f"{START}{{text}}{END}{EOS}"])
@pytest.mark.parametrize("listed", [{}, {"special": [END]}])
def test_a_template_with_an_unlisted_token_is_refused(chatml, template, listed):
    source = with_source(chatml, ["a"], text=template, **listed)
    source |= advised(refusal(chatml))
    assert ids_of(chatml)[:8].tolist() == [1024, 65, 1025, 0] * 2


@pytest.mark.parametrize("keys", [{}, {"special": [END], "text": "{text}" + END}])
def test_chats_that_are_stored_with_their_markers_need_a_word_on_them(chatml, keys):
    source = with_source(chatml, CHATS, **keys)
    message = refusal(chatml)
    assert f"100% of a sample of its documents spell {START} and {END}" in message
    source["special_in_fields"] = False
    assert 1024 not in ids_of(chatml)
    source |= advised(message)
    ids = ids_of(chatml)
    ends = np.flatnonzero(ids[:-1] == 0)
    assert len(ends) > 5 and {*ids[ends - 1]} == {1025} and {*ids[ends + 1]} == {1024}
    assert pipelines.verify("main", out=chatml.out).ok


def test_a_list_that_the_template_does_not_use_needs_it_too(chatml):
    source = with_source(chatml, [*CHATS[:2], "a", "b", "c"], special=[END])
    assert "add `special_in_fields = true`" in refusal(chatml)
    source["special_in_fields"] = True
    assert {1024, 1025} & {*ids_of(chatml)} == {1025}


def test_a_few_mentions_stay_text_and_each_part_has_its_own_word(chatml):
    chatml.write("chats.jsonl", CHATS[:3])
    source = with_source(chatml, [f"it starts with {START}", "a", "b"])
    assert 1024 not in ids_of(chatml)
    source["parts"] = [{"files": source.pop("files")}, {"files": "chats.jsonl"}]
    with pytest.raises(CleanmixError, match=r"^sources\.web\.parts\[1\]: 100%"):
        chatml.run()
    source["parts"][1]["special_in_fields"] = True
    chatml.run()
    assert {f"it starts with {START}", *CHATS[:3]} < set(chatml.documents()["web"])
    ids = streams_of(chatml.out / "main")["web"]
    assert (ids == 1024).sum() - (ids == 1025).sum() in (0, 1)


def test_an_end_marker_in_most_documents_is_taken_out_by_the_advice(chatml):
    source = with_source(chatml, [chat + EOS for chat in CHATS])
    source |= advised(refusal(chatml))
    assert 1025 in ids_of(chatml)
    assert set(chatml.documents()["web"]) <= set(CHATS)


def test_a_python_tokenizer_needs_the_list_and_a_citation_is_no_token(project):
    code = BYTE_TOKENIZER.replace("399}.get(token)", f"399, '{END}': 301}}.get(token, 398)")
    (project.folder / "own.py").write_text(code)
    project.tables["tokenizer"] = {"python": "own:load", "eos": EOS}
    source = with_source(project, [f"see [1] and <b>{END}"])
    lines = advised(refusal(project, trust_code=True))
    assert lines == {"special_in_fields": True, "special": [END]}
    source["special_in_fields"] = True
    assert "needs to know the special tokens" in refusal(project, trust_code=True)
    source |= lines
    assert 301 in ids_of(project, trust_code=True)


def test_a_generator_takes_the_key_too(chatml):
    code = f"def chats(seed, block):\n    return [f'{START}{{block}} {{n}}' for n in range(9)]\n"
    (chatml.folder / "own.py").write_text(code)
    chatml.tables["sources"]["web"] = source = {"generator": "own:chats"}
    chatml.mix("main", 1, {"web": 1})
    source |= advised(refusal(chatml, trust_code=True))
    assert ids_of(chatml, trust_code=True)[0] == 1024


def test_a_trained_tokenizer_gets_the_listed_tokens_of_stored_chats(project):
    del project.tables["tokenizer"]
    with_source(project, CHATS, special=[START, END], special_in_fields=True)
    options = {"recipe": project.recipe, "out": project.out, "workers": 1, "bytes": 2000}
    result = pipelines.tokenizer("main", vocab_size=290, to=project.folder / "new", **options)
    vocab = json.loads((result.folder / "tokenizer.json").read_text())["model"]["vocab"]
    assert [*vocab][:3] == [EOS, START, END] and "<|" not in vocab
