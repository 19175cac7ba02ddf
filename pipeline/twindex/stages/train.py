"""Train a model on samples of the stored features: the reduction, the table, and the hasher."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from twindex import hashing
from twindex.cluster.workers import Workers
from twindex.descriptors import Descriptor
from twindex.descriptors.reduction import Reduction, fit_reduction
from twindex.hashing.checks import FEWEST_LABELLED
from twindex.numerics import Array, Floats
from twindex.search.models import model_inputs
from twindex.settings.method import MethodSettings
from twindex.settings.twin import TwinSettings
from twindex.stages.sample import Samples
from twindex.store.columns import Columns
from twindex.store.manifest import Intake, Model
from twindex.store.records import Group
from twindex.store.runs import Run
from twindex.store.writing import write_group
from twindex.surrogate.frame import fit_frame
from twindex.surrogate.lists import LOCAL_BITS
from twindex.surrogate.network import Network
from twindex.surrogate.table import Table

_PCA_ROWS = 16_384
_SAMPLE_VALUES = 1 << 24
_SLAB_VALUES = 1 << 21
_FEWEST_ROWS = 256
_NO_CLASS = -1

# The lists' distance estimate needs neurons that point evenly in all directions, and a pool in orthogonal
# blocks does that best untouched: every tuning stage lowered the recall of a shortlist.
LIST_NEURONS = TwinSettings(pool=LOCAL_BITS, fast=False, pso=False, ga=False, train_weights=False, hidden=0)


@dataclass(frozen=True)
class _Context:
    run: Run
    intakes: list[Intake]
    settings: MethodSettings
    reduction: Reduction | None = None

    def features(self, rows: Array) -> Array:
        columns = Columns(self.run.files, self.intakes)
        return columns.take(columns.readers("features"), rows)

    def inputs(self, rows: Array) -> Array:
        features = self.features(rows)
        return model_inputs(self.reduction.apply(features) if self.reduction else features, self.settings)

    def rows_within(self, values: int) -> int:
        """How many rows of features make that many values."""
        return max(_FEWEST_ROWS, values // self.intakes[0].array("features").shape[1])


class _BatchedTasks:
    """Runs a task graph on the workers, one batch of equally named tasks after another."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._calls: list[tuple[str, Future[Any], list[Any]]] = []

    def submit(self, name: str, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        self._calls.append((name, Future(), [function, *arguments]))
        return self._calls[-1][1]

    def result(self, pending: Future[Any]) -> Any:
        for _, batch in groupby(self._calls, key=lambda call: call[0]):
            _, futures, calls = zip(*batch, strict=True)
            results = list(self._workers.map("fitness", _call, None, map(_resolved, calls)))
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)
        return pending.result()


def _resolved(value: Any) -> Any:
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    return value.result() if isinstance(value, Future) else value


def _call(_: None, call: list[Any]) -> Any:
    return call[0](*call[1:])


def train(
    workers: Workers,
    run: Run,
    name: str,
    intakes: list[Intake],
    samples: Samples,
    settings: MethodSettings,
    descriptor: Descriptor | None,
) -> Model:
    from twindex.surrogate.training import sample_size, table_bits

    context, rows = _Context(run, intakes, settings), samples.distinct()
    classes = _classes(run, intakes) if settings.supervised else None
    reduction = None
    if descriptor:
        with workers.stage("reduce"):
            job = rows[:_PCA_ROWS], descriptor.blocks, descriptor.dimensions
            reduction = workers.call("reduce", _fit_reduction, context, job)
        context = _Context(run, intakes, settings, reduction)

    with workers.stage("network"):
        bits = settings.table.bits or table_bits(len(rows))
        chosen = samples.training[: sample_size(bits)]
        table_job = name, chosen, None if classes is None else classes[chosen], bits
        table, network, table_notes = workers.call("network", _fit_table, context, table_job)

    with workers.stage("fitness"):
        if classes is not None:
            rows = rows[np.argsort(classes[rows] == _NO_CLASS, kind="stable")]
        count = min(
            hashing.sample_size(settings.hasher, settings.supervised), context.rows_within(2 * _SAMPLE_VALUES)
        )
        vectors = workers.call("sample", _Context.inputs, context, rows[:count])
        sample = vectors, None if classes is None else classes[rows[:count]]
        tasks = _BatchedTasks(workers)
        hasher = tasks.result(
            hashing.submit_fit(tasks, settings.hasher, sample, settings.bits, settings.seed, settings.twin)
        )
    if classes is not None and not hasher.notes["supervised"]:
        labelled, kinds = np.count_nonzero(classes != _NO_CLASS), classes.max() + 1
        workers.progress.say(
            f"The hasher ignored the labels: {labelled:,} items with {kinds:,} different labels teach it "
            f"nothing. It needs {FEWEST_LABELLED} labelled items or more, and two that share a label. "
            "Add labels, or use --no-supervised to rank by distance."
        )
    return Model(
        hasher=write_group(run.files, run.data(f"{name}/hasher"), hasher.arrays()),
        table=table,
        network=network,
        reduction=write_group(run.files, run.data(f"{name}/reduction"), reduction.arrays())
        if reduction
        else None,
        items=len(rows) + len(samples.repeats),
        notes={"hasher": hasher.notes, "network": table_notes},
    )


def list_neurons(
    network: Network, points: Floats, seed: int, settings: TwinSettings = LIST_NEURONS
) -> Floats:
    """The lists' own twin hasher, fitted to points minus their centres. Each list sets its own thresholds."""
    offsets = points - network.centres[network.strongest(points, 1)[:, 0]]
    hasher = hashing.fit("twin", offsets, LOCAL_BITS, seed=seed, settings=settings)
    assert isinstance(hasher, hashing.LinearHasher)
    return np.ascontiguousarray(hasher.weights, np.float32)


def _classes(run: Run, intakes: list[Intake]) -> Array:
    """By row: the number of the item's label."""
    columns = Columns(run.files, intakes)
    labels = columns.read("labels").tolist()
    numbers = {label: number for number, label in enumerate(sorted(set(labels) - {""}))}
    classes = np.full(columns.end, _NO_CLASS, np.int32)
    classes[columns.rows] = [numbers.get(label, _NO_CLASS) for label in labels]
    return classes


def _fit_reduction(context: _Context, job: tuple[Array, tuple[int, ...], int]) -> Reduction:
    rows, blocks, dimensions = job
    return fit_reduction(context.features(rows), blocks, dimensions)


def _fit_table(
    context: _Context, job: tuple[str, Array, Array | None, int]
) -> tuple[Group, Group, dict[str, Any]]:
    from twindex.surrogate.training import fit_network

    name, rows, classes, bits = job
    run, settings = context.run, context.settings
    frame = fit_frame(context.inputs(rows[: min(_PCA_ROWS, context.rows_within(_SAMPLE_VALUES))]))
    # Read in row order, so that each chunk is read once; only the narrow points are kept.
    order, step = np.argsort(rows), context.rows_within(_SLAB_VALUES)
    slabs = (context.inputs(rows[order[start : start + step]]) for start in range(0, len(rows), step))
    points = np.concatenate([frame.place(slab)[0] for slab in slabs])[np.argsort(order)]
    network, notes = fit_network(points, bits, settings.table, classes, settings.seed)
    neurons = list_neurons(network, points[: hashing.sample_size("twin", False)], settings.seed)
    table = Table(frame, network, neurons, min(settings.table.filed, network.bits))
    return (
        write_group(run.files, run.data(f"{name}/table"), table.arrays()),
        write_group(run.files, run.data(f"{name}/network"), network.arrays()),
        notes,
    )
