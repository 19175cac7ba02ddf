"""One query's visit to one list, in two steps.

Hamming distances between local codes give every entry a first, lenient estimate. Those that beat the query's
bar are candidates. Then the query's own values, not their signs alone, are set against each candidate's code.
That estimate has about half the error: it chooses the shortlist, and the worst of the shortlist is the bar.
"""

import math

import numpy as np

from twindex.numerics import Array, helper
from twindex.search.kernels.select import NEVER, count_at_most, mark, smallest, unpack
from twindex.search.kernels.state import WIDENING, Directory, Scratch, Tile
from twindex.search.kernels.vectors import as_float, binarise, count_unlike, estimate, sum_where_set, word_at
from twindex.store.pages import PageView
from twindex.surrogate.lists import FIELDS, LANES, LOCAL_BITS, RADIUS, ROW

BLOCK = FIELDS * LANES


@helper(forceinline=True)
def open_list(directory: Directory, lists: PageView, bit: int, scratch: Scratch) -> tuple[int, int]:
    """Find a list's blocks in the pool. Returns how many, or -1 if a page is missing, and their entries."""
    starts, blocks, entries = directory.starts, 0, 0
    for segment in range(starts.shape[1]):
        for block in range(starts[bit, segment], starts[bit + 1, segment]):
            slot = lists.slots[block >> lists.shift]
            if slot < 0:
                return -1, 0
            scratch.blocks[blocks] = place = slot + (block & ((1 << lists.shift) - 1))
            scratch.firsts[blocks] = directory.firsts[segment]
            entries += count_at_most(lists.pool[place, RADIUS], LANES, NEVER - 1)
            blocks += 1
    return blocks, entries


@helper(forceinline=True)
def scan(
    directory: Directory, pool: Array, bit: int, blocks: int, tile: Tile, query: int, scratch: Scratch
) -> np.float32:
    """Put the open list's first estimates in `scratch.values`. Returns the distance from its centre."""
    radius = _radius(tile.inputs[query], directory.centres[bit], tile.lost[query])
    binarise(tile.projected, query * LOCAL_BITS, directory.thresholds, bit * LOCAL_BITS, scratch.code)
    count_unlike(pool, scratch.blocks, blocks, scratch.code, scratch.values)
    estimate(pool, scratch.blocks, blocks, radius, scratch.values)
    return radius


@helper(fastmath={"reassoc", "contract"})
def _radius(point: Array, centre: Array, lost: np.float32) -> np.float32:
    total = lost
    for at in range(len(centre)):
        gap = point[at] - centre[at]
        total += gap * gap
    return np.float32(math.sqrt(total))


@helper(forceinline=True)
def admit(
    directory: Directory,
    pool: Array,
    bit: int,
    blocks: int,
    tile: Tile,
    query: int,
    radius: np.float32,
    scratch: Scratch,
) -> None:
    """Give the scanned entries that beat the bar their second estimate, and hold those that beat it again."""
    bar, most = tile.bars[query], WIDENING * tile.shortlist
    count = mark(scratch.values, blocks * LANES, bar - 1, scratch.spare)
    if count == 0:
        return
    if count > most:
        count = smallest(scratch.values, blocks * LANES, most, scratch.chosen, scratch.spare)
    else:
        unpack(scratch.spare, count, scratch.chosen)

    total, scale = _set_offsets(tile.projected[query], directory.thresholds[bit], scratch.offsets)
    held = tile.held[query]
    finer, rows = scratch.finer[held:], scratch.rows[held:]
    for at in range(count):
        block, lane = np.uint32(scratch.chosen[at]) // LANES, np.uint32(scratch.chosen[at]) % LANES
        place = scratch.blocks[np.uint64(block)]
        finer[at] = sum_where_set(pool, place * BLOCK + lane, scratch.offsets, 0)
        scratch.radii[at] = as_float(word_at(pool, place * BLOCK + lane + RADIUS * LANES))
        rows[at] = scratch.firsts[np.uint64(block)] + word_at(pool, place * BLOCK + lane + ROW * LANES)
    for at in range(count):
        # With the entry's bits as signs, the offsets sum to cos(angle) times what the query's own signs give.
        cosine, r = (finer[at] + finer[at] - total) * scale, scratch.radii[at]
        finer[at] = radius * radius + r * (r - (radius + radius) * cosine)

    end = np.uint64(held)
    for new in range(end, end + np.uint64(count)):
        value = scratch.finer_bits[new]
        scratch.finer_bits[end], scratch.rows[end] = value, scratch.rows[new]
        end += np.uint64(value < bar)
    if np.int64(end) > tile.rows.shape[1]:
        _trim(tile, query, int(np.int64(end)), scratch)
    else:
        for new in range(np.uint64(held), end):
            tile.estimates[query, new], tile.rows[query, new] = scratch.finer_bits[new], scratch.rows[new]
        tile.held[query] = end


@helper(fastmath={"reassoc", "contract"})
def _set_offsets(projected: Array, thresholds: Array, offsets: Array) -> tuple[np.float32, np.float32]:
    """Returns their sum, and 1 over the sum of their sizes."""
    total, size = np.float32(0), np.float32(1e-30)
    for at in range(LOCAL_BITS):
        offsets[at] = offset = projected[at] - thresholds[at]
        total += offset
        size += abs(offset)
    return total, np.float32(1) / size


@helper(forceinline=True)
def _trim(tile: Tile, query: int, end: int, scratch: Scratch) -> None:
    """Keep the best of the held entries and the new ones, which follow them in scratch up to `end`."""
    estimates, rows = tile.estimates[query], tile.rows[query]
    for at in range(tile.held[query]):
        scratch.finer_bits[at], scratch.rows[at] = estimates[at], rows[at]
    count = smallest(scratch.finer_bits, end, tile.shortlist, scratch.chosen, scratch.spare)
    bar = np.int32(-NEVER)
    for at in range(count):
        estimates[at], rows[at] = scratch.finer_bits[scratch.chosen[at]], scratch.rows[scratch.chosen[at]]
        bar = max(bar, estimates[at])
    tile.held[query], tile.bars[query] = count, bar


@helper()
def close(tile: Tile, query: int, repeats: bool, scratch: Scratch) -> None:
    """Cut the held entries down to the shortlist, with each row once if there are `repeats`."""
    if tile.held[query] > tile.shortlist:
        _trim(tile, query, tile.held[query], scratch)
    if not repeats:
        return
    rows, seen, kept = tile.rows[query], scratch.seen, 0
    for slot in range(len(seen)):
        seen[slot] = -1
    for at in range(tile.held[query]):
        slot = (rows[at] * 0x9E3779B1 >> 16) & (len(seen) - 1)
        while seen[slot] >= 0 and seen[slot] != rows[at]:
            slot = (slot + 1) & (len(seen) - 1)
        if seen[slot] < 0:
            seen[slot] = rows[kept] = rows[at]
            kept += 1
    tile.held[query] = kept
