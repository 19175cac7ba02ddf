"""Bringing the rows of a label or metadata file to the items that they may name. See `planning.by_name`."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from twindex.numerics.tasks import Pending
from twindex.planning.by_name import any_bare, bare_groups, by_name
from twindex.planning.tables import LISTED
from twindex.sources.names import name_group
from twindex.stages.batches import merge_in_tree
from twindex.stages.build import Build
from twindex.stages.partitions import Partitions, load_table, partition_count, save_table, shuffle
from twindex.stages.scan import Scan


def keys_in_groups(build: Build, stage: str, listed: Partitions, groups: set[str]) -> list[str]:
    """Fetch the listed keys that are in those name groups."""
    probes = [build.executor.submit(f"{stage}-probe", _keys_in, table, groups) for table in listed if groups]
    return [key for some in build.executor.gather(probes) for key in some]


def partition_by_name(
    build: Build, stage: str, found: Scan, listed: Partitions, batches: Iterable[pa.Table], schema: pa.Schema
) -> list[tuple[Pending, Pending]]:
    """Pairs of some listed items and all the rows that may name them. A row's name is its `key`.

    Only the driver need see the file. It passes each batch of rows on through the work folder.
    """
    executor, rows, total = build.executor, [], 0
    for table in batches:
        name = f"{stage}-from{total}"
        if build.writer:
            save_table(build.writer, name, table)
            rows.append(executor.submit(name, load_table, build.writer, name))
        else:
            rows.append(executor.share(name, table))
        total += len(table)

    count = partition_count(max(found.items, total))
    bare = [executor.submit(f"{stage}-bare", bare_groups, table) for table in rows if count > 1]
    by = partial(by_name, merge_in_tree(executor, f"{stage}-bare", any_bare, bare), found.source.root)
    items = shuffle(executor, stage, listed, LISTED, by, count)
    return list(zip(items, shuffle(executor, stage, rows, schema, by, count), strict=True))


def _keys_in(listed: pa.Table, groups: set[str]) -> list[str]:
    return [key for key in listed["key"].to_pylist() if name_group(key) in groups]
