"""Extract: write the new segments. Each task describes or copies a batch of items, and stores them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from twindex.cluster.routing import Routing
from twindex.descriptors.neural import Neural
from twindex.errors import DamageError, StoreError
from twindex.images import decode
from twindex.images.isolation import IsolatedDecoder
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.numerics.tasks import Pending
from twindex.planning.stored import StoredRows
from twindex.planning.tables import NO_ROW, PLAN, WRITES_A_ROW, Action, hash_column, with_actions
from twindex.sources.listing import UNKNOWN_STAMP, Problem
from twindex.sources.readers import Decoder, ItemBatch, ItemReader
from twindex.stages.build import Build, SharedSource
from twindex.stages.describer import Describer
from twindex.stages.gpu import read_with_gpu, say_which_gpu
from twindex.stages.ordering import cut_batches, in_source_order
from twindex.stages.partitions import Partitions, added_up
from twindex.stages.plan import Plan
from twindex.store import manifest
from twindex.store.leftovers import ShardReceipt, find_receipt, write_receipt
from twindex.store.manifest import Changes, RawSegment
from twindex.store.records import TEXT, FileSums, StoredArray
from twindex.store.runs import Run
from twindex.store.segments import plan_records, seal_segment
from twindex.store.writing import Values, write_group, write_or_keep_shard, write_shards
from twindex.version import VERSION

_NAMING_ARRAYS = {"keys": ((), TEXT), "labels": ((), TEXT), "stamps": ((), "uint64"), "links": ((), "bool")}


@dataclass(frozen=True)
class Extracted:
    """What became of the plan's rows."""

    changes: Changes
    problems: list[Problem] = field(default_factory=list)  # items that were skipped, or could not be read
    unreadable: int = 0
    items: int = 0  # that were described, or read from a feature file
    lost: list[str] = field(default_factory=list)  # skipped items that were in the index


@dataclass(frozen=True)
class _Target:
    """Where the new rows go: row r is in segment r // segment_rows."""

    run: Run
    describer: Describer
    cosine: bool
    rows: int
    segment_rows: int
    shard_rows: int
    uses_gpus: bool
    has_metadata: bool

    def path(self, segment: int) -> str:
        return self.run.data(f"items-{segment}" if segment else "items")

    def arrays(self, segment: int) -> dict[str, StoredArray]:
        rows = min(self.segment_rows, self.rows - segment * self.segment_rows)
        return {
            name: StoredArray.plan(f"{self.path(segment)}/{name}", (rows, *shape), dtype, self.shard_rows)
            for name, (shape, dtype) in (_NAMING_ARRAYS | self.describer.arrays).items()
        } | (plan_records(self.path(segment), rows, self.shard_rows) if self.has_metadata else {})


def select_new_rows(build: Build, plan: Plan, rows: Partitions) -> Partitions:
    """Those of the PLAN's rows that are to be written, in the source's order."""
    if not plan.counts.new_rows:
        return []
    wanted = [build.executor.submit("plan-new", with_actions, table, WRITES_A_ROW) for table in rows]
    return in_source_order(build.executor, "plan", wanted, PLAN, plan.counts.new_rows, plan.found.items)


