"""The ways to rank one version's items for a batch of vectors."""

import os
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np

from twindex import hamming
from twindex.hamming.threads import run_all, split, thread_count
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.search.exact import HeldItems, exact_search
from twindex.search.filters import RowFilter
from twindex.search.ivf import NO_MASK, Found, IvfSearcher
from twindex.search.kernels.state import StoppingRule
from twindex.search.lists import ListReader
from twindex.search.rules import calibrated, searches_exactly, stopping_rule
from twindex.search.snapshot import Snapshot
from twindex.search.surrogate import surrogate_search

_QUERY_WORK = 1 << 21  # one query's share of what keeps a thread busy
_KEPT_RULES = 256
# A filter that keeps up to so many items, with up to so many values in their vectors, is held in memory.
_HELD_ITEMS, _HELD_VALUES = 1 << 14, 1 << 22


def default_cache_bytes() -> int:
    """Half of the machine's memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


class Rankings:
    """Holds the caches that searches share, of up to `cache_bytes`. Threads may share it.

    The methods take (q, d) vectors and return (q, k) distances and rows, nearest first. k is at most the
    number of items searched. `among`, where it is given, narrows the search to the items that it allows.
    """

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot, self._cache_bytes = snapshot, cache_bytes
        # Not a bound method: that cycle would keep the caches in memory after their index is dropped.
        self.rule = lru_cache(_KEPT_RULES)(partial(_rule, snapshot))

    def exact(self, vectors: Array, k: int, among: RowFilter | None = None) -> tuple[Array, Array]:
        """Measure the distance to every item."""
        return exact_search(self._snapshot, vectors, k, self._rows(among))

    def by_distance(
        self, vectors: Array, k: int, threads: int | None, among: RowFilter | None = None
    ) -> tuple[Array, Array]:
        """IVF search, or exact search where that is cheaper. `threads` None suits them to the batch."""
        return self.with_work(vectors, k, threads, among)[:2]

    def for_one(self, vector: Array, k: int, among: RowFilter | None) -> tuple[Array, Array] | None:
        """`by_distance` for one (1, d) vector, with the least overhead. None if it is NaN or the like."""
        if rule := self.rule(k, among and among.count):
            return self.searcher.search_one(vector, k, rule, among.mask if among else NO_MASK)
        if held := self._held(among):
            return held.search(vector, k)
        return None if row_problems(vector, self._snapshot.cosine) else self.exact(vector, k, among)

    def with_work(
        self,
        vectors: Array,
        k: int,
        threads: int | None,
        among: RowFilter | None = None,
        rule: StoppingRule | None = None,
    ) -> Found:
        """`by_distance`, with the work of each query. A `rule` takes the place of the calibrated one."""
        count = thread_count(threads, len(vectors) * _QUERY_WORK)
        rule = rule or self.rule(k, among and among.count)
        if rule:
            search = partial(self.searcher.search, k=k, rule=rule, mask=among.mask if among else NO_MASK)
        elif held := self._held(among):
            search = partial(self._scan, partial(held.search, k=k), among)
        else:
            return self._scan(partial(self.exact, k=k, among=among), among, vectors)
        parts = run_all(search, [vectors[part] for part in split(len(vectors), count)], count)
        return parts[0] if len(parts) == 1 else Found(*map(np.concatenate, zip(*parts, strict=True)))

    def scanned(self, vectors: Array, k: int) -> Array:
        """(q,) list entries, or vectors in an exact search, that `by_distance` scans for each query."""
        return self.with_work(vectors, k, None).work[:, 1]

    def by_hamming(
        self, vectors: Array, k: int, threads: int | None, among: RowFilter | None = None
    ) -> tuple[Array, Array]:
        """Compare the public codes of all items. Distances are int32 counts of differing bits."""
        distances, places = hamming.top_k(self._codes_of(among), self.encode(vectors), k, threads=threads)
        return distances, self._rows(among)[places]

    def within(
        self, vectors: Array, radius: int, among: RowFilter | None = None
    ) -> list[tuple[Array, Array]]:
        """For each query, the distances and rows of all items whose codes differ in at most `radius` bits."""
        rows, found = self._rows(among), hamming.within(self._codes_of(among), self.encode(vectors), radius)
        return [(distances, rows[places]) for distances, places in found]

    def by_surrogate(self, vectors: Array, k: int, among: RowFilter | None = None) -> tuple[Array, Array]:
        """The ranking of Jin et al.: see `surrogate_search`."""
        return surrogate_search(self._snapshot, self.lists, vectors, k, (among or self._everything).allowed)

    def encode(self, vectors: Array) -> Array:
        """The (q, bytes) uint8 public codes of (q, d) vectors."""
        models = self._snapshot.models
        return models.hasher.encode(models.inputs(vectors))

    @cached_property
    def codes(self) -> Array:
        """The (items, bytes) uint8 public codes of all items, in the order of their rows."""
        return self._snapshot.columns.read("codes")

    @cached_property
    def searcher(self) -> IvfSearcher:
        return IvfSearcher(self._snapshot, self._cache_bytes)

    @property
    def lists(self) -> ListReader:
        return self.searcher.lists

    def _held(self, among: RowFilter | None) -> HeldItems | None:
        among = among or self._everything
        return among.held if _can_hold(self._snapshot, among.count) else None

    def _scan(
        self, search: Callable[[Array], tuple[Array, Array] | None], among: RowFilter | None, vectors: Array
    ) -> Found:
        """An exact search's results, with its work."""
        if not (nearest := search(vectors)):
            raise ValueError("a query has no distance to any item")
        items = (among or self._everything).count
        return Found(*nearest, np.tile([0, items, items], (len(vectors), 1)))

    @cached_property
    def _everything(self) -> RowFilter:
        return RowFilter(self._snapshot, self._snapshot.columns.alive)

    def _rows(self, among: RowFilter | None) -> Array:
        return among.rows if among else self._snapshot.columns.rows

    def _codes_of(self, among: RowFilter | None) -> Array:
        return self.codes[among.allowed[self._snapshot.columns.alive]] if among else self.codes


def _rule(snapshot: Snapshot, k: int, allowed: int | None = None) -> StoppingRule | None:
    """How IVF search stops for k neighbours among so many `allowed` items. None to search exactly."""
    if searches_exactly(snapshot, k, allowed) or (allowed and _can_hold(snapshot, allowed)):
        return None
    share = allowed / snapshot.manifest.items if allowed else 1
    return stopping_rule(snapshot, calibrated(snapshot, k), share)


def _can_hold(snapshot: Snapshot, items: int) -> bool:
    return items <= _HELD_ITEMS and items * snapshot.width <= _HELD_VALUES
