"""Scan one IVF list for one query, with two estimates of each entry's squared distance.

`scan` gives every entry a cheap estimate, from the Hamming distance between local codes. The entries that
beat the query's cutoff, the worst estimate on its shortlist so far, are candidates. `update_shortlist` then
sets the query's rotated residual itself, not just its signs, against each candidate's code. That refined
estimate has about half the error, and decides who is on the shortlist.
"""

import math

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.pages import PageView
from twindex.search.kernels.select import NEVER, count_at_most, mark, smallest, unpack
from twindex.search.kernels.simd import (
    as_float,
    binarise,
    estimate,
    hamming_distances,
    sum_where_set,
    word_at,
)
from twindex.search.kernels.state import WIDENING, IvfArrays, QueryTile, Scratch
from twindex.surrogate.lists import FIELDS, LANES, LOCAL_BITS, RADIUS, ROW

BLOCK = FIELDS * LANES


@helper(forceinline=True)
def open_list(ivf: IvfArrays, lists: PageView, list_id: int, scratch: Scratch) -> tuple[int, int]:
    """Put the positions of a list's blocks, from all segments, in `scratch.blocks` and `scratch.firsts`.

    Returns the number of blocks, or -1 if one is not in memory, and the number of entries in them.
    """
    starts, blocks, entries = ivf.starts, 0, 0
    for segment in range(starts.shape[1]):
        for block in range(starts[list_id, segment], starts[list_id + 1, segment]):
            slot = lists.slots[block >> lists.shift]
            if slot < 0:
                return -1, 0
            scratch.blocks[blocks] = place = slot + (block & ((1 << lists.shift) - 1))
            scratch.firsts[blocks] = ivf.firsts[segment]
            entries += count_at_most(lists.pool[place, RADIUS], LANES, NEVER - 1)
            blocks += 1
    return blocks, entries


@helper(forceinline=True)
def scan(
    ivf: IvfArrays, pool: Array, list_id: int, blocks: int, tile: QueryTile, query: int, scratch: Scratch
) -> np.float32:
    """Put a first estimate for each lane of the open list's `blocks` blocks in `scratch.values`.

    A vacant lane gets NEVER or more. Returns the query's distance from the list's centroid.
    """
    radius = _radius(tile.inputs[query], ivf.centroids[list_id], tile.discarded[query])
    binarise(tile.rotated, query * LOCAL_BITS, ivf.thresholds, list_id * LOCAL_BITS, scratch.code)
    hamming_distances(pool, scratch.blocks, blocks, scratch.code, scratch.values)
    estimate(pool, scratch.blocks, blocks, radius, scratch.values)
    return radius


@helper(fastmath={"reassoc", "contract"})
def _radius(point: Array, centroid: Array, discarded: np.float32) -> np.float32:
    total = discarded
    for at in range(len(centroid)):
        gap = point[at] - centroid[at]
        total += gap * gap
    return np.float32(math.sqrt(total))


@helper(forceinline=True)
def update_shortlist(
    ivf: IvfArrays,
    pool: Array,
    list_id: int,
    blocks: int,
    tile: QueryTile,
    query: int,
    radius: np.float32,
    scratch: Scratch,
) -> None:
    """Refine the estimates of the scanned entries that beat the cutoff, and hold those that still do.

    Call it after `scan`, with the `radius` that `scan` returned. At most WIDENING times the shortlist's
    length are refined. If the query then holds more than it has room for, the worst are dropped.
    """
    cutoff, most = tile.cutoffs[query], WIDENING * tile.shortlist
    count = mark(scratch.values, blocks * LANES, cutoff - 1, scratch.spare)
    if count == 0:
        return
    if count > most:
        count = smallest(scratch.values, blocks * LANES, most, scratch.chosen, scratch.spare)
    else:
        unpack(scratch.spare, count, scratch.chosen)

    total, scale = _set_residual(tile.rotated[query], ivf.thresholds[list_id], scratch.residual)
    held = tile.held[query]
    refined, rows = scratch.refined[held:], scratch.rows[held:]
    for at in range(count):
        block, lane = np.uint32(scratch.chosen[at]) // LANES, np.uint32(scratch.chosen[at]) % LANES
        place = scratch.blocks[np.uint64(block)]
        refined[at] = sum_where_set(pool, place * BLOCK + lane, scratch.residual, 0)
        scratch.radii[at] = as_float(word_at(pool, place * BLOCK + lane + RADIUS * LANES))
        rows[at] = scratch.firsts[np.uint64(block)] + word_at(pool, place * BLOCK + lane + ROW * LANES)
    for at in range(count):
        # With the entry's bits as signs, the residual sums to cos(angle) times the sum with its own signs.
        cosine, r = (refined[at] + refined[at] - total) * scale, scratch.radii[at]
        refined[at] = radius * radius + r * (r - (radius + radius) * cosine)

    end = np.uint64(held)
    for new in range(end, end + np.uint64(count)):
        value = scratch.refined_bits[new]
        scratch.refined_bits[end], scratch.rows[end] = value, scratch.rows[new]
        end += np.uint64(value < cutoff)
    if np.int64(end) > tile.rows.shape[1]:
        _trim(tile, query, int(np.int64(end)), scratch)
    else:
        for new in range(np.uint64(held), end):
            tile.estimates[query, new], tile.rows[query, new] = scratch.refined_bits[new], scratch.rows[new]
        tile.held[query] = end


@helper(fastmath={"reassoc", "contract"})
def _set_residual(rotated: Array, thresholds: Array, residual: Array) -> tuple[np.float32, np.float32]:
    """Fill `residual` for one query and list. Returns its sum, and 1 over the sum of its absolute values."""
    total, size = np.float32(0), np.float32(1e-30)
    for at in range(LOCAL_BITS):
        residual[at] = offset = rotated[at] - thresholds[at]
        total += offset
        size += abs(offset)
    return total, np.float32(1) / size


@helper(forceinline=True)
def _trim(tile: QueryTile, query: int, end: int, scratch: Scratch) -> None:
    """Keep a shortlist's worth of the best entries, and lower the query's cutoff to the worst of them.

    New entries, if any, are in `scratch.refined` and `scratch.rows`, from `tile.held[query]` up to `end`.
    """
    estimates, rows = tile.estimates[query], tile.rows[query]
    for at in range(tile.held[query]):
        scratch.refined_bits[at], scratch.rows[at] = estimates[at], rows[at]
    count = smallest(scratch.refined_bits, end, tile.shortlist, scratch.chosen, scratch.spare)
    cutoff = np.int32(-NEVER)
    for at in range(count):
        estimates[at], rows[at] = scratch.refined_bits[scratch.chosen[at]], scratch.rows[scratch.chosen[at]]
        cutoff = max(cutoff, estimates[at])
    tile.held[query], tile.cutoffs[query] = count, cutoff


@helper()
def finish_shortlist(tile: QueryTile, query: int, repeats: bool, scratch: Scratch) -> None:
    """Cut the held entries down to the shortlist. `repeats` says that a row may be held twice: drop those."""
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
