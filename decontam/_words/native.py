"""How the scan's loops are compiled: once for an installation, then loaded from Numba's cache.

Kernels allocate nothing. Their callers pass every array in, so Numba counts no references, which
would cost more than the work on a short document.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]
# An unsigned 64-bit value in a kernel. Numba makes a float of one that meets a signed integer.
Bits = Any
# Hot loops also wrap indices in this, so that Numba does not test whether they are negative.
u64: Callable[[Any], Bits] = np.uint64
i64 = cast(Callable[[Any], int], np.int64)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without the 0.3 s of imports that Numba needs only to compile."""

    def load_overload(self, signature: object, context: object) -> object:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. It releases the GIL."""
    # Numba's cache notices neither an edit to a callee in another file nor that bounds checks were
    # turned on. It names its files after the function, so a hash of both goes into that name.
    function.__qualname__ += f"_{_stamp()}"
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # Neither the installation nor the user's cache folder can be written.
        compiled = numba.njit(function, nogil=True, **_OPTIONS)
    # Numba would first import every installed extension, 0.2 s of which no kernel needs.
    compiled._compilation_chain_init_hook = lambda: None
    if isinstance(compiled._cache, FunctionCache):
        compiled._cache.__class__ = _QuickCache
    return cast(_Function, compiled)


def inlined(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    # Unlike `njit`, this does not compile it again for each constant that it is called with.
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def frozen(array: Array) -> Array:
    """A read-only view. Mapped arrays are read-only, and Numba compiles again for writable ones."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@functools.cache
def _stamp() -> str:
    package = Path(__file__).parents[1]
    files = [package / "_rules.py", *package.glob("_words/*.py"), *package.glob("_scan/*.py")]
    sources = b"".join(file.read_bytes() for file in sorted(files))
    return hashlib.sha256(sources + bytes([bool(numba.config.BOUNDSCHECK)])).hexdigest()[:12]


@inlined
def bisect(values: Array, low: int, high: int, wanted: int) -> int:
    """The first place from `low` that holds `wanted` or more, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
