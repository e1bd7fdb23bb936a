"""What a recipe's `module:name` must be, for a generator and for a tokenizer."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class Generator(Protocol):
    """The function that `generator = "module:name"` names."""

    def __call__(self, seed: int, block: int, /) -> Iterable[str]:
        """The documents of one block: at least one, and the same each time.

        Blocks count from 0 and are asked for in any order, in any process, until there are enough
        tokens. Each is scanned and cached on its own, so about a megabyte is a good size.
        """


class Tokenizer(Protocol):
    """What the function that `python = "module:name"` names returns.

    The function takes one `pathlib.Path`: the folder of the pinned `repo` or of `path`.
    """

    @property
    def vocab_size(self) -> int:
        """The largest id, plus one."""

    def token_to_id(self, token: str, /) -> int | None:
        """The id of the recipe's `eos` or `bos`, or None if there is no such token."""

    def encode_batch(self, texts: list[str], /) -> Iterable[Iterable[int]]:
        """The ids of each text, as lists or arrays, without `eos` and `bos`."""

    def decode(self, ids: Sequence[int], /) -> str:
        """The text of some ids, which may start and end anywhere in a document."""
