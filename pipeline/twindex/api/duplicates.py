"""Finding the copies in an index, or of its items in another source."""

import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from twindex.api.indexes import open as open_index
from twindex.errors import InputError
from twindex.limits import MAX_PICTURE_THRESHOLD
from twindex.locations import Location
from twindex.progress import Progress

if TYPE_CHECKING:
    from twindex.cluster.base import Client
    from twindex.deduplication.results import Copy, Group
    from twindex.search.index import Index


class DuplicatesOptions(TypedDict, total=False):
    edited: bool
    prefer: str | Iterable[str]
    workers: int | None
    scheduler: str | None
    client: "Client | None"
    wait: float | None
    progress: Progress | None


@overload
def duplicates(
    index: "Location | Index",
    threshold: float | None = None,
    *,
    other: None = None,
    **options: Unpack[DuplicatesOptions],
) -> "list[Group]": ...
@overload
def duplicates(
    index: "Location | Index",
    threshold: float | None = None,
    *,
    other: Location,
    **options: Unpack[DuplicatesOptions],
) -> "list[Copy]": ...
def duplicates(
    index: "Location | Index",
    threshold: float | None = None,
    *,
    other: Location | None = None,
    edited: bool = False,
    prefer: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    wait: float | None = None,
    progress: Progress | None = None,
) -> "list[Group] | list[Copy]":
    """Groups of identical files and near copies, largest first, each with an item to `keep` and all `keys`.

    A near copy holds nothing that its keeper lacks. `edited` adds pictures that align with a keeper but
    differ from it. `prefer` are patterns of keys to keep among equals, and never to drop in favour of others.
    With `other`, a source, the result is instead each of its items that has a copy in the index.

    For pictures, `threshold` is 0.1 by default, and 0 finds identical files only. For supplied features it is
    a distance in the index's metric, and without it only identical rows count.

    The work runs on `workers` new local processes, unless a `scheduler` address or a Dask `client` is given,
    and gives up after `wait` seconds without a worker. Nothing is changed or deleted.
    """
    from twindex.cluster.opening import open_executor
    from twindex.deduplication.groups import find_groups
    from twindex.deduplication.other import find_copies
    from twindex.deduplication.results import Request
    from twindex.sources import SourceOptions, open_source

    opened = open_index(index) if isinstance(index, str | os.PathLike) else index
    patterns = (prefer,) if isinstance(prefer, str) else tuple(prefer)
    request = Request(_checked_threshold(threshold, opened), edited, patterns)
    if (
        opened.snapshot.settings.metric == "ip"
        and not opened.snapshot.manifest.descriptor
        and (threshold or other)
    ):
        raise InputError(
            "an inner product does not tell which rows are near each other, so this index can only list its "
            "own identical rows. For a threshold or another source, index the rows with --metric l2 or cosine"
        )
    with open_executor(workers, scheduler, client, progress, wait=wait) as executor, opened.reading():
        if other is None:
            return find_groups(executor, opened, request)
        source = open_source(other, SourceOptions.for_queries(opened.snapshot.settings))
        return find_copies(executor, opened, source, request)


def _checked_threshold(threshold: float | None, index: "Index") -> float:
    from twindex.copies.verdicts import NEAR

    pictures = bool(index.snapshot.manifest.descriptor)
    if threshold is None:
        return NEAR if pictures else 0.0
    if isinstance(threshold, str | os.PathLike):
        raise InputError(f"the threshold must be a number; to check another source, pass other={threshold!r}")
    if pictures and not 0 <= threshold <= MAX_PICTURE_THRESHOLD:
        raise InputError(
            f"the threshold is {threshold:g}, but must be from 0 (identical files only) to "
            f"{MAX_PICTURE_THRESHOLD} for pictures. Leave it out for the default, {NEAR}"
        )
    if not 0 <= threshold < math.inf:
        raise InputError(f"the threshold is {threshold:g}, but must be a distance of 0 or more")
    return float(threshold)
