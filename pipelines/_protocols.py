"""What a recipe's `module:name` must be, and what a function of `prepare` may return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Special:
    """A special token, in the list that a function of `prepare` returns. It becomes one id."""

    token: str

    def __post_init__(self) -> None:
        if not isinstance(self.token, str) or not self.token.encode():
            raise TypeError(f'Special takes a token such as "<|im_end|>", not {self.token!r}')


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
        """The id of `eos`, `bos` or a special token, or None if there is no such token."""

    def encode_batch(self, texts: list[str], /) -> Iterable[Iterable[int]]:
        """The ids of each text, as lists or arrays, without `eos` and `bos`."""

    def decode(self, ids: Sequence[int], /) -> str:
        """The text of some ids, which may start and end anywhere in a document."""
