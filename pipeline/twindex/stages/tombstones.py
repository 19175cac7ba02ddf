"""Tombstones: mark the rows that leave the old segments, and note what is new of the rows that stay."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.planning.stored import StoredRows
from twindex.planning.tables import Action, with_actions, with_columns
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.partitions import Partitions, shuffle
from twindex.stages.plan import Plan
from twindex.store.columns import first_rows, tombstones
from twindex.store.manifest import RawSegment
from twindex.store.runs import Run
from twindex.store.segments import replace_records
from twindex.store.stamps import add_newer_stamps
from twindex.store.writing import write_group

_LEAVING = (Action.CHANGE, Action.REWRITE, Action.REKEY, Action.REMOVE)
_OLD_ROWS = pa.schema(
    {"action": pa.int8(), "old_row": pa.int64(), "stamp": pa.uint64(), "metadata": pa.large_string()}
)


def update_old_segments(build: Build, plan: Plan, rows: Partitions) -> list[Pending]:
    """Each of the current version's segments, as the next version will have it."""
    executor, segments = build.executor, build.old_segments
    if not segments:
        return []
    tables = [executor.submit("segments-select", _old_rows, table) for table in rows]
    few = plan.counts.rows <= batches.PARTITION_ROWS
    by_segment = partial(_by_segment, first_rows([segment.rows for segment in segments]))
    parts = shuffle(executor, "segments", tables, _OLD_ROWS, by_segment, 1 if few else len(segments))
    job = build.run, plan.stored.shared_rows
    return [
        executor.submit("segments-tombstones", _update, *job, number, parts[0 if few else number])
        for number in range(len(segments))
    ]


def _old_rows(plan: pa.Table) -> pa.Table:
    rows = with_actions(plan.select(_OLD_ROWS.names), (*_LEAVING, Action.RESTAMP, Action.ANNOTATE))
    annotated = rows["action"].to_numpy() == Action.ANNOTATE
    return with_columns(rows, metadata=pc.if_else(annotated, rows["metadata"], ""))


def _by_segment(firsts: Array, table: pa.Table) -> Array:
    rows: Array = table["old_row"].to_numpy()
    return np.searchsorted(firsts, rows, side="right") - 1


def _update(run: Run, stored: StoredRows, number: int, table: pa.Table) -> RawSegment:
    segment, table = stored.segments[number], table.filter(_by_segment(stored.firsts, table) == number)
    table = table.sort_by("old_row")
    rows, actions = table["old_row"].to_numpy() - stored.firsts[number], table["action"].to_numpy()
    leaving, annotated = np.isin(actions, _LEAVING), actions == Action.ANNOTATE
    if not leaving.all():
        add_newer_stamps(run.files, segment, rows[~leaving], table["stamp"].to_numpy()[~leaving])
    if leaving.any():
        deleted = np.union1d(tombstones(run.files, segment), rows[leaving])
        group = write_group(run.files, run.data(f"deleted-{number}"), {"rows": deleted})
        segment = segment.model_copy(update={"deleted": group})
    if annotated.any():
        path, records = run.data(f"metadata-{number}"), table["metadata"].filter(annotated)
        group = replace_records(run.files, path, segment, rows[annotated], records)
        segment = segment.model_copy(update={"metadata": group})
    return segment
