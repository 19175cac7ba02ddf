"""Scan: workers list the source, part by part. The items stay with them, and the driver gets counts."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from twindex.column_types import ColumnTypes, merged_types, to_records
from twindex.numerics.tasks import Pending
from twindex.planning.tables import LISTED, blanks, concatenated, with_columns, with_summary
from twindex.settings.method import FOLDERS
from twindex.sources import Source
from twindex.sources.labels import folder_labels
from twindex.sources.left_out import left_out_remarks
from twindex.sources.listing import Cursor, ListingOptions, Problem
from twindex.stages import batches
from twindex.stages.build import Build, SharedSource
from twindex.stages.partitions import Partitions, added_up, summaries
from twindex.store.hints import ArchiveHints

_KNOWN_FILES = 16
_SUMMARY = "further", "order", "refused", "unreadable", "remarks", "cached", "stamp_sum"  # of a `Listing`


@dataclass
class Scan:
    """What the driver knows of the source's contents."""

    source: Source
    shared_source: Pending  # a `SharedSource`
    items: int
    refused: list[Problem]  # entries that are named like items but can be none, such as a pipe `x.jpg`
    unreadable: list[Problem]  # could not be listed this time; a key ending in "/" is a whole folder
    remarks: list[str]  # what the user was told, which a run with no change says again
    stamp_sum: int | None  # see `planning.unchanged`; None if some file's stamp cannot be trusted
    archives: set[str]  # the archive hints that are still of use
    columns: ColumnTypes  # of the metadata
    unmatched_labels: int = 0  # rows of the label file that name no item


def scan(build: Build, source: Source) -> tuple[Scan, Partitions]:
    """List the source as LISTED tables. Each wave of tasks finds the folders and archives for the next."""
    executor, labels = build.executor, build.settings.labels
    first_files = filter(source.has_file, (path for path, _ in source.file_stamps()))
    unlisted = SharedSource(source, list(islice(first_files, _KNOWN_FILES)))
    drop_first_check = executor.require(unlisted.check_visible)
    shared = executor.share("scan-source", unlisted)
    archive_cache = ArchiveHints(build.files, writable=build.writer is not None)
    options = ListingOptions(not labels, archive_cache, build.settings.allow_zeros)

    parts: list[tuple[dict[str, Any], Pending]] = []
    visited: list[Cursor] = []
    cursors = source.first_cursors()
    while cursors:
        tables = [
            build.submit_once(f"scan-list{number}", _list_part, shared, cursor, options, labels == FOLDERS)
            for number, cursor in enumerate(cursors, len(visited))
        ]
        wave = summaries(executor, "scan", tables)
        parts += zip(wave, tables, strict=True)
        visited += cursors
        cursors = source.next_cursors([each for part in wave for each in part.pop("further")], visited)
    parts.sort(key=lambda part: part[0].pop("order"))
    total = added_up(summary for summary, _ in parts)

    # From here on, workers look for files from all over the source, as its first may be deleted meanwhile.
    visible = SharedSource(source, total["some_files"][:: max(1, len(total["some_files"]) // _KNOWN_FILES)])
    drop_first_check()
    executor.require(visible.check_visible)
    left_out = sum(map(Counter, total["left_out"]), Counter[str]())
    found = Scan(
        source,
        executor.share("scan-source", visible),
        total["items"],
        refused=list(map(Problem._make, total["refused"])),
        unreadable=list(map(Problem._make, total["unreadable"])),
        remarks=[
            *dict.fromkeys(total["remarks"]),
            *left_out_remarks(left_out, total["items"], source.location),
        ],
        stamp_sum=None if total["untrusted"] else total["stamp_sum"] % 2**64,
        archives=set(total["cached"]),
        columns=merged_types(total["columns"]),
    )
    for remark in found.remarks:
        build.say(remark)

    partitions, waiting, first, stop = [], [], 0, 0
    for number, (summary, table) in enumerate(parts, 1):
        waiting.append(table)
        stop += summary["items"]
        if stop - first >= batches.PARTITION_ROWS or number == len(parts):
            partitions.append(executor.submit("scan-number", _numbered, waiting, first))
            waiting, first = [], stop
    return found, partitions


def _list_part(shared: SharedSource, cursor: Cursor, options: ListingOptions, by_folder: bool) -> pa.Table:
    """One part's items. All else that the listing says of the part is in the table's summary."""
    listing = shared.source.list_part(cursor, options)
    shared.check_visible()  # a disk that has just been unmounted looks like an empty folder
    count = len(listing.keys)
    labels = folder_labels(listing.keys) if by_folder else listing.labels
    places = shared.source.pack_places(listing.places)
    records, types = to_records(listing.metadata) if listing.metadata else (blanks(count), {})
    columns = {
        "key": listing.keys,
        "label": labels or blanks(count),
        "metadata": records,
        "link": listing.links,
        "stamp": listing.stamps,
        "place": places,
        "stream": np.zeros(count, np.uint64) if listing.streams is None else listing.streams,
        "position": np.arange(count),
    }
    return with_summary(
        pa.table(columns, LISTED),
        **{name: getattr(listing, name) for name in _SUMMARY},
        items=count,
        columns=[types],
        left_out=[listing.left_out],
        untrusted=not listing.stamps_trusted,
        some_files=list(map(shared.source.file_of, places[:: max(1, count // _KNOWN_FILES)])),
    )


def _numbered(parts: list[pa.Table], first: int) -> pa.Table:
    """Consecutive parts as one table, whose first item has that position in the whole source."""
    table = concatenated(parts, LISTED)
    return with_columns(table, position=np.arange(first, first + len(table)))
