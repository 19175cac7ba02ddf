"""Ordering items by the verdicts on pairs of them, so that each comes after a better copy of itself."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twindex.copies.verdicts import Verdict
from twindex.numerics import Array

Pair = tuple[int, int]
Turn = tuple[int, ...]  # a (2, 2) matrix that mirrors or turns, row by row

_UPRIGHT = 1, 0, 0, 1


class Traits(NamedTuple):
    """What settles the choice between equal pictures. Each has a value for every item, and less is better."""

    preference: Array  # the first of the user's patterns that matches it
    indirect: Array  # 1 if it is reached through a link, plus 2 inside an archive
    modified: Array  # when its file last was
    key_lengths: Array  # a copy's name is usually its original's and a suffix


class Ranking:
    """Of the items that have a verdict. `are_copies` says whether either of a pair covers the other."""

    def __init__(
        self, verdicts: Mapping[Pair, Verdict], traits: Traits, are_copies: Callable[[Pair], bool]
    ) -> None:
        self._verdicts, self._traits, self._are_copies = verdicts, traits, are_copies

    @cached_property
    def roots(self) -> dict[int, int]:
        """For each item, best first, the one that a chain of better copies leads up to.

        That is unbeaten, or else stands for a circle of near-equals that only beat each other.
        """
        wins, losses, beats, beaten = Counter[int](), Counter[int](), defaultdict(list), set()
        for pair in self._verdicts:
            winner, loser = pair if self._first_wins(pair) else pair[::-1]
            wins[winner] += 1
            losses[loser] += 1
            if self._are_copies(pair):
                beats[winner].append(loser)
                beaten.add(loser)
        roots: dict[int, int] = {}

        def descend_from(leaders: list[int]) -> None:
            roots.update(zip(leaders, leaders, strict=True))
            waiting = deque(leaders)
            while waiting:
                for loser in beats[winner := waiting.popleft()]:
                    if loser not in roots:
                        roots[loser] = roots[winner]
                        waiting.append(loser)

        descend_from(sorted({*wins, *losses} - beaten, key=lambda item: (losses[item], -wins[item], item)))
        left = [(winner, loser) for winner in beaten - roots.keys() for loser in beats[winner]]
        for item in self._by_evidence(_in_unbeaten_circles(left)):
            if item not in roots:
                descend_from([item])
        return roots

    def _by_evidence(self, items: list[int]) -> list[int]:
        """The items of circles, best first. A tie that a date or a name settled is no loss here.

        One that has never lost comes first, if possible facing as most do. Then come those that seldom have.
        """
        meetings, losses = Counter[int](), Counter[int]()
        for pair, verdict in self._verdicts.items() if items else ():
            meetings.update(pair)
            if lead := verdict.better or verdict.finer:
                losses[pair[lead > 0]] += 1

        def record(item: int) -> tuple[float, ...]:
            share_lost = (losses[item] + 1) / (meetings[item] + 2)  # a few meetings prove little
            return 0 if losses[item] else -self._votes[item], share_lost, item

        return sorted(items, key=record)

    @cached_property
    def _votes(self) -> dict[int, int]:
        return _orientation_votes(self._verdicts)

    def _first_wins(self, pair: Pair) -> bool:
        if (verdict := self._verdicts[pair]).better:
            return verdict.better > 0
        preference, indirect, modified, key_lengths = self._traits

        def standing(item: int, finer: int) -> tuple[int, ...]:
            # Pixels may not tell which was turned, brightened or saved again. Other copies and the dates may.
            votes = 0 if verdict.plain else self._votes[item]
            return preference[item], -finer, indirect[item], -votes, modified[item], key_lengths[item], item

        return standing(pair[0], verdict.finer) < standing(pair[1], -verdict.finer)


def _in_unbeaten_circles(results: list[Pair]) -> list[int]:
    """Of (winner, loser) pairs, the items of strongly connected components that no outsider has beaten."""
    if not results:
        return []
    items, numbers = np.unique(np.ravel(results), return_inverse=True)
    winners, losers = numbers.reshape(-1, 2).T
    graph = coo_array((np.ones(len(results), bool), (winners, losers)), shape=(len(items),) * 2)
    labels = connected_components(graph, connection="strong")[1]
    beaten = labels[losers][labels[losers] != labels[winners]]
    unbeaten: list[int] = items[~np.isin(labels, beaten)].tolist()
    return unbeaten


def _orientation_votes(verdicts: Mapping[Pair, Verdict]) -> dict[int, int]:
    """For each item, how many of those that it is linked to face the same way, itself included."""
    links: dict[int, list[tuple[int, Turn]]] = defaultdict(list)
    for (first, second), verdict in verdicts.items():
        a, b, c, d = _UPRIGHT if verdict.plain else _turn_of(verdict.warp)
        links[first].append((second, (a, b, c, d)))
        links[second].append((first, (a, c, b, d)))
    facing: dict[int, tuple[int, Turn]] = {}
    for start in links:
        waiting = deque[tuple[int, Turn]]([(start, _UPRIGHT)])
        while waiting:
            item, turn = waiting.popleft()
            if item not in facing:
                facing[item] = start, turn
                waiting.extend(
                    (other, _product(turn, step)) for other, step in links[item] if other not in facing
                )
    counts = Counter(facing.values())
    return {item: counts[way] for item, way in facing.items()}


def _turn_of(warp: Array) -> Turn:
    """The nearest way to mirror and turn by quarters."""
    linear = warp[:2, :2]
    signs = np.sign(linear) * (np.abs(linear) == np.abs(linear).max(axis=1, keepdims=True))
    return tuple(signs.astype(int).ravel().tolist())


@cache
def _product(one: Turn, other: Turn) -> Turn:
    return tuple((np.reshape(one, (2, 2)) @ np.reshape(other, (2, 2))).ravel().tolist())
