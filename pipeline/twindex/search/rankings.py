"""The ways to rank one version's items for a batch of vectors. Each returns (q, k) distances and rows."""

import math
import os
from functools import cache, cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from twindex import hamming
from twindex.hamming.threads import run_all, split, thread_count
from twindex.numerics import Array
from twindex.search.exact import exact_search
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.probing import Prober
from twindex.search.snapshot import Snapshot
from twindex.store.manifest import Effort
from twindex.store.pages import Pages
from twindex.surrogate.ranking import WEIGHTS, surrogate_scores

_QUERY_WORK = 1 << 21  # one query's share of what keeps a thread busy
_RETRY_GROWTH = 4


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def default_cache_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


class Rankings:
    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot, self._cache_bytes = snapshot, cache_bytes

    def exact(self, vectors: Array, k: int) -> tuple[Array, Array]:
        return exact_search(self._snapshot, vectors, k, self._snapshot.columns.rows)

    def by_distance(self, vectors: Array, k: int, threads: int | None) -> tuple[Array, Array]:
        """Through the table. A query whose lists hold fewer than k items is run again with more probes."""
        effort = self.effort(k)
        return self._probe(vectors, k, effort.probes, effort.shortlist, threads)

    def effort(self, k: int) -> Effort:
        """That of the nearest tuned k above, or else the largest one's, grown in proportion."""
        efforts = self._snapshot.manifest.efforts
        tuned = next((effort for effort in efforts if effort.k >= k), efforts[-1])
        growth = max(1.0, k / tuned.k)
        probes = self._snapshot.settings.table.probed or math.ceil(tuned.probes * growth)
        return Effort(k=k, probes=probes, shortlist=math.ceil(tuned.shortlist * growth))

    def by_hamming(self, vectors: Array, k: int, threads: int | None) -> tuple[Array, Array]:
        distances, places = hamming.top_k(self.codes, self.encode(vectors), k, threads=threads)
        return distances, self._snapshot.columns.rows[places]

    def within(self, vectors: Array, radius: int) -> list[tuple[Array, Array]]:
        """For each query, all items within a Hamming distance."""
        rows = self._snapshot.columns.rows
        found = hamming.within(self.codes, self.encode(vectors), radius)
        return [(distances, rows[places]) for distances, places in found]

    def by_surrogate(self, vectors: Array, k: int) -> tuple[Array, Array]:
        """The paper's way: the items under the query's strongest bits, by 1 minus their weighted score."""
        activations = self._activations(vectors)
        models = self._snapshot.models
        strengths = models.table.network.strengths(models.table.frame.place(models.inputs(vectors))[0])
        orders = np.argsort(-strengths, axis=1, kind="stable")
        probes = self._snapshot.settings.table.probed or len(WEIGHTS)
        distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
        # Queries with the same strongest bits have the same answer.
        answers: dict[bytes, tuple[Array, Array]] = {}
        for query, order in enumerate(orders):
            count = probes
            while len(listed := self.prober.listed(order[:count])) < k:
                count += 1
            name = order[: max(count, len(WEIGHTS))].tobytes()
            if name not in answers:
                slabs = self._snapshot.vector_slabs(listed)
                own = activations[query]
                scores = np.concatenate([surrogate_scores(own, self._activations(slab)) for _, slab in slabs])
                best = np.argsort(-scores, kind="stable")[:k]
                answers[name] = 1 - scores[best].astype(np.float64), listed[best]
            distances[query], rows[query] = answers[name]
        return distances, rows

    def encode(self, vectors: Array) -> Array:
        models = self._snapshot.models
        return models.hasher.encode(models.inputs(vectors))

    @cached_property
    def codes(self) -> Array:
        return self._snapshot.columns.read("codes")

    @cached_property
    def prober(self) -> Prober:
        return Prober(self._snapshot, self._cache_bytes // 4)

    @cached_property
    def pages(self) -> Pages:
        snapshot = self._snapshot
        firsts = snapshot.columns.firsts.tolist()
        return Pages(snapshot.vector_readers, firsts, snapshot.vector_type, self._cache_bytes * 3 // 4)

    def _activations(self, vectors: Array) -> Array:
        models = self._snapshot.models
        return models.table.network.activations(models.table.frame.place(models.inputs(vectors))[0])

    def _probe(
        self, vectors: Array, k: int, probes: int, shortlist: int, threads: int | None
    ) -> tuple[Array, Array]:
        prober, pages = self.prober, self.pages
        if probes >= prober.bits and shortlist >= self._snapshot.manifest.items:
            return self.exact(vectors, k)
        count = thread_count(threads, len(vectors) * _QUERY_WORK)
        # Each thread does its own small products. BLAS threads beside them would only compete.
        with _blas().limit(limits=1, user_api="blas"):
            parts = run_all(
                lambda part: prober.search(vectors[part], k, probes, shortlist, pages),
                split(len(vectors), count),
                count,
            )
        distances, rows = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
        if len(short := np.flatnonzero(rows[:, -1] == NO_ROW)):
            more = probes * _RETRY_GROWTH, shortlist * _RETRY_GROWTH
            distances[short], rows[short] = self._probe(vectors[short], k, *more, threads)
        return distances, rows
