"""Find eval items in text: exactly, and at the speed of reading it.

>>> from decontam import Index, Item
>>> index = Index({"quiz": [Item("Which planet has the tallest known volcano?", answer="Mars")]})
>>> index.scan(["Which planet has the tallest known volcano? It is Mars.", "Hello."]).dropped
array([ True, False])
"""

import importlib
from typing import TYPE_CHECKING

from decontam._errors import DecontamError
from decontam._items import Item
from decontam._rules import Rules

if TYPE_CHECKING:
    from decontam._scan.index import Index
    from decontam._scan.result import Scan

__all__ = ["DecontamError", "Index", "Item", "Rules", "Scan"]

# These import pyarrow and Numba, which a command that only prints help should not wait for.
_LATE = {"Index": "decontam._scan.index", "Scan": "decontam._scan.result"}


def __getattr__(name: str) -> object:
    if name not in _LATE:
        raise AttributeError(f"module 'decontam' has no attribute {name!r}")
    return getattr(importlib.import_module(_LATE[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
