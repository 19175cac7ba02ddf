"""Estimating distances from local codes, a block of 16 entries at a time, in LLVM IR.

This is RaBitQ's estimate (Gao and Long, 2024), computed as in faiss's fast scan. The query's rotated residual
is rounded to small integers, its **levels**. An entry's **agreement** is the sum of the sizes of the levels
whose signs match the entry's bits. Each four bits of a code pick their part of that sum from a table of 16
bytes, which one shuffle instruction does for many entries. With T the sum of all sizes, the cosine between
the two residuals is about 2 * agreement / T - 1.

In memory, a block's codes are laid out by `interleave_codes`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics import Array
from twindex.numerics.llvm import (
    BYTE,
    INT,
    LONG,
    SHORT,
    array_of,
    call,
    data_of,
    each,
    fold,
    has_feature,
    load,
    operation,
    pick,
    splat,
    store,
    times_plus,
)
from twindex.search.kernels.simd import FLOATS, INTS, NEVER, flip_negatives, prefetch_line
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LANES, LOCAL_BITS, RADIUS

TOP_LEVEL = 7
"""The largest size of a level. Eight lookups, of four levels each, then add up within a byte."""

CODE_BYTES = LOCAL_BITS // 8 * LANES  # of a block
TABLE_BYTES = 2 * CODE_BYTES  # the tables for the low halves of the bytes, then those for the high halves

# A scan's note of a block: where it is in the pool, a bit for each allowed lane, and its segment's first row.
PLACE, ALLOWED, FIRST_ROW = range(BLOCK_FIELDS := 3)

FLAGS = ir.VectorType(ir.IntType(1), LANES)


def interleave_codes(blocks: Array) -> None:
    """Rearrange stored (n, FIELDS, LANES) blocks in place: byte 0 of all 16 codes, then byte 1, and so on."""
    stored = blocks[:, :CODE_WORDS].astype("<u4").view(np.uint8).reshape(-1, CODE_WORDS, LANES, 4)
    interleaved = blocks[:, :CODE_WORDS].view(np.uint8).reshape(-1, CODE_WORDS, 4, LANES)
    for byte in range(4):
        interleaved[:, :, byte] = stored[..., byte]


def _shuffle_bytes(context: Any) -> int:
    """How many bytes this CPU looks up in one instruction."""
    return 64 if has_feature(context, "avx512bw") else 32 if has_feature(context, "avx2") else 16


def _look_up(context: Any, builder: Any, tables: Any, nibbles: Any) -> Any:
    """For each byte of `nibbles`, from 0 to 15: that byte of the 16 in `tables` that lie level with it."""
    width = _shuffle_bytes(context)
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
def fill_tables(_typing: Any, levels: Any, tables: Any) -> Any:
    """Fill the TABLE_BYTES of `tables` from the LOCAL_BITS int8 `levels`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, target = (data_of(context, builder, signature, arguments, at) for at in (0, 1))
        width = _shuffle_bytes(context)
        kind, lanes = ir.VectorType(BYTE, width), range(width)
        for start in range(0, CODE_BYTES, width):
            # Each 16 lanes stand for a byte of the code: what its 8 bits add if clear, and then if set.
            some = load(builder, source, ir.VectorType(BYTE, width // 2), start // 2)
            twice = pick(builder, some, (lane // 16 * 8 + lane % 8 for lane in lanes))
            if_set = ir.VectorType(ir.IntType(1), width)([lane // 8 % 2 for lane in lanes])
            signed = builder.select(if_set, twice, builder.sub(kind(None), twice))
            gains = call(builder, f"llvm.smax.v{width}i8", kind, [signed, kind(None)])
            for half in range(2):
                table = kind(None)
                for bit in range(4):
                    sources = (lane // 16 * 16 + 8 * (lane >> bit & 1) + 4 * half + bit for lane in lanes)
                    table = builder.add(table, pick(builder, gains, sources))
                store(builder, table, builder.gep(target, [LONG(half * CODE_BYTES + start)]))

    return types.void(levels, tables), generate


@operation
def read_blocks(_typing: Any, pool: Any, blocks: Any, upcoming: Any, tables: Any, out: Any) -> Any:
    """Write the agreements of some blocks of `pool` to `out[0]`, and their radii to `out[1]`, as float32.

    Both `blocks` and `upcoming`, which are prefetched, are (n, BLOCK_FIELDS). A lane that is not allowed gets
    an infinite radius, as a vacant one has. Returns how many lanes have a finite one.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pool, blocks, upcoming, tables, out = (
            array_of(context, builder, signature, arguments, at) for at in range(5)
        )
        count, ahead = (builder.extract_value(array.shape, 0) for array in (blocks, upcoming))
        width, bits = _shuffle_bytes(context), ir.IntType(LANES)
        kind = ir.VectorType(BYTE, width)
        loaded = {start: load(builder, tables.data, kind, start) for start in range(0, TABLE_BYTES, width)}

        def field(array: Any, index: Any, name: int) -> Any:
            return load(
                builder, builder.gep(array.data, [builder.mul(index, LONG(BLOCK_FIELDS))]), LONG, name
            )

        def address(array: Any, index: Any) -> Any:
            return builder.gep(pool.data, [builder.mul(field(array, index, PLACE), LONG(FIELDS * LANES))])

        entries = cgutils.alloca_once_value(builder, LONG(0))
        with cgutils.for_range(builder, call(builder, "llvm.smax.i64", LONG, [count, ahead])) as loop:
            with builder.if_then(builder.icmp_signed("<", loop.index, ahead)):
                later = address(upcoming, loop.index)
                for line in range(FIELDS):
                    prefetch_line(builder, builder.gep(later, [LONG(line * LANES)]))
            with builder.if_then(builder.icmp_signed("<", loop.index, count)):
                block = address(blocks, loop.index)
                target = builder.gep(out.data, [builder.mul(loop.index, LONG(LANES))])
                store(builder, builder.sitofp(_agreements(context, builder, block, loaded), FLOATS), target)
                allowed = builder.bitcast(builder.trunc(field(blocks, loop.index, ALLOWED), bits), FLAGS)
                radii = builder.select(allowed, load(builder, block, INTS, RADIUS * LANES), each(INTS, NEVER))
                store(builder, radii, builder.gep(target, [builder.extract_value(out.shape, 1)]))
                filled = builder.bitcast(builder.icmp_signed("<", radii, each(INTS, NEVER)), bits)
                builder.store(
                    builder.add(builder.load(entries), builder.zext(builder.ctpop(filled), LONG)), entries
                )
        return builder.load(entries)

    return types.int64(pool, blocks, upcoming, tables, out), generate


def _agreements(context: Any, builder: Any, block: Any, tables: dict[int, Any]) -> Any:
    """The INTS of the block at that address. `tables` has the vectors of the tables, by their first byte."""
    width = _shuffle_bytes(context)
    kind, wide = ir.VectorType(BYTE, width), ir.VectorType(SHORT, width)
    total = wide(None)
    for first in range(0, CODE_BYTES, 4 * width):
        part = kind(None)
        for start in range(first, first + 4 * width, width):
            codes = load(builder, block, kind, start // 4)
            low, high = builder.and_(codes, each(kind, 15)), builder.lshr(codes, each(kind, 4))
            for table, nibbles in ((tables[start], low), (tables[CODE_BYTES + start], high)):
                part = builder.add(part, _look_up(context, builder, table, nibbles))
        total = builder.add(total, builder.zext(part, wide))
    return builder.zext(fold(builder, total, builder.add, LANES), INTS)


@operation
def bound_distances(
    _typing: Any, agreements: Any, radii: Any, blocks: Any, terms: Any, lowers: Any, uppers: Any
) -> Any:
    """From what `read_blocks` wrote for so many `blocks`, the keys of two bounds on each scaled distance.

    `terms` are the seven float32 (slope, low, high, square, cross, below, above). For an entry of radius r:

        cos = slope * agreement - 1
        error = r * (1 - cos^2 / 2)
        lower = low + square * r^2 - cross * r * cos - below * error
        upper = high + square * r^2 - cross * r * cos + above * error

    Both are NEVER if r is infinite. Returns the least key in `uppers`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        agreements, radii, lowers, uppers = (
            data_of(context, builder, signature, arguments, at) for at in (0, 1, 4, 5)
        )
        slope, low, high, square, cross, below, above = (
            splat(builder, FLOATS, term) for term in cgutils.unpack_tuple(builder, arguments[3])
        )

        def smaller(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed("<", a, b), a, b)

        never = each(INTS, NEVER)
        least = cgutils.alloca_once_value(builder, never)
        with cgutils.for_range(builder, arguments[2]) as loop:
            at = [builder.mul(loop.index, LONG(LANES))]
            agreement, r = (load(builder, builder.gep(array, at), FLOATS) for array in (agreements, radii))
            filled = builder.icmp_signed("<", builder.bitcast(r, INTS), never)
            cos = times_plus(builder, slope, agreement, each(FLOATS, -1))
            factor = times_plus(builder, builder.fneg(cross), cos, builder.fmul(square, r))
            error = times_plus(builder, builder.fmul(cos, each(FLOATS, -0.5)), cos, each(FLOATS, 1))
            for base, weight, target in ((low, builder.fneg(below), lowers), (high, above, uppers)):
                bound = times_plus(builder, r, times_plus(builder, weight, error, factor), base)
                keys = builder.select(filled, flip_negatives(builder, builder.bitcast(bound, INTS)), never)
                store(builder, keys, builder.gep(target, at))
            builder.store(smaller(builder.load(least), keys), least)
        return builder.extract_element(fold(builder, builder.load(least), smaller, 1), INT(0))

    return types.int32(
        agreements, radii, types.int64, types.UniTuple(types.float32, 7), lowers, uppers
    ), generate
