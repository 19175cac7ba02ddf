"""The ways to rank one version's items for a batch of vectors."""

import math
import os
from functools import cached_property

import numpy as np

from twindex import hamming
from twindex.hamming.threads import run_all, split, thread_count
from twindex.numerics import Array
from twindex.numerics.blas import one_blas_thread
from twindex.search.adaptive import AdaptiveSearcher, worth_probing
from twindex.search.exact import exact_search
from twindex.search.ivf import IvfSearcher
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.lists import ListReader
from twindex.search.snapshot import Snapshot
from twindex.search.surrogate import surrogate_search
from twindex.search.text import text_search
from twindex.store.manifest import SearchParameters
from twindex.store.pages import Pages

_QUERY_WORK = 1 << 21  # one query's share of what keeps a thread busy
_RETRY_GROWTH = 4


def default_cache_bytes() -> int:
    """Half of the machine's memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


class Rankings:
    """Holds the caches that searches share: a quarter of `cache_bytes` for lists, the rest for vectors.

    The methods take (q, d) vectors and return (q, k) distances and rows, nearest first. k is at most the
    number of items searched. `among`, where it is given, narrows the search to those ascending rows.
    """

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot, self._cache_bytes = snapshot, cache_bytes

    def exact(self, vectors: Array, k: int, among: Array | None = None) -> tuple[Array, Array]:
        """Measure the distance to every item."""
        return exact_search(self._snapshot, vectors, k, self._rows(among))

    def by_distance(self, vectors: Array, k: int, threads: int | None) -> tuple[Array, Array]:
        """IVF search with the calibrated parameters. `threads` None suits the threads to the batch."""
        return self.with_parameters(vectors, self.parameters(k), threads)[:2]

    def for_text(self, vectors: Array, k: int, among: Array | None = None) -> tuple[Array, Array, Array]:
        """For the vectors of phrases: see `search.adaptive`. Those that it gives up on share one exact scan.

        Also returns each query's work, (q, 2): the list entries that it scanned and the vectors it measured.
        """
        distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
        work, left, among = (
            np.zeros((len(vectors), 2), np.int64),
            np.ones(len(vectors), bool),
            self._rows(among),
        )
        if worth_probing(k, len(among)):
            allowed = self._mask(among)
            for at, vector in enumerate(vectors):
                outcome = self._adaptive.search(vector, k, allowed, self.scan_for_text)
                work[at] = outcome.scanned, outcome.reranked
                if outcome.nearest:
                    (distances[at], rows[at]), left[at] = outcome.nearest, False
        if left.any():
            distances[left], rows[left] = self.scan_for_text(vectors[left], k, among)
            work[left, 1] += len(among)
        return distances, rows, work

    def scan_for_text(self, vectors: Array, k: int, among: Array | None = None) -> tuple[Array, Array]:
        """Exact, for the vectors of phrases: see `search.text`. The items' are cached only if all fit."""
        snapshot = self._snapshot
        size = sum(np.prod(reader.array.shape) for reader in snapshot.vector_readers)
        fits = size * np.dtype(snapshot.vector_type).itemsize <= self._cache_bytes * 2 // 3
        return text_search(snapshot, self.pages if fits else None, vectors, k, self._rows(among))

    def scanned(self, vectors: Array, k: int) -> Array:
        """(q,) list entries that `by_distance` scans for each query."""
        return self.with_parameters(vectors, self.parameters(k), None)[2]

    def parameters(self, k: int) -> SearchParameters:
        """The parameters of the smallest calibrated k that is at least `k`.

        Beyond the largest calibrated k, the probes and the shortlist grow in proportion to k.
        """
        calibrated = self._snapshot.manifest.efforts
        tuned = next((each for each in calibrated if each.k >= k), calibrated[-1])
        growth = max(1.0, k / tuned.k)
        probes = self._snapshot.settings.table.probed or math.ceil(tuned.probes * growth)
        return SearchParameters(k=k, probes=probes, shortlist=math.ceil(tuned.shortlist * growth))

    def by_hamming(
        self, vectors: Array, k: int, threads: int | None, among: Array | None = None
    ) -> tuple[Array, Array]:
        """Compare the public codes of all items. Distances are int32 counts of differing bits."""
        distances, places = hamming.top_k(self._codes_of(among), self.encode(vectors), k, threads=threads)
        return distances, self._rows(among)[places]

    def within(self, vectors: Array, radius: int, among: Array | None = None) -> list[tuple[Array, Array]]:
        """For each query, the distances and rows of all items whose codes differ in at most `radius` bits."""
        rows, found = self._rows(among), hamming.within(self._codes_of(among), self.encode(vectors), radius)
        return [(distances, rows[places]) for distances, places in found]

    def by_surrogate(self, vectors: Array, k: int, among: Array | None = None) -> tuple[Array, Array]:
        """The ranking of Jin et al.: see `surrogate_search`."""
        return surrogate_search(self._snapshot, self.lists, vectors, k, self._mask(among))

    def encode(self, vectors: Array) -> Array:
        """The (q, bytes) uint8 public codes of (q, d) vectors."""
        models = self._snapshot.models
        return models.hasher.encode(models.inputs(vectors))

    @cached_property
    def codes(self) -> Array:
        """The (items, bytes) uint8 public codes of all items, in the order of their rows."""
        return self._snapshot.columns.read("codes")

    @cached_property
    def lists(self) -> ListReader:
        return ListReader(self._snapshot, self._cache_bytes // 4)

    @cached_property
    def searcher(self) -> IvfSearcher:
        return IvfSearcher(self._snapshot, self.lists)

    @cached_property
    def pages(self) -> Pages:
        """The cache of the items' vectors, which re-ranking reads."""
        snapshot = self._snapshot
        firsts = snapshot.columns.firsts.tolist()
        return Pages(snapshot.vector_readers, firsts, snapshot.vector_type, self._cache_bytes * 3 // 4)

    def with_parameters(
        self, vectors: Array, parameters: SearchParameters, threads: int | None
    ) -> tuple[Array, Array, Array]:
        """IVF search for `parameters.k` neighbours. Returns distances, rows and the (q,) entries scanned.

        A query whose lists hold fewer than k items is run again with more probes.
        """
        searcher, pages, items = self.searcher, self.pages, self._snapshot.manifest.items
        if parameters.probes >= self.lists.count and parameters.shortlist >= items:
            return *self.exact(vectors, parameters.k), np.full(len(vectors), items)
        count = thread_count(threads, len(vectors) * _QUERY_WORK)
        # Each thread does its own small products. BLAS threads beside them would only compete.
        with one_blas_thread():
            parts = run_all(
                lambda part: searcher.search(vectors[part], parameters, pages),
                split(len(vectors), count),
                count,
            )
        distances, rows, scanned = (np.concatenate(field) for field in zip(*parts, strict=True))
        if len(short := np.flatnonzero(rows[:, -1] == NO_ROW)):
            more = SearchParameters(
                k=parameters.k,
                probes=parameters.probes * _RETRY_GROWTH,
                shortlist=parameters.shortlist * _RETRY_GROWTH,
            )
            distances[short], rows[short], scanned[short] = self.with_parameters(
                vectors[short], more, threads
            )
        return distances, rows, scanned

    @cached_property
    def _adaptive(self) -> AdaptiveSearcher:
        return AdaptiveSearcher(self.searcher, self.pages.view)

    def _rows(self, among: Array | None) -> Array:
        return self._snapshot.columns.rows if among is None else among

    def _mask(self, among: Array | None) -> Array:
        allowed = np.zeros(self._snapshot.columns.end, bool)
        allowed[self._rows(among)] = True
        return allowed

    def _codes_of(self, among: Array | None) -> Array:
        return (
            self.codes if among is None else self.codes[np.searchsorted(self._snapshot.columns.rows, among)]
        )
