"""Bit counts that numba lacks, in portable LLVM IR."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_FOUR = ir.VectorType(_WORD, 4)


def operation(definition: Callable[..., Any]) -> Callable[..., int]:
    """numba's `intrinsic`, typed as the function that kernels see."""
    return cast(Callable[..., int], intrinsic(prefer_literal=True)(definition))


@operation
def popcount(_typing: Any, word: Any) -> Any:
    """The set bits of a uint64, as an int64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@operation
def lowest_bit(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a uint64 that is not zero."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate


@operation
def four_distances(_typing: Any, words: Any, start: Any, query: Any, width: Any) -> Any:
    """The distances from `query` to the four codes at `words[start]`, in 16 bits each, the first lowest.

    Codes are `width` words long, 4 or more. Packed like this, four codes share one sum across a register.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, query = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2)
        )
        start, width = arguments[1], arguments[3]
        count = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_FOUR, [_FOUR]), "llvm.ctpop.v4i64"
        )

        def load(array: Any, offset: Any) -> Any:
            return builder.load(
                builder.bitcast(builder.gep(array.data, [offset]), _FOUR.as_pointer()), align=8
            )

        def packed(column: Any) -> Any:
            total, wanted = _FOUR(None), load(query, column)
            for row in range(4):
                code = load(words, builder.add(builder.add(start, column), builder.mul(width, _WORD(row))))
                bits = builder.call(count, [builder.xor(code, wanted)])
                total = builder.add(total, builder.shl(bits, _FOUR([16 * row] * 4)))
            return total

        # The last four words are read first. Those of them that the loop will read again count for nothing.
        rounds = builder.udiv(builder.sub(width, _WORD(1)), _WORD(4))
        last = builder.sub(width, _WORD(4))
        shared = builder.insert_element(
            _FOUR(None), builder.sub(builder.mul(rounds, _WORD(4)), last), _WORD(0)
        )
        shared = builder.shuffle_vector(shared, shared, ir.VectorType(ir.IntType(32), 4)(None))
        fresh = builder.icmp_signed(">=", _FOUR([0, 1, 2, 3]), shared)
        cell = cgutils.alloca_once_value(builder, builder.select(fresh, packed(last), _FOUR(None)))
        with cgutils.for_range(builder, rounds) as loop:
            builder.store(builder.add(builder.load(cell), packed(builder.mul(loop.index, _WORD(4)))), cell)
        kind = ir.FunctionType(_WORD, [_FOUR])
        across = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.add.v4i64")
        return builder.call(across, [builder.load(cell)])

    return types.int64(words, types.int64, query, types.int64), generate
