"""Measuring an index."""

import os
from typing import TYPE_CHECKING

from twindex.api.indexes import open as open_index
from twindex.locations import Location
from twindex.progress import Progress

if TYPE_CHECKING:
    from twindex.evaluation.results import Evaluation
    from twindex.search.index import Index

_CACHE_BYTES = 1 << 30


def evaluate(
    index: "Location | Index", *, html: Location | None = None, progress: Progress | None = None
) -> "Evaluation":
    """Measure the current version of an index, or an open one, with a sample of its items as queries.

    `html` names a file for a page with the same figures and their plots.
    """
    from twindex.evaluation.measuring import measure
    from twindex.reports.evaluation import write_evaluation
    from twindex.reports.target import check_target

    if html is not None:
        check_target(html)
    opened = open_index(index, cache_bytes=_CACHE_BYTES) if isinstance(index, str | os.PathLike) else index
    evaluation = measure(opened, progress or Progress())
    if html is not None:
        write_evaluation(html, evaluation)
    return evaluation
