"""Fingerprint: hash the items that are new or have new stamps. It costs far less than describing them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.planning.tables import DIFFERENCES, hash_column, with_columns, with_summary
from twindex.sources.listing import Problem
from twindex.stages.build import Build, SharedSource
from twindex.stages.ordering import cut_batches, in_source_order
from twindex.stages.partitions import Partitions, total_summary
from twindex.stages.scan import Scan


def fingerprint(
    build: Build, found: Scan, differences: Partitions, unhashed: int, step: int
) -> tuple[Partitions, list[Problem]]:
    """Fill in the `unhashed` missing hashes, `step` to a task. Also returns the items that cannot be read."""
    executor = build.executor
    known, unknown = (
        [executor.submit("compare-split", _whose_hash_is, table, wanted) for table in differences]
        for wanted in (True, False)
    )
    unknown = in_source_order(executor, "compare", unknown, DIFFERENCES, unhashed, found.items)
    hashed = [
        build.submit_once(f"fingerprint-from{first}", _hash_items, found.shared_source, batch, weight=count)
        for first, count, batch in cut_batches(executor, "compare", unknown, step)
    ]
    return known + hashed, list(
        map(Problem._make, total_summary(executor, "fingerprint", hashed)["problems"])
    )


def _whose_hash_is(table: pa.Table, known: bool) -> pa.Table:
    return table.filter(pc.equal(table["hash"].is_valid(), known))


def _hash_items(shared: SharedSource, items: pa.Table) -> pa.Table:
    """A damaged item gets no hash, so extraction meets it too, and reports it."""
    places = items["place"].to_pylist()
    shared.check_visible(shared.source.numbers_of(places))
    with shared.source.reader() as reader:
        read = reader.hashes(places)
    unreadable = np.zeros(len(items), bool)
    unreadable[list(read.unreadable)] = True
    return with_summary(
        with_columns(items, hash=hash_column(read.columns["hashes"]), unreadable=unreadable),
        problems=[(items["key"][at].as_py(), reason) for at, reason in read.unreadable.items()],
    )
