"""Estimating distances from local codes, a block of 16 entries at a time, in LLVM IR.

This is RaBitQ's estimate (Gao and Long, 2024), computed as in faiss's fast scan. The query's rotated residual
is rounded to small integers, its **levels**. An entry's **agreement** is the sum of the sizes of the levels
whose signs match the entry's bits. Each four bits of a code pick their part of that sum from a table of 16
bytes, which one shuffle instruction does for many entries. With T the sum of all sizes, the cosine between
the two residuals is about 2 * agreement / T - 1.

In memory, a block's codes are laid out by `interleave_codes`.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics import Array
from twindex.numerics.llvm import (
    BYTE,
    FLOAT,
    INT,
    LONG,
    SHORT,
    array_of,
    call,
    data_of,
    each,
    fold,
    join,
    load,
    operation,
    paired_products,
    pick,
    register_bytes,
    splat,
    store,
    times_plus,
)
from twindex.search.kernels.simd import FLOATS, INTS, flip_negatives, prefetch_line
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LANES, LOCAL_BITS, RADIUS

TOP_LEVEL = 7
"""The largest size of a level. Eight lookups, of four levels each, then add up within a byte."""

MEAN_LEVEL = 2.3
"""The mean size of a query's levels, which leaves 1% of them beyond TOP_LEVEL."""

CODE_BYTES = LOCAL_BITS // 8 * LANES  # of a block
TABLE_BYTES = 2 * CODE_BYTES  # the tables for the low halves of the bytes, then those for the high halves

# A scan's note of a block: where it is in the pool, a bit for each allowed lane, and its segment's first row.
PLACE, ALLOWED, FIRST_ROW = range(BLOCK_FIELDS := 3)

_ROUNDER = 1.5 * 2**23  # added to a small float32, it leaves the nearest integer in the low bits
FLAGS = ir.VectorType(ir.IntType(1), LANES)


def interleave_codes(blocks: Array) -> None:
    """Rearrange stored (n, FIELDS, LANES) blocks in place: byte 0 of all 16 codes, then byte 1, and so on."""
    stored = blocks[:, :CODE_WORDS].astype("<u4").view(np.uint8).reshape(-1, CODE_WORDS, LANES, 4)
    interleaved = blocks[:, :CODE_WORDS].view(np.uint8).reshape(-1, CODE_WORDS, 4, LANES)
    for byte in range(4):
        interleaved[:, :, byte] = stored[..., byte]


def _look_up(context: Any, builder: Any, tables: Any, nibbles: Any) -> Any:
    """For each byte of `nibbles`, from 0 to 15: that byte of the 16 in `tables` that lie level with it."""
    width = register_bytes(context)
    if width > 16:
        name = "llvm.x86.avx512.pshuf.b.512" if width == 64 else "llvm.x86.avx2.pshuf.b"
        return call(builder, name, tables.type, [tables, nibbles])
    # LLVM makes one instruction of this where there is one, such as NEON's TBL.
    found = tables.type(None)
    for lane in map(INT, range(width)):
        value = builder.extract_element(tables, builder.extract_element(nibbles, lane))
        found = builder.insert_element(found, value, lane)
    return found


