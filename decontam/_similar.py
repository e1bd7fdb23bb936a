"""The `similar` audit rule: find the passages that an embedding model puts close to an item.

Texts are cut into sentences and terms, at about a second for a million words. A `Lexicon` picks
the runs of sentences that share terms with an item, and the `Model` embeds only those, at
milliseconds each. That is a small share of ordinary text, and nearly all of a text that is like
the eval set. No eval set changes another's result.
"""

import functools
import importlib.util
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._errors import DecontamError
from decontam._words.native import rare_kernel

_STEM = 5  # letters: enough to tell words apart, too few for most endings
_LONGEST_SENTENCE = 400  # code points; text without full stops is cut into pieces instead

_BREAK = re.compile(r"""[.!?]["'”’)]?(?=\s)|[。！？\n]""")
_BROKEN_SENTENCE = re.compile(r"[a-z,] ?\r?\n[a-z]")
_FULL_LINE = re.compile(r"^(.{50,120})\n(?=[ \t]*\S)", re.MULTILINE)
_PIECE = re.compile(r"\S.{0,79}(?<!\s)(?!\S)|\S{1,80}", re.DOTALL)
_WORDY = re.compile(r"\w")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|\d+(?:[.,]\d+)*|[{_UNSPACED}]")

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBERS.split())}
# A small eval set cannot show by its own counts which words say nothing.
_COMMON = """a about after all also an and any are as at be been before being both but by can could
did do does for from had has have he her here him his how i if in into is it its many may me most
much my no not of on or other our out over s she should so some such t than that the their them
then there these they this those to up us was we were what when where which while who why will
with would you your"""
_IGNORED = frozenset(_COMMON.split())

_FLOOR = 0.25
_MOST_SENTENCES = 24

# The part of a rewording that shares the most terms is seldom all of it. So a run must have half
# its item's length, ranks lower until it is somewhat longer, and gains if it is whole paragraphs.
_SHORTEST = 0.5
_FULL = 1.3
_WHOLE_GAIN = 1.25
_LONGEST_RUN = 3  # times the longest item

MAX_TOKENS = 256

# Vectors are whole numbers of this length. Their products then add up exactly in float32, so a
# score does not depend on how the matrix library splits the sum.
SCALE = 2048

Vectors = NDArray[np.int16]

# `score` is the cosine in thousandths; `eval` counts the eval sets as they were given.
PAIR = np.dtype([(name, np.int32) for name in ("text", "start", "end", "eval", "item", "score")])

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Sentences:
    """The sentences of several texts, in order. Offsets are code points in the sentence's text."""

    text: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    opens: NDArray[np.bool_]  # is the first of its paragraph
    terms: NDArray[np.int64]  # places in `vocabulary`; sentence n has [bounds[n], bounds[n + 1])
    bounds: NDArray[np.int64]
    vocabulary: tuple[str, ...]


def split_sentences(texts: Sequence[str]) -> Sentences:
    rows, terms, bounds = [], [], [0]
    places: dict[str, int] = {}
    for number, text in enumerate(map(_unwrapped, texts)):
        last = 0
        for start, end in _spans(text):
            rows.append((number, start, end, last == 0 or "\n" in text[last:start]))
            terms += [places.setdefault(term, len(places)) for term in terms_of(text[start:end])]
            bounds.append(len(terms))
            last = end
    numbers, starts, ends, opens = np.array(rows, np.int64).reshape(-1, 4).T.copy()
    flat = np.array(terms, np.int64)
    return Sentences(numbers, starts, ends, opens > 0, flat, np.array(bounds), tuple(places))


def terms_of(text: str) -> list[str]:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return list(filter(None, map(_term, _WORD.findall(text.casefold()))))


@functools.lru_cache(1 << 16)
def _term(word: str) -> str:
    if word[0].isdigit():
        return word.replace(",", "")
    return "" if word in _IGNORED else _DIGITS.get(word, word[:_STEM])


def _unwrapped(text: str) -> str:
    """In text wrapped at a fixed width, the end of a full line means nothing. Keeps offsets."""
    return _FULL_LINE.sub(r"\1 ", text) if _BROKEN_SENTENCE.search(text) else text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    at = 0
    for stop in [*(found.end() for found in _BREAK.finditer(text)), len(text)]:
        if _WORDY.search(text, at, stop):
            sentence = text[at:stop]
            start, end = stop - len(sentence.lstrip()), at + len(sentence.rstrip())
            if end - start <= _LONGEST_SENTENCE:
                yield start, end
            else:
                yield from (piece.span() for piece in _PIECE.finditer(text, start, end))
        at = stop


