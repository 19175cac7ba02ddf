"""Scan: workers list the source, part by part. The items stay with them, and the driver gets counts."""

import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from twindex.numerics.tasks import Pending
from twindex.planning.tables import (
    LISTED,
    concatenated,
    with_columns,
)
from twindex.settings.method import FOLDERS
from twindex.sources import Source
from twindex.sources.labels import folder_labels
from twindex.sources.left_out import left_out_remarks
from twindex.sources.listing import Cursor, ListingOptions, Problem
from twindex.stages import batches
from twindex.stages.build import Build, SharedSource
from twindex.store.hints import ArchiveHints

_KNOWN_FILES = 16


@dataclass
class Scan:
    """What the source holds."""

    location: str
    source: Pending  # of a `SharedSource`
    tables: list[Pending] = field(default_factory=list)  # LISTED
    items: int = 0
    refused: list[Problem] = field(default_factory=list)  # named like items, but none
    unreadable: list[Problem] = field(default_factory=list)  # for now; a key ending in "/" is a whole folder
    remarks: list[str] = field(default_factory=list)  # on what is left out
    stamp_sum: int | None = 0  # see `unchanged`; None if some file's stamp cannot be trusted
    archives: set[str] = field(default_factory=set)  # the archive hints that are still of use
    unmatched_labels: int = 0  # rows of the label file that name no item


def scan(build: Build, source: Source) -> Scan:
    """List the source. Each wave of tasks finds the folders and archives that the next one lists."""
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
        summaries = executor.gather([executor.submit("scan-summary", _summary, table) for table in tables])
        parts += zip(summaries, tables, strict=True)
        visited += cursors
        cursors = source.next_cursors([each for part in summaries for each in part.pop("further")], visited)
    parts.sort(key=lambda part: part[0]["order"])

    # From here on, workers look for files from all over the source, as its first may be deleted meanwhile.
    known = [path for summary, _ in parts for path in summary["some_files"]]
    visible = SharedSource(source, known[:: max(1, len(known) // _KNOWN_FILES)])
    drop_first_check()
    executor.require(visible.check_visible)
    found = Scan(source.location, executor.share("scan-source", visible))
    waiting: list[Pending] = []
    first = 0
    for number, (summary, table) in enumerate(parts, 1):
        waiting.append(table)
        found.items += summary["items"]
        if found.items - first >= batches.PARTITION_ROWS or number == len(parts):
            found.tables.append(executor.submit("scan-number", _numbered, waiting, first))
            waiting, first = [], found.items
    _add_up(found, [summary for summary, _ in parts], source)
    for remark in found.remarks:
        build.say(remark)
    return found


def _add_up(found: Scan, summaries: list[dict[str, Any]], source: Source) -> None:
    left_out: Counter[str] = Counter()
    for summary in summaries:
        found.refused += [Problem(*problem) for problem in summary["refused"]]
        found.unreadable += [Problem(*problem) for problem in summary["unreadable"]]
        found.remarks += summary["remarks"]
        found.archives.update(summary["cached"])
        left_out.update(summary["left_out"])
    found.remarks = [*dict.fromkeys(found.remarks), *left_out_remarks(left_out, found.items, source.location)]
    trusted = all(summary["stamps_trusted"] for summary in summaries)
    found.stamp_sum = sum(summary["stamp_sum"] for summary in summaries) % 2**64 if trusted else None


def _list_part(shared: SharedSource, cursor: Cursor, options: ListingOptions, by_folder: bool) -> pa.Table:
    """One part's items. All else that the listing says of the part is in the table's metadata, as JSON."""
    listing = shared.source.list_part(cursor, options)
    shared.check_visible()  # a disk that has just been unmounted looks like an empty folder
    count = len(listing.keys)
    labels = folder_labels(listing.keys) if by_folder else listing.labels
    places = shared.source.pack_places(listing.places)
    columns = {
        "key": listing.keys,
        "label": labels or pa.repeat(pa.scalar("", pa.large_string()), count),
        "link": listing.links,
        "stamp": listing.stamps,
        "place": places,
        "stream": np.zeros(count, np.uint64) if listing.streams is None else listing.streams,
        "position": np.arange(count),
    }
    names = "further", "order", "refused", "unreadable", "remarks", "left_out", "cached", "stamp_sum"
    summary = {name: getattr(listing, name) for name in (*names, "stamps_trusted")} | {"items": count}
    summary["some_files"] = list(map(shared.source.file_of, places[:: max(1, count // _KNOWN_FILES)]))
    return pa.table(columns, LISTED.with_metadata({"summary": json.dumps(summary)}))


def _summary(table: pa.Table) -> Any:
    return json.loads(table.schema.metadata[b"summary"])


def _numbered(parts: list[pa.Table], first: int) -> pa.Table:
    """Consecutive parts as one table, whose first item has that position in the whole source."""
    table = concatenated(parts, LISTED)
    return with_columns(table, position=np.arange(first, first + len(table)))
