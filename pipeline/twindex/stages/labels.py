"""Labels: join the rows of a label file to the items, in partitions that share their file names' stems."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.planning.tables import (
    LISTED,
    text_hashes,
    with_columns,
)
from twindex.sources.labels import (
    LabelRow,
    match_labels,
    name_group,
    no_match_error,
    read_labels,
    unmatched_remark,
)
from twindex.stages.build import Build, LabelFile
from twindex.stages.partitions import load_table, partition_count, save_table, shuffle, split_summaries
from twindex.stages.scan import Scan

_SENT_ROWS = 65_536
_LABEL_ROWS = pa.schema({"line": pa.int64(), "key": pa.large_string(), "label": pa.large_string()})


def join_labels(build: Build, found: Scan, file: LabelFile, root: str) -> Scan:
    """The scan with its items' labels. Keys start at `root`."""
    executor, settings, (path, _, groups) = build.executor, build.settings, file
    probes = [executor.submit("labelling-probe", _keys_in, table, groups) for table in found.tables if groups]
    keys = [key for some in executor.gather(probes) for key in some]
    rows, total = _send_rows(build, read_labels(path, root, keys, settings.key_column, settings.label_column))
    count = partition_count(max(found.items, total))
    results = [
        executor.submit("labelling-match", _match, *sides, path, root)
        for sides in zip(
            shuffle(executor, "labelling", found.tables, LISTED, _by_name, count),
            shuffle(executor, "labelling", rows, _LABEL_ROWS, _by_name, count),
            strict=True,
        )
    ]
    found.tables.clear()  # so that Dask can free them
    tables, summaries = split_summaries(executor, "labelling", results)
    labelled, unmatched, first_unmatched, first_keys = zip(*summaries, strict=True)
    example = min(filter(None, first_keys))[1]
    if any(unmatched):
        first = min(filter(None, first_unmatched))
        build.say(unmatched_remark(path, sum(unmatched), first, None if any(labelled) else example))
        if not any(labelled):  # later runs say this again, but without an example: hints name no item
            found.remarks.append(f"No item has a label, as no row of {path} names one.")
    elif not any(labelled):
        raise no_match_error(path, example)
    return replace(found, tables=tables, unmatched_labels=sum(unmatched))


def _send_rows(build: Build, rows: Iterator[LabelRow]) -> tuple[list[Pending], int]:
    """The rows as tables on the workers, and their number.

    Only the driver need see the label file. It passes the rows on in batches, through the work folder.
    """
    tables, total = [], 0
    while batch := list(islice(rows, _SENT_ROWS)):
        table, name = pa.table(list(zip(*batch, strict=True)), _LABEL_ROWS), f"labelling-from{batch[0].line}"
        if build.writer:
            save_table(build.writer, name, table)
            tables.append(build.executor.submit(name, load_table, build.writer, name))
        else:
            tables.append(build.executor.share(name, table))
        total += len(batch)
    return tables, total


def _by_name(table: pa.Table) -> Array:
    return text_hashes([name_group(key).encode() for key in table["key"].to_pylist()])


def _keys_in(listed: pa.Table, groups: set[str]) -> list[str]:
    return [key for key in listed["key"].to_pylist() if name_group(key) in groups]


def _match(
    listed: pa.Table, rows: pa.Table, path: str, root: str
) -> tuple[pa.Table, tuple[bool, int, LabelRow | None, tuple[int, str] | None]]:
    """The items, and a summary: whether any has a label, the unmatched rows' count and first, an item."""
    listed = listed.sort_by("position")
    keys, columns = listed["key"].to_pylist(), rows.sort_by("line").to_pydict().values()
    labels, unmatched = match_labels(map(LabelRow, *columns), keys, path, root)
    first_item = (listed["position"][0].as_py(), keys[0]) if keys else None
    return with_columns(listed, label=labels), (
        any(labels),
        len(unmatched),
        min(unmatched, default=None),
        first_item,
    )
