"""The default search's steps, told where the true neighbours are: for tuning, with no vector read."""

import numpy as np

from twindex.numerics import Array, helper, kernel
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.kernels.scan import Directory, Probes, Scratch, refine, row_at, scan, want_lists
from twindex.search.kernels.select import NEVER, count_at_most
from twindex.store.pages import PageView
from twindex.surrogate.lists import LANES

UNSCANNED = np.iinfo(np.int32).max
"""The rank of an item that is in none of the probed lists."""
PASSED_OVER = UNSCANNED - 1
"""The rank of an item that was scanned, but is no candidate."""

_RELATIVE = 255  # a mark; a neighbour's is its place, counted from 1


@kernel(_nrt=False, no_cfunc_wrapper=True)
def rank(
    directory: Directory,
    lists: PageView,
    probes: Probes,
    relatives: Array,
    floors: Array,
    neighbours: Array,
    scratch: Scratch,
    marks: Array,
    pending: Array,
    wanted_lists: Array,
    ranks: Array,
    scanned: Array,
) -> None:
    """How many candidates are ahead of each of the (q, k) `neighbours`: the shortlist holds it if they are
    fewer than its length.

    The query's (q, r) `relatives` do not count, nor do other entries whose estimate, as an int32, is at most
    its floor. NO_ROW stands for no neighbour or relative. `marks` is a zero for every row.
    """
    finer = scratch.finer_bits
    for query in range(len(neighbours)):
        if not pending[query]:
            continue
        blocks = scan(directory, lists, probes, query, scratch)
        if blocks < 0:
            want_lists(directory, lists.shift, scratch.bits, wanted_lists)
            continue
        _mark(marks, relatives[query], _RELATIVE, 0)
        _mark(marks, neighbours[query], 1, 1)
        for at in range(neighbours.shape[1]):
            ranks[query, at] = 0 if neighbours[query, at] == NO_ROW else UNSCANNED
        scanned[query] = count_at_most(scratch.values, blocks * LANES, NEVER - 1)
        for place in range(blocks * LANES):
            mark = marks[row_at(lists.pool, scratch, place)]
            if mark == _RELATIVE or (not mark and scratch.values[place] <= floors[query]):
                scratch.values[place] = NEVER
            elif mark and scratch.values[place] < NEVER:
                ranks[query, mark - 1] = PASSED_OVER
        count = refine(directory, lists.pool, probes.projected[query], blocks, scratch)
        for at in range(count):
            mark = marks[row_at(lists.pool, scratch, scratch.candidates[at])]
            if mark:
                ahead = count_at_most(finer, -(-count // LANES) * LANES, finer[at] - 1)
                for earlier in range(at):
                    ahead += finer[earlier] == finer[at]
                ranks[query, mark - 1] = min(ranks[query, mark - 1], ahead)
        _mark(marks, relatives[query], 0, 0)
        _mark(marks, neighbours[query], 0, 0)
        pending[query] = False


@helper()
def _mark(marks: Array, rows: Array, first: int, step: int) -> None:
    for at in range(len(rows)):
        if rows[at] != NO_ROW:
            marks[rows[at]] = first + step * at
