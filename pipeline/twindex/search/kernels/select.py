"""The few smallest of thousands of int32, found by counting and not by a heap, whose branches mispredict."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.bits import lowest_bit, popcount
from twindex.search.kernels.simd import NEVER, at_most, keep_least, key_of
from twindex.surrogate.lists import LANES

_ONE, _TWO = np.uint64(1), np.uint64(2)  # unsigned places spare numba's check for negative ones


@helper()
def fill_keys(values: Array, keys: Array, count: int) -> None:
    """Write the keys of the first `count` float32 `values`."""
    for at in range(count):
        keys[at] = key_of(values[at])


@helper()
def smallest(values: Array, length: int, count: int, chosen: Array, scratch: Array) -> int:
    """Put the places of the `count` smallest of `values[:length]` in `chosen`, ascending; return how many.

    Ties go to the earlier place. All arrays must reach a multiple of LANES. `values` is padded to it.
    """
    for place in range(length, -(-length // LANES) * LANES):
        values[place] = NEVER
    length = -(-length // LANES) * LANES
    if count == 0:
        return 0
    # Fold the values into a few columns. The count-th least column minimum is a close upper bound.
    width = min(length, (2 * count // LANES + 2) * LANES)
    for place in range(width):
        scratch[place] = values[place]
    column = 0
    for start in range(width, length, LANES):
        keep_least(scratch, column, values, start)
        column = column + LANES if column + LANES < width else 0
    limit = _cut(scratch, width, count, count // 8)

    found = mark(values, length, limit, scratch)
    unpack(scratch, found, chosen)
    if found <= count:
        return found

    padded = -(-found // LANES) * LANES
    for place in range(found):
        scratch[place] = values[chosen[place]]
    for place in range(found, padded):
        scratch[place] = NEVER
    limit = _cut(scratch, padded, count, 0)
    ties = count - count_at_most(scratch, padded, limit - 1)
    kept = 0
    for place in range(found):
        tied = scratch[place] == limit
        chosen[kept] = chosen[place]
        kept += (scratch[place] < limit) | (tied & (ties > 0))
        ties -= tied
    return kept


@helper()
def sort_places(values: Array, places: Array, count: int, out: Array, scratch: Array) -> None:
    """Write `places[:count]` to `out` in the order of their `values`, ties to the earlier.

    Each is placed by counting those ahead of it, which is quickest for up to a few hundred.
    """
    padded = -(-count // LANES) * LANES
    for at in range(padded):
        scratch[at] = values[places[at]] if at < count else NEVER
    for at in range(count):
        out[at] = -1
    for at in range(count):
        rank = count_at_most(scratch, padded, scratch[at] - 1)
        while out[rank] >= 0:
            rank += 1
        out[rank] = places[at]


@helper(forceinline=True)
def mark(values: Array, length: int, limit: int, marks: Array) -> int:
    """Count the `values[:length]` that are at most `limit`, and note where they are for `unpack`.

    Each run of LANES values that has any leaves two words in `marks`: its start, and a bit mask.
    """
    total, at = 0, np.uint64(0)
    for start in range(0, length, LANES):
        mask = at_most(values, start, limit)
        marks[at], marks[at + _ONE] = start, mask
        at += _TWO * np.uint64(mask != 0)
        total += popcount(mask)
    return total


@helper(forceinline=True)
def unpack(marks: Array, total: int, places: Array) -> None:
    """Write the `total` indices that `mark` noted to `places`, with no branch. Overwrites `marks`."""
    at = np.uint64(0)
    for place in range(total):
        mask = np.uint64(marks[at + _ONE])
        places[place] = marks[at] + lowest_bit(mask)
        marks[at + _ONE] = mask = mask & (mask - _ONE)
        at += _TWO * np.uint64(mask == 0)


@helper()
def _cut(values: Array, length: int, count: int, slack: int) -> int:
    """Bisect for a limit under NEVER that admits `count` values, and up to `slack` more, ties aside."""
    least, most = np.int32(NEVER - 1), np.int32(-NEVER)
    for place in range(length):
        least = min(least, values[place])
        most = max(most, values[place])
    low, high = int(least), min(int(most), NEVER - 1)
    while low < high:
        middle = (low + high) >> 1
        admitted = count_at_most(values, length, middle)
        if admitted < count:
            low = middle + 1
        elif admitted > count + slack:
            high = middle
        else:
            return middle
    return high


@helper()
def count_at_most(values: Array, length: int, limit: int) -> int:
    """How many of `values[:length]` are at most `limit`. `length` is a multiple of LANES."""
    total = 0
    for start in range(0, length, LANES):
        total += popcount(at_most(values, start, limit))
    return total
