"""Small operations that numba lacks or would not vectorise, in portable LLVM IR.

Kernels select among float32 values by their **keys**: int32 that sort as the values do, and can be bisected.
"""

from typing import Any

from llvmlite import ir
from numba import types

from twindex.numerics.llvm import (
    BYTE,
    FLOAT,
    INT,
    LONG,
    address_of,
    call,
    each,
    load,
    operation,
    splat,
    store,
)
from twindex.surrogate.lists import LANES

INTS, FLOATS = ir.VectorType(INT, LANES), ir.VectorType(FLOAT, LANES)

NEVER = 0x7F800000
"""The key of infinity. A value this large is never chosen."""


def flip_negatives(builder: Any, bits: Any) -> Any:
    """Turn the bits of float32 values into their keys, or back. `bits` is an INT or INTS."""
    constant = INT if bits.type == INT else lambda value: each(INTS, value)
    return builder.xor(bits, builder.lshr(builder.ashr(bits, constant(31)), constant(1)))


@operation
def key_of(_typing: Any, value: Any) -> Any:
    """The key of a float32."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return flip_negatives(builder, builder.bitcast(arguments[0], INT))

    return types.int32(types.float32), generate


@operation
def value_of(_typing: Any, key: Any) -> Any:
    """The float32 that has this key."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(flip_negatives(builder, arguments[0]), FLOAT)

    return types.float32(types.int32), generate


@operation
def half_value(_typing: Any, bits: Any) -> Any:
    """The finite float16 that has the bits of a uint16, as a float64. Not every CPU has an instruction."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = builder.shl(builder.sext(arguments[0], INT), INT(13))
        small = builder.bitcast(builder.and_(word, INT(0x8FFFE000 - (1 << 32))), FLOAT)
        return builder.fpext(builder.fmul(small, FLOAT(2.0**112)), ir.DoubleType())

    return types.float64(types.uint16), generate


@operation
def at_most(_typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """A bit for each of the LANES keys, or float32, from `values[at]`: set if at most the key `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, key = address_of(context, builder, signature, arguments, 0), builder.trunc(arguments[2], INT)
        if values.dtype == types.float32:
            value = builder.bitcast(flip_negatives(builder, key), FLOAT)
            passed = builder.fcmp_ordered("<=", load(builder, address, FLOATS), splat(builder, FLOATS, value))
        else:
            passed = builder.icmp_signed("<=", load(builder, address, INTS), splat(builder, INTS, key))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), LONG)

    return types.uint64(values, types.int64, types.int64), generate


@operation
def keep_least(_typing: Any, least: Any, at: Any, values: Any, start: Any) -> Any:
    """Lower each of the LANES int32 from `least[at]` to the matching one from `values[start]`, if less."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (address_of(context, builder, signature, arguments, place) for place in (0, 2))
        old, new = load(builder, target, INTS), load(builder, source, INTS)
        lower = builder.select(builder.icmp_signed("<", new, old), new, old)
        store(builder, lower, target)

    return types.void(least, types.int64, values, types.int64), generate


def prefetch_line(builder: Any, address: Any) -> None:
    line = builder.bitcast(address, BYTE.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, INT(0), INT(3), INT(1)])


@operation
def prefetch(_typing: Any, array: Any, at: Any) -> Any:
    """Start loading the cache line that holds element `at` of a contiguous array. Any `at` is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        prefetch_line(builder, address_of(context, builder, signature, arguments, 0))

    return types.void(array, types.int64), generate


@operation
def word_at(_typing: Any, array: Any, at: Any) -> Any:
    """Element `at` of a contiguous array of uint32, whatever its shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments, 0))

    return types.uint32(array, types.int64), generate
