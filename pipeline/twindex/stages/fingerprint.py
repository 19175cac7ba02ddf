"""Fingerprint: hash the items that are new or have new stamps. It costs far less than describing them."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.planning.tables import (
    DIFFERENCES,
    hash_column,
    with_columns,
)
from twindex.sources.listing import Problem
from twindex.stages.build import Build, SharedSource
from twindex.stages.compare import Comparison
from twindex.stages.describer import Describer
from twindex.stages.ordering import in_source_order
from twindex.stages.scan import Scan


def fingerprint(build: Build, found: Scan, comparison: Comparison, describer: Describer) -> Comparison:
    """The comparison with its hashes filled in. In a first build, extraction takes them instead."""
    executor, rows = build.executor, comparison.counts.unhashed
    if not (rows and comparison.needs_hashes):
        return comparison
    known, unknown = (
        [executor.submit("compare-split", _whose_hash_is, table, wanted) for table in comparison.tables]
        for wanted in (True, False)
    )
    ordered = in_source_order(executor, "compare", unknown, DIFFERENCES, rows, found.items)
    hashed = [
        build.submit_once(f"fingerprint-from{first}", _hash_items, found.source, batch, weight=count)
        for first, count, batch in ordered.batches(describer.batch_rows(rows))
    ]
    problems = executor.gather(
        [executor.submit("fingerprint-problems", _problems, table) for table in hashed]
    )
    return replace(comparison, tables=known + hashed, unreadable=[each for some in problems for each in some])


def _whose_hash_is(table: pa.Table, known: bool) -> pa.Table:
    return table.filter(pc.equal(table["hash"].is_valid(), known))


def _hash_items(shared: SharedSource, items: pa.Table) -> pa.Table:
    """A damaged item gets no hash, so extraction meets it too, and reports it."""
    shared.check_visible()
    with shared.source.reader() as reader:
        read = reader.hashes(items["place"].to_pylist())
    unreadable = np.zeros(len(items), bool)
    unreadable[list(read.unreadable)] = True
    problems = [(items["key"][at].as_py(), reason) for at, reason in read.unreadable.items()]
    items = with_columns(items, hash=hash_column(read.columns["hashes"]), unreadable=unreadable)
    return items.replace_schema_metadata({"problems": json.dumps(problems)})


def _problems(table: pa.Table) -> list[Problem]:
    return [Problem(*problem) for problem in json.loads(table.schema.metadata[b"problems"])]
