"""Picking out the pairs that are worth decoding.

Each item's partners are its nearest in the index's own search, and those that a forest over the thumbnails
puts beside it. A pair is a candidate if either's thumbnail matches some crop of the other's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from twindex.cluster.executor import Future
from twindex.copies.forest import SAME, TREES, alike_pairs
from twindex.copies.grouping import Candidates
from twindex.copies.thumbnails import crop_scores, templates_of, turned
from twindex.deduplication.sketching import Part, Parts
from twindex.numerics import Array

NEIGHBOURS = 10

_CLOSE = 0.55  # of the distance to an item's last neighbour
_LEAST_SCORE = 0.84
_LEAST_WHOLE = 0.68  # a bold caption lowers the score, and one framing gives chance fewer tries
_MOST_KEPT = 6  # candidates, of one item's partners
_AT_ONCE = 32  # views that are matched with a thumbnail's crops
_COLOUR_COST = 1e-4  # for each level by which mean colours differ: it orders skies and other look-alikes
_TREE_VIEWS = 1 << 17  # views times trees in one task

Neighbours = tuple[Array, Array, Array]
"""(m,) numbers of items, and the (m, k) distances and rows of their nearest in the index."""


@dataclass(frozen=True)
class Numbering:
    """How the items that were read stand to the index's rows, and to each other."""

    rows: Array  # ascending; the first has the number `first_indexed`. Items before it are of another source
    first_indexed: int
    stand_ins: Array  # for every item, the one that is compared for all with its content, or -1


class _Views(NamedTuple):
    owners: Array  # ascending
    templates: Array
    colours: Array


class _Partners(NamedTuple):
    """Those of item i are at `starts[i]` and up to `starts[i + 1]`."""

    starts: Array
    items: Array
    close: Array


def find_candidates(parts: Parts, neighbours: list[Future], numbering: Numbering) -> Candidates:
    """`neighbours` are tasks that give `Neighbours`. With another source, only pairs across the two count."""
    executor, shared = parts.executor, parts.executor.share("screen-numbering", numbering)
    own = [executor.submit("screen-templates", _views, part, shared) for part in parts.futures]
    views = executor.submit("screen-templates", _joined, own)
    step = max(1, _TREE_VIEWS // parts.firsts[-1])
    trees = [range(TREES)[start : start + step] for start in range(0, TREES, step)]
    alike = [executor.submit("screen-forest", _alike, views, each, numbering.first_indexed) for each in trees]
    partners = executor.submit("screen-partners", _partners, neighbours, alike, shared)
    screened = [
        executor.submit("screen", _screen, part, views, partners, weight=count)
        for part, count in zip(parts.futures, np.diff(parts.firsts).tolist(), strict=True)
    ]
    found = np.concatenate(executor.gather(screened))
    found = found[np.argsort(-found["score"], kind="stable")]
    found = found[np.sort(np.unique(np.sort(found["pair"], axis=1), axis=0, return_index=True)[1])]
    return Candidates(found["pair"], found["same"], found["close"])


def _views(part: Part, numbering: Numbering) -> _Views:
    used = numbering.stand_ins[part.owners] == part.owners
    return _Views(part.owners[used], templates_of(part.thumbnails[used]), part.colours[used])


def _joined(parts: list[_Views]) -> _Views:
    return _Views(*map(np.concatenate, zip(*parts, strict=True)))


def _alike(views: _Views, trees: range, first_indexed: int) -> Array:
    sides = views.owners < first_indexed if first_indexed else None
    pairs = np.concatenate([alike_pairs(views.templates, tree, sides) for tree in trees])
    owners: Array = views.owners[pairs].astype(np.int32)
    return owners


def _partners(neighbours: list[Neighbours], alike: list[Array], numbering: Numbering) -> _Partners:
    pairs, close = list(alike), [np.zeros(len(each), bool) for each in alike]
    for numbers, distances, rows in neighbours:
        distances, rows = distances[:, :NEIGHBOURS], rows[:, :NEIGHBOURS]
        found = numbering.first_indexed + np.searchsorted(numbering.rows, rows)
        ends = np.stack([np.repeat(numbers, rows.shape[1]), found.ravel()], axis=1)
        pairs.append(numbering.stand_ins[ends].astype(np.int32))
        # With too few items to tell what is close, any of them may be.
        close.append(((distances < _CLOSE * distances[:, -1:]) | (rows.shape[1] < NEIGHBOURS)).ravel())
    first, second = np.concatenate(pairs).T
    usable = (first != second) & (first >= 0) & (second >= 0)
    count = len(numbering.stand_ins)
    marks = (1 + np.concatenate(close)[usable]).astype(np.int8)
    edges = first[usable], second[usable]
    linked, near = (
        coo_array((flags, edges), shape=(count, count)).tocsr() for flags in (marks > 0, marks > 1)
    )
    graph = ((linked + linked.T).astype(np.int8) + (near + near.T).astype(np.int8)).tocsr()
    graph.sort_indices()
    return _Partners(graph.indptr, graph.indices, graph.data > 1)


_SCREENED = np.dtype([("pair", np.int32, 2), ("score", np.float32), ("same", bool), ("close", bool)])


def _screen(part: Part, views: _Views, partners: _Partners) -> Array:
    """The candidates in which an item of this part would be the whole picture, and its partner the crop."""
    found = []
    items, firsts, counts = np.unique(part.owners, return_index=True, return_counts=True)
    for item, first, count in zip(items.tolist(), firsts.tolist(), counts.tolist(), strict=True):
        span = slice(*partners.starts[item : item + 2])
        others, close = partners.items[span], partners.close[span]
        if not len(others):
            continue
        starts, ends = (np.searchsorted(views.owners, others, side) for side in ("left", "right"))
        offsets = np.cumsum(ends - starts) - (ends - starts)
        theirs = views.templates[
            np.repeat(starts - offsets, ends - starts) + np.arange((ends - starts).sum())
        ]
        whole, best = _scores(part.thumbnails[first : first + count], theirs)
        tint = np.abs(views.colours[starts] - part.colours[first].astype(np.int16)).sum(axis=1)
        scores = np.maximum.reduceat(best, offsets) - _COLOUR_COST * tint
        wanted = np.flatnonzero((scores >= _LEAST_SCORE) | (whole[offsets] >= _LEAST_WHOLE) | close)
        # Among pictures that look the same, the first ties a flood together.
        kept = {
            *wanted[np.argsort(-scores[wanted], kind="stable")[:_MOST_KEPT]].tolist(),
            *wanted[:1].tolist(),
        }
        found += [
            ((item, others[at]), scores[at], whole[offsets[at]] >= SAME, close[at]) for at in sorted(kept)
        ]
    return np.array(found, _SCREENED)


def _scores(thumbnails: Array, templates: Array) -> tuple[Array, Array]:
    """For each template: its score on the whole first thumbnail, and its best on any crop of any."""
    whole = (turned(templates) @ templates_of(thumbnails[:1])[0]).max(axis=1)
    best, unlike = whole.copy(), np.flatnonzero(whole < SAME)  # so a flood of copies tries no crops
    for start in range(0, len(unlike), _AT_ONCE):
        some = unlike[start : start + _AT_ONCE]
        for thumbnail in thumbnails:
            best[some] = np.maximum(best[some], crop_scores(thumbnail, templates[some]).max(axis=(1, 2)))
    return whole, best