class Lexicon:
    """Which items of one eval set hold each term, to pick the passages worth embedding.

    A run of sentences is a candidate when its terms, weighted by rarity, have a cosine of `_FLOOR`
    with an item's. The best candidates that do not overlap are the passages. This finds where a
    reworded item begins and ends, which fixed windows cannot.
    """

    def __init__(self, probes: Sequence[str]) -> None:
        holders: dict[str, list[int]] = {}
        for item, probe in enumerate(probes):
            for term in dict.fromkeys(terms_of(probe)):
                holders.setdefault(term, []).append(item)
        # All terms that no item holds share the last place.
        counts = np.array([*map(len, holders.values()), 0], np.int64)
        self._places = {term: place for place, term in enumerate(holders)}
        self._bounds = np.concatenate(([0], counts.cumsum()))
        self._items = np.array([item for items in holders.values() for item in items], np.int64)
        self._weights = np.log1p(len(probes) / np.maximum(counts, 1))
        totals = np.bincount(self._items, np.repeat(self._weights, counts), len(probes))
        self._scales = 1 / np.sqrt(np.maximum(totals, 1e-9))
        self._lengths = np.array([len(probe) for probe in probes], np.int64)

    def passages(self, sentences: Sentences) -> list[tuple[int, int, int]]:
        """The text, start and end of each passage, in that order. They do not overlap."""
        unknown = len(self._places)
        places = np.array([self._places.get(t, unknown) for t in sentences.vocabulary], np.int64)
        text, start, end = sentences.text, sentences.start, sentences.end
        ranks, items = np.zeros((len(text), _MOST_SENTENCES), np.float32), len(self._lengths)
        _rank_runs(
            ranks,
            _LONGEST_RUN * int(self._lengths.max()),
            (text, start, end, np.append(sentences.opens, True)),
            (sentences.terms, sentences.bounds, places),
            (self._bounds, self._items, self._weights, self._scales, self._lengths),
            (np.zeros(items), np.empty(items, np.int64), np.full(len(places), -1)),
        )
        return [(int(text[a]), int(start[a]), int(end[b])) for a, b in sorted(_best_apart(ranks))]


def _best_apart(ranks: NDArray[np.float32]) -> list[tuple[int, int]]:
    firsts, more = np.nonzero(ranks)
    order = np.argsort(-ranks[firsts, more], kind="stable")
    taken, runs = bytearray(len(ranks)), []
    for first, last in zip(firsts[order].tolist(), (firsts + more)[order].tolist(), strict=True):
        if taken.find(1, first, last + 1) < 0:
            taken[first : last + 1] = b"\1" * (last + 1 - first)
            runs.append((first, last))
    return runs


@rare_kernel
def _rank_runs(
    ranks: NDArray[np.float32], reach: int, spans: Any, words: Any, lexicon: Any, scratch: Any
) -> None:
    """ranks[a, k] is for the sentences from a to a + k, and stays 0 unless they are a candidate."""
    text, start, end, opens = spans
    terms, term_bounds, places = words
    bounds, items, weights, scales, lengths = lexicon
    shared, touched, counted_for = scratch
    for first in range(len(text)):
        count, total, most = 0, 0.0, 0.0
        for last in range(first, min(first + _MOST_SENTENCES, len(text))):
            length = end[last] - start[first]
            if text[last] != text[first] or (last > first and length > reach):
                break
            for term in terms[term_bounds[last] : term_bounds[last + 1]]:
                if counted_for[term] == first:
                    continue
                counted_for[term], place = first, places[term]
                total += weights[place]
                for item in items[bounds[place] : bounds[place + 1]]:
                    if shared[item] == 0:
                        touched[count] = item
                        count += 1
                    shared[item] += weights[place] * scales[item]
                    most = max(most, shared[item])
            norm, best = np.sqrt(total), 0.0
            if count == 0 or most < _FLOOR * norm:
                continue
            for item in touched[:count]:
                if shared[item] >= _FLOOR * norm and length >= _SHORTEST * lengths[item]:
                    fullness = min(1.0, length / (_FULL * lengths[item]))
                    best = max(best, shared[item] / norm * np.sqrt(fullness))
            gain = _WHOLE_GAIN if opens[first] and opens[last + 1] else 1.0
            ranks[first, last - first] = best * gain
        for item in touched[:count]:
            shared[item] = 0


