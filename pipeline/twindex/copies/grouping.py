"""Choosing which pairs to compare, and turning the verdicts into groups. Items go by number.

An item joins a keeper only on a verdict about those very two, never through a third. So the choice of pairs
decides what is found and what it costs, but cannot make a group unsafe. Each item takes part in a bounded
number of comparisons, and in a flood of copies in about one.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twindex.copies.verdicts import Verdict
from twindex.numerics import Array

TRIES = 3
"""How many of its candidates an item is compared with, likeliest first."""

_SETTLING_ROUNDS = 3

Pair = tuple[int, int]


class Candidates(NamedTuple):
    """Pairs that may be copies, likeliest first. Each field has a row for each."""

    pairs: Array  # (m, 2)
    same: Array  # their whole thumbnails are all but equal
    close: Array  # the index's search finds them so close that they are worth trying keypoints on


class Traits(NamedTuple):
    """What settles the choice between equal pictures. Each has a value for every item, and less is better."""

    preference: Array  # the first of the user's patterns that matches it
    indirect: Array  # 1 if it is reached through a link, plus 2 inside an archive
    modified: Array  # when its file last was
    key_lengths: Array  # a copy's name is usually its original's and a suffix


class Grouping:
    """Compare the pairs that `rounds` yields and `record` each verdict. Then ask for the `keepers`."""

    def __init__(self, candidates: Candidates, traits: Traits, promise: Array, limit: float) -> None:
        """`promise` is higher for items that are likelier to be keepers. `limit` is the greatest distance."""
        self._candidates, self._traits, self._promise, self._limit = candidates, traits, promise, limit
        self._verdicts: dict[Pair, Verdict] = {}
        self._compared: set[Pair] = set()

    def record(self, pair: Pair, verdict: Verdict | None) -> None:
        self._compared.add(_sorted(pair))
        if verdict:
            self._verdicts[pair] = verdict

    def forget(self, items: set[int]) -> None:
        """Drop what was found about items that have turned out to be unreadable."""
        self._verdicts = {pair: each for pair, each in self._verdicts.items() if items.isdisjoint(pair)}

    def verdict(self, first: int, second: int) -> Verdict:
        return self._verdicts.get((first, second)) or self._verdicts[second, first].reversed()

    def rounds(self) -> Iterator[dict[Pair, bool]]:
        """Pairs to compare, each with whether to try keypoints. A round depends on the verdicts before it."""
        pairs, same, close = self._candidates
        # Pictures that look the same all meet the most promising of them, which is mostly their keeper.
        heads: dict[int, int] = {}
        labels, items = self._components(pairs[same]), np.unique(pairs[same])
        items = items[np.argsort(-self._promise[items], kind="stable")].tolist()
        yield self._new(((heads.setdefault(labels[item], item), item) for item in items), False)
        for _ in range(TRIES):
            labels = self._components([pair for pair in self._verdicts if any(self._covers(pair))])
            chosen: dict[Pair, tuple[Pair, bool]] = {}
            busy: set[int] = set()
            for at in np.flatnonzero(labels[pairs[:, 0]] != labels[pairs[:, 1]]).tolist():
                first, second = pair = tuple(pairs[at].tolist())
                if _sorted(pair) not in self._compared and not busy.issuperset(pair):
                    busy.update(pair)
                    chosen.setdefault(_sorted((labels[first], labels[second])), (pair, bool(close[at])))
            yield dict(chosen.values())
        # Items that are linked only through others now meet the best of those that they are linked to.
        for _ in range(_SETTLING_ROUNDS):
            ranking = _Ranking(self)
            wanted = [(root, item) for item, root in ranking.roots.items()] + self._lifted(ranking.roots)
            for links in ([pair for pair in self._verdicts if any(self._covers(pair))], list(self._verdicts)):
                labels, heads = self._components(links), {}
                wanted += [(heads.setdefault(labels[item], item), item) for item in ranking.order]
            if not (new := self._new(wanted, True)):
                break
            yield new

    def keepers(self, listed: Callable[[Verdict], bool]) -> tuple[dict[int, int], dict[int, int]]:
        """Each near copy's keeper; and for items that are kept, a better one of which each is an edit.

        Only edits whose verdicts are `listed` count.
        """
        ranking, copies, edits = _Ranking(self), dict[int, int](), dict[int, int]()
        places = {item: place for place, item in enumerate(ranking.order)}
        covering, aligned = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for pair in self._verdicts:
            for (one, other), covers in zip((pair, pair[::-1]), self._covers(pair), strict=True):
                if places[one] < places[other] and (covers or listed(self._verdicts[pair])):
                    (covering if covers else aligned)[other].append(one)
        for item in ranking.order:
            for found, others in ((copies, covering[item]), (edits, aligned[item])):
                if kept := [other for other in others if other not in copies]:
                    found[item] = min(kept, key=places.__getitem__)
                    break
        return copies, edits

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

    def _new(self, pairs: Iterable[Pair], keypoints: bool) -> dict[Pair, bool]:
        new = {_sorted(pair): pair for pair in pairs if pair[0] != pair[1]}
        return {pair: keypoints for key, pair in new.items() if key not in self._compared}

    def _components(self, pairs: Array | list[Pair]) -> Array:
        """A label for every item, which those that the pairs connect share."""
        ends = np.reshape(pairs, (-1, 2)).astype(np.int64).T
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(self._promise),) * 2)
        labels: Array = connected_components(graph, directed=False)[1]
        return labels


class _Ranking:
    """The items that have a verdict, in an `order` in which each comes after a better copy of it, if any.

    `roots` gives each the unbeaten item that a chain of better copies leads up to.
    """

    def __init__(self, grouping: Grouping) -> None:
        self._traits, verdicts = grouping._traits, grouping._verdicts
        self._verdicts = verdicts
        wins, losses, beats, beaten = Counter[int](), Counter[int](), defaultdict(list), set()
        for pair, verdict in verdicts.items():
            winner, loser = pair if self._first_wins(pair, verdict) else pair[::-1]
            wins[winner] += 1
            losses[loser] += 1
            if any(grouping._covers(pair)):
                beats[winner].append(loser)
                beaten.add(loser)
        ranked = sorted({*wins, *losses}, key=lambda item: (item in beaten, losses[item], -wins[item], item))
        self.roots = {item: item for item in ranked if item not in beaten}
        waiting = deque(self.roots)
        for item in ranked:
            while waiting:
                for loser in beats[winner := waiting.popleft()]:
                    if loser not in self.roots:
                        self.roots[loser] = self.roots[winner]
                        waiting.append(loser)
            if item not in self.roots:  # near-equals can beat each other in a circle
                self.roots[item] = item
                waiting.append(item)
        self.order = list(self.roots)

    @cached_property
    def _votes(self) -> dict[int, int]:
        return _orientation_votes(self._verdicts)

    def _first_wins(self, pair: Pair, verdict: Verdict) -> bool:
        if verdict.better:
            return verdict.better > 0
        preference, indirect, modified, key_lengths = self._traits

        def standing(item: int, finer: int) -> tuple[int, ...]:
            # Pixels do not tell which was turned, brightened or saved again. Other copies and the dates may.
            votes = 0 if verdict.plain else self._votes[item]
            return preference[item], -finer, indirect[item], -votes, modified[item], key_lengths[item], item

        return standing(pair[0], verdict.finer) < standing(pair[1], -verdict.finer)


def _orientation_votes(verdicts: dict[Pair, Verdict]) -> dict[int, int]:
    """For each item, how many of those that it is linked to face the same way, itself included."""
    links: dict[int, list[tuple[int, Array]]] = defaultdict(list)
    for (first, second), verdict in verdicts.items():
        turn = verdict.warp[:2, :2]
        turn = np.sign(turn) * (np.abs(turn) == np.abs(turn).max(axis=1, keepdims=True))
        links[first].append((second, turn))
        links[second].append((first, turn.T))
    facing: dict[int, tuple[int, ...]] = {}
    for start in links:
        waiting = deque([(start, np.eye(2))])
        while waiting:
            item, turn = waiting.popleft()
            if item not in facing:
                facing[item] = start, *turn.astype(int).ravel().tolist()
                waiting.extend((other, turn @ step) for other, step in links[item] if other not in facing)
    counts = Counter(facing.values())
    return {item: counts[way] for item, way in facing.items()}


def _sorted(pair: Pair) -> Pair:
    return pair if pair[0] < pair[1] else pair[::-1]
