"""Labels: join the rows of a label file to the items. `planning.by_name` says how they are partitioned."""

from functools import partial
from itertools import islice

import pyarrow as pa

from twindex.planning.by_name import LABEL_ROWS, any_bare, bare_groups, by_name, label_items
from twindex.planning.tables import LISTED
from twindex.sources.labels import LabelRow, name_group, no_match_error, read_labels, unmatched_remark
from twindex.stages.batches import merge_in_tree
from twindex.stages.build import Build
from twindex.stages.partitions import (
    Partitions,
    load_table,
    partition_count,
    save_table,
    shuffle,
    total_summary,
)
from twindex.stages.scan import Scan

_SENT_ROWS = 65_536


def join_labels(build: Build, found: Scan, listed: Partitions, groups: set[str]) -> Partitions:
    """The listed items with their labels. The keys in the name `groups` tell the file's columns apart."""
    executor, settings, root = build.executor, build.settings, found.source.root
    probes = [executor.submit("labelling-probe", _keys_in, table, groups) for table in listed if groups]
    keys = [key for some in executor.gather(probes) for key in some]
    path = str(settings.labels)
    lines = read_labels(path, root, keys, settings.key_column, settings.label_column)

    # Only the driver need see the label file. It passes the rows on in batches, through the work folder.
    rows, total = [], 0
    while batch := list(islice(lines, _SENT_ROWS)):
        table, name = pa.table(list(zip(*batch, strict=True)), LABEL_ROWS), f"labelling-from{batch[0].line}"
        if build.writer:
            save_table(build.writer, name, table)
            rows.append(executor.submit(name, load_table, build.writer, name))
        else:
            rows.append(executor.share(name, table))
        total += len(batch)

    count = partition_count(max(found.items, total))
    bare = [executor.submit("labelling-bare", bare_groups, table) for table in rows if count > 1]
    by = partial(by_name, merge_in_tree(executor, "labelling-bare", any_bare, bare), root)
    return [
        executor.submit("labelling-match", label_items, *sides, path, root)
        for sides in zip(
            shuffle(executor, "labelling", listed, LISTED, by, count),
            shuffle(executor, "labelling", rows, LABEL_ROWS, by, count),
            strict=True,
        )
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


def _keys_in(listed: pa.Table, groups: set[str]) -> list[str]:
    return [key for key in listed["key"].to_pylist() if name_group(key) in groups]
