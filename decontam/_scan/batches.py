"""Turn a caller's texts into checked batches of UTF-8 that are small enough to stay in cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from decontam._arrays import packed
from decontam._errors import DecontamError
from decontam._scan import limits
from decontam._scan.excerpts import excerpts
from decontam._words.fold import PADDING, TextBatch, padded
from decontam._words.markup import Stripped, find_markup, without_markup
from decontam._words.native import Array
from decontam._words.utf8 import first_bad_byte

Texts: TypeAlias = "Sequence[str] | pa.Array | pa.ChunkedArray"

BATCH_BYTES = 3 << 19
_WORTH_CUTTING = 0.8  # an excerpt that is a larger share of its document is not tried
_MOST_HELD = 4  # batches of whole documents that wait for their excerpts to be read


class Version(NamedTuple):
    """A batch to scan, as it was written or with its markup taken out."""

    numbers: Array  # each document's place among the caller's texts
    written: TextBatch
    steps: Sequence[Stripped] = ()  # each takes markup out of the one before
    is_excerpt: bool = False  # its matches only say which documents to read again in full

    @property
    def documents(self) -> TextBatch:
        return self.steps[-1].documents if self.steps else self.written


def versions(texts: Texts, reach: int | None, touched: set[int]) -> Iterator[Version]:
    """Each document as written, in order. Those with markup come again, in batches of their own.

    `reach` is the most words that a rule needs to notice an item, or None to leave markup alone.
    After each version, the caller adds to `touched` the documents in which a rule noticed an item.
    Only those come again in full, and the others as an excerpt. The set is emptied as they do.
    """
    done, size, whole, partial = 0, 0, dict[int, bytes](), dict[int, bytes]()
    for documents in batches(texts):
        yield Version(np.arange(done, done + len(documents.bounds) - 1), documents)
        if reach and len(markup := find_markup(documents)):
            near = excerpts(documents, markup, reach)
            for each in np.flatnonzero(np.diff(near.bounds)).tolist():
                number, text, excerpt = done + each, _text(documents, each), _text(near, each)
                if number not in touched and len(excerpt) < _WORTH_CUTTING * len(text):
                    partial[number] = excerpt
                whole[number] = text
                size += max(len(partial.get(number, text)), len(text) // _MOST_HELD)
        done += len(documents.bounds) - 1
        if size >= BATCH_BYTES:
            yield from _read_again(whole, partial, touched)
            size, whole, partial = 0, {}, {}
    if whole:
        yield from _read_again(whole, partial, touched)


def _text(documents: TextBatch, number: int) -> bytes:
    return documents.data[documents.bounds[number] : documents.bounds[number + 1]].tobytes()


def _read_again(
    whole: dict[int, bytes], partial: dict[int, bytes], touched: set[int]
) -> Iterator[Version]:
    yield from _stripped(partial, is_excerpt=True)
    cleared = partial.keys() - touched
    yield from _stripped({number: text for number, text in whole.items() if number not in cleared})
    touched.clear()


def _stripped(marked: dict[int, bytes], is_excerpt: bool = False) -> Iterator[Version]:
    written, numbers = padded(*packed([*marked.values()])), np.array([*marked])
    return (Version(numbers, written, each, is_excerpt) for each in without_markup(written))


def batches(texts: Texts) -> Iterator[TextBatch]:
    """Whole documents, in order. A null is an empty document."""
    done = 0
    for data, bounds in _buffers(texts):
        sizes = np.diff(bounds)
        if sizes.max(initial=0) > limits.MAX_DOCUMENT_BYTES:
            raise DecontamError(
                f"Document {done + sizes.argmax()} has {sizes.max():,} bytes, and the limit is "
                f"{limits.MAX_DOCUMENT_BYTES:,}. Cut it into smaller documents."
            )
        first = 0
        while first < len(sizes):
            last = min(int(bounds.searchsorted(bounds[first] + BATCH_BYTES)), len(sizes))
            documents = _batch(data[: bounds[-1]], bounds[first : last + 1])
            if (bad := first_bad_byte(*documents)) >= 0:
                number = done + first + documents.bounds.searchsorted(bad, "right") - 1
                raise DecontamError(f"Document {number} is not UTF-8. Decode it before the scan.")
            yield documents
            first = last
        done += len(sizes)


def _batch(data: Array, bounds: Array) -> TextBatch:
    """Later documents serve as its padding, which saves a copy. Kernels take writable text."""
    if data.flags.writeable and bounds[-1] + PADDING <= len(data):
        return TextBatch(data[bounds[0] : bounds[-1] + PADDING], bounds - bounds[0])
    return padded(data, bounds)


def _buffers(texts: Texts) -> Iterator[tuple[Array, Array]]:
    if isinstance(texts, pa.ChunkedArray):
        yield from (_column_buffers(chunk) for chunk in texts.chunks if len(chunk))
    elif isinstance(texts, pa.Array):
        yield from [_column_buffers(texts)] if len(texts) else []
    elif not _lists_texts(texts):
        raise DecontamError(
            f"scan takes a list of texts or an Arrow column, not a {type(texts).__name__}. "
            "For one text, pass [text]."
        )
    else:
        yield from _string_buffers(texts)


def _lists_texts(texts: object) -> bool:
    """A string or a data frame iterates over strings too, but they are not its documents."""
    other = isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns")
    return isinstance(texts, Iterable) and not other


def _column_buffers(column: pa.Array) -> tuple[Array, Array]:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        raise DecontamError(f"scan takes a column of strings, not of {column.type}.")
    if column.type not in (pa.string(), pa.large_string()):
        column = column.cast(pa.large_string())
    if column.null_count:
        column = column.fill_null("")
    _, offsets, data = column.buffers()
    width = np.int32 if column.type == pa.string() else np.int64
    bounds = np.frombuffer(offsets, width, column.offset + len(column) + 1)[column.offset :]
    return np.frombuffer(data or b"", np.uint8), bounds.astype(np.int64, copy=False)


def _string_buffers(texts: Iterable[object]) -> Iterator[tuple[Array, Array]]:
    encoded, size = [], 0
    for number, text in enumerate(texts):
        if text is not None and not isinstance(text, str):
            raise DecontamError(f"Document {number} is {text!r:.80}, which is not text.")
        try:
            encoded.append((text or "").encode())
        except UnicodeEncodeError as error:
            raise DecontamError(
                f"Document {number} has a lone surrogate at character {error.start}. Remove it, "
                "as with text.encode(errors='ignore').decode()."
            ) from None
        size += len(encoded[-1])
        if size >= BATCH_BYTES:
            yield packed(encoded)
            encoded, size = [], 0
    yield packed(encoded)
