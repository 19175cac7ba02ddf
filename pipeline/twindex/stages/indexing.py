"""From stored features to the next version's manifest: train if that is due, then encode and calibrate."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from twindex.column_types import ColumnTypes
from twindex.errors import InputError
from twindex.numerics.tasks import Pending
from twindex.search.recall import can_reuse_neighbours
from twindex.stages import batches
from twindex.stages.build import Build, Segments
from twindex.stages.calibrate import calibrate, recheck_recall
from twindex.stages.encode import encode
from twindex.stages.train import check_supervision, reason_to_train, sample_size, train
from twindex.store.manifest import Changes, Manifest, Model, Segment
from twindex.store.records import ArrayGroup
from twindex.store.sampling import MOST_QUERIES, merge_samples, sample_span
from twindex.version import VERSION

_RECALL_SLIP = 0.005
_MOST_SLOWDOWN = 2.0


@dataclass(frozen=True)
class NextVersion:
    """What is known of the next version once its features are stored."""

    source: str | list[str]
    feature_kind: str
    descriptor: ArrayGroup | None
    segments: Segments
    changes: Changes
    columns: ColumnTypes
    annotated: int = 0  # items with new metadata alone, which are no reason to train


def index_segments(build: Build, version: NextVersion, reason: str | None = None) -> tuple[Manifest, bool]:
    """The manifest to publish, and whether its model is new. Give a `reason` to train in any case."""
    if build.old:
        reason = reason or reason_to_train(
            build, version.feature_kind, version.segments.items, version.changes
        )
        if reason is None:
            manifest, reason = _with_old_model(build, build.old, version)
            if reason is None:
                return manifest, False
        if not version.segments.items:
            raise InputError(
                "no item would be left to train on; leave the settings as they are, or add items"
            )
        build.say(f"Training again from stored features, as {reason}.")
    return _with_new_model(build, version), True


def _with_new_model(build: Build, version: NextVersion) -> Manifest:
    segments = version.segments
    sample = _sample(build, segments, sample_size(build.settings, segments.items), build.settings.supervised)
    model = train(build, segments, sample, version.descriptor)
    draft = _draft(build, version, model, encode(build, segments, model, retrained=True), efforts=[])
    manifest: Manifest = build.executor.result(
        calibrate(build, segments.records, draft, sample, True, "neighbours")
    )
    check_supervision(build, manifest.model, sample)
    return manifest


def _with_old_model(build: Build, old: Manifest, version: NextVersion) -> tuple[Manifest, str | None]:
    """The manifest, and why its model will not do, if its searches have become worse."""
    settings, segments, changes = build.settings, version.segments, version.changes
    assert build.old_settings
    # Format 1 has no calibration of the stopping rule, so its first update makes one.
    calibrated = all(each.margin for each in old.efforts)
    same_target = (calibrated and build.old_settings.searches_like(settings)) or not segments.items
    tuned = (old.tuned_recall or old.recall) if same_target else settings.recall
    efforts = old.efforts if same_target else []
    model = old.model.model_copy(update={"newcomers": old.model.newcomers + changes.added + changes.changed})
    encoded = encode(build, segments, model, retrained=False)
    tuning = {"tuned_recall": tuned, "tuned_scanned": old.tuned_scanned} if efforts else {}
    draft = _draft(build, version, model, encoded, efforts=efforts, **tuning)
    if same_target and old.neighbours and can_reuse_neighbours(old.neighbours, segments.records):
        draft = recheck_recall(build, segments.records, draft, old.neighbours)
    elif segments.items:
        sample = _sample(build, segments, 4 * MOST_QUERIES, labelled=False)
        draft = calibrate(build, segments.records, draft, sample, not same_target, "added-neighbours")
    manifest: Manifest = build.executor.result(draft)
    # If the search missed its target when it was tuned, a new model would too, night after night.
    enough = tuned - _RECALL_SLIP if tuned < settings.recall else settings.recall
    if settings.table.probed:
        return manifest, None
    if manifest.recall < enough:
        return manifest, f"recall fell to {manifest.recall:.3f}"
    # Queries make up for lists that no longer fit by scanning more. An exact search scans a share of 1.
    if _MOST_SLOWDOWN * (manifest.tuned_scanned or 1) < manifest.scanned != 1:
        return manifest, f"searches have come to scan {manifest.scanned:.1%} of the items"
    return manifest, None


def _sample(build: Build, segments: Segments, size: int, labelled: bool) -> Pending:
    """An `ItemSample` of the next version."""
    executor, options = build.executor, (size, build.settings.seed, labelled)
    parts = [
        executor.submit("sample", sample_span, build.files, segments.pending, number, span, *options)
        for number, span in batches.segment_spans(segments.records, batches.PARTITION_ROWS)
    ]
    return batches.merge_in_tree(executor, "sample-merge", merge_samples, parts, size)


def _draft(
    build: Build, version: NextVersion, model: Model | Pending, segments: Pending, **tuning: Any
) -> Pending:
    """The manifest before its recall is measured. `tuning` is the search parameters that it keeps, if any."""
    fields = {
        "version": build.old.version + 1 if build.old else 1,
        "created": datetime.now(UTC),
        "twindex": VERSION,
        "source": version.source,
        "settings": build.settings.model_dump(mode="json"),
        "items": version.segments.items,
        "changes": version.changes + Changes(changed=version.annotated),
        "columns": version.columns,
        "feature_kind": version.feature_kind,
        "descriptor": version.descriptor,
    }
    return build.executor.submit("calibrate-draft", _manifest, fields | tuning, model, segments)


def _manifest(fields: dict[str, Any], model: Model, segments: list[Segment]) -> Manifest:
    return Manifest(**fields, model=model, segments=segments, recall=1.0, scanned=1.0)
