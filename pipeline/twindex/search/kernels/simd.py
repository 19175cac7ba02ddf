"""Operations on a block's 16 lanes at once, in portable LLVM IR: numba would not vectorise them by itself."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics.llvm import (
    BYTE,
    FLOAT,
    INT,
    LONG,
    address_of,
    call,
    data_of,
    each,
    load,
    operation,
    splat,
    store,
    times_plus,
)
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LANES, LOCAL_BITS, RADIUS

INTS, FLOATS = ir.VectorType(INT, LANES), ir.VectorType(FLOAT, LANES)
BYTES = ir.VectorType(BYTE, 4 * LANES)

LENIENCY = 4
"""Differing bits that the first estimate forgives: about its error, so it turns few good entries away."""

# sin(pi t / 2) = t (a + b t^2 + c t^4) within 2e-4 on [-1, 1], and exactly at both ends.
_SINE = (1.5702429, -0.6417109, 0.071468)


@operation
def binarise(_typing: Any, values: Any, at: Any, thresholds: Any, start: Any, code: Any) -> Any:
    """Set `code` to the LOCAL_BITS comparisons of `values` from `at` with `thresholds` from `start`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (address_of(context, builder, signature, arguments, place) for place in (0, 2))
        words = data_of(context, builder, signature, arguments, 4)
        kind = ir.VectorType(FLOAT, 32)
        for word in range(CODE_WORDS):
            pair = (load(builder, side, kind, 32 * word) for side in (left, right))
            fired = builder.bitcast(builder.fcmp_ordered(">", *pair), INT)
            builder.store(fired, builder.gep(words, [LONG(word)]))

    return types.void(values, types.int64, thresholds, types.int64, code), generate


@operation
def hamming_distances(_typing: Any, lists: Any, blocks: Any, count: Any, code: Any, out: Any) -> Any:
    """For each entry of the first `count` of the `blocks` of `lists`: its Hamming distance from `code`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pool, places, words, target = (
            data_of(context, builder, signature, arguments, at) for at in (0, 1, 3, 4)
        )
        wanted = [splat(builder, INTS, load(builder, words, INT, word)) for word in range(CODE_WORDS)]
        with cgutils.for_range(builder, arguments[2]) as loop:
            block = _block(builder, pool, places, loop.index)
            # Counting by the byte, and widening once, is quick with AVX2 and NEON as well as with AVX-512.
            counts = BYTES(None)
            for word in range(CODE_WORDS):
                differing = builder.xor(load(builder, block, INTS, word * LANES), wanted[word])
                ones = call(builder, f"llvm.ctpop.v{4 * LANES}i8", BYTES, [builder.bitcast(differing, BYTES)])
                counts = builder.add(counts, ones)
            sums = builder.bitcast(counts, INTS)
            sums = builder.add(sums, builder.lshr(sums, each(INTS, 16)))
            low, high = builder.and_(sums, each(INTS, 255)), builder.lshr(sums, each(INTS, 8))
            hamming = builder.add(low, builder.and_(high, each(INTS, 255)))
            store(builder, hamming, builder.gep(target, [builder.mul(loop.index, LONG(LANES))]))

    return types.void(lists, blocks, types.int64, code, out), generate


@operation
def estimate(_typing: Any, lists: Any, blocks: Any, count: Any, radius: Any, values: Any) -> Any:
    """Turn the `values` that `hamming_distances` gave into estimates of the squared distance.

    With the query at q from the list's centroid, the entry at r, and h of their M local bits differing, the
    angle between them is about pi h / M. The law of cosines gives q^2 + r^2 - 2 q r cos(pi h / M), here with
    LENIENCY taken off h. It is stored as the bits of a float32, which sort as an int32 does. One loop for
    both steps is slower: its chain of dependencies is too long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pool, places, target = (data_of(context, builder, signature, arguments, at) for at in (0, 1, 4))
        fused, q = partial(times_plus, builder), splat(builder, FLOATS, arguments[3])
        a, b, c = (builder.fmul(each(FLOATS, 2 * term), q) for term in _SINE)
        with cgutils.for_range(builder, arguments[2]) as loop:
            own = builder.gep(target, [builder.mul(loop.index, LONG(LANES))])
            hamming, least = load(builder, own, INTS), each(INTS, LENIENCY)
            hamming = builder.sitofp(
                builder.select(builder.icmp_signed("<", hamming, least), least, hamming), FLOATS
            )
            t = fused(hamming, each(FLOATS, 2 / LOCAL_BITS), each(FLOATS, -1 - 2 * LENIENCY / LOCAL_BITS))
            r = load(builder, _block(builder, pool, places, loop.index), FLOATS, RADIUS * LANES)
            square = builder.fmul(t, t)
            factor = fused(t, fused(fused(c, square, b), square, a), r)
            store(builder, fused(r, factor, builder.fmul(q, q)), own)

    return types.void(lists, blocks, types.int64, types.float32, values), generate


def _block(builder: Any, pool: Any, places: Any, number: Any) -> Any:
    return builder.gep(pool, [builder.mul(builder.load(builder.gep(places, [number])), LONG(FIELDS * LANES))])


@operation
def sum_where_set(_typing: Any, lists: Any, at: Any, values: Any, start: Any) -> Any:
    """The sum of the LOCAL_BITS `values` whose bits are set in the entry that starts at `lists[at]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry, terms = (address_of(context, builder, signature, arguments, place) for place in (0, 2))
        halves = builder.bitcast(entry, ir.IntType(LANES).as_pointer())
        sums = [FLOATS(None)] * 4
        for half in range(2 * CODE_WORDS):
            bits = builder.load(builder.gep(halves, [LONG(half // 2 * 2 * LANES + half % 2)]))
            fired = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
            chosen = builder.select(fired, load(builder, terms, FLOATS, half * LANES), FLOATS(None))
            sums = [*sums[1:], builder.fadd(sums[0], chosen, flags=("nsz",))]
        total = builder.fadd(builder.fadd(sums[0], sums[1]), builder.fadd(sums[2], sums[3]))
        for reach in (8, 4, 2, 1):
            total = builder.fadd(
                total, builder.shuffle_vector(total, total, INTS([lane ^ reach for lane in range(LANES)]))
            )
        return builder.extract_element(total, INT(0))

    return types.float32(lists, types.int64, values, types.int64), generate


@operation
def at_most(_typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """A bit for each of the LANES int32 from `values[at]`: set where it is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = load(builder, address_of(context, builder, signature, arguments, 0), INTS)
        passed = builder.icmp_signed("<=", lanes, splat(builder, INTS, builder.trunc(arguments[2], INT)))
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


@operation
def prefetch(_typing: Any, array: Any, at: Any) -> Any:
    """Start loading the cache line that holds element `at` of a contiguous array. Any `at` is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(address_of(context, builder, signature, arguments, 0), BYTE.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, INT(0), INT(3), INT(1)])

    return types.void(array, types.int64), generate


@operation
def as_float(_typing: Any, word: Any) -> Any:
    """The float32 with the bits of a uint32."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], FLOAT)

    return types.float32(types.uint32), generate


@operation
def word_at(_typing: Any, array: Any, at: Any) -> Any:
    """Element `at` of a contiguous array of uint32, whatever its shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments, 0))

    return types.uint32(array, types.int64), generate
