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
from twindex.numerics import Array
from twindex.search.models import model_inputs
from twindex.settings.method import MethodSettings
from twindex.stages.sample import Samples
from twindex.store.columns import Columns
from twindex.store.manifest import Intake, Model
from twindex.store.records import Group
from twindex.store.runs import Run
from twindex.store.writing import write_group

_PCA_ROWS = 16_384
_SAMPLE_VALUES = 1 << 24
_FEWEST_ROWS = 256
_NO_CLASS = -1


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
    from twindex.surrogate.training import default_list_count, training_sample_size

    context, rows = _Context(run, intakes, settings), samples.distinct()
    classes = _classes(run, intakes) if settings.supervised else None
    reduction = None
    if descriptor:
        with workers.stage("reduce"):
            job = rows[:_PCA_ROWS], descriptor.blocks, descriptor.dimensions
            reduction = workers.call("reduce", _fit_reduction, context, job)
        context = _Context(run, intakes, settings, reduction)

    with workers.stage("network"):
        bits = settings.table.bits or default_list_count(len(rows))
        chosen = samples.training[: training_sample_size(bits)]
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
    from twindex.surrogate.training import fit_table

    name, rows, classes, bits = job
    run, settings = context.run, context.settings
    width = context.intakes[0].array("features").shape[1]
    table, notes = fit_table(context.inputs, rows, width, bits, settings.table, classes, settings.seed)
    return (
        write_group(run.files, run.data(f"{name}/table"), table.arrays()),
        write_group(run.files, run.data(f"{name}/network"), table.network.arrays()),
        notes,
    )
