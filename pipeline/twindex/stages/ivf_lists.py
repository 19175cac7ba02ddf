"""Table: shuffle a segment's entries from the order of its rows into the order of their IVF lists."""

from typing import NamedTuple

import numpy as np

from twindex.cluster.executor import Executor
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.search.models import Models
from twindex.stages.batches import row_batch
from twindex.store.records import FileSums, StoredArray
from twindex.store.runs import Run
from twindex.store.writing import write_array, write_shard
from twindex.surrogate.lists import FIELDS, LANES, LIST, RADIUS, lay_out, list_starts

_MOST_WRITERS = 8  # each gets all of a segment's entries, so a fixed number keeps the work linear
_FEWEST_ITEMS = 128  # that are worth a task

Written = tuple[dict[str, StoredArray], FileSums]


class EncodedShard(NamedTuple):
    entries: Array  # (n, FIELDS + 1) uint32, sorted by their list
    sums: FileSums  # of its codes and vectors


def build_lists(
    executor: Executor, run: Run, path: str, models: Pending, shards: list[Pending], items: int
) -> list[Pending]:
    """Write one segment's lists from its `EncodedShard`s. Each result is `Written`."""
    starts = executor.submit("table-count", _count_entries, models, shards)
    writers = min(max(1, items // _FEWEST_ITEMS), _MOST_WRITERS)
    return [
        executor.submit("table-starts", _write_starts, run, path, models, starts, shards),
        *(
            executor.submit("table", _write_lists, run, path, starts, shards, writer, writers)
            for writer in range(writers)
        ),
    ]


def _count_entries(models: Models, shards: list[EncodedShard]) -> Array:
    """The first block of each list, and then the end of all."""
    counts = np.zeros(models.table.network.list_count, np.int64)
    for entries, _ in shards:
        counts += np.bincount(entries[:, LIST], minlength=len(counts))
    return list_starts(counts)


def _write_starts(run: Run, path: str, models: Models, starts: Array, shards: list[EncodedShard]) -> Written:
    """Write what a search knows of a list before it reads it. Also passes on the shards' own checksums."""
    columns = {"list_starts": starts}
    if models.settings.metric == "ip":
        columns["list_radii"] = np.zeros(len(starts) - 1, np.float32)
        for entries, _ in shards:
            np.maximum.at(columns["list_radii"], entries[:, LIST], entries[:, RADIUS].view(np.float32))
    arrays, sums = {}, {name: each for shard in shards for name, each in shard.sums.items()}
    for name, values in columns.items():
        arrays[name], written = write_array(run.files, f"{path}/{name}", values)
        sums |= written
    return arrays, sums


def _write_lists(
    run: Run, path: str, starts: Array, shards: list[EncodedShard], writer: int, writers: int
) -> Written:
    """Write every `writers`-th shard of the lists, which lie end to end in one array."""
    run.check_visible()
    blocks, sums = int(starts[-1]), FileSums()
    step = row_batch(blocks, FIELDS * LANES * 4, least=16)
    array = StoredArray.plan(f"{path}/lists", (blocks, FIELDS, LANES), "uint32", step)
    for shard in range(writer, array.shard_count, writers):
        span = array.shard_span(shard)
        first, last = np.searchsorted(starts, [span.start, span.stop - 1], side="right") - 1
        entries = np.concatenate(
            [each[slice(*np.searchsorted(each[:, LIST], [first, last + 1]))] for each, _ in shards]
        )
        entries = entries[np.argsort(entries[:, LIST], kind="stable")]
        sums |= write_shard(run.files, array, shard, lay_out(entries, starts, span))
    return {"lists": array}, sums
