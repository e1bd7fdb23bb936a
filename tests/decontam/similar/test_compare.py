import random

import numpy as np
import pytest

from decontam import DecontamError
from decontam._similar import MAX_TOKENS, SCALE, Lexicon, Model, Probes, compare, cosines
from support.embedding import TABLE, WORDS, model_files, prose, reworded
from support.needs import needs


def model_of(folder, files):
    needs(module="onnxruntime")
    paths = folder / "model.onnx", folder / "tokenizer.json"
    for path, content in zip(paths, files.values(), strict=True):
        path.write_bytes(content)
    return Model(*paths)


@pytest.fixture
def model(tmp_path):
    return model_of(tmp_path, model_files())


def probes_of(model, texts):
    return Probes(Lexicon(texts), model.embed(texts))


def test_a_score_is_the_cosine_of_the_mean_states_whatever_the_tokenizer_cuts(model):
    left, right = TABLE[:30].mean(axis=0), TABLE[10:40].mean(axis=0)
    cosine = left @ right / np.linalg.norm(left) / np.linalg.norm(right)
    vectors = model.embed([" ".join(WORDS[:30]), " ".join(WORDS[10:40])])
    assert cosines(vectors[:1], vectors[1:]).item() == pytest.approx(1000 * cosine, abs=1.5)


def test_a_long_text_is_cut_to_what_the_model_reads(model):
    kept = [*WORDS[: MAX_TOKENS - 1], WORDS[999]]
    long, cut = model.embed([" ".join(WORDS[:1000]), " ".join(kept)])
    assert (long == cut).all()


def test_scores_do_not_depend_on_how_the_rows_are_batched():
    rows = np.random.default_rng(0).standard_normal((300, 1024)) + 1
    vectors = np.rint(rows * SCALE / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.int16)
    one_by_one = np.concatenate([cosines(row[None], vectors) for row in vectors])
    assert (cosines(vectors, vectors) == one_by_one).all()


def test_every_planted_item_is_found_with_its_offsets(model):
    chance = random.Random(0)
    items = [prose(chance, 3) for _ in range(300)]
    copies = [reworded(item) for item in items]
    pages = [f"é😀 {prose(chance, 4)}\n{copy}\n{prose(chance, 4)}" for copy in copies]
    pairs, _ = compare(pages, [probes_of(model, items)], model, 900)
    assert pairs["text"].tolist() == pairs["item"].tolist() == list(range(300))
    assert [pages[n][a:b] for n, a, b in pairs[["text", "start", "end"]].tolist()] == copies


def test_another_eval_set_changes_nothing_and_both_get_credit(model):
    chance = random.Random(1)
    item = prose(chance, 4)
    whole, part = probes_of(model, [item]), probes_of(model, [item.split(". ")[1] + "."])
    page = [f"{prose(chance, 2)}\n{reworded(item)}"]
    alone, _ = compare(page, [whole], model, 900)
    together, embedded = compare(page, [whole, part, whole], model, 900)
    assert together["eval"].tolist() == [0, 1, 2]
    assert together[:1].tolist() == alone.tolist()
    assert embedded == 2


def test_a_passage_belongs_to_the_text_in_which_it_starts(model):
    item, intro = prose(random.Random(2), 3), prose(random.Random(3), 2)
    page, evals = [f"{intro}\n{reworded(item)}"], [probes_of(model, [item])]
    assert [
        len(compare(page, evals, model, 900, [limit])[0])
        for limit in (len(intro) + 1, len(intro) + 2)
    ] == [0, 1]


@pytest.mark.parametrize(
    "files",
    [
        model_files() | {"onnx/model_quantized.onnx": b"not a graph"},
        model_files() | {"tokenizer.json": b"{}"},
        model_files(TABLE[:5]),
        model_files(TABLE * np.nan),
    ],
    ids=["graph", "tokenizer", "vocabulary", "output"],
)
def test_a_model_that_cannot_embed_is_a_clear_error(tmp_path, files, capfd):
    with pytest.raises(DecontamError, match=r"decontam\.similar: cannot embed text with model"):
        model_of(tmp_path, files).embed([WORDS[9]])
    assert capfd.readouterr().err == ""
