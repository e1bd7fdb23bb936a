"""What turns a batch of texts into ids, and the one that uses the tokenizers library.

Version 1 of the library hands over arrays. Version 0.2x makes a Python int for each token and is
many times slower.
"""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipelines._errors import CleanmixError
from pipelines._tokenize.layout import Layout, bare, unusable

Ids = NDArray[np.integer[Any]]


class Engine(Protocol):
    def encode(self, text: pa.LargeStringArray) -> Ids:
        """The ids of each text, each followed by the id of `eos`."""

    def decode(self, ids: Sequence[int]) -> str: ...


def closed(each: Iterable[Ids], eos: int) -> Ids:
    """Join the ids of texts, with `eos` after each."""
    end = np.array([eos])
    parts = [part for ids in each for part in (ids, end)]
    return np.concatenate(parts, dtype=np.uint32, casting="unsafe")


class Library:
    """One tokenizer in either line of the library, on the calling thread."""

    def __init__(self, tables: dict[str, Any]) -> None:
        import tokenizers

        json = msgspec.json.encode(tables).decode()
        self._tokenizer: Any = cast(Any, tokenizers.Tokenizer.from_str(json))
        self._compiled = hasattr(self._tokenizer, "compile")
        if self._compiled:
            tokenizers.set_max_threads(1)
            self._tokenizer = self._tokenizer.compile()
        else:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            self._tokenizer.encode_special_tokens = True

    def encode(self, texts: list[str]) -> list[Ids]:
        if not self._compiled:
            batch = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [np.array(each.ids, np.uint32) for each in batch]
        batch = self._tokenizer.encode_batch(
            texts, add_special_tokens=False, encode_special_tokens=True
        )
        return [cast(Ids, np.from_dlpack(each.ids_dlpack)) for each in batch]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_to_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)  # type: ignore[no-any-return]


class JsonEngine:
    def __init__(self, layout: Layout) -> None:
        self._path, self._original, self._eos = layout.path, layout.original, layout.eos
        self._encoder = self._open(layout.sealed)
        for token in layout.sealed["added_tokens"]:
            # The library renumbers added tokens that leave a gap, so either id could be meant.
            if (found := self._encoder.token_to_id(token["content"])) != token["id"]:
                raise unusable(self._path, f"the added token {token['id']} would load as {found}")

    def encode(self, text: pa.LargeStringArray) -> Ids:
        try:
            return closed(self._encoder.encode(text.to_pylist()), self._eos)
        except MemoryError:
            raise
        except Exception as error:  # 0.2x raises nothing narrower
            raise CleanmixError(f"{self._path} cannot encode a document: {error!s:.300}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    @functools.cached_property
    def _decoder(self) -> Library:
        return self._open(bare(self._original))

    def _open(self, tables: dict[str, Any]) -> Library:
        try:
            return Library(tables)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            raise unusable(self._path, error) from None
