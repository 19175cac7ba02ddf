"""From raw queries to the starting state of a search: scale, project, rotate, and score the lists."""

import math

from twindex.numerics import Array, helper
from twindex.search.kernels.nearest import copy_values, scale_query, squared_length
from twindex.search.kernels.product import multiply
from twindex.search.kernels.select import fill_keys
from twindex.search.kernels.simd import NEVER
from twindex.search.kernels.state import PROBING, SCANNED, IvfArrays, QueryState, Scratch

_ROUNDING = 1e-4  # of a query's squared length: several times the error that 16-bit axes leave in it


@helper(forceinline=True)
def prepare_group(ivf: IvfArrays, queries: Array, scratch: Scratch) -> None:
    """Take up to GROUP (n, d) float64 queries through the model's layers, into `scratch`."""
    count, width = queries.shape
    depth, inputs = ivf.centroids.shape[1], scratch.inputs
    for row in range(count):
        exact = scratch.exact[row]
        exact[width], exact[width + 1] = scale_query(ivf.space, queries[row], exact, scratch.scaled[row])
        if not len(ivf.axes.panels):
            copy_values(scratch.scaled[row], inputs[row], width)
    multiply(scratch.scaled, count, ivf.axes, scratch.rounded, inputs)
    multiply(inputs, count, ivf.hidden, scratch.rounded, scratch.hidden)
    for row in range(count):
        for at in range(ivf.scorer.depth - depth):
            inputs[row, depth + at] = 1 / (1 + math.exp(-max(scratch.hidden[row, at], -60.0)))
    multiply(inputs, count, ivf.scorer, scratch.rounded, scratch.scores)
    multiply(inputs, count, ivf.rotation, scratch.rounded, scratch.rotated)


@helper(forceinline=True)
def start(ivf: IvfArrays, scratch: Scratch, row: int, query: int, watched: int, state: QueryState) -> None:
    """Make `state` that of the query in this `row` of the prepared group, whose number is `query`."""
    width = len(ivf.space.centre)
    copy_values(scratch.inputs[row], state.point, len(state.point))
    copy_values(scratch.rotated[row], state.rotated, len(state.rotated))
    fill_keys(scratch.scores[row], state.scores, len(state.scores))
    for at in range(watched):
        state.best[at] = NEVER - 1

    now = state.progress[0]
    now["query"], now["stage"], now["reranking"] = query, PROBING, 0
    now["ordered"] = now["probed"] = now["rescanned"] = now["end"] = now["held"] = now["block"] = 0
    now["next_list"] = SCANNED
    now["samples"] = now["pending_entries"] = now["scanned"] = now["measured"] = 0
    now["shift"], now["unit"] = scratch.exact[row, width], scratch.exact[row, width + 1]
    now["clearance"], now["discarded"], now["rounding"] = -math.inf, 0, 0
    now["pending_least"], now["floor"] = NEVER, -NEVER - 1
    now["cutoff"] = now["limit"] = NEVER - 1
    whole = now["length"] = squared_length(scratch.scaled[row])
    if len(ivf.axes.panels):
        now["discarded"], now["rounding"] = max(whole - squared_length(state.point), 0), _ROUNDING * whole
