"""Choosing which pairs to compare, and turning the verdicts into groups. Items go by number.

An item joins a keeper only on a verdict about those very two, never through a third. So the choice of pairs
decides what is found and what it costs, but cannot make a group unsafe. Each item takes part in a bounded
number of comparisons, and in a flood of copies in about one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twindex.copies.ranking import Pair, Ranking, Traits
from twindex.copies.verdicts import Verdict
from twindex.numerics import Array

TRIES = 3
"""How many of its candidates an item is compared with, likeliest first."""

_SETTLING_ROUNDS, _SEARCHING_ROUNDS = 7, 3  # of which the first few also try further candidates
_MOST_SETTLING = 2.5  # comparisons for each item, on average, after which no further round begins
_FLOOD = 64  # pictures that look the same
_TRIALS = 16, 128, 128  # sizes of the samples of a flood that its head meets before all the others
_MOST_NEW_HEADS = 8  # after each sample


class Candidates(NamedTuple):
    """Pairs that may be copies, likeliest first. Each field has a row for each."""

    pairs: Array  # (m, 2)
    same: Array  # their whole thumbnails are all but equal
    close: Array  # the index's search finds them so close that they are worth trying keypoints on


class Grouping:
    """Compare the pairs that `rounds` yields and `record` each verdict. Then ask for the `keepers`."""

    def __init__(self, candidates: Candidates, traits: Traits, promise: Array, limit: float) -> None:
        """`promise` is higher for items that are likelier to be keepers. `limit` is the greatest distance."""
        self._candidates, self._traits, self._promise, self._limit = candidates, traits, promise, limit
        self._verdicts: dict[Pair, Verdict] = {}
        self._compared: set[Pair] = set()
        self._ranked: Ranking | None = None  # by the verdicts so far
        self._last_ranking: Ranking | None = None  # an earlier one, if the rounds ran out before settling

    def record(self, pair: Pair, verdict: Verdict | None) -> None:
        self._compared.add(_sorted(pair))
        if verdict:
            self._verdicts[pair], self._ranked = verdict, None

    def forget(self, items: set[int]) -> None:
        """Drop what was found about items that have turned out to be unreadable."""
        for pair in [pair for pair in self._verdicts if items and not items.isdisjoint(pair)]:
            del self._verdicts[pair]
            self._ranked = None

    def verdict(self, first: int, second: int) -> Verdict:
        return self._verdicts.get((first, second)) or self._verdicts[second, first].reversed()

    def rounds(self) -> Iterator[dict[Pair, bool]]:
        """Pairs to compare, each with whether to try keypoints. A round depends on the verdicts before it."""
        pairs, same, close = self._candidates
        yield from self._rounds_of_look_alikes(pairs[same])
        for _ in range(TRIES):
            labels = self._components([pair for pair in self._verdicts if self._are_copies(pair)])
            chosen: dict[Pair, tuple[Pair, bool]] = {}
            busy: set[int] = set()
            for at in np.flatnonzero(labels[pairs[:, 0]] != labels[pairs[:, 1]]).tolist():
                first, second = pair = tuple(pairs[at].tolist())
                if _sorted(pair) not in self._compared and not busy.issuperset(pair):
                    busy.update(pair)
                    chosen.setdefault(_sorted((labels[first], labels[second])), (pair, bool(close[at])))
            yield dict(chosen.values())
        # Items that are linked only through others now meet the best of those that they are linked to.
        before = len(self._compared)
        for number in range(_SETTLING_ROUNDS):
            ranking = self._ranking()
            wanted = [(root, item) for item, root in ranking.roots.items()]
            wanted += self._lifted(ranking.roots) if number < _SEARCHING_ROUNDS else []
            # A flood's root goes first, or each crop that is yet unbeaten would have to meet the whole flood.
            floods = [
                root for root, count in Counter(ranking.roots.values()).most_common() if count >= _FLOOD
            ]
            for links in ([pair for pair in self._verdicts if self._are_copies(pair)], list(self._verdicts)):
                labels, heads = self._components(links), dict[int, int]()
                wanted += [(heads.setdefault(labels[item], item), item) for item in (*floods, *ranking.roots)]
            if not (new := self._new(wanted, True)):
                return
            yield new
            if len(self._compared) - before > _MOST_SETTLING * len(ranking.roots) > _FLOOD:
                break
        if self._new(((root, item) for item, root in self._ranking().roots.items()), True):
            self._last_ranking = ranking  # the newest leads with an item that has not met the others

    def keepers(self, listed: Callable[[Verdict], bool]) -> tuple[dict[int, int], dict[int, int]]:
        """Each near copy's keeper; and for items that are kept, a better one of which each is an edit.

        Only edits whose verdicts are `listed` count.
        """
        ranking = self._last_ranking or self._ranking()
        copies, edits = dict[int, int](), dict[int, int]()
        places = {item: place for place, item in enumerate(ranking.roots)}
        covering, aligned = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for pair, verdict in self._verdicts.items():
            in_order = places[pair[0]] < places[pair[1]]
            leader, other = pair if in_order else pair[::-1]
            if not self._covers(pair)[0 if in_order else 1]:
                if listed(verdict):
                    aligned[other].append(leader)
            elif verdict.better != (-1 if in_order else 1):  # a circle of wins may have put the worse first
                covering[other].append(leader)
        for item in ranking.roots:
            for found, others in ((copies, covering[item]), (edits, aligned[item])):
                if kept := [other for other in others if other not in copies]:
                    found[item] = min(kept, key=places.__getitem__)
                    break
        return copies, edits

    def _rounds_of_look_alikes(self, pairs: Array) -> Iterator[dict[Pair, bool]]:
        """Pictures that those pairs connect all meet the most promising of them, their *head*.

        If that turns out not to be their keeper, they must all be compared again. So the head of a flood
        first meets growing samples of it, and gives way to any that is better.
        """
        labels, items = self._components(pairs), np.unique(pairs)
        members = defaultdict[int, list[int]](list)
        for item in items[np.argsort(-self._promise[items], kind="stable")].tolist():
            members[labels[item]].append(item)
        heads = {label: some[0] for label, some in members.items()}
        floods = {label: some for label, some in members.items() if len(some) >= _FLOOD}
        for count in _TRIALS:
            samples = {label: self._sample(some, count) for label, some in floods.items()}
            yield from self._contest(heads, samples)
        others = (
            (heads[label], item) for label, some in members.items() if label not in floods for item in some
        )
        yield self._new(others, False)
        yield from self._contest(heads, floods)

    def _contest(self, heads: dict[int, int], rivals: dict[int, list[int]]) -> Iterator[dict[Pair, bool]]:
        """Each of `heads` meets its rivals. If it loses, a winner takes its place and meets the others."""
        for _ in range(_MOST_NEW_HEADS):
            meetings = ((heads[label], item) for label, some in rivals.items() for item in some)
            if not (new := self._new(meetings, False)):
                return
            yield new
            roots = self._ranking().roots
            heads |= {label: roots.get(heads[label], heads[label]) for label in rivals}
            rivals = {
                label: [item for item in some if roots.get(item) == item] for label, some in rivals.items()
            }

    def _sample(self, items: list[int], count: int) -> list[int]:
        """That many of the first items, as many at even intervals, and those that each trait would choose."""
        chosen = [items[trait[items].argmin()] for trait in self._traits]
        return items[:count] + items[count :: len(items) // count + 1] + chosen

    def _ranking(self) -> Ranking:
        self._ranked = self._ranked or Ranking(self._verdicts, self._traits, self._are_copies)
        return self._ranked

    def _lifted(self, roots: dict[int, int]) -> list[Pair]:
        """For each root, one more pair: a candidate of any of its copies, with their roots in their place."""
        lifted, busy = [], set[int]()
        for first, second in self._candidates.pairs[
            np.isin(self._candidates.pairs, list(roots)).all(axis=1)
        ].tolist():
            pair = roots[first], roots[second]
            untried = pair not in ((first, second), pair[::-1]) and _sorted(pair) not in self._compared
            if untried and not busy.issuperset(pair):
                busy.update(pair)
                lifted.append(pair)
        return lifted

    def _covers(self, pair: Pair) -> tuple[bool, bool]:
        verdict = self._verdicts[pair]
        return verdict.covers if verdict.distance <= self._limit else (False, False)

    def _are_copies(self, pair: Pair) -> bool:
        return any(self._covers(pair))

    def _new(self, pairs: Iterable[Pair], keypoints: bool) -> dict[Pair, bool]:
        new = {_sorted(pair): pair for pair in pairs if pair[0] != pair[1]}
        return {pair: keypoints for key, pair in new.items() if key not in self._compared}

    def _components(self, pairs: Array | list[Pair]) -> Array:
        """A label for every item, which those that the pairs connect share."""
        ends = np.reshape(pairs, (-1, 2)).astype(np.int64).T
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(self._promise),) * 2)
        labels: Array = connected_components(graph, directed=False)[1]
        return labels


def _sorted(pair: Pair) -> Pair:
    return pair if pair[0] < pair[1] else pair[::-1]
