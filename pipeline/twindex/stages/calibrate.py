"""Set how hard searches work, and measure their recall, on two separate samples of the items."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from twindex.cluster.workers import Workers
from twindex.numerics import Array
from twindex.search.snapshot import Snapshot
from twindex.stages.sample import Samples
from twindex.store.files import Files
from twindex.store.manifest import Effort, Manifest

if TYPE_CHECKING:
    from twindex.search.probing import Prober
    from twindex.search.tuning import Sample

_REPORTED_K = 10
_TUNED_KS = (_REPORTED_K, 30, 100)
_TRUTH_ROWS = 131_072
_CACHE_BYTES = 512 << 20


@dataclass(frozen=True)
class _Context:
    files: Files
    manifest: Manifest
    rows: Array  # of the report's queries, then of the tuning's
    reported: int

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.files, self.manifest)

    @cached_property
    def vectors(self) -> Array:
        return self.snapshot.vectors(self.rows)

    @cached_property
    def prober(self) -> "Prober":
        from twindex.search.probing import Prober

        return Prober(self.snapshot, _CACHE_BYTES)

    def sample(self, part: slice, neighbours: Array) -> "Sample":
        from twindex.search.tuning import Sample

        return Sample(self.rows[part], self.vectors[part], neighbours[part])


def calibrate(workers: Workers, files: Files, draft: Manifest, samples: Samples) -> Manifest:
    """The draft with its recall. If it has no efforts yet, they are tuned first."""
    rows = samples.report if draft.efforts else np.concatenate([samples.report, samples.tuning])
    context = _Context(files, draft, rows, len(samples.report))
    ks = (_REPORTED_K,) if draft.efforts else _TUNED_KS
    with workers.stage("calibrate"), workers.team("calibrate")(context) as spread:
        k = min(max(ks) + 1, draft.items)
        step = min(_TRUTH_ROWS, max(8192, -(-draft.items // 2)))
        distances: Array = np.empty((len(rows), 0))
        found: Array = np.empty((len(rows), 0), np.int64)
        jobs = [(slice(start, start + step), k) for start in range(0, draft.items, step)]
        for first in range(0, len(jobs), 64):
            for more_distances, more in spread(_nearest, jobs[first : first + 64]):
                distances, found = np.hstack([distances, more_distances]), np.hstack([found, more])
                best = np.argsort(distances, axis=1, kind="stable")[:, :k]
                distances, found = (np.take_along_axis(values, best, axis=1) for values in (distances, found))
        # A query is not its own neighbour. Among many copies of it, it may not even be in its list.
        others = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, : k - 1]
        neighbours = np.take_along_axis(found, others, axis=1)
        results = spread(_settle, [(k, neighbours[:, :k]) for k in ks])
    recall, scanned = results[0][1]
    efforts = draft.efforts or [effort for effort, _ in results]
    return draft.model_copy(update={"efforts": efforts, "recall": recall, "scanned": scanned})


def _nearest(context: _Context, job: tuple[slice, int]) -> tuple[Array, Array]:
    from twindex.search.exact import exact_search

    span, k = job
    return exact_search(context.snapshot, context.vectors, k, context.snapshot.columns.rows[span])


def _settle(context: _Context, job: tuple[int, Array]) -> tuple[Effort, tuple[float, float]]:
    """The effort for k neighbours, with its recall and share scanned on the report's queries."""
    from twindex.search.tuning import measure, tune

    k, neighbours = job
    manifest, prober = context.manifest, context.prober
    effort = next((effort for effort in manifest.efforts if effort.k == k), None)
    effort = effort or tune(
        context.snapshot, prober, context.sample(slice(context.reported, None), neighbours), k
    )
    return effort, measure(
        prober, context.sample(slice(context.reported), neighbours), effort, manifest.items
    )
