"""From pairs to groups. Items are numbered by rank: a lower number is a better keeper.

Confirmed pairs join items into families, which may be chains. A family is then split into groups in which
every member was itself compared with the keeper.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twindex.copies.comparison import distance
from twindex.numerics import Array, Codes

_FIRST_KEEPERS = 4  # of a family, which every member tries besides the keepers of its own leads


def families(count: int, first: Array, second: Array) -> Array:
    """(count,) the best-ranked item that each is joined to through these pairs, which may be itself."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    heads: Array = np.unique(labels, return_index=True)[1][labels]
    return heads


def split(
    items: Array, heads: Array, leads: Array, sizes: Array, signatures: Iterable[Codes], threshold: float
) -> tuple[Array, Array]:
    """The keeper of each of these ascending items, which make up whole families, and its distance from it.

    The other arguments follow `items`: their families' heads, (n, k) better-ranked items that may be copies
    or else -1, and (n, 2) sizes in pixels. Each joins the best keeper in reach, or becomes one. It tries only
    a few, so a long chain costs no more for each item than a short one.
    """
    keepers, distances = items.copy(), np.zeros(len(items))
    places = np.searchsorted(items, leads).clip(max=len(items) - 1)
    related = (items[places] == leads) & (heads[places] == heads[:, None])
    kept: dict[int, tuple[Codes, list[int]]] = {}
    earliest: dict[int, list[int]] = {}
    for at, signature in enumerate(signatures):
        firsts, size = earliest.setdefault(int(heads[at]), []), sizes[at].tolist()
        for keeper in sorted({*firsts, *keepers[places[at, related[at]]].tolist()}):
            gap = distance(kept[keeper][0], signature, kept[keeper][1] == size)
            if gap <= threshold:
                keepers[at], distances[at] = keeper, gap
                break
        else:
            kept[int(items[at])] = signature.copy(), size
            if len(firsts) < _FIRST_KEEPERS:
                firsts.append(int(items[at]))
    return keepers, distances
