"""The few operations that Numba lacks: unaligned words, bit counts, and 64 bytes at a time.

They are generic LLVM, which picks the instructions for whatever little-endian processor it finds.
Those that touch memory obey NUMBA_BOUNDSCHECK.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 64
LANES = 16  # numbers of 32 bits in a block

_BYTE, _HALF, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES, _HALVES = ir.VectorType(_BYTE, BLOCK), ir.VectorType(_HALF, LANES)

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, to: Any) -> Any:
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last = builder.add(at, _WORD(getattr(to, "count", 8) - 1))
        for index in (at, last):
            cgutils.do_boundscheck(context, builder, index, view.nitems)
    return builder.bitcast(builder.gep(view.data, [at]), to.as_pointer())


def _instruction(name: str, *flags: Any) -> Any:
    return lambda context, builder, signature, args: getattr(builder, name)(*args, *flags)


def _all(value: int) -> Any:
    return ir.Constant(_BYTES, [value] * BLOCK)


def _between(builder: Any, block: Any, low: int, high: int) -> Any:
    return builder.icmp_unsigned("<=", builder.sub(block, _all(low)), _all(high - low))


@_intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """The 8 bytes from `data[at]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, data, args[0], args[1], _WORD), align=1)

    return types.uint64(data, types.int64), build


@_intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, data, args[0], args[1], _WORD), align=1)

    return types.void(data, types.int64, types.uint64), build


@_intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to load `array[at]`, so that several waits for memory overlap. It never faults."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # to read, to keep, as data
        shape = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), *(f.type for f in flags)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(element, _BYTE.as_pointer()), *flags])

    return types.void(array, types.int64), build


@_intrinsic
def bytes_between(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """Bit k says whether `low <= data[at + k] <= high`. The bounds are constants."""
    if not isinstance(low, types.IntegerLiteral) or not isinstance(high, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        block = builder.load(_pointer(context, builder, data, args[0], args[1], _BYTES), align=1)
        inside = _between(builder, block, low.literal_value, high.literal_value)
        return builder.bitcast(inside, _WORD)

    return types.uint64(data, types.int64, low, high), build


@_intrinsic
def copy_lowered(_: Any, data: Any, at: Any, text: Any, out: Any) -> Any:
    """Copy a block with its ASCII letters in lower case, its digits kept, and all else zero."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        block = builder.load(_pointer(context, builder, data, args[0], args[1], _BYTES), align=1)
        lower = builder.or_(block, _all(0x20))
        letters = _between(builder, lower, ord("a"), ord("z"))
        kept = builder.or_(letters, _between(builder, block, ord("0"), ord("9")))
        target = _pointer(context, builder, text, args[2], args[3], _BYTES)
        builder.store(builder.select(kept, lower, _all(0)), target, align=1)

    return types.void(data, types.int64, text, types.int64), build


def _chosen(builder: Any, vector: Any, bits: Any) -> Any:
    """The elements whose bits are set, moved to the front."""
    kind = vector.type
    flags = ir.VectorType(ir.IntType(1), kind.count)
    name = f"llvm.experimental.vector.compress.v{kind.count}{kind.element}"
    shape = ir.FunctionType(kind, [kind, flags, kind])
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(kind.count)), flags)
    compress = cgutils.get_or_insert_function(builder.module, shape, name)
    return builder.call(compress, [vector, mask, kind(None)])


@_intrinsic
def copy_chosen(_: Any, source: Any, at: Any, bits: Any, target: Any, out: Any) -> Any:
    """Of LANES numbers, copy those whose bits are set. It always overwrites LANES."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        numbers = _pointer(context, builder, source, args[0], args[1], _HALVES)
        chosen = _chosen(builder, builder.load(numbers, align=4), args[2])
        place = _pointer(context, builder, target, args[3], args[4], _HALVES)
        builder.store(chosen, place, align=4)

    return types.void(source, types.int64, types.uint64, target, types.int64), build


@_intrinsic
def chooses_bytes_quickly(_: Any) -> Any:
    """Whether this processor has an instruction for `store_places`, which is otherwise slow."""

    def build(context: Any, *_: Any) -> Any:
        return cgutils.bool_t("+avx512vbmi2" in context.codegen()._tm_features)

    return types.boolean(), build


@_intrinsic
def store_places(_: Any, bits: Any, at: Any, target: Any, out: Any) -> Any:
    """Write `at + k` for each bit k that is set. At most 32 may be, and it overwrites 32."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        places, wide = _chosen(builder, _BYTES([*range(BLOCK)]), args[0]), ir.VectorType(_HALF, 32)
        first = builder.insert_element(wide(None), builder.trunc(args[1], _HALF), _HALF(0))
        places = builder.zext(builder.shuffle_vector(places, places, wide([*range(32)])), wide)
        places = builder.add(places, builder.shuffle_vector(first, first, wide(None)))
        builder.store(places, _pointer(context, builder, target, args[2], args[3], wide), align=4)

    return types.void(types.uint64, types.int64, target, types.int64), build


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return types.int64(types.uint64), _instruction("cttz", cgutils.false_bit)


@_intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), _instruction("ctpop")


@_intrinsic
def reverse_bytes(_: Any, bits: Any) -> Any:
    return types.uint64(types.uint64), _instruction("bswap")


def _rotation(_: Any, builder: Any, __: Any, args: Any) -> Any:
    kind = args[0].type
    funnel = builder.module.declare_intrinsic(
        "llvm.fshl", [kind], ir.FunctionType(kind, [kind] * 3)
    )
    return builder.call(funnel, [args[0], *args])


@_intrinsic
def rotate(_: Any, bits: Any, by: Any) -> Any:
    """Rotate left, by any number of places."""
    return types.uint64(types.uint64, types.int64), _rotation


@_intrinsic
def rotate32(_: Any, bits: Any, by: Any) -> Any:
    return types.uint32(types.uint32, types.int32), _rotation
