"""Labels: join the rows of a label file to the items."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from twindex.planning.by_name import LABEL_ROWS, label_items
from twindex.sources.labels import LabelRow, no_match_error, read_labels, unmatched_remark
from twindex.stages.build import Build
from twindex.stages.joining import keys_in_groups, partition_by_name
from twindex.stages.partitions import Partitions, total_summary
from twindex.stages.scan import Scan

_SENT_ROWS = 65_536


def join_labels(build: Build, found: Scan, listed: Partitions, groups: set[str]) -> Partitions:
    """The listed items with their labels. The keys in the name `groups` tell the file's columns apart."""
    settings, root, path = build.settings, found.source.root, str(build.settings.labels)
    keys = keys_in_groups(build, "labelling", listed, groups)
    rows = _batches(read_labels(path, root, keys, settings.key_column, settings.label_column))
    return [
        build.executor.submit("labelling-match", label_items, *sides, path, root)
        for sides in partition_by_name(build, "labelling", found, listed, rows, LABEL_ROWS)
    ]


def count_unmatched(build: Build, found: Scan, labelled: Partitions) -> int:
    """Wait for `join_labels`, and tell the user of rows that name no item. Refuses a file without labels."""
    path, total = str(build.settings.labels), total_summary(build.executor, "labelling", labelled)
    example = None if total["labelled"] else min(total["first_items"])[1]
    if total["unmatched"]:
        build.say(
            unmatched_remark(path, total["unmatched"], LabelRow(*min(total["first_unmatched"])), example)
        )
        if example:  # later runs say this again, but without the example, as that item may be erased
            found.remarks.append(f"No item has a label, as no row of {path} names one.")
    elif example:
        raise no_match_error(path, example)
    return int(total["unmatched"])


def _batches(rows: Iterator[LabelRow]) -> Iterator[pa.Table]:
    while batch := list(islice(rows, _SENT_ROWS)):
        yield pa.table(list(zip(*batch, strict=True)), LABEL_ROWS)
