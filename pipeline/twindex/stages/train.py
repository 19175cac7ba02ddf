"""Train: fit PCA on a sample of the stored features, and then the IVF table and the hasher side by side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twindex import descriptors, hashing
from twindex.descriptors.reduction import Reduction, fit_reduction
from twindex.hashing.checks import FEWEST_LABELLED
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.search.models import model_inputs
from twindex.settings.method import MethodSettings
from twindex.stages.build import Build, Segments
from twindex.stages.upgrade import drops_reduced_cosine, keeps_reduced_cosine
from twindex.store.columns import Columns
from twindex.store.manifest import Changes, Manifest, Model, RawSegment
from twindex.store.reading import read_group
from twindex.store.records import ArrayGroup
from twindex.store.runs import Run
from twindex.store.sampling import MOST_QUERIES, ItemSample
from twindex.store.writing import write_group
from twindex.surrogate.training import default_list_count, fit_table, training_sample_size

_PCA_ROWS = 16_384
_HASHER_VALUES = 1 << 25  # rows of the hasher's sample times their width
_FEWEST_HASHER_ROWS = 256
_NO_CLASS = -1
_OUTGROWN = 2.0


@dataclass(frozen=True)
class _TrainingSet:
    run: Run
    segments: list[RawSegment]
    sample: ItemSample
    settings: MethodSettings
    reduction: Reduction | None = None

    @property
    def width(self) -> int:
        return self.segments[0].array("features").shape[1]

    @property
    def items(self) -> int:
        return sum(segment.live_rows for segment in self.segments)

    def features(self, rows: Array) -> Array:
        columns = Columns(self.run.files, self.segments)
        return columns.take(columns.readers("features"), rows)

    def inputs(self, rows: Array) -> Array:
        """Those items as the table and the hasher see them."""
        features = self.features(rows)
        return model_inputs(self.reduction.apply(features) if self.reduction else features, self.settings)

    def classes(self) -> Array | None:
        """For each item of the sample, the number of its label, or _NO_CLASS. None unless supervised."""
        if self.sample.labels is None:
            return None
        labels = self.sample.labels.tolist()
        numbers = {label: number for number, label in enumerate(sorted(set(labels) - {""}))}
        return np.array([numbers.get(label, _NO_CLASS) for label in labels], np.int32)


def reason_to_train(build: Build, feature_kind: str, items: int, changes: Changes) -> str | None:
    """Why the current version's model will not do for the next one, as far as counts can tell."""
    old, settings = build.old, build.settings
    assert old and build.old_settings
    if old.feature_kind != feature_kind or not build.old_settings.trains_like(settings):
        return "the settings or the kind of features changed"
    if drops_reduced_cosine(build):
        return "cosines are now the model's own"
    if items >= _OUTGROWN * old.model.items:
        return "the collection has outgrown its model"
    # Recall says nothing of how well a supervised model knows new classes, so it is renewed sooner.
    newcomers = old.model.newcomers + changes.added + changes.changed
    if items and newcomers >= old.model.items * (0.25 if settings.supervised else 1):
        return "so many items are newer than the model"
    return None


def holds_deleted_items(old: Manifest) -> bool:
    """Whether a model may store the very vector of an item that has been removed or changed since.

    BRE's anchors are training items, and so is the centroid of a list that had one member.
    """
    lists = old.model.network.arrays["centres"].rows
    lone_centroids = old.model.notes["network"].get("lone_centroids", lists > 1)  # format 1 does not say
    stores_items = old.settings["hasher"] == "bre" or bool(lone_centroids)
    return stores_items and old.items < old.model.items + old.model.newcomers


def sample_size(settings: MethodSettings, items: int) -> int:
    """How many items training and calibration can use."""
    table = training_sample_size(settings.table.bits or default_list_count(items))
    return 2 * MOST_QUERIES + max(table, _PCA_ROWS, hashing.sample_size(settings.hasher, settings.supervised))


