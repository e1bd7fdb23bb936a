"""Runs a tokenizer written in Python and checks all that it returns. Costs a pass over the ids."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines._errors import CleanmixError
from pipelines._protocols import Tokenizer
from pipelines._runtime.user_code import Code, blamed, load_code
from pipelines._stages.tokens.engine import Ids, closed

_MEMBERS = ("vocab_size", "token_to_id", "encode_batch", "decode")


class PythonEngine:
    def __init__(self, code: Code, folder: Path, eos: str, bos: str | None) -> None:
        self._code, self.name = code, f"The tokenizer {code.reference}"
        function = load_code(code)
        with blamed(code, self.name):
            self._tokenizer: Tokenizer = function(folder)
            missing = [each for each in _MEMBERS if not hasattr(self._tokenizer, each)]
            size = None if missing else self._tokenizer.vocab_size
        if missing:
            raise CleanmixError(
                f"{self.name} returned a {type(self._tokenizer).__name__}, which lacks "
                f"{', '.join(missing)}. See pipelines.Tokenizer."
            )
        if not isinstance(size, Integral) or not 0 < int(size) <= 2**32:
            raise self._wrong("vocab_size", size, "a whole number from 1 to 2**32")
        self.vocab_size = int(size)
        self.eos = self._marker(eos)
        self.bos = None if bos is None else self._marker(bos)

    def encode(self, text: pa.LargeStringArray) -> Ids:
        with blamed(self._code, self.name):
            batch: Any = self._tokenizer.encode_batch(text.to_pylist())
            rows = [_listed(each) for each in batch] if isinstance(batch, Iterable) else None
        if rows is None or len(rows) != len(text):
            raise self._wrong("encode_batch", batch, f"one list for each of {len(text):,} texts")
        return closed(map(self._checked, rows), self.eos)

    def decode(self, ids: Sequence[int]) -> str:
        with blamed(self._code, self.name):
            text: object = self._tokenizer.decode(ids)
        if not isinstance(text, str):
            raise self._wrong("decode", text, "a string")
        return text

    def _marker(self, token: str) -> int:
        with blamed(self._code, self.name):
            found = self._tokenizer.token_to_id(token)
        if not isinstance(found, Integral) or not 0 <= int(found) < self.vocab_size:
            raise self._wrong(f"token_to_id({token!r})", found, f"an id below {self.vocab_size:,}")
        return int(found)

    def _checked(self, row: object) -> Ids:
        try:
            ids = np.asarray(row)
        except ValueError:  # ragged
            ids = np.asarray(None)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise self._wrong("encode_batch", row, "a list of whole numbers for each text")
        if ids.size and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            wrong = int(ids.min() if ids.min() < 0 else ids.max())
            raise self._wrong("encode_batch", wrong, f"ids from 0 to {self.vocab_size - 1:,}")
        return ids

    def _wrong(self, member: str, value: object, wanted: str) -> CleanmixError:
        return CleanmixError(
            f"{self.name}: {member} gave {reprlib.repr(value)}, but should give {wanted}."
        )


def _listed(ids: object) -> object:
    is_lazy = isinstance(ids, Iterable) and not isinstance(
        ids, np.ndarray | list | str | Set | Mapping
    )
    return list(ids) if is_lazy else ids  # type: ignore[call-overload]
