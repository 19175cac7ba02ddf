"""Arithmetic on bit planes, in LLVM IR.

A plane holds one bit of each of 512 codes, so a logic operation on planes works on 512 codes at once, and a
number is a list of planes, lowest first. LLVM spreads a plane over as many registers as the CPU needs.
Planes lie in a flat uint64 array, and are named by the offset of their first word.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics.llvm import INT, LONG, call, data_of, each, has_avx512, load, operation, splat, store

LANES = 8
"""64-bit words in a plane."""

GROUP = 16
"""Planes that one tree of adders takes in."""

_PLANE = ir.VectorType(LONG, LANES)
_ZEROS = ir.Constant(_PLANE, None)
_TERNARY_LOGIC = "llvm.x86.avx512.pternlog.q.512"
_ODD = INT(0b10010110)  # truth table of a ^ b ^ c
_CARRY = INT(0b11010100)  # truth table of the carry, given a, b and the sum


class _Circuit:
    """Writes the instructions of an operation whose first argument is the array of planes."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self._ternary = has_avx512(context)
        self.arguments = [
            data_of(context, builder, signature, arguments, at)
            if isinstance(kind, types.Array)
            else arguments[at]
            for at, kind in enumerate(signature.args)
        ]

    def load(self, offset: Any, planes_on: int = 0) -> Any:
        return load(self.builder, self._address(offset, planes_on), _PLANE)

    def store(self, plane: Any, offset: Any, planes_on: int = 0) -> None:
        store(self.builder, plane, self._address(offset, planes_on))

    def add_picked(self, number: list[Any], picks: Any, start: Any, groups: Any) -> list[Any]:
        """`number` plus the planes at the `groups` * GROUP uint16 offsets from `picks[start]` on."""
        builder = self.builder
        cells = [cgutils.alloca_once_value(builder, plane) for plane in number]
        with cgutils.for_range(builder, groups) as loop:
            first = builder.gep(picks, [builder.add(start, builder.mul(loop.index, LONG(GROUP)))])
            offsets = [builder.gep(first, [LONG(place)]) for place in range(GROUP)]
            total = self._add([builder.load(cell) for cell in cells], self._count(offsets[:-1]), offsets[-1])
            for cell, plane in zip(cells, total[:-1], strict=True):
                builder.store(plane, cell)
        return [builder.load(cell) for cell in cells]

    def _count(self, offsets: list[Any]) -> list[Any]:
        """The m-level sum of 2^m - 1 planes. The two halves do not wait for each other."""
        if not offsets:
            return []
        half = len(offsets) // 2
        return self._add(self._count(offsets[:half]), self._count(offsets[half:-1]), offsets[-1])

    def _add(self, left: list[Any], right: list[Any], offset: Any) -> list[Any]:
        """The sum of two numbers and one more plane. It has one level more than `left`, the longer."""
        builder = self.builder
        total, carry = [], self.load(builder.zext(builder.load(offset), LONG))
        for level, plane in enumerate(left):
            if level < len(right):
                digit, carry = self._full_adder(right[level], carry, plane)
            else:
                digit, carry = builder.xor(plane, carry), builder.and_(plane, carry)
            total.append(digit)
        return [*total, carry]

    def _full_adder(self, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
        """The sum and the carry of three planes."""
        builder = self.builder
        if not self._ternary:
            differ = builder.xor(a, b)
            return builder.xor(differ, c), builder.or_(builder.and_(differ, c), builder.and_(a, b))
        # AVX-512 does each in one instruction, where LLVM by itself finds two.
        odd = call(builder, _TERNARY_LOGIC, _PLANE, [c, a, b, _ODD])
        # Taking the carry from the sum spares a register copy, as the instruction overwrites an input.
        return odd, call(builder, _TERNARY_LOGIC, _PLANE, [a, b, odd, _CARRY])

    def _address(self, offset: Any, planes_on: int) -> Any:
        return self.builder.gep(self.arguments[0], [self.builder.add(offset, LONG(planes_on * LANES))])


@operation
def exchange(_typing: Any, planes: Any, low: Any, high: Any, shift: Any, mask: Any) -> Any:
    """A step of transposition: swap the `mask << shift` bits of `low` with the `mask` bits of `high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        circuit = _Circuit(context, builder, signature, arguments)
        _, low, high, shift, mask = circuit.arguments
        first, second, shift = circuit.load(low), circuit.load(high), splat(builder, _PLANE, shift)
        moved = builder.and_(builder.xor(builder.lshr(first, shift), second), splat(builder, _PLANE, mask))
        circuit.store(builder.xor(first, builder.shl(moved, shift)), low)
        circuit.store(builder.xor(second, moved), high)
        return context.get_dummy_value()

    return types.none(planes, types.int64, types.int64, types.int64, types.int64), generate


@operation
def store_complement(_typing: Any, planes: Any, picks: Any, groups: Any, target: Any, levels: Any) -> Any:
    """Store 2^levels - 1 minus the sum of the picked planes at `target`. `levels` is a constant."""
    if not isinstance(levels, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        circuit = _Circuit(context, builder, signature, arguments)
        _, picks, groups, target, _ = circuit.arguments
        total = circuit.add_picked([_ZEROS] * levels.literal_value, picks, LONG(0), groups)
        for level, plane in enumerate(total):
            circuit.store(builder.not_(plane), target, level)
        return context.get_dummy_value()

    return types.none(planes, picks, types.int64, types.int64, levels), generate


@operation
def exceeds(
    _typing: Any,
    planes: Any,
    picks: Any,
    start: Any,
    groups: Any,
    base: Any,
    limit: Any,
    invert: Any,
    target: Any,
    levels: Any,
) -> Any:
    """Store at `target` the plane of (number at `base`) + 2 * (sum of picked planes) > `limit`.

    `invert` is 0, or -1 to store the opposite. Returns whether any bit was set. The number at `base` has
    `levels` planes, a constant; the total and `limit` must fit in one more.
    """
    if not isinstance(levels, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        circuit = _Circuit(context, builder, signature, arguments)
        _, picks, start, groups, base, limit, invert, target, _ = circuit.arguments
        odd, *halved = (circuit.load(base, level) for level in range(levels.literal_value))
        total = [odd, *circuit.add_picked([*halved, _ZEROS], picks, start, groups)]
        # total > limit exactly when total + ~limit carries out of the top level.
        others, carry = splat(builder, _PLANE, builder.not_(limit)), _ZEROS
        for level, plane in enumerate(total):
            other = builder.ashr(builder.shl(others, each(_PLANE, 63 - level)), each(_PLANE, 63))
            carry = builder.or_(builder.and_(plane, carry), builder.and_(other, builder.or_(plane, carry)))
        carry = builder.xor(carry, splat(builder, _PLANE, invert))
        circuit.store(carry, target)
        whole = ir.IntType(64 * LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(carry, whole), whole(0))

    whole = types.int64
    return types.boolean(planes, picks, whole, whole, whole, whole, whole, whole, levels), generate
