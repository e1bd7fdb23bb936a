"""The scan alone, on one core, beside a plain Python set of 13-grams and Ai2's decon.

All three get the same items. No figure counts reading files or building an index, except that
decon's detection includes parsing its JSON Lines. The slow two get a sample of the text.
"""

import json
import random
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.corpus import KINDS, read_field
from benchmarks.harness import Bench, Row, best_rates, best_seconds, peer_python
from decontam import Index, Item
from decontam._words.native import compile_kernels
from pipelines._filter import read_eval_sets

CHOICES = {"arc_easy": "test", "arc_challenge": "test", "piqa": "validation", "mmlu": "test"}
LANGUAGES = {
    "Chinese": "wikipedia_zh",
    "Russian": "russian_literature",
    "French, German and Spanish": "wikipedia_fr_de_es",
}
_LEAST_BYTES = 40e6  # a smaller corpus is repeated, so that it does not stay in the cache
_PUNCTUATION = re.compile(r"[^\w\s]")


def measure(bench: Bench) -> list[Row]:
    evals = eval_sets(bench, CHOICES | {"gsm8k": "test"})
    compile_kernels()
    index = Index(evals)
    grams = len(index._grams[0].windows.places.entries)
    english = corpus_texts(bench, "wikipedia_en")
    sample = random.Random(0).sample(english, len(english) // 5)

    def rate(texts: list[str], least_bytes: float = _LEAST_BYTES) -> float:
        column = pa.array(texts * int(least_bytes // _size(texts) + 1), pa.large_string())
        size = pc.sum(pc.binary_length(column)).as_py()
        return float(size / 1e6 / best_seconds(lambda: index.scan(column), bench.repeats))

    rivals = {
        "ours": lambda: rate(english),
        "plain": plain_set([item for items in evals.values() for item in items], sample),
        "decon": lambda: decon_rate(bench, evals, sample),
    }
    ours, plain, decon = best_rates(rivals, bench.repeats).values()
    others = {name: rate(corpus_texts(bench, corpus)) for name, corpus in LANGUAGES.items()}
    sentences, leaky = KINDS["sentences"](bench)[:300_000], KINDS["leaky"](bench)[:25_000]
    # Hundreds of MMLU items share their opening, so one leak can be a hit for each of them.
    heavy = f"cleanmix, MMLU in 1 of 4 paragraphs ({len(index.scan(leaky).hits):,} hits)"
    socratic = bench.data / "corpora" / "math_gsm8k_socratic.jsonl.zst"
    copies = list(map("{}\n{}".format, *(read_field(socratic, f) for f in ("question", "answer"))))
    return [
        Row("10-grams of ARC, PIQA, MMLU and GSM8K", grams / 1e6, "million", at_least=1),
        Row(
            "Building their index", best_seconds(lambda: Index(evals), bench.repeats), "s", None, 1
        ),
        Row("cleanmix, English Wikipedia", ours, "MB/s"),
        *(Row(f"cleanmix, {name}", value, "MB/s") for name, value in others.items()),
        Row("cleanmix, one sentence a document", rate(sentences), "MB/s"),
        Row(heavy, rate(leaky, 0), "MB/s"),
        Row("cleanmix, each document a copy of a GSM8K item", rate(copies, 1e7), "MB/s"),
        Row("A plain Python set of 13-grams", plain, "MB/s"),
        Row("Ai2's decon, detection only", decon, "MB/s"),
        Row("cleanmix against the plain set", ours / plain, "x", at_least=50),
        Row("cleanmix against decon", ours / decon, "x", at_least=100),
        Row("The slowest language against English", min(others.values()) / ours, "x", 1 / 3),
    ]


def eval_sets(bench: Bench, splits: Mapping[str, str]) -> dict[str, Sequence[Item]]:
    """Presets, read from the data folder."""
    files = {name: bench.data / "evals" / f"{name}_{splits[name]}.jsonl.gz" for name in splits}
    return read_eval_sets({name: {"files": file} for name, file in files.items()})


def corpus_texts(bench: Bench, name: str) -> list[str]:
    return read_field(bench.data / "corpora" / f"{name}.jsonl.zst")


def plain_set(items: Iterable[Item], texts: Sequence[str]) -> Callable[[], float]:
    """The filter that one would write in five minutes. A call runs it, and gives its MB/s."""

    def grams(text: str) -> Iterable[tuple[str, ...]]:
        words = _PUNCTUATION.sub("", text.lower()).split()
        return zip(*(words[skip:] for skip in range(13)), strict=False)

    known = {gram for item in items for string in item.strings for gram in grams(string)}
    megabytes = _size(texts) / 1e6
    return lambda: megabytes / best_seconds(lambda: [known.isdisjoint(grams(t)) for t in texts], 1)


def decon_rate(bench: Bench, evals: Mapping[str, Sequence[Item]], texts: list[str]) -> float:
    """MB/s with decon's default settings. Some items are planted, to see that it does look."""
    python = peer_python(bench, "decon", ["decontaminate==0.3.0.post4"], "3.12")
    texts = texts + [item.strings[0] for item in evals["gsm8k"][:10]]
    references = [
        {"eval_key": name, "split": "test", "eval_instance_index": number}
        | {"question": item.question, "doc_id": number, "fingerprint": f"{name}{number}"}
        | {"answer": item.endings[item.answer if isinstance(item.answer, int) else 0]}
        for name, items in evals.items()
        for number, item in enumerate(items)
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("evals", references), ("texts", [{"text": text} for text in texts])):
            Path(folder, name).mkdir()
            Path(folder, name, "all.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
        command = [str(python), "-P", str(Path(__file__).parent / "peers" / "decon.py"), folder]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    found = re.search(r"Detection time +([\d.]+)s.*Contaminated documents +[1-9]", printed, re.S)
    if not found:
        raise SystemExit(f"decon gave no time, or found none of the planted items:\n{printed}")
    return _size(texts) / 1e6 / float(found[1])


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) for text in texts)
