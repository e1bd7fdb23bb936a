"""Each marker once, nothing cut or padded, and the text stays text."""

import pytest

from pipelines import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from support.projects import TOKENIZER
from support.tokens import (
    EOS,
    added,
    encoded,
    plain_ids,
    save,
    starter,
    tables_of,
    unigram,
    word_level,
)

TEXTS = ["The river carries sand and stones downhill to the sea.", "é", f"a {EOS} b", EOS, "<s>"]


def adding(*names):
    parts = [
        {"Sequence": {"id": "A", "type_id": 0}}
        if name == "A"
        else {"SpecialToken": {"id": name, "type_id": 0}}
        for name in names
    ]
    ids = {"<s>": 1024, EOS: 0}
    known = {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in ids}
    pair = [*parts, {"Sequence": {"id": "B", "type_id": 1}}]
    processor = {"single": parts, "pair": pair, "special_tokens": known}
    return {"post_processor": {"type": "TemplateProcessing"} | processor}


PADDING = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
PADDING |= {"pad_id": 0, "pad_type_id": 0, "pad_token": EOS}
SETTINGS = {
    "adds none": {},
    "adds bos": adding("<s>", "A"),
    "adds both": adding("<s>", "A", EOS),
    "truncates": {"truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0}},
    "pads": {"padding": PADDING},
    "drops merges": {"model": starter()["model"] | {"dropout": 0.5}},
    "eos is not special": {"added_tokens": [added(0, EOS), added(1024, "<s>", special=True)]},
    "eos is not added": {"added_tokens": [added(1024, "<s>", special=True)]},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(("bos", "start"), [(None, []), ("<s>", [1024]), (EOS, [0])])
def test_only_the_recipe_decides_the_markers(tmp_path, setting, bos, start):
    tables = starter()
    tables["added_tokens"].append(added(1024, "<s>", special=True))
    encoder = open_json(save(tmp_path, tables | SETTINGS[setting]), EOS, bos)
    bodies = plain_ids(TOKENIZER, TEXTS)
    assert not any(0 in body for body in bodies)
    assert encoded(encoder, TEXTS) == [[*start, *body, 0] for body in bodies]
    assert [encoder.decode(body) for body in bodies] == TEXTS


def test_a_unigram_model_does_not_find_markers_in_its_own_vocabulary(tmp_path):
    path = save(tmp_path, unigram())
    text = "ab</s>cd <pad>"
    assert {1, 2} <= set(plain_ids(path, [text])[0])
    encoder = open_json(path, "</s>", None)
    [ids] = encoded(encoder, [text])
    assert not {0, 1, 2} & set(ids[:-1])
    assert encoder.decode(ids) == f"{text}</s>"


def test_nor_does_a_word_level_model(tmp_path):
    tables = word_level({"<unk>": 0, "<eos>": 1, "a": 2}, {})
    assert encoded(open_json(save(tmp_path, tables), "<eos>", None), ["a <eos>"]) == [[2, 0, 1]]


def test_nor_do_merges_build_one(tmp_path):
    vocab = {"<": 0, "e": 1, ">": 2, "<e": 3, "<e>": 4}
    model = {"type": "BPE", "vocab": vocab, "merges": ["< e", "<e >"], "ignore_merges": True}
    path = save(tmp_path, tables_of(model, {"<e>": 4}))
    assert plain_ids(path, ["<e>"]) == [[4]]
    assert encoded(open_json(path, "<e>", None), ["<e>"]) == [[3, 2, 4]]


def test_bytes_and_digits_that_are_called_special_still_spell_text(tmp_path):
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"7": 256, "<e>": 257}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
    encoder = open_json(save(tmp_path, tables_of(model, vocab)), "<e>", None)
    assert encoded(encoder, ["A7"]) == [[65, 256, 257]]


def test_ordinary_added_tokens_keep_their_ids(tmp_path):
    tables = starter()
    tables["added_tokens"] += [added(1024, "<pad>", special=True), added(1025, "<think>")]
    encoder = open_json(save(tmp_path, tables), EOS, None)
    assert encoded(encoder, ["<think>"]) == [[1025, 0]]
    assert encoder.vocab_size == 1026


@pytest.mark.parametrize("eos", ["Ċ", "Ġthe"])
def test_a_token_of_ordinary_text_cannot_be_the_marker(eos):
    with pytest.raises(CleanmixError, match=r"ordinary text.*Available: <\|endoftext\|>"):
        open_json(TOKENIZER, eos, None)


def test_an_unknown_word_may_not_become_the_marker(tmp_path):
    encoder = open_json(save(tmp_path, word_level({"<unk>": 0, "a": 1}, {})), "<unk>", None)
    with pytest.raises(CleanmixError, match="inside a document"):
        encoded(encoder, ["a", "a b"])


def test_a_misspelled_marker_gets_a_suggestion():
    with pytest.raises(CleanmixError, match=r"tokenizer\.bos.*Did you mean '<\|endoftext\|>'"):
        open_json(TOKENIZER, EOS, "<endoftext>")