def extract(build: Build, plan: Plan, new_rows: Partitions) -> tuple[list[Pending], Extracted]:
    """Write the result of `select_new_rows`. Returns each new `RawSegment`, and what became of the rows."""
    executor, describer, rows = build.executor, plan.describer, plan.counts.new_rows
    # A renamed item counts as removed, until a shard's receipt says that its new key is stored.
    removals = Extracted(Changes(removed=plan.counts.removed + plan.counts.renamed))
    if not rows:
        return [], removals
    segment_rows, cosine = manifest.MAX_SEGMENT_ROWS, build.settings.metric == "cosine"
    step = min(describer.batch_rows(rows), segment_rows)
    batches = cut_batches(executor, "plan", new_rows, step)
    routing = Routing(executor, isinstance(describer.descriptor, Neural) and plan.counts.to_extract > 0)
    options = routing.uses_gpus, bool(plan.columns)
    target = executor.share(
        "plan-target", _Target(build.run, describer, cosine, rows, segment_rows, step, *options)
    )

    receipts: list[list[Pending]] = [[] for _ in range(0, rows, segment_rows)]  # by segment
    with executor.stage("extract", rows), routing:
        for first, count, batch in batches:
            job = target, plan.found.shared_source, plan.stored.shared_rows, batch, first
            task = routing.submit("extract", _extract, *job, weight=count)
            for segment in range(first // segment_rows, (first + count - 1) // segment_rows + 1):
                receipts[segment].append(task)
        segments = [executor.submit("segments-seal", _seal, target, *each) for each in enumerate(receipts)]
        counts = [executor.submit("segments-count", _total, *each) for each in enumerate(receipts)]
        if routing.uses_gpus:
            say_which_gpu(build)
        return segments, Extracted(**added_up(map(vars, [removals, *executor.gather(counts)])))


def _extract(
    target: _Target, shared: SharedSource, stored: StoredRows, items: pa.Table, first: int
) -> list[tuple[int, ShardReceipt]]:
    """Store the plan's `items` as the new rows from `first` on. Returns each shard's segment and receipt."""
    run, receipts = target.run, []
    run.check_visible()
    # If this task has run before, it may have crashed its worker, so a child process now does the decoding.
    again = not run.files.create(run.work(f"started-{first}"), b"")
    with IsolatedDecoder() as isolated, shared.source.reader() as reader:
        decoder = partial(isolated.decode if again else decode, side=target.describer.side)
        read = partial(_read_source, shared, reader, decoder, target)
        for start in range(0, len(items), target.shard_rows):
            segment, row = divmod(first + start, target.segment_rows)
            shard = row // target.shard_rows
            receipt = find_receipt(run, segment, shard) if again else None
            if receipt is None:
                batch = items.slice(start, target.shard_rows)
                receipt = _write_shard(target, read, stored, batch, segment, shard)
                write_receipt(run, segment, shard, receipt)
            receipts.append((segment, receipt))
    return receipts


def _read_source(
    shared: SharedSource, reader: ItemReader, decoder: Decoder, target: _Target, places: list[bytes]
) -> ItemBatch:
    shared.check_visible(shared.source.numbers_of(places))
    if target.uses_gpus:
        return read_with_gpu(reader, places, decoder, target.describer)
    return reader.features(places, decoder, target.describer.describe)


def _write_shard(
    target: _Target,
    read_source: Callable[[list[bytes]], ItemBatch],
    stored: StoredRows,
    items: pa.Table,
    segment: int,
    shard: int,
) -> ShardReceipt:
    """Write one shard of every array. A skipped item keeps its row, of zeros, so that no other row shifts."""
    columns = {
        name: np.zeros((len(items), *shape), kind) for name, (shape, kind) in target.describer.arrays.items()
    }
    copy_from, old_row = items["copy_from"].to_numpy(), items["old_row"].to_numpy()
    copied = (copy_from != NO_ROW) & (copy_from < stored.first_unfinished)
    _copy(stored, columns, copy_from, copied)
    with suppress(DamageError):  # what an unfinished run left may have been damaged or collected since
        _copy(stored, columns, copy_from, copy_from >= stored.first_unfinished)
        copied = copy_from != NO_ROW
    if not hash_column(columns["hashes"][copied]).equals(items["hash"].filter(copied).combine_chunks()):
        raise StoreError(f"rows of {stored.files.location} differ from the plan; run `twindex verify`")

    skipped: dict[int, str] = {}
    unreadable: dict[int, str] = {}
    if len(fresh := np.flatnonzero(~copied)):
        read = read_source(items["place"].take(fresh).to_pylist())
        for name, values in read.columns.items():
            columns[name][fresh] = values
        skipped = {int(fresh[at]): reason for at, reason in read.skipped.items()}
        unreadable = {int(fresh[at]): reason for at, reason in read.unreadable.items()}

    # An item that cannot be read now keeps its old content, with a stamp that makes the next run try again.
    failed = np.isin(np.arange(len(items)), list(unreadable))
    keeps_old = failed & (old_row != NO_ROW) & stored.reusable
    _copy(stored, columns, old_row, keeps_old)
    skipped |= {row: reason for row, reason in unreadable.items() if not keeps_old[row]}
    skipped = row_problems(columns["features"], target.cosine) | skipped
    is_skipped = np.isin(np.arange(len(items)), list(skipped))
    for values in columns.values():
        values[is_skipped] = 0

    keys, arrays = items["key"].to_pylist(), target.arrays(segment)
    naming = {
        "keys": keys,
        "labels": items["label"].to_pylist(),
        "records": items["metadata"].to_numpy(),
        "stamps": np.where(failed, np.uint64(UNKNOWN_STAMP), items["stamp"].to_numpy()),
        "links": items["link"].to_numpy(),
    }
    actions = items["action"].to_numpy()
    done = np.bincount(actions[~is_skipped & ~failed], minlength=len(Action)).tolist()
    return ShardReceipt(
        twindex=VERSION,
        feature_kind=target.describer.kind,
        arrays=arrays,
        sums=_write_arrays(target, arrays, shard, naming | columns),
        skipped=(shard * target.shard_rows + np.flatnonzero(is_skipped)).tolist(),
        problems={keys[row]: reason for row, reason in (unreadable | skipped).items()},
        unreadable=len(unreadable),
        extracted=int((~copied & ~is_skipped & ~failed).sum()),
        changes=Changes(
            added=done[Action.ADD],
            changed=done[Action.CHANGE],
            renamed=done[Action.RENAME] + done[Action.REKEY],
            removed=int((is_skipped & (old_row != NO_ROW)).sum()) - done[Action.RENAME],
        ),
        lost=tuple(keys[row] for row in sorted(skipped) if actions[row] != Action.ADD),
    )


def _write_arrays(
    target: _Target, arrays: dict[str, StoredArray], shard: int, columns: Mapping[str, Values]
) -> FileSums:
    """A task that runs again must make the same bytes, except for a descriptor's features.

    Their rounding varies on a GPU, and between types of CPU. They are written last. So if an earlier attempt
    left some, it had also written the other arrays, which have just proved equal to ours: its features are
    those of the same contents, and they stay.
    """
    files = target.run.files
    if not target.describer.descriptor:
        return write_shards(files, arrays, shard, columns)
    sums = write_shards(files, {name: arrays[name] for name in arrays if name != "features"}, shard, columns)
    return sums | write_or_keep_shard(files, arrays["features"], shard, columns["features"])


def _copy(stored: StoredRows, columns: dict[str, Array], rows: Array, wanted: Array) -> None:
    """Fill the `wanted` rows of the columns from those stored `rows`. Every chunk that is read is checked."""
    if wanted.any():
        for name, values in columns.items():
            values[wanted] = stored.take(name, rows[wanted])


def _seal(target: _Target, segment: int, results: list[list[tuple[int, ShardReceipt]]]) -> RawSegment:
    run, receipts = target.run, _receipts_of(segment, results)
    skipped = np.array([row for receipt in receipts for row in receipt.skipped], np.int64)
    sums = [receipt.sums for receipt in receipts]
    sealed = seal_segment(run.files, target.path(segment), target.arrays(segment), sums)
    if not len(skipped):
        return sealed
    deleted = write_group(run.files, run.data(f"skipped-{segment}"), {"rows": skipped})
    return sealed.model_copy(update={"deleted": deleted})


def _total(segment: int, results: list[list[tuple[int, ShardReceipt]]]) -> Extracted:
    receipts = _receipts_of(segment, results)
    return Extracted(
        sum((receipt.changes for receipt in receipts), Changes()),
        [Problem(*problem) for receipt in receipts for problem in receipt.problems.items()],
        sum(receipt.unreadable for receipt in receipts),
        sum(receipt.extracted for receipt in receipts),
        [key for receipt in receipts for key in receipt.lost],
    )


def _receipts_of(segment: int, results: list[list[tuple[int, ShardReceipt]]]) -> list[ShardReceipt]:
    return [receipt for result in results for number, receipt in result if number == segment]