def train(build: Build, segments: Segments, sample: Pending, descriptor: ArrayGroup | None) -> Pending:
    """Train a `Model`, and store it. Supplied features have no `descriptor`, and get no PCA."""
    executor, settings = build.executor, build.settings
    data = executor.submit("sample-set", _TrainingSet, build.run, segments.pending, sample, settings)
    if descriptor:
        data = executor.submit("reduce", _with_reduction, data, descriptor, keeps_reduced_cosine(build))
    table = executor.submit("network", _fit_table, data)
    hasher_sample = executor.submit("fitness-sample", _hasher_sample, data)
    hasher = hashing.submit_fit(
        executor, settings.hasher, hasher_sample, settings.bits, settings.seed, settings.twin
    )
    return executor.submit("fitness-store", _store_model, data, table, hasher)


def check_supervision(build: Build, model: Model, sample: Pending) -> None:
    """Say so if the labels taught the hasher nothing."""
    if build.settings.supervised and not model.notes["hasher"]["supervised"]:
        labelled, kinds = build.executor.result(build.executor.submit("sample-labels", _count_labels, sample))
        build.say(
            f"The hasher ignored the labels: {labelled:,} items with {kinds:,} different labels teach it "
            f"nothing. It needs {FEWEST_LABELLED} labelled items or more, and two that share a label. "
            "Add labels, or use --no-supervised to rank by distance."
        )


def _with_reduction(data: _TrainingSet, stored: ArrayGroup, in_any_case: bool) -> _TrainingSet:
    descriptor = descriptors.load(data.settings.descriptor, read_group(data.run.files, stored))
    if not (in_any_case or descriptor.space.is_reduced(data.settings.metric)):
        return data
    features = data.features(data.sample.rows[data.sample.training_order()[:_PCA_ROWS]])
    reduction = fit_reduction(features, descriptor.blocks, descriptor.dimensions, descriptor.space.normalised)
    return replace(data, reduction=reduction)


def _fit_table(data: _TrainingSet) -> tuple[ArrayGroup, ArrayGroup, dict[str, Any]]:
    """The table never sees the queries that measure and tune recall."""
    run, settings, classes = data.run, data.settings, data.classes()
    lists = settings.table.bits or default_list_count(min(data.items, data.sample.distinct_items))
    chosen = slice(2 * data.sample.queries, 2 * data.sample.queries + training_sample_size(lists))
    rows, classes = data.sample.rows[chosen], None if classes is None else classes[chosen]
    table, notes = fit_table(data.inputs, rows, data.width, lists, settings.table, classes, settings.seed)
    return (
        write_group(run.files, run.data("model/table"), table.arrays()),
        write_group(run.files, run.data("model/network"), table.network.arrays()),
        notes,
    )


def _hasher_sample(data: _TrainingSet) -> tuple[Array, Array | None]:
    """Vectors and their classes. Labelled items come first."""
    order, classes, settings = data.sample.training_order(), data.classes(), data.settings
    if classes is not None:
        order = order[np.argsort(classes[order] == _NO_CLASS, kind="stable")]
    most = max(_FEWEST_HASHER_ROWS, _HASHER_VALUES // data.width)
    order = order[: min(most, hashing.sample_size(settings.hasher, settings.supervised))]
    return data.inputs(data.sample.rows[order]), None if classes is None else classes[order]


def _store_model(
    data: _TrainingSet, table: tuple[ArrayGroup, ArrayGroup, dict[str, Any]], hasher: hashing.Hasher
) -> Model:
    run, reduction = data.run, data.reduction
    return Model(
        hasher=write_group(run.files, run.data("model/hasher"), hasher.arrays()),
        table=table[0],
        network=table[1],
        reduction=write_group(run.files, run.data("model/reduction"), reduction.arrays())
        if reduction
        else None,
        vector_type="float16" if reduction else "float32",
        items=data.items,
        notes={"hasher": hasher.notes, "network": table[2]},
    )


def _count_labels(sample: ItemSample) -> tuple[int, int]:
    labels = [label for label in ([] if sample.labels is None else sample.labels.tolist()) if label]
    return len(labels), len(set(labels))
