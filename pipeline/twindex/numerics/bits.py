"""Bit counts that numba lacks. Only kernels can call them."""

from typing import Any

from llvmlite import ir
from numba import types

from twindex.numerics.llvm import operation


@operation
def popcount(_typing: Any, word: Any) -> Any:
    """The number of set bits in a uint64, as an int64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@operation
def lowest_bit(_typing: Any, word: Any) -> Any:
    """The position, from 0, of the lowest set bit of a uint64 that is not zero."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate
