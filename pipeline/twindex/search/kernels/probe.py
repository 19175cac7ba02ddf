"""Which lists each query of a tile scans, and in what order."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.search.kernels.product import multiply
from twindex.search.kernels.select import NEVER, smallest
from twindex.search.kernels.state import IvfArrays, QueryTile, Scratch


@helper()
def probe(ivf: IvfArrays, tile: QueryTile, scratch: Scratch) -> None:
    """Rotate each query into `tile.rotated`, score all lists for it, and put the best in `tile.probed`."""
    list_count, step = len(ivf.centroids), len(scratch.scores)
    for start in range(0, len(tile.probed), step):
        inputs = tile.inputs[start : start + step]
        multiply(inputs, ivf.rotation, tile.rotated[start:])
        multiply(inputs, ivf.weights, scratch.scores)
        for query in range(start, min(start + step, len(tile.probed))):
            _choose(scratch.score_bits[query - start], list_count, tile.probed[query], scratch)


@helper(forceinline=True)
def _choose(scores: Array, list_count: int, probed: Array, scratch: Scratch) -> None:
    """Fill one query's (probes,) `probed` from the bits of its scores: the best list, then the rest."""
    values, chosen = scratch.values, scratch.chosen
    for list_id in range(list_count):
        # The bits of a float32, turned so that the larger float is the smaller int32.
        word = scores[list_id]
        values[list_id] = min(np.int32(word & 0x7FFFFFFF if word < 0 else ~word), np.int32(NEVER - 1))
    smallest(values, list_count, len(probed), chosen, scratch.spare)
    best = 0
    for place in range(len(probed)):
        best = place if values[chosen[place]] < values[chosen[best]] else best
    probed[0] = chosen[best]
    for place in range(1, len(probed)):
        probed[place] = chosen[place - (place <= best)]


@helper()
def schedule(tile: QueryTile, list_count: int, tally: Array) -> None:
    """Order the tile's visits by list, so that a list comes from memory once for many queries.

    This is a counting sort, with every query's best list in a first round and its others in a second. So a
    query meets its lists in the same order in any batch, and its result does not depend on the batch.
    """
    count, probes = tile.probed.shape
    for slot in range(len(tally)):
        tally[slot] = 0
    for query in range(count):
        for place in range(probes):
            tally[(place > 0) * list_count + tile.probed[query, place]] += 1
    total = 0
    for slot in range(len(tally)):
        total, tally[slot] = total + tally[slot], total
    for query in range(count):
        for place in range(probes):
            list_id = tile.probed[query, place]
            slot = (place > 0) * list_count + list_id
            tile.visit_lists[tally[slot]], tile.visit_queries[tally[slot]] = list_id, query
            tally[slot] += 1
