"""Scan: workers list the source, part by part. The items stay with them, and the driver gets counts."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
import pyarrow as pa

from twindex.column_types import ColumnTypes, merged_types, to_records
from twindex.numerics.tasks import Pending
from twindex.planning.tables import LISTED, blanks, concatenated, with_columns, with_summary
from twindex.settings.method import FOLDERS, MethodSettings
from twindex.sources import Source
from twindex.sources.combined import NamedSource, SourceSet
from twindex.sources.exclusion import matches, problem_matches, unused_remark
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

    source: SourceSet
    shared_source: Pending  # a `SharedSource`
    items: int
    excluded: int  # entries that `exclude` has left out
    empty_sources: list[NamedSource]
    refused: list[Problem]  # entries that are named like items but can be none, such as a pipe `x.jpg`
    unreadable: list[Problem]  # could not be listed this time; a key ending in "/" is a whole folder
    remarks: list[str]  # what the user was told, which a run with no change says again
    stamp_sum: int | None  # see `planning.unchanged`; None if some file's stamp cannot be trusted
    skips_repeats: bool  # see `Listing`
    archives: set[str]  # the archive hints that are still of use
    columns: ColumnTypes  # of the metadata
    unmatched_labels: int = 0  # rows of the label file that name no item


def scan(build: Build, source: SourceSet) -> tuple[Scan, Partitions]:
    """List the sources as LISTED tables, without what the settings exclude."""
    executor, exclude = build.executor, build.settings.exclude
    unlisted = SharedSource(source, [_first_files(member.source) for member in source.members])
    drop_first_check = executor.require(unlisted.check_visible)
    by_source = _list_sources(build, unlisted)
    parts = [part for some in by_source for part in some]
    totals = [added_up(summary for summary, _ in some) for some in by_source]
    total = added_up(totals)

    # From here on, workers look for files from all over a source, as its first may be deleted meanwhile.
    visible = SharedSource(source, [_few_of(own["some_files"]) for own in totals])
    drop_first_check()
    executor.require(visible.check_visible)
    remarks = list(dict.fromkeys(total["remarks"]))
    for member, own in zip(source.members, totals, strict=True):
        left_out = sum(map(Counter, own["left_out"]), Counter[str]())
        remarks += left_out_remarks(left_out, own["items"] + own["excluded"], member.source.location)
    remarks += [unused_remark(pattern) for pattern in exclude if pattern not in total["patterns"]]
    found = Scan(
        source,
        executor.share("scan-source", visible),
        total["items"],
        excluded=total["excluded"],
        empty_sources=[
            member
            for member, own in zip(source.members, totals, strict=True)
            if not any(own[name] for name in ("items", "excluded", "refused", "unreadable"))
        ],
        refused=list(map(Problem._make, total["refused"])),
        unreadable=list(map(Problem._make, total["unreadable"])),
        remarks=remarks,
        stamp_sum=None if total["untrusted"] else total["stamp_sum"] % 2**64,
        skips_repeats=bool(total["skips_repeats"]),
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


def _first_files(source: Source) -> list[str]:
    return list(islice(filter(source.has_file, (path for path, _ in source.file_stamps())), _KNOWN_FILES))


def _few_of(values: list[Any]) -> list[Any]:
    return values[:: max(1, len(values) // _KNOWN_FILES)]


def _list_sources(build: Build, unlisted: SharedSource) -> list[list[tuple[dict[str, Any], Pending]]]:
    """For each source, the summaries and tables of its parts, in order.

    Each wave of tasks finds the folders and archives for the next. The sources share their waves.
    """
    executor, settings = build.executor, build.settings
    shared = executor.share("scan-source", unlisted)
    archive_cache = ArchiveHints(build.files, writable=build.writer is not None)
    options = ListingOptions(not settings.labels, archive_cache, settings.allow_zeros)
    sources = [member.source for member in unlisted.source.members]
    parts: list[list[tuple[dict[str, Any], Pending]]] = [[] for _ in sources]
    visited: list[list[Cursor]] = [[] for _ in sources]
    cursors = [source.first_cursors() for source in sources]
    while tasks := [(number, cursor) for number, some in enumerate(cursors) for cursor in some]:
        tables = [
            build.submit_once(f"scan-list{serial}", _list_part, shared, *task, options, settings)
            for serial, task in enumerate(tasks, sum(map(len, visited)))
        ]
        further: dict[int, list[Cursor]] = {}
        wave = summaries(executor, "scan", tables)
        for (number, cursor), summary, table in zip(tasks, wave, tables, strict=True):
            parts[number].append((summary, table))
            visited[number].append(cursor)
            further.setdefault(number, []).extend(summary.pop("further"))
        for number, some in further.items():
            cursors[number] = sources[number].next_cursors(some, visited[number])
    return [sorted(some, key=lambda part: part[0].pop("order")) for some in parts]


def _list_part(
    shared: SharedSource, number: int, cursor: Cursor, options: ListingOptions, settings: MethodSettings
) -> pa.Table:
    """One part's items. All else that the listing says of the part is in the table's summary."""
    member = shared.source.members[number]
    listing = member.renamed(member.source.list_part(cursor, options))
    shared.check_visible([number])  # a disk that has just been unmounted looks like an empty folder
    count = len(listing.keys)
    labels = folder_labels(listing.keys) if settings.labels == FOLDERS else listing.labels
    places = member.source.pack_places(listing.places)
    records, types = to_records(listing.metadata) if listing.metadata else (blanks(count), {})
    columns = {
        "key": listing.keys,
        "label": labels or blanks(count),
        "metadata": records,
        "link": listing.links,
        "stamp": listing.stamps,
        "place": shared.source.with_number(number, places),
        "stream": np.zeros(count, np.uint64) if listing.streams is None else listing.streams,
        "position": np.arange(count),
    }
    table, summary = pa.table(columns, LISTED), {name: getattr(listing, name) for name in _SUMMARY}
    table, summary = _without_excluded(table, summary, settings.exclude)
    return with_summary(
        table,
        **summary,
        items=len(table),
        columns=[types],
        left_out=[listing.left_out],
        skips_repeats=listing.skips_repeats,
        untrusted=not listing.stamps_trusted,
        some_files=list(map(member.source.file_of, _few_of(places))),
    )


def _without_excluded(
    table: pa.Table, summary: dict[str, Any], patterns: tuple[str, ...]
) -> tuple[pa.Table, dict[str, Any]]:
    """The summary also gets the number of `excluded` entries, and the `patterns` that matched some."""
    if not patterns:
        return table, summary | {"excluded": 0, "patterns": []}
    found = [matches(patterns, table["key"].to_pylist())]
    table = table.filter(~found[0].any(axis=0))
    for name in ("refused", "unreadable"):
        found.append(problem_matches(patterns, summary[name]))
        kept = np.flatnonzero(~found[-1].any(axis=0))
        summary = summary | {name: [summary[name][at] for at in kept]}
    every = np.concatenate(found, axis=1)
    used = list(compress(patterns, map(np.any, every)))
    return table, summary | {"excluded": int(every.any(axis=0).sum()), "patterns": used}


def _numbered(parts: list[pa.Table], first: int) -> pa.Table:
    """Consecutive parts as one table, whose first item has that position in the whole source."""
    table = concatenated(parts, LISTED)
    return with_columns(table, position=np.arange(first, first + len(table)))
