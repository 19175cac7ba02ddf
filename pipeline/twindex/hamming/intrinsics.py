"""Machine operations that numba lacks, in portable LLVM IR: no instruction set is named."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8
"""64-bit words in a bit plane. LLVM splits a plane over as many registers as the CPU needs."""

GROUP = 16
"""Planes that one tree of adders takes in."""

_PLANE = ir.VectorType(ir.IntType(64), LANES)
_INDEX = ir.IntType(64)


def _operation(definition: Callable[..., Any]) -> Callable[..., int]:
    return cast(Callable[..., int], intrinsic(definition))


@_operation
def popcount(_typing: Any, word: Any) -> Any:
    """The set bits of a uint64, as an int64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@_operation
def lowest_bit(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a uint64 that is not zero."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate
