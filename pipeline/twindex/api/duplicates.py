"""Finding the copies in an index."""

import os
from typing import TYPE_CHECKING

from twindex.api.indexes import open as open_index
from twindex.locations import Location
from twindex.progress import Progress

if TYPE_CHECKING:
    from twindex.cluster.base import Client
    from twindex.search.index import Index
    from twindex.stages.duplicates import Group


def duplicates(
    index: "Location | Index",
    threshold: float | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    wait: float | None = None,
    progress: Progress | None = None,
) -> "list[Group]":
    """Groups of identical files and near copies, largest first, each with an item to `keep` and all `keys`.

    Every member is within `threshold` of its keeper: 0.1 by default, and 0 for identical files only. The work
    runs on `workers` new local processes, unless a `scheduler` address or a Dask `client` is given, and gives
    up after `wait` seconds without a worker. Nothing is changed or deleted.
    """
    from twindex.cluster.opening import open_executor
    from twindex.stages.duplicates import find_duplicates

    opened = open_index(index) if isinstance(index, str | os.PathLike) else index
    with open_executor(workers, scheduler, client, progress, wait=wait) as executor, opened.reading():
        return find_duplicates(executor, opened.snapshot, threshold)
