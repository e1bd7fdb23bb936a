import json
import random
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from decontam import Index, Item, Rules
from pipelines._filter import read_eval_sets
from support.hard_text import check_case
from support.reference import words


@pytest.fixture(scope="module")
def read(shared_data):
    def read(name, template="{text}"):
        with pa.input_stream(str(next(shared_data.glob(f"*/{name}.jsonl.*")))) as file:
            return [template.format(**json.loads(row)) for row in file.read().split(b"\n") if row]

    return read


@pytest.fixture(scope="module")
def evals(shared_data):
    splits = {"arc_easy": "test", "arc_challenge": "test", "piqa": "validation", "mmlu": "test"}
    files = {name: shared_data / f"evals/{name}_{split}.jsonl.gz" for name, split in splits.items()}
    return read_eval_sets({name: {"files": file} for name, file in files.items()})


@pytest.fixture(scope="module")
def arc_and_piqa(evals):
    return {name: items for name, items in evals.items() if name != "mmlu"}


@pytest.fixture(scope="module")
def problems(read):
    return {
        "gsm8k": [Item(text) for text in read("gsm8k_test", "{question}")],
        "svamp": [Item(text) for text in read("svamp", "{Body} {Question}")],
    }


def test_known_leaks_of_a_published_fine_tuning_set(read, problems):
    texts = read("math_llm_adapters", "Question: {instruction}\nAnswer: {output}")
    hits = Index(problems, Rules(["13-gram"], words="simple")).scan(texts).hits
    counts = hits.group_by(["eval", "rule"]).aggregate(
        [("document", "count_distinct"), ("item", "count_distinct")]
    )
    assert sorted(tuple(row.values()) for row in counts.to_pylist()) == [
        ("gsm8k", "10-gram", 1060, 1056),
        ("gsm8k", "13-gram", 1055, 1055),
        ("svamp", "10-gram", 813, 929),
        ("svamp", "13-gram", 801, 868),
    ]


@pytest.mark.slow
def test_real_leaks_equal_the_reference(read, problems):
    texts = read("math_llm_adapters", "{instruction}\n{output}")[::10]
    rules = Rules(["13-gram", "short"], ["10-gram", "8-gram-masked"], min_coverage=0.5)
    assert len(check_case(problems, rules, texts)) > 1000


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["unicode", "simple"])
def test_other_languages_equal_the_reference(read, mode):
    texts = [
        text[:600]
        for name in ("wikipedia_zh", "russian_literature", "wikipedia_fr_de_es")
        for text in read(name)[:60]
    ]
    items = [Item(text[40 : 50 + 2 * n], answer=text[300:330]) for n, text in enumerate(texts)]
    assert len(check_case({"quiz": items}, Rules(words=mode), texts)) > 150


@pytest.mark.slow
def test_each_planted_item_of_six_words_is_caught(arc_and_piqa):
    index = Index(arc_and_piqa)
    for name, items in arc_and_piqa.items():
        texts = [f"{i.question}\nHere is what we think.\n{i.choices[i.answer]}" for i in items]
        hits = index.scan(texts).hits.to_pylist()
        own = [hit for hit in hits if (hit["eval"], hit["item"]) == (name, hit["document"])]
        sizes = [len(words(f"{i.question} {i.choices[i.answer]}")) for i in items]
        wanted = {number for number, size in enumerate(sizes) if size >= 6}
        assert {hit["item"] for hit in own if hit["dropped"]} == wanted


def test_short_checks_most_of_the_items_that_a_13_gram_cannot(arc_and_piqa):
    def unchecked(*drop):
        lists = Index(arc_and_piqa, Rules(drop)).unchecked.values()
        return sum(map(len, lists)) / sum(map(len, arc_and_piqa.values()))

    assert 0.15 < unchecked("13-gram") < 0.18
    assert unchecked("13-gram", "short") <= 0.02


@pytest.mark.slow
def test_short_drops_no_wikipedia_article(read, evals):
    assert not Index(evals, Rules(["short"], [])).scan(read("wikipedia_en")).dropped.any()


@pytest.mark.slow
def test_every_mmlu_item_is_dropped_with_its_choices_lettered(evals):
    items = evals["mmlu"]
    texts = [i.question + "".join(map("\n{}. {}".format, "ABCD", i.choices)) for i in items]
    index = Index({"mmlu": items}, Rules(audit=[]))
    hits = index.scan(texts).hits
    own = hits.filter(pc.field("item") == pc.field("document"))
    assert len(own["item"].unique()) == 14_042
    # These are found with their list of choices, and not with the right answer alone.
    assert len(index.unchecked["mmlu"]) < 0.003 * len(items)


def test_a_worked_solution_does_not_dilute_a_whole_question(read):
    parts = zip(read("gsm8k_test", "{question}"), read("gsm8k_test", "{answer}"), strict=True)
    evals = {"gsm8k": [Item(question, answer=answer) for question, answer in parts]}
    texts = read("math_llm_adapters", "Question: {instruction}\nAnswer: {output}")
    assert Index(evals, Rules(["13-gram"], min_coverage=0.5)).scan(texts).dropped.sum() == 1055


def test_every_socratic_row_is_dropped(read, problems):
    texts = read("math_gsm8k_socratic", "{question}\n{answer}")
    assert Index({"gsm8k": problems["gsm8k"]}).scan(texts).dropped.sum() == 1319


def test_masking_finds_problems_with_new_numbers_and_no_tables_of_numbers(problems):
    rng, items = random.Random(0), problems["svamp"]
    changed = [re.sub(r"\d+", lambda n: str(int(n[0]) + 17), item.question) for item in items]
    tables = [
        "\n".join(f"{row} | " + " | ".join(map(str, rng.sample(range(99), 9))) for row in labels)
        for labels in (range(30), ["total", "he has", "and", "how many", "each"] * 5)
    ]
    digits = Item("Sort " + " ".join(map(str, range(20))))
    index = Index({"svamp": [*items, digits]}, Rules(["8-gram-masked"], []))
    hits = index.scan(changed).hits.to_pylist()
    whole = {hit["item"] for hit in hits if (hit["item"], hit["coverage"]) == (hit["document"], 1)}
    assert len(whole) == len(items)
    assert not index.scan(tables).hits
