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
from twindex.store.manifest import Manifest, SearchParameters

if TYPE_CHECKING:
    from twindex.search.ivf import IvfSearcher

_TUNED_KS = (10, 30, 100)  # the recall of the first is reported
_MERGED_AT_ONCE = 64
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
    def searcher(self) -> "IvfSearcher":
        from twindex.search.ivf import IvfSearcher
        from twindex.search.lists import ListReader

        return IvfSearcher(self.snapshot, ListReader(self.snapshot, _CACHE_BYTES))

    @cached_property
    def floors(self) -> tuple[Array, Array]:
        from twindex.search.ground_truth import copy_floors

        return copy_floors(self.snapshot, self.vectors)


def calibrate(workers: Workers, files: Files, draft: Manifest, samples: Samples) -> Manifest:
    """The draft with its recall. If it has no efforts yet, they are tuned first."""
    rows = samples.report if draft.efforts else np.concatenate([samples.report, samples.tuning])
    context = _Context(files, draft, rows, len(samples.report))
    with workers.stage("calibrate"), workers.team("calibrate")(context) as spread:
        step = min(_TRUTH_ROWS, max(8192, -(-draft.items // 2)))
        jobs = [slice(start, start + step) for start in range(0, draft.items, step)]
        truth = None
        for first in range(0, len(jobs), _MERGED_AT_ONCE):
            for more in spread(_nearest, jobs[first : first + _MERGED_AT_ONCE]):
                truth = _merged(truth, more) if truth else more
        assert truth
        # The largest k is the longest task, so it goes first.
        results = spread(
            _settle, [(k, *truth) for k in (_TUNED_KS[:1] if draft.efforts else _TUNED_KS[::-1])]
        )[::-1]
    recall, scanned = results[0][1]
    efforts = draft.efforts or [effort for effort, _ in results]
    return draft.model_copy(update={"efforts": efforts, "recall": recall, "scanned": scanned})


def _nearest(context: _Context, span: slice) -> tuple[Array, Array]:
    from twindex.search.exact import exact_search
    from twindex.search.ground_truth import DEPTH

    snapshot = context.snapshot
    return exact_search(snapshot, context.vectors, DEPTH, snapshot.columns.rows[span], context.floors[1])


def _merged(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    distances, rows = np.hstack([earlier[0], later[0]]), np.hstack([earlier[1], later[1]])
    best = np.argsort(distances, axis=1, kind="stable")[:, : later[0].shape[1]]
    return np.take_along_axis(distances, best, axis=1), np.take_along_axis(rows, best, axis=1)


def _settle(context: _Context, job: tuple[int, Array, Array]) -> tuple[SearchParameters, tuple[float, float]]:
    """The effort for k neighbours, with its recall and share scanned on the report's queries."""
    from twindex.search.calibration import measure, tune
    from twindex.search.ground_truth import CalibrationQueries, family_size

    k, distances, nearest = job
    manifest, searcher, report = context.manifest, context.searcher, slice(context.reported)
    family = family_size(distances[report])

    def sample(part: slice) -> CalibrationQueries:
        relatives = np.column_stack([context.rows[part], nearest[part, :family]])
        return CalibrationQueries(
            context.vectors[part], relatives, nearest[part, family : family + k], context.floors[0][part]
        )

    effort = next((effort for effort in manifest.efforts if effort.k == k), None)
    effort = effort or tune(searcher, sample(slice(context.reported, None)), k)
    return effort, measure(searcher, sample(report), effort)
