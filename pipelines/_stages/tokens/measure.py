"""Measure on a sample of a unit what a tokenizer loses, and which special tokens stay text.

The counts are scaled to the whole unit, so those of several units can be added up. `checks.py`
judges them.
"""

import re
from collections import Counter
from typing import TypedDict
from unicodedata import category, normalize

import numpy as np
import pyarrow as pa

from decontam._arrays import from_texts
from pipelines._errors import CleanmixError
from pipelines._read.documents import Documents, bytes_of, edges_of
from pipelines._stages.tokens.encoder import Encoder

# Many short excerpts, because the letters that a tokenizer lacks tend to lie in a few documents.
_EXCERPTS, _EXCERPT_BYTES = 1024, 24
_REST_OF_WORD = re.compile(rb"[^ \n]{0,48}[\x80-\xbf]*")
_DOCUMENTS, _END_BYTES = 128, 1024
_LONG_BYTES = 2**16
_EXAMPLES = 8


class Measured(TypedDict):
    # Of "letters", "characters", "bytes" and "documents": how many are at fault, and of how many.
    counts: dict[str, tuple[float, float]]
    lost: list[str]  # the characters that are lost most often
    spelled: list[str]  # the special tokens that the documents spell as text


def measure(documents: Documents, encoder: Encoder) -> Measured:
    # Inside a turn, a special token is always text.
    spelled = [*map(encoder.special_in, () if documents.train_on else _some_documents(documents))]
    count = len(documents.rows)
    counts = {"documents": (count * sum(map(bool, spelled)) / max(len(spelled), 1), float(count))}
    lost = Counter[str]()
    if count and not encoder.is_lossless:
        excerpts, scale = _excerpts(documents.plain_texts())
        given = _characters("".join(excerpts))
        lost = given - _characters(_round_trip(excerpts, encoder))
        counts["characters"] = scale * lost.total(), scale * given.total()
        counts["letters"] = scale * _letters(lost), scale * _letters(given)
    if count and not encoder.sealed:
        counts["bytes"] = _truncated(documents.plain_texts(), encoder)
    return Measured(
        counts=counts,
        lost=[each for each, _ in lost.most_common(_EXAMPLES)],
        spelled=list(dict.fromkeys(token for own in spelled for token in own)),
    )


def _some_documents(documents: Documents) -> list[str]:
    """Of a long document only the start and the end, where a chat has markers too."""
    data, edges, count = bytes_of(documents.text), edges_of(documents.text), len(documents.rows)
    texts = []
    for number in np.random.default_rng(0).choice(count, min(count, _DOCUMENTS), replace=False):
        own = data[edges[number] : edges[number + 1]]
        ends = b"".join([own[:_END_BYTES], own[_END_BYTES:][-_END_BYTES:]])
        texts.append(ends.decode(errors="ignore"))
    return texts


def _excerpts(texts: pa.LargeStringArray) -> tuple[list[str], float]:
    """Whole words from all over the texts, and how many times as large the texts are."""
    data, edges = bytes_of(texts), edges_of(texts)
    first, end = int(edges[0]), int(edges[-1])
    stride = max((end - first) // _EXCERPTS, _EXCERPT_BYTES)
    starts = np.arange(first, end, stride)
    # At even steps, the excerpts could all miss something that comes at even steps too.
    starts += np.random.default_rng(0).integers(stride - _EXCERPT_BYTES + 1, size=len(starts))
    bounds = np.minimum(np.column_stack([starts, starts + _EXCERPT_BYTES]).ravel(), end)
    text_ends = edges[edges.searchsorted(bounds)]
    words = map(_REST_OF_WORD.match, [data] * len(bounds), bounds.tolist(), text_ends.tolist())
    cuts = np.array([word.end() for word in words if word], np.int64)
    # An excerpt lies between a cut and the next, and is parted where a text ends.
    places = np.union1d(cuts, edges)
    is_taken = cuts.searchsorted(places[:-1], "right") % 2 == 1
    spans = np.column_stack([places[:-1], places[1:]])[is_taken].tolist()
    return [str(data[start:stop], "utf-8") for start, stop in spans], stride / _EXCERPT_BYTES


def _truncated(texts: pa.LargeStringArray, encoder: Encoder) -> tuple[float, float]:
    """A Python tokenizer may stop at some length, which no short excerpt would show."""
    edges = edges_of(texts)
    sizes = np.diff(edges)
    longest = bytes_of(texts)[edges[sizes.argmax()] :][: min(sizes.max(), _LONG_BYTES)]
    text = str(longest, "utf-8", "ignore")
    kept = _round_trip([text], encoder)
    # Its last tenth makes no difference, although by itself that would give some text.
    most, rest = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    is_cut = kept == _round_trip([most], encoder) and _round_trip([rest], encoder).strip()
    lost = np.maximum(sizes - len(kept.encode()), 0).sum() if is_cut else 0
    return float(lost), float(sizes.sum())


def _round_trip(texts: list[str], encoder: Encoder) -> str:
    try:
        ids, _ = encoder.encode(from_texts(texts))
    except CleanmixError:
        # It may need whole documents. One that fails on text that it cannot read loses none unseen.
        return "".join(texts)
    left_out = [each for each in (encoder.eos, encoder.bos, encoder.unknown) if each is not None]
    return encoder.decode(ids[~np.isin(ids, left_out)])


def _characters(text: str) -> Counter[str]:
    """The visible ones, in a form that case folding and Unicode normalisation do not change."""
    counts = Counter[str]()
    for written, count in Counter(text).items():
        for each in normalize("NFKD", normalize("NFKD", written).casefold()):
            if each.isprintable() and not each.isspace():
                counts[each] += count
    return counts


def _letters(counts: Counter[str]) -> int:
    return sum(count for each, count in counts.items() if category(each)[0] in "LM")
