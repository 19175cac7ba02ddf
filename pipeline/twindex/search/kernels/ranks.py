"""IVF search for calibration: it reads no vector, and reports how the known true neighbours fared."""

import numpy as np

from twindex.numerics import Array, helper, kernel
from twindex.numerics.pages import PageView
from twindex.search.kernels.ivf import START
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.kernels.probe import probe
from twindex.search.kernels.scan import finish_shortlist, open_list, scan, update_shortlist
from twindex.search.kernels.select import NEVER
from twindex.search.kernels.state import IvfArrays, QueryTile, Scratch
from twindex.surrogate.lists import LANES, ROW

UNSCANNED = np.iinfo(np.int32).max
"""The rank of an item that is in none of the probed lists."""
PASSED_OVER = UNSCANNED - 1
"""The rank of an item that was scanned, but is not on the shortlist."""

_RELATIVE = 255  # a mark; a neighbour's is its place, counted from 1


@kernel(_nrt=False, no_cfunc_wrapper=True)
def rank_neighbours(
    ivf: IvfArrays,
    lists: PageView,
    tile: QueryTile,
    relatives: Array,
    floors: Array,
    neighbours: Array,
    scratch: Scratch,
    marks: Array,
    first: int,
    ranks: Array,
) -> int:
    """Fill (q, k) `ranks` with the place of each of the (q, k) `neighbours` on its query's shortlist.

    Runs from query `first`, which is START at first. Returns the first query that lacks a page, or q.
    A query's (q, r) `relatives` are ignored, and so are other entries whose first estimate is at most its
    floor, the int32 bits of a squared distance. NO_ROW stands for no neighbour or relative. `marks` is a
    uint8 for every row, zero before and after.
    """
    if first == START:
        probe(ivf, tile, scratch)
    for query in range(max(first, 0), len(neighbours)):
        for list_id in tile.probed[query]:
            if open_list(ivf, lists, list_id, scratch)[0] < 0:
                return query
        _mark(marks, relatives[query], _RELATIVE, 0)
        _mark(marks, neighbours[query], 1, 1)
        for at in range(neighbours.shape[1]):
            ranks[query, at] = 0 if neighbours[query, at] == NO_ROW else UNSCANNED
        for list_id in tile.probed[query]:
            blocks, entries = open_list(ivf, lists, list_id, scratch)
            radius = scan(ivf, lists.pool, list_id, blocks, tile, query, scratch)
            _filter_scanned(lists.pool, blocks, marks, floors[query], ranks[query], scratch)
            update_shortlist(ivf, lists.pool, list_id, blocks, tile, query, radius, scratch)
            tile.scanned[query] += entries
        finish_shortlist(tile, query, False, scratch)
        _place(tile.estimates[query], tile.rows[query], tile.held[query], marks, ranks[query])
        _mark(marks, relatives[query], 0, 0)
        _mark(marks, neighbours[query], 0, 0)
    return len(neighbours)


@helper(forceinline=True)
def _filter_scanned(
    pool: Array, blocks: int, marks: Array, floor: int, ranks: Array, scratch: Scratch
) -> None:
    """Blank the scanned entries that do not count, and note the neighbours among the others."""
    for block in range(blocks):
        for lane in range(LANES):
            place, mark = (
                block * LANES + lane,
                marks[scratch.firsts[block] + pool[scratch.blocks[block], ROW, lane]],
            )
            if mark == _RELATIVE or (not mark and scratch.values[place] <= floor):
                scratch.values[place] = NEVER
            elif mark and scratch.values[place] < NEVER:
                ranks[mark - 1] = PASSED_OVER


@helper()
def _place(estimates: Array, rows: Array, held: int, marks: Array, ranks: Array) -> None:
    """Give each neighbour on the shortlist the count of the entries ahead of it."""
    for at in range(held):
        neighbour = int(marks[rows[at]]) - 1
        if neighbour >= 0:
            ahead = 0
            for other in range(held):
                ahead += estimates[other] < estimates[at] + (other < at)
            ranks[neighbour] = min(ranks[neighbour], ahead)


@helper()
def _mark(marks: Array, rows: Array, first: int, step: int) -> None:
    """Mark the rows with `first`, `first + step` and so on."""
    for at in range(len(rows)):
        if rows[at] != NO_ROW:
            marks[rows[at]] = first + step * at
