"""From a source's `generator` to something that makes its blocks and checks them."""

import functools
import reprlib
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from decontam._arrays import from_texts
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._read.generators import arithmetic, brackets
from pipelines._runtime.keys import salt_of
from pipelines._runtime.user_code import Code, blamed, find_code, load_code, seeded_with

# A change to the text that one gives needs a new `algorithm`.
BUILT_IN = {"arithmetic": arithmetic.generate, "brackets": brackets.generate}
MAX_BLOCK_CHARACTERS = 2**28
MAX_BLOCK_TEXTS = 2**22

_load = functools.lru_cache(maxsize=256)(load_code)


@dataclass(frozen=True)
class Generated:
    name: str
    digest: str
    code: Code | None = None

    def block(self, seed: int, number: int) -> pa.LargeStringArray:
        if self.code is None:
            return from_texts(BUILT_IN[self.name](seed, number))
        call = f"The generator {self.name}({seed}, {number})"
        texts = _collect(self.code, call, seed, number)
        try:
            return from_texts(texts)
        except UnicodeEncodeError as error:
            near = ascii(error.object[max(error.start - 20, 0) : error.start + 20])
            raise CleanmixError(f"{call} gave a text with a lone surrogate: {near}.") from None


def find_generator(name: str, folder: Path, cache: Path | None = None) -> Generated:
    """Runs none of the user's code."""
    if ":" in name:
        code = find_code(name, [folder])
        return Generated(name, code.digest, code.with_notes(folder, cache) if cache else code)
    if name not in BUILT_IN:
        raise CleanmixError(
            f"There is no generator {name!r}. {did_you_mean(name, BUILT_IN)} "
            'Name your own as "module:name".'
        )
    return Generated(name, f"{name}-1")


def _collect(code: Code, call: str, seed: int, number: int) -> list[str]:
    function, texts, size = _load(code), list[str](), 0
    with blamed(code, call), seeded_with(salt_of(seed, number) >> 32):
        given = function(seed, number)
        # A set's order differs between processes.
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping)
        for text in given if is_list else ():
            texts.append(text)
            size += len(text) if isinstance(text, str) else MAX_BLOCK_CHARACTERS + 1
            if size > MAX_BLOCK_CHARACTERS or len(texts) > MAX_BLOCK_TEXTS:
                break
    if not is_list:
        fault = f"gave {reprlib.repr(given)}. Return a list of strings."
    elif texts and not isinstance(texts[-1], str):
        fault = f"gave {reprlib.repr(texts[-1])} as text {len(texts) - 1}. Return only strings."
    elif size > MAX_BLOCK_CHARACTERS or len(texts) > MAX_BLOCK_TEXTS:
        fault = (
            f"passed the limit for one block, {MAX_BLOCK_TEXTS:,} texts or "
            f"{MAX_BLOCK_CHARACTERS:,} characters. Return about a megabyte at a time."
        )
    elif not size:
        fault = "gave no text. Every block needs some; write data that runs out to a file."
    else:
        return texts
    raise CleanmixError(f"{call} {fault}")
