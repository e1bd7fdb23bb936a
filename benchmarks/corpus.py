"""Corpora of any size, as zstd Parquet, made from the real text in the data folder.

Plain repetition would flatter a tokenizer, whose cache would soon know every word. So each pass
over the real text takes its documents in a new order and respells every word that occurs only
once, as the start of that word and the end of another. New words then keep coming at the real
text's rate. The text is made once, from fixed seeds, and kept in the work folder.
"""

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import Bench

ENGLISH = ("wikipedia_en", "dclm_web", "fineweb_edu", "dolma_cc")
OTHER_LANGUAGES = ("wikipedia_zh", "wikipedia_fr_de_es", "russian_literature")
_GROUP_BYTES = 4 << 20  # about the 1,000 web pages of a row group on the Hub


@dataclass(frozen=True)
class Corpus:
    folder: Path
    megabytes: float  # of text

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.parquet"))

    def sample(self, megabytes: float) -> list[str]:
        """Its first documents, which are a random draw."""
        texts = pq.read_table(self.files[0])["text"].to_pylist()
        sizes = np.cumsum([len(text.encode()) for text in texts])
        return texts[: int(sizes.searchsorted(megabytes * 1e6)) + 1]


def read_field(path: Path, field: str = "text") -> list[str]:
    with pa.input_stream(str(path)) as file:
        return [json.loads(line)[field] for line in file.read().split(b"\n") if line]


def _texts(bench: Bench, names: tuple[str, ...]) -> list[str]:
    return [text for n in names for text in read_field(bench.data / "corpora" / f"{n}.jsonl.zst")]


def _sentences(bench: Bench) -> list[str]:
    return [s for text in _texts(bench, ENGLISH) for s in re.split(r"(?<=\.) |\n+", text) if s]


def _leaky(bench: Bench) -> list[str]:
    """Paragraphs, of which every fourth ends in an MMLU question."""
    questions = read_field(bench.data / "evals" / "mmlu_test.jsonl.gz", "question")
    paragraphs = [p for t in _texts(bench, ENGLISH) for p in t.split("\n") if len(p) > 200]
    draw = random.Random(0).choice
    return [p if n % 4 else f"{p} {draw(questions)}" for n, p in enumerate(paragraphs)]


KINDS: dict[str, Callable[[Bench], list[str]]] = {
    "english": lambda bench: _texts(bench, ENGLISH),
    "languages": lambda bench: _texts(bench, OTHER_LANGUAGES),
    "shuffled": lambda bench: _texts(bench, ENGLISH),
    "sentences": _sentences,
    "leaky": _leaky,
}


def corpus(bench: Bench, kind: str, megabytes: float, files: int = 10) -> Corpus:
    folder = bench.work / "corpora" / f"{kind}-{megabytes:g}mb-{files}"
    size = folder / "bytes.txt"
    if not size.exists():
        folder.mkdir(parents=True, exist_ok=True)
        passes = _passes(KINDS[kind](bench), shuffles_words=kind == "shuffled")
        groups, written = _row_groups(passes, megabytes * 1e6 / files / 2), 0
        for number in range(files):
            schema = pa.schema({"text": pa.string()})
            with pq.ParquetWriter(folder / f"{number}.parquet", schema, compression="zstd") as file:
                while written < megabytes * 1e6 * (number + 1) / files:
                    group = next(groups)
                    file.write_table(pa.table({"text": group}))
                    written += pc.sum(pc.binary_length(group)).as_py()
        size.write_text(str(written))
    return Corpus(folder, int(size.read_text()) / 1e6)


def _row_groups(passes: Iterator[pa.Array], most_bytes: float) -> Iterator[pa.Array]:
    for documents in passes:
        groups = np.cumsum(pc.binary_length(documents)) // min(_GROUP_BYTES, most_bytes)
        edges = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(documents)]
        yield from (documents[a:b] for a, b in pairwise(edges))


def _passes(texts: list[str], shuffles_words: bool) -> Iterator[pa.Array]:
    split = pc.split_pattern(pa.array(texts), " ")
    words = split.flatten().dictionary_encode()
    real = words.dictionary
    once = pc.and_(pa.array(np.bincount(words.indices) == 1), pc.utf8_is_alpha(real))
    rare = real.filter(once)
    starts, ends = pc.utf8_slice_codeunits(rare, 0, 4), pc.utf8_slice_codeunits(rare, 4)
    for number in count():
        rng = np.random.default_rng(number)
        new = pc.binary_join_element_wise(starts, ends.take(rng.permutation(len(ends))), "")
        spelled = (pc.replace_with_mask(real, once, new) if number else real).take(words.indices)
        if shuffles_words:
            spelled = spelled.take(rng.permutation(len(spelled)))
        documents = pc.binary_join(pa.ListArray.from_arrays(split.offsets, spelled), " ")
        yield documents.take(rng.permutation(len(documents)))
