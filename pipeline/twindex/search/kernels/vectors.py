"""Operations on a block's 16 lanes at once, in portable LLVM IR: numba would not vectorise them by itself."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from twindex.surrogate.lists import CODE_WORDS, LANES, LOCAL_BITS, RADIUS

_BYTE, _INT, _LONG, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_INTS, _FLOATS = ir.VectorType(_INT, LANES), ir.VectorType(_FLOAT, LANES)
_BYTES = ir.VectorType(_BYTE, 4 * LANES)
_FUSE = ("contract",)

# sin(pi t / 2) = t (a + b t^2 + c t^4) within 2e-4 on [-1, 1], and exactly at both ends.
_SINE = (1.5702429, -0.6417109, 0.071468)


def _operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _at(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The address of element `arguments[place + 1]` of the contiguous array `arguments[place]`."""
    array = context.make_array(signature.args[place])(context, builder, arguments[place])
    return builder.gep(array.data, [arguments[place + 1]])


def _load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [_LONG(offset)]), kind.as_pointer()), align=4)


def _splat(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, LANES)
    return builder.shuffle_vector(builder.insert_element(kind(None), value, _INT(0)), kind(None), _INTS(None))


def _each(kind: Any, value: float) -> Any:
    return kind([value] * LANES)


@_operation
def binarise(_typing: Any, values: Any, at: Any, thresholds: Any, start: Any, code: Any) -> Any:
    """Set `code` to the LOCAL_BITS comparisons of `values` from `at` with `thresholds` from `start`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (_at(context, builder, signature, arguments, place) for place in (0, 2))
        words = context.make_array(signature.args[4])(context, builder, arguments[4]).data
        kind = ir.VectorType(_FLOAT, 32)
        for word in range(CODE_WORDS):
            pair = (_load(builder, side, kind, 32 * word) for side in (left, right))
            fired = builder.bitcast(builder.fcmp_ordered(">", *pair), _INT)
            builder.store(fired, builder.gep(words, [_LONG(word)]))

    return types.void(values, types.int64, thresholds, types.int64, code), generate


@_operation
def estimate(_typing: Any, lists: Any, at: Any, out: Any, start: Any, code: Any, radius: Any) -> Any:
    """Estimate the squared distance to each entry of the block at `lists[at]`, into `out` from `start`.

    With the query at q from the list's centre, the entry at r, and h of their M local bits unlike, that is
    q^2 + r^2 - 2 q r cos(pi h / M). It is stored as the bits of a float32, which sort as an int32 does.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, target = (_at(context, builder, signature, arguments, place) for place in (0, 2))
        words = context.make_array(signature.args[4])(context, builder, arguments[4]).data
        kind = ir.FunctionType(_BYTES, [_BYTES])
        count = cgutils.get_or_insert_function(builder.module, kind, f"llvm.ctpop.v{4 * LANES}i8")

        # Counting by the byte, and widening once, is quick with AVX2 and NEON as well as with AVX-512.
        counts = _BYTES(None)
        for word in range(CODE_WORDS):
            wanted = _splat(builder, _load(builder, words, _INT, word))
            unlike = builder.xor(_load(builder, block, _INTS, word * LANES), wanted)
            counts = builder.add(counts, builder.call(count, [builder.bitcast(unlike, _BYTES)]))
        sums = builder.bitcast(counts, _INTS)
        sums = builder.add(sums, builder.lshr(sums, _each(_INTS, 16)))
        low, high = builder.and_(sums, _each(_INTS, 255)), builder.lshr(sums, _each(_INTS, 8))
        hamming = builder.add(low, builder.and_(high, _each(_INTS, 255)))

        def times_plus(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)

        t = times_plus(builder.sitofp(hamming, _FLOATS), _each(_FLOATS, 2 / LOCAL_BITS), _each(_FLOATS, -1.0))
        square = builder.fmul(t, t)
        a, b, c = (_each(_FLOATS, term) for term in _SINE)
        minus_cosine = builder.fmul(t, times_plus(times_plus(c, square, b), square, a))
        q, r = _splat(builder, arguments[5]), _load(builder, block, _FLOATS, RADIUS * LANES)
        result = times_plus(r, times_plus(builder.fadd(q, q), minus_cosine, r), builder.fmul(q, q))
        builder.store(builder.bitcast(result, _INTS), builder.bitcast(target, _INTS.as_pointer()), align=4)

    return types.void(lists, types.int64, out, types.int64, code, types.float32), generate


@_operation
def sum_where_set(_typing: Any, lists: Any, at: Any, values: Any, start: Any) -> Any:
    """The sum of the LOCAL_BITS `values` whose bits are set in the entry that starts at `lists[at]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry, terms = (_at(context, builder, signature, arguments, place) for place in (0, 2))
        sums = [_FLOATS(None)] * 4
        for word in range(CODE_WORDS):
            bits = _splat(builder, _load(builder, entry, _INT, word * LANES))
            for half in range(2):
                own = builder.and_(bits, _INTS([1 << half * LANES + lane for lane in range(LANES)]))
                some = _load(builder, terms, _FLOATS, (2 * word + half) * LANES)
                chosen = builder.select(builder.icmp_unsigned("!=", own, _INTS(None)), some, _FLOATS(None))
                sums = [*sums[1:], builder.fadd(sums[0], chosen, flags=("nsz",))]
        total = builder.fadd(builder.fadd(sums[0], sums[1]), builder.fadd(sums[2], sums[3]))
        for reach in (8, 4, 2, 1):
            total = builder.fadd(
                total, builder.shuffle_vector(total, total, _INTS([lane ^ reach for lane in range(LANES)]))
            )
        return builder.extract_element(total, _INT(0))

    return types.float32(lists, types.int64, values, types.int64), generate


@_operation
def at_most(_typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """A bit for each of the LANES int32 from `values[at]`: set where it is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _load(builder, _at(context, builder, signature, arguments, 0), _INTS)
        passed = builder.icmp_signed("<=", lanes, _splat(builder, builder.trunc(arguments[2], _INT)))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), _LONG)

    return types.uint64(values, types.int64, types.int64), generate


@_operation
def keep_least(_typing: Any, least: Any, at: Any, values: Any, start: Any) -> Any:
    """Lower each of the LANES int32 from `least[at]` to its fellow from `values[start]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (_at(context, builder, signature, arguments, place) for place in (0, 2))
        old, new = _load(builder, target, _INTS), _load(builder, source, _INTS)
        lower = builder.select(builder.icmp_signed("<", new, old), new, old)
        builder.store(lower, builder.bitcast(target, _INTS.as_pointer()), align=4)

    return types.void(least, types.int64, values, types.int64), generate


@_operation
def prefetch(_typing: Any, array: Any, at: Any) -> Any:
    """Start loading the cache line that holds element `at` of a contiguous array. Any `at` is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_at(context, builder, signature, arguments, 0), _BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.int64), generate