@operation
def round_residual(_typing: Any, rotated: Any, thresholds: Any, weight: Any, levels: Any) -> Any:
    """Round `rotated - weight * thresholds` to LOCAL_BITS int8 `levels`. Returns the sum of their sizes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rotated, thresholds, levels = (
            data_of(context, builder, signature, arguments, at) for at in (0, 1, 3)
        )
        weight, run = splat(builder, FLOATS, builder.fneg(arguments[2])), 4 * LANES
        residuals = [
            times_plus(
                builder, weight, load(builder, thresholds, FLOATS, at), load(builder, rotated, FLOATS, at)
            )
            for at in range(0, LOCAL_BITS, LANES)
        ]
        sizes = join(builder, [call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, [some]) for some in residuals])
        size = builder.fadd(
            builder.extract_element(fold(builder, sizes, builder.fadd, 1), INT(0)), FLOAT(1e-30)
        )
        factor = splat(builder, FLOATS, builder.fdiv(FLOAT(MEAN_LEVEL * LOCAL_BITS), size))
        shorts, kind = ir.VectorType(SHORT, run), ir.VectorType(BYTE, run)
        total = kind(None)
        for at in range(0, LOCAL_BITS, run):
            own = residuals[at // LANES : (at + run) // LANES]
            scaled = [times_plus(builder, some, factor, each(FLOATS, _ROUNDER)) for some in own]
            whole = builder.trunc(join(builder, [builder.bitcast(some, INTS) for some in scaled]), shorts)
            for name, end in (("smin", TOP_LEVEL), ("smax", -TOP_LEVEL)):
                whole = call(builder, f"llvm.{name}.v{run}i16", shorts, [whole, each(shorts, end)])
            some = builder.trunc(whole, kind)
            store(builder, some, builder.gep(levels, [LONG(at)]))
            total = builder.add(total, call(builder, f"llvm.abs.v{run}i8", kind, [some, ir.IntType(1)(0)]))
        return call(
            builder, f"llvm.vector.reduce.add.v{run}i32", INT, [builder.zext(total, ir.VectorType(INT, run))]
        )

    return types.int32(rotated, thresholds, types.float32, levels), generate


@operation
def fill_tables(_typing: Any, levels: Any, tables: Any) -> Any:
    """Fill the TABLE_BYTES of `tables` from the LOCAL_BITS int8 `levels`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, target = (data_of(context, builder, signature, arguments, at) for at in (0, 1))
        width = register_bytes(context)
        kind, lanes = ir.VectorType(BYTE, width), range(width)
        for start in range(0, CODE_BYTES, width):
            # Each 16 lanes stand for a byte of the code: what its 8 bits add if clear, and then if set.
            some = load(builder, source, ir.VectorType(BYTE, width // 2), start // 2)
            twice = pick(builder, some, (lane // 16 * 8 + lane % 8 for lane in lanes))
            if_set = ir.VectorType(ir.IntType(1), width)([lane // 8 % 2 for lane in lanes])
            signed = builder.select(if_set, twice, builder.sub(kind(None), twice))
            gains = call(builder, f"llvm.smax.v{width}i8", kind, [signed, kind(None)])
            # Then the four sums that each of its four pairs of bits can give.
            pairs = builder.add(
                *(
                    pick(
                        builder,
                        gains,
                        (lane // 16 * 16 + 8 * (lane >> bit & 1) + lane // 4 % 4 * 2 + bit for lane in lanes),
                    )
                    for bit in range(2)
                )
            )
            for half in range(2):
                table = builder.add(
                    *(
                        pick(
                            builder,
                            pairs,
                            (
                                lane // 16 * 16 + 8 * half + 4 * pair + (lane >> 2 * pair & 3)
                                for lane in lanes
                            ),
                        )
                        for pair in range(2)
                    )
                )
                store(builder, table, builder.gep(target, [LONG(half * CODE_BYTES + start)]))

    return types.void(levels, tables), generate


@operation
def scan_blocks(
    _typing: Any, pool: Any, blocks: Any, upcoming: Any, tables: Any, terms: Any, lowers: Any, uppers: Any
) -> Any:
    """Write two float32 bounds on the scaled distance of each entry in some blocks of `pool`.

    Both `blocks` and `upcoming`, which are prefetched, are (n, BLOCK_FIELDS). `terms` are the seven float32
    (slope, low, high, square, cross, below, above). For an entry of radius r:

        cos = slope * agreement - 1
        error = r * (1 - cos^2 / 2)
        lower = low + square * r^2 - cross * r * cos - below * error
        upper = high + square * r^2 - cross * r * cos + above * error

    `square` must be positive. Both bounds are then infinite in a lane that is vacant or not allowed. Returns
    the number of the other lanes, and the keys of the least in `lowers` and in `uppers`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pool, blocks, upcoming, tables, lowers, uppers = (
            array_of(context, builder, signature, arguments, at) for at in (0, 1, 2, 3, 5, 6)
        )
        count, ahead = (builder.extract_value(array.shape, 0) for array in (blocks, upcoming))
        width, bits = register_bytes(context), ir.IntType(LANES)
        kind, never = ir.VectorType(BYTE, width), each(FLOATS, math.inf)
        loaded = {start: load(builder, tables.data, kind, start) for start in range(0, TABLE_BYTES, width)}
        terms = [splat(builder, FLOATS, term) for term in cgutils.unpack_tuple(builder, arguments[4])]
        entries, done, credit = (cgutils.alloca_once_value(builder, LONG(0)) for _ in range(3))
        leasts = [cgutils.alloca_once_value(builder, never) for _ in range(2)]

        def field(array: Any, index: Any, name: int) -> Any:
            return load(
                builder, builder.gep(array.data, [builder.mul(index, LONG(BLOCK_FIELDS))]), LONG, name
            )

        def address(array: Any, index: Any) -> Any:
            return builder.gep(pool.data, [builder.mul(field(array, index, PLACE), LONG(FIELDS * LANES))])

        def add_to(variable: Any, value: Any) -> None:
            builder.store(builder.add(builder.load(variable), value), variable)

        def smaller(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), a, b)

        def prefetch_block(index: Any) -> None:
            later = address(upcoming, index)
            for line in range(FIELDS):
                prefetch_line(builder, builder.gep(later, [LONG(line * LANES)]))

        with cgutils.for_range(builder, count) as loop:
            # The prefetches are spread over the scan, since a burst of them would hold it up.
            add_to(credit, ahead)
            with builder.if_then(builder.icmp_signed(">", builder.load(credit), LONG(0))):
                prefetch_block(builder.load(done))
                add_to(done, LONG(1))
                add_to(credit, builder.neg(count))
            block = address(blocks, loop.index)
            agreements = builder.sitofp(_agreements(context, builder, block, loaded), FLOATS)
            allowed = builder.bitcast(builder.trunc(field(blocks, loop.index, ALLOWED), bits), FLAGS)
            radii = builder.select(allowed, load(builder, block, FLOATS, RADIUS * LANES), never)
            filled = builder.bitcast(builder.fcmp_ordered("<", radii, never), bits)
            add_to(entries, builder.zext(builder.ctpop(filled), LONG))
            bounds = _bounds(builder, agreements, radii, terms)
            for bound, target, least in zip(bounds, (lowers, uppers), leasts, strict=True):
                store(builder, bound, builder.gep(target.data, [builder.mul(loop.index, LONG(LANES))]))
                builder.store(smaller(builder.load(least), bound), least)
        with cgutils.for_range(builder, ahead, builder.load(done)) as loop:
            prefetch_block(loop.index)
        ends = [
            builder.extract_element(fold(builder, builder.load(each), smaller, 1), INT(0)) for each in leasts
        ]
        keys = [flip_negatives(builder, builder.bitcast(end, INT)) for end in ends]
        return context.make_tuple(builder, signature.return_type, [builder.load(entries), *keys])

    result = types.Tuple((types.int64, types.int32, types.int32))
    return result(pool, blocks, upcoming, tables, types.UniTuple(types.float32, 7), lowers, uppers), generate


def _agreements(context: Any, builder: Any, block: Any, tables: dict[int, Any]) -> Any:
    """The INTS of the block at that address. `tables` has the vectors of the tables, by their first byte."""
    width = register_bytes(context)
    kind, wide, parts = ir.VectorType(BYTE, width), ir.VectorType(SHORT, width), []
    for first in range(0, CODE_BYTES, 4 * width):
        found = []
        for start in range(first, first + 4 * width, width):
            codes = load(builder, block, kind, start // 4)
            low, high = builder.and_(codes, each(kind, 15)), builder.lshr(codes, each(kind, 4))
            for table, nibbles in ((tables[start], low), (tables[CODE_BYTES + start], high)):
                found.append(_look_up(context, builder, table, nibbles))
        parts.append(reduce(builder.add, found))
    if width < 4 * LANES:
        total = reduce(builder.add, (builder.zext(part, wide) for part in parts))
        return builder.zext(fold(builder, total, builder.add, LANES), INTS)
    # Each entry's four bytes are put side by side, where two instructions add them up.
    across, half = [lane % 4 * LANES + lane // 4 for lane in range(width)], ir.VectorType(SHORT, width // 2)
    pairs = (
        call(builder, "llvm.x86.avx512.pmaddubs.w.512", half, [pick(builder, part, across), each(kind, 1)])
        for part in parts
    )
    return paired_products(context, builder, reduce(builder.add, pairs), each(half, 1))


def _bounds(builder: Any, agreements: Any, r: Any, terms: list[Any]) -> list[Any]:
    """The lower and the upper bounds of `scan_blocks`. All are FLOATS."""
    slope, low, high, square, cross, below, above = terms
    cos = times_plus(builder, slope, agreements, each(FLOATS, -1))
    bounds = []
    for base, weight in ((low, builder.fneg(below)), (high, above)):
        rate = times_plus(builder, builder.fmul(weight, each(FLOATS, -0.5)), cos, builder.fneg(cross))
        factor = times_plus(builder, rate, cos, times_plus(builder, square, r, weight))
        bounds.append(times_plus(builder, r, factor, base))
    return bounds