def require_runtime() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise DecontamError(
            "The rule 'similar' needs ONNX Runtime, which is not installed. "
            "Run `pip install onnxruntime`, or take the rule out of `audit`."
        )


class Model:
    """A sentence-embedding model, run by ONNX Runtime on one thread.

    Texts go through one at a time. A quantised model scales its activations over the whole batch,
    so in a batch a passage's score would depend on its neighbours.
    """

    def __init__(self, graph: Path, tokenizer: Path) -> None:
        self._name = graph.name
        # Both libraries raise plain `Exception`s for a file that they cannot use.
        try:
            self._tokenizer = _open_tokenizer(tokenizer)
            self._session = _open_session(graph)
        except Exception as error:
            raise self._unusable(error) from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text, of which there must be some. Repeats are embedded once."""
        vectors = {text: self._vector(text) for text in dict.fromkeys(texts)}
        return np.stack([vectors[text] for text in texts])

    def _vector(self, text: str) -> Vectors:
        tokens = self._tokenizer.encode(unicodedata.normalize("NFKC", text)).ids
        if len(tokens) > MAX_TOKENS:
            tokens = [*tokens[: MAX_TOKENS - 1], tokens[-1]]  # the last is the closing marker
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        try:
            feed = {name: value for name, value in given.items() if name in self._inputs}
            (states,) = self._session.run([self._output], feed)
        except Exception as error:
            raise self._unusable(error) from None
        mean = states.reshape(-1, states.shape[-1]).mean(axis=0, dtype=np.float64)
        length = np.sqrt(np.square(mean).sum())
        if not 0 < length < np.inf:
            raise self._unusable(f"it gave a vector of length {length}")
        vector: Vectors = np.rint(mean * (SCALE / length)).astype(np.int16)
        return vector

    def _unusable(self, cause: object) -> DecontamError:
        return DecontamError(
            f"decontam.similar: cannot embed text with {self._name}: {cause!s:.300}\n"
            "Set `repo` and `file` to a sentence-embedding model in ONNX format."
        )


def cosines(left: Vectors, right: Vectors) -> NDArray[np.int16]:
    """Every row of `left` against every row of `right`, in thousandths."""
    products = left.astype(np.float32) @ right.astype(np.float32).T
    scores: NDArray[np.int16] = np.rint(products * np.float32(1000 / SCALE**2)).astype(np.int16)
    return np.minimum(scores, 1000)


def _open_session(graph: Path) -> Any:
    # Read once, on import. Without it the official wheels send usage events to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures still come back as exceptions
    return onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])


def _open_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    # Embedding models often ship with every text padded and cut to 128 tokens.
    settings = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # 1.x, or 0.2x


@dataclass(frozen=True)
class Probes:
    """One eval set, ready to compare with."""

    lexicon: Lexicon
    vectors: Vectors


def compare(
    texts: Sequence[str],
    evals: Sequence[Probes],
    model: Model,
    least: int,
    limits: Sequence[int] | None = None,
) -> tuple[NDArray[np.void], int]:
    """The pairs that score `least` or more, and how many passages were embedded.

    With `limits`, a passage must start before its text's limit, and may end after it.
    """
    sentences = split_sentences(texts)
    picked = [probes.lexicon.passages(sentences) for probes in evals]
    if limits is not None:
        picked = [[span for span in each if span[1] < limits[span[0]]] for each in picked]
    places = {span: n for n, span in enumerate(sorted({span for each in picked for span in each}))}
    pairs = [np.empty(0, PAIR)]
    if not places:
        return pairs[0], 0
    vectors = model.embed([texts[text][start:end] for text, start, end in places])
    for number, (probes, spans) in enumerate(zip(evals, picked, strict=True)):
        for at in range(0, len(spans), _ROWS_AT_ONCE):
            some = spans[at : at + _ROWS_AT_ONCE]
            scores = cosines(vectors[[places[span] for span in some]], probes.vectors)
            rows, items = np.nonzero(scores >= least)
            found = np.empty(len(rows), PAIR)
            found["text"], found["start"], found["end"] = np.array(some)[rows].T
            found["eval"], found["item"], found["score"] = number, items, scores[rows, items]
            pairs.append(found)
    return np.concatenate(pairs), len(places)
