"""The default search's steps, told where the true neighbours are: for tuning, with no vector read."""

import numpy as np

from twindex.numerics import Array, kernel
from twindex.search.kernels.scan import Directory, Probes, Scratch, refine, row_at, scan, want_lists
from twindex.search.kernels.select import NEVER, count_at_most
from twindex.store.pages import PageView
from twindex.surrogate.lists import LANES

UNSCANNED = np.iinfo(np.int32).max
"""The rank of an item that is in none of the probed lists."""
PASSED_OVER = UNSCANNED - 1
"""The rank of an item that was scanned, but is no candidate."""


@kernel(_nrt=False, no_cfunc_wrapper=True)
def rank(
    directory: Directory,
    lists: PageView,
    probes: Probes,
    own_rows: Array,
    neighbours: Array,
    scratch: Scratch,
    marks: Array,
    pending: Array,
    wanted_lists: Array,
    ranks: Array,
    scanned: Array,
) -> None:
    """How many candidates are ahead of each of the (q, k) `neighbours`: the shortlist holds it if they are
    fewer than its length. A query's own row does not count. `marks` is a zero for every row.
    """
    finer = scratch.finer_bits
    for query in range(len(own_rows)):
        if not pending[query]:
            continue
        blocks = scan(directory, lists, probes, query, scratch)
        if blocks < 0:
            want_lists(directory, lists.shift, scratch.bits, wanted_lists)
            continue
        for at in range(neighbours.shape[1]):
            marks[neighbours[query, at]] = at + 1
            ranks[query, at] = UNSCANNED
        for place in range(blocks * LANES):
            row = row_at(lists.pool, scratch, place)
            if row == own_rows[query]:
                scratch.values[place] = NEVER
            elif marks[row] and scratch.values[place] < NEVER:
                ranks[query, marks[row] - 1] = PASSED_OVER
        count = refine(directory, lists.pool, probes.projected[query], blocks, scratch)
        for at in range(count):
            mark = marks[row_at(lists.pool, scratch, scratch.candidates[at])]
            if mark:
                ahead = count_at_most(finer, -(-count // LANES) * LANES, finer[at] - 1)
                for earlier in range(at):
                    ahead += finer[earlier] == finer[at]
                ranks[query, mark - 1] = min(ranks[query, mark - 1], ahead)
        for at in range(neighbours.shape[1]):
            marks[neighbours[query, at]] = 0
        scanned[query] = count_at_most(scratch.values, blocks * LANES, NEVER - 1)
        pending[query] = False
