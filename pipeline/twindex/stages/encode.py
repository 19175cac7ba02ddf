"""Encode a segment: each task writes one shard of codes, and spills its items' list entries by table bit."""

from dataclasses import dataclass

import numpy as np

from twindex.cluster.workers import Workers
from twindex.numerics import Array
from twindex.search.models import Models
from twindex.settings.method import MethodSettings
from twindex.stages.batches import rows_of
from twindex.store.columns import Columns
from twindex.store.manifest import Intake, Model
from twindex.store.reading import Reader
from twindex.store.records import FileSum, Layout, StoredArray
from twindex.store.runs import Run
from twindex.store.writing import stored, write_array, write_shard
from twindex.surrogate.lists import LIST

_SLAB_VALUES = 1 << 19


@dataclass(frozen=True)
class Spill:
    entries: StoredArray  # sorted by table bit
    first_bits: Array  # of each of its chunks


@dataclass(frozen=True)
class Encoding:
    arrays: dict[str, StoredArray]  # codes, and for images vectors
    spills: list[Spill]
    counts: Array  # of entries under each table bit


@dataclass(frozen=True)
class _Context:
    run: Run
    name: str
    features: StoredArray
    layouts: dict[str, Layout]
    models: Models


def encode(
    workers: Workers, run: Run, name: str, intake: Intake, model: Model, settings: MethodSettings
) -> Encoding:
    features = intake.array("features")
    widths = {"codes": (-(-settings.bits // 8), "uint8")}
    if model.reduction:
        widths["vectors"] = model.reduction.arrays["projection"].shape[1], "float32"
    # Features are read a slab at a time, so only what a task keeps limits its size.
    step = rows_of(intake.rows, 1024 + 64 * settings.table.filed, least=128)
    layouts = {
        title: Layout.plan(run.data(f"{name}/{title}"), (intake.rows, width), dtype, step)
        for title, (width, dtype) in widths.items()
    }
    alive = Columns(run.files, [intake]).alive
    spans = [layouts["codes"].shard_span(shard) for shard in range(layouts["codes"].shard_count)]
    context = _Context(run, name, features, layouts, Models(run.files, model, settings))

    sums, spills, counts = [], [], np.zeros(model.network.arrays["centres"].rows, np.int64)
    with workers.stage("encode", intake.rows) as advance:
        results = workers.map("encode", _encode, context, enumerate(alive[span] for span in spans))
        for span, (written, spill, some) in zip(spans, results, strict=True):
            sums.append(written)
            spills.append(spill)
            counts += some
            advance(span.stop - span.start)
    arrays = {
        title: stored(layout, {shard: written[title] for shard, written in enumerate(sums)})
        for title, layout in layouts.items()
    }
    return Encoding(arrays, spills, counts)


def _encode(context: _Context, job: tuple[int, Array]) -> tuple[dict[str, FileSum], Spill, Array]:
    shard, alive = job
    run, models, reader = context.run, context.models, Reader(context.run.files, context.features)
    run.check_visible()
    span = context.layouts["codes"].shard_span(shard)
    made = {
        name: np.zeros((len(alive), layout.shape[1]), layout.dtype)
        for name, layout in context.layouts.items()
    }
    parts = []
    step = max(64, _SLAB_VALUES // context.features.shape[1])
    for start in range(0, len(alive), step):
        rows = start + np.flatnonzero(alive[start : start + step])
        vectors = models.vectors(reader.take(span.start + rows))
        inputs = models.inputs(vectors)
        made["codes"][rows] = models.hasher.encode(inputs)
        if "vectors" in made:
            made["vectors"][rows] = vectors
        parts.append(models.table.entries(inputs, span.start + rows))
    entries = np.concatenate(parts)
    entries = entries[np.argsort(entries[:, LIST], kind="stable")]
    spilled = write_array(run.files, run.work(f"{context.name}-{shard}"), entries)
    return (
        {name: write_shard(run.files, context.layouts[name], shard, values) for name, values in made.items()},
        Spill(spilled, entries[:: spilled.chunk_rows, LIST].copy()),
        np.bincount(entries[:, LIST], minlength=models.table.network.list_count).astype(np.int32),
    )
