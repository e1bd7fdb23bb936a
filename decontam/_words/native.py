"""How the scan's loops are compiled: once for an installation, then loaded from Numba's cache.

Kernels allocate nothing. Their callers pass every array in, so Numba counts no references, which
would cost more than the work on a short document.

A kernel's annotations give each array's type, so it can be compiled before its first call. That
lets several processes share the work of the first run.
"""

import functools
import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import compiler, types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import builtin_registry
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numpy.typing import NDArray

Array = NDArray[Any]
Bytes = Annotated[Array, np.uint8]
Flags = Annotated[Array, np.bool_]
Floats = Annotated[Array, np.float64]
Int32s = Annotated[Array, np.int32]
Int64s = Annotated[Array, np.int64]
UInt32s = Annotated[Array, np.uint32]
UInt64s = Annotated[Array, np.uint64]
_Array = TypeVar("_Array")
Frozen = Annotated[_Array, "frozen"]  # as `frozen` gives it
Matrix = Annotated[_Array, "matrix"]
# An unsigned 64-bit value in a kernel. Numba makes a float of one that meets a signed integer.
Bits = Any
# Hot loops also wrap indices in this, so that Numba does not test whether they are negative.
u64: Callable[[Any], Bits] = np.uint64
u32: Callable[[Any], Bits] = np.uint32
i64 = cast(Callable[[Any], int], np.int64)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# They are for closures, array expressions and freeing variables, none of which a kernel has.
_NEEDLESS_PASSES = ("inline_closure_likes", "nopython_rewrites", "ir_legalization")
# Of Numba's library, these implement all that a `kernel` may use. A `rare_kernel` has the rest.
_NEEDED_MODULES = ["cpython.builtins", "cpython.iterators", "cpython.numbers", "cpython.rangeobj"]
_NEEDED_MODULES += ["cpython.slicing", "cpython.tupleobj", "np.arrayobj", "np.npyimpl"]
_KERNELS: dict[str, list[Any]] = {}  # of each module that has been imported


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without the 0.3 s of imports that Numba needs only to compile."""

    def load_overload(self, signature: object, context: object) -> object:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's code, optimised once. Numba would go over it three times, to prune references."""

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # which counts references
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.name.startswith("_ZN7cpython"):  # long, and only unpacks the arguments
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """Numba would store its bitcode too, and parse that at each start only for the names."""
        values = *self._final_module.functions, *self._final_module.global_variables
        names = (e.name for e in values if e.name.startswith("_ZN") and not e.is_declaration)
        stub = llvm.parse_assembly("".join(f'@"{name}" = global i8 0\n' for name in names))
        return self.name, "object", (self._get_compiled_object(), stub.as_bitcode())


class _Unoptimized(_Library):
    """Code that is only linked into kernels. Numba would also optimise and load it by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Typing:
    """Numba's typing context, which would try all its rules again for each `+` on each pass."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_value_type(self, value: Any) -> Any:
        """Numba's own `min` and `max` are slow to compile. Ours take just two numbers."""
        own = _smaller if value is min else _larger if value is max else value
        return cpu_target.typing_context.resolve_value_type(own)

    def resolve_function_type(self, function: Any, kinds: Any, named: Any) -> Any:
        return _call_type(function, tuple(kinds), tuple(dict(named).items()))


@functools.cache
def _call_type(function: Any, kinds: Any, named: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, kinds, dict(named))


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.typingctx = _Typing()
        if self.state.library is None:
            self.state.library = _Library(self.state.targetctx.codegen(), "kernel")
            self.state.library.enable_object_caching()
        [steps] = super().define_pipelines()
        steps.passes = [each for each in steps.passes if each[0].name() not in _NEEDLESS_PASSES]
        steps.finalize()
        return [steps]


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. It releases the GIL."""
    compiled = rare_kernel(function)
    _KERNELS.setdefault(function.__module__, []).append(compiled)
    return compiled


def rare_kernel(function: _Function) -> _Function:
    """A kernel that few runs need. It is compiled by its first call, for the types of that."""
    # Numba's cache notices neither an edit to a callee in another file nor that bounds checks were
    # turned on. It names its files after the function, so a hash of both goes into that name.
    function.__qualname__ += f"_{_stamp()}"
    try:
        compiled = numba.njit(
            function, cache=True, nogil=True, pipeline_class=_Compiler, **_OPTIONS
        )
    except RuntimeError:  # Neither the installation nor the user's cache folder can be written.
        compiled = numba.njit(function, nogil=True, pipeline_class=_Compiler, **_OPTIONS)
    # Numba would first import every installed extension, 0.2 s of which no kernel needs.
    compiled._compilation_chain_init_hook = lambda: None
    if isinstance(compiled._cache, FunctionCache):
        compiled._cache.__class__ = _QuickCache
    return cast(_Function, compiled)


def inlined(function: _Function) -> _Function:
    """Compile a function that only kernels call."""

    @functools.cache
    def compiled(*kinds: Any) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline, flags.error_model = True, "numpy"
        library = _Unoptimized(context.codegen(), function.__name__)
        contexts = cpu_target.typing_context, context
        return _Compiler(*contexts, library, kinds, None, flags, {}).compile_extra(function)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            # Without `unliteral`, it would be compiled again for each constant that it is given.
            return compiled(*map(types.unliteral, kinds)).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def compile_kernels(*modules: str) -> None:
    """Those of the modules, or of all that are imported. Cached ones are only loaded."""
    for module in modules or [*_KERNELS]:
        importlib.import_module(module)
        with _small_library():
            for each in _KERNELS[module]:
                each.compile(_signature(each))


@contextmanager
def _small_library() -> Iterator[None]:
    """Numba would first import SciPy, every extension, and its code for strings and much else."""
    context = cpu_target.target_context

    def load() -> None:
        rtsys.initialize(context)
        for name in _NEEDED_MODULES:
            module = importlib.import_module(f"numba.{name}")
            context.install_registry(getattr(module, "registry", builtin_registry))

    with global_compiler_lock:  # since rare kernels and a user's own code need all of it
        context.load_additional_registries = load
        try:
            yield
        finally:
            del context.load_additional_registries


def uncompiled_modules() -> list[str]:
    """The longest first, so that processes that share the list end together."""
    missing = [module for module, own in _KERNELS.items() if any(map(_is_missing, own))]
    return sorted(
        missing, key=lambda name: -Path(inspect.getfile(sys.modules[name])).stat().st_size
    )


def _is_missing(compiled: Any) -> bool:
    """Whether the kernel can be cached, and is not yet."""
    if not isinstance(cache := compiled._cache, FunctionCache):
        return False
    key = cache._index_key(_signature(compiled), compiled.targetctx.codegen())
    return key not in cache._cache_file._load_index()


def _signature(compiled: Any) -> tuple[Any, ...]:
    hints = get_type_hints(compiled.py_func, include_extras=True)
    return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")


@functools.cache
def _numba_type(hint: Any) -> Any:
    if hasattr(hint, "_fields"):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([*map(_numba_type, fields)], hint)
    if hint in (int, bool, Bits):
        return {int: types.int64, bool: types.boolean, Bits: types.uint64}[hint]
    dtype, *marks = hint.__metadata__
    element = numba.from_dtype(np.dtype(dtype))
    return types.Array(element, 1 + ("matrix" in marks), "C", readonly="frozen" in marks)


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


@inlined
def _smaller(first: Bits, second: Bits) -> Bits:
    return first if first < second else second


@inlined
def _larger(first: Bits, second: Bits) -> Bits:
    return first if first > second else second
