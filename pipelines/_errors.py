"""The one error and the one warning that a user's input can cause."""

import difflib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from decontam._report.text import one_line

_MOST_NAMES = 20
# This thread's open `recorded_warnings` blocks, innermost first: each one's list, and `quietly`.
_recorders: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("recorders", default=())
_names: ContextVar[Sequence[str]] = ContextVar("names", default=())


class CleanmixError(ValueError):
    """A problem that the user can mend. The message names the place and the remedy."""


class CleanmixWarning(UserWarning):
    """Something that is allowed, but probably not what the user meant."""


def warn(message: str) -> None:
    message = _escaped(message)
    for recorded, quietly in _recorders.get():
        if message in recorded:
            return
        recorded.append(message)
        if quietly:
            return
    warnings.warn(message, CleanmixWarning, stacklevel=2)


@contextmanager
def recorded_warnings(*, quietly: bool = False) -> Iterator[list[str]]:
    """List the block's warnings, so that they can be stored with its result and given again."""
    recorded: list[str] = []
    token = _recorders.set(((recorded, quietly), *_recorders.get()))
    try:
        yield recorded
    finally:
        _recorders.reset(token)


@contextmanager
def escaping(names: Iterable[str]) -> Iterator[None]:
    """Spell out the line breaks of these names in the block's errors and warnings.

    A message may have lines of its own, so this cannot wait until it is printed.
    """
    token = _names.set([name for name in names if "\n" in name])
    try:
        yield
    except CleanmixError as error:
        error.args = (_escaped(str(error)),)
        raise
    finally:
        _names.reset(token)


def _escaped(message: str) -> str:
    for name in _names.get():
        message = message.replace(name, one_line(name))
    return message


@contextmanager
def about(place: str) -> Iterator[None]:
    """Start the message of any error inside the block with the recipe's table that it concerns."""
    try:
        yield
    except CleanmixError as error:
        raise CleanmixError(f"{one_line(place)}: {error}") from None


def require_utf8(path: str | Path) -> None:
    """Refuse a path that locks, manifests and reports cannot hold, before work is spent on it."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise CleanmixError(f"the path {shown} is not UTF-8. Rename it.") from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, then all of them."""
    names = list(known)
    by_case = {each.casefold(): each for each in names}
    nearest = difflib.get_close_matches(name.casefold(), by_case, n=1)
    guess = f"Did you mean {by_case[nearest[0]]!r}? " if nearest else ""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return one_line(f"{guess}Available: {', '.join(names[:_MOST_NAMES]) or 'none'}{more}.")


def require_readable(what: object, version: int, newest: int, kind: str = "format") -> None:
    if version > newest:
        raise CleanmixError(
            f"{what} has {kind} {version}, and this cleanmix reads up to {newest}. "
            "Upgrade cleanmix."
        )
