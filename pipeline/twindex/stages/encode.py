"""Encode: each task writes one shard of a segment's codes and vectors, and gives its items' list entries."""

import numpy as np

from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.search.models import Models
from twindex.stages.batches import row_batch
from twindex.stages.build import Build, Segments
from twindex.stages.ivf_lists import EncodedShard, build_lists
from twindex.store.columns import live_rows
from twindex.store.manifest import Model, RawSegment, Segment
from twindex.store.reading import Reader
from twindex.store.records import FileSums, StoredArray
from twindex.store.runs import Run
from twindex.store.writing import seal_group, write_shards
from twindex.surrogate.lists import LIST

_SLAB_VALUES = 1 << 19


def encode(build: Build, segments: Segments, model: Model | Pending, retrained: bool) -> Pending:
    """Give codes and IVF lists to the segments that have none, or to all if the model is new.

    The result is the list of all `Segment`s.
    """
    executor, run, settings = build.executor, build.run, build.settings
    models = executor.submit("encode-model", Models, run.files, model, settings)
    encoded = {}
    for number, record in enumerate(segments.records):
        if isinstance(record, Segment) and not retrained:
            continue
        path = run.data(f"{'encoded' if retrained else 'added'}-{number}")
        # Features are read a slab at a time, so only what a task keeps limits its size.
        step = row_batch(record.rows, 1024 + 64 * settings.table.filed, least=128)
        arrays = executor.submit(
            "encode-layout", _plan_arrays, models, path, record.rows, settings.bits, step
        )
        job = run, models, segments.pending, number, arrays
        shards = [
            executor.submit("encode", _encode, *job, shard, weight=min(step, record.rows - start))
            for shard, start in enumerate(range(0, record.rows, step))
        ]
        lists = build_lists(executor, run, path, models, shards, record.live_rows)
        encoded[number] = executor.submit("table-seal", _seal, run, path, record, arrays, lists)
    return executor.submit("table-segments", _replaced, segments.pending, encoded)


def _plan_arrays(models: Models, path: str, rows: int, bits: int, step: int) -> dict[str, StoredArray]:
    """Supplied features are their own vectors, so only images have `vectors`."""
    arrays = {"codes": StoredArray.plan(f"{path}/codes", (rows, -(-bits // 8)), "uint8", step)}
    if models.reduction:
        shape = rows, models.reduction.arrays()["projection"].shape[1]
        arrays["vectors"] = StoredArray.plan(f"{path}/vectors", shape, models.vector_type, step)
    return arrays


def _encode(
    run: Run,
    models: Models,
    segments: list[RawSegment],
    number: int,
    arrays: dict[str, StoredArray],
    shard: int,
) -> EncodedShard:
    run.check_visible()
    segment = segments[number]
    span, features = arrays["codes"].shard_span(shard), Reader(run.files, segment.array("features"))
    columns = {
        name: np.zeros((span.stop - span.start, each.shape[1]), each.dtype) for name, each in arrays.items()
    }
    live, step = live_rows(run.files, segment, span), max(64, _SLAB_VALUES // features.array.shape[1])
    parts: list[Array] = []
    for rows in np.split(live, np.arange(step, len(live), step)):
        vectors = models.vectors(features.take(rows))
        inputs = models.inputs(vectors)
        columns["codes"][rows - span.start] = models.hasher.encode(inputs)
        if "vectors" in columns:
            columns["vectors"][rows - span.start] = vectors
        parts.append(models.table.entries(inputs, rows))
    entries = np.concatenate(parts)
    entries = entries[np.argsort(entries[:, LIST], kind="stable")]
    return EncodedShard(entries, write_shards(run.files, arrays, shard, columns))


def _seal(
    run: Run,
    path: str,
    segment: RawSegment,
    arrays: dict[str, StoredArray],
    lists: list[tuple[dict[str, StoredArray], FileSums]],
) -> Segment:
    arrays = arrays | {name: array for written, _ in lists for name, array in written.items()}
    encoded = seal_group(run.files, path, arrays, [sums for _, sums in lists])
    return Segment(items=segment.items, deleted=segment.deleted, metadata=segment.metadata, encoded=encoded)


def _replaced(segments: list[RawSegment], encoded: dict[int, Segment]) -> list[RawSegment]:
    return [encoded.get(number, segment) for number, segment in enumerate(segments)]
