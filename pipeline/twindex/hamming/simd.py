"""Hamming distances to four long codes at once, in portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics.llvm import LONG, call, data_of, each, load, operation, splat

_FOUR = ir.VectorType(LONG, 4)


@operation
def four_distances(_typing: Any, words: Any, start: Any, query: Any, width: Any) -> Any:
    """The distances from `query` to the four codes at `words[start]`, in 16 bits each, the first lowest.

    Codes are `width` uint64 words long, 4 or more. Adding up the lanes of a register is slow, and packed like
    this, the four codes need it only once.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, query = (data_of(context, builder, signature, arguments, at) for at in (0, 2))
        start, width = arguments[1], arguments[3]

        def packed(column: Any) -> Any:
            total, wanted = _FOUR(None), load(builder, builder.gep(query, [column]), _FOUR)
            for row in range(4):
                offset = builder.add(builder.add(start, column), builder.mul(width, LONG(row)))
                code = load(builder, builder.gep(words, [offset]), _FOUR)
                bits = call(builder, "llvm.ctpop.v4i64", _FOUR, [builder.xor(code, wanted)])
                total = builder.add(total, builder.shl(bits, each(_FOUR, 16 * row)))
            return total

        # The last four words are read first. Those of them that the loop will read again count for nothing.
        rounds = builder.udiv(builder.sub(width, LONG(1)), LONG(4))
        last = builder.sub(width, LONG(4))
        shared = splat(builder, _FOUR, builder.sub(builder.mul(rounds, LONG(4)), last))
        fresh = builder.icmp_signed(">=", _FOUR([0, 1, 2, 3]), shared)
        cell = cgutils.alloca_once_value(builder, builder.select(fresh, packed(last), _FOUR(None)))
        with cgutils.for_range(builder, rounds) as loop:
            builder.store(builder.add(builder.load(cell), packed(builder.mul(loop.index, LONG(4)))), cell)
        return call(builder, "llvm.vector.reduce.add.v4i64", LONG, [builder.load(cell)])

    return types.int64(words, types.int64, query, types.int64), generate
