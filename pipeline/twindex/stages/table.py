"""Build a segment's posting lists: each task gathers the spilled entries of one range of table bits."""

from dataclasses import dataclass

import numpy as np

from twindex.cluster.workers import Workers
from twindex.numerics import Array
from twindex.stages.batches import rows_of
from twindex.stages.encode import Encoding, Spill
from twindex.store.reading import Reader
from twindex.store.records import FileSum, Layout, StoredArray
from twindex.store.runs import Run
from twindex.store.writing import stored, write_array, write_shard
from twindex.surrogate.lists import FIELDS, LANES, LIST, lay_out, list_starts


@dataclass(frozen=True)
class _Context:
    run: Run
    layout: Layout
    starts: Array
    spills: list[Spill]


def build_table(workers: Workers, run: Run, name: str, encoding: Encoding) -> dict[str, StoredArray]:
    starts = list_starts(encoding.counts)
    blocks = int(starts[-1])
    step = rows_of(blocks, FIELDS * LANES * 4, least=16)
    layout = Layout.plan(run.data(f"{name}/lists"), (blocks, FIELDS, LANES), "uint32", step)
    context = _Context(run, layout, starts, encoding.spills)
    sums: dict[int, FileSum] = {}
    with workers.stage("table", layout.shard_count) as advance:
        for shard, written in enumerate(workers.map("table", _gather, context, range(layout.shard_count))):
            sums[shard] = written
            advance(1)
    return {
        "lists": stored(layout, sums),
        "list_starts": write_array(run.files, run.data(f"{name}/list_starts"), starts),
    }


def _gather(context: _Context, shard: int) -> FileSum:
    run, span = context.run, context.layout.shard_span(shard)
    run.check_visible()
    low, high = np.searchsorted(context.starts, [span.start, span.stop - 1], side="right") - 1
    parts = []
    for spill in context.spills:
        first = max(0, int(np.searchsorted(spill.first_bits, low)) - 1)
        end = int(np.searchsorted(spill.first_bits, high, side="right"))
        step = spill.entries.chunk_rows
        entries = Reader(run.files, spill.entries).read(slice(first * step, end * step))
        parts.append(entries[(entries[:, LIST] >= low) & (entries[:, LIST] <= high)])
    entries = np.concatenate(parts)
    entries = entries[np.argsort(entries[:, LIST], kind="stable")]
    return write_shard(run.files, context.layout, shard, lay_out(entries, context.starts, span))
