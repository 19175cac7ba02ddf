"""The second half of a build: from stored features to a manifest, training again when that is due."""

from dataclasses import dataclass
from datetime import UTC, datetime

from twindex.cluster.workers import Workers
from twindex.errors import InputError
from twindex.settings.method import MethodSettings
from twindex.stages.calibrate import calibrate
from twindex.stages.describer import Describer
from twindex.stages.encode import encode
from twindex.stages.sample import draw_samples
from twindex.stages.table import build_table
from twindex.stages.train import train
from twindex.store.columns import Columns
from twindex.store.manifest import Changes, Intake, Manifest, Model, SearchParameters, Segment
from twindex.store.runs import Run
from twindex.store.writing import seal_group, write_group
from twindex.version import VERSION

_OUTGROWN = 2.0
_SLIP = 0.005


@dataclass(frozen=True)
class Draft:
    """The next version, as far as the first half of a build knows it."""

    old: Manifest | None
    source: str
    settings: MethodSettings
    describer: Describer
    intakes: list[Intake]
    changes: Changes


def finish(workers: Workers, run: Run, draft: Draft) -> tuple[Manifest, bool]:
    """The manifest to publish, and whether its model is new."""
    old, settings, describer = draft.old, draft.settings, draft.describer
    columns = Columns(run.files, draft.intakes)
    items = len(columns.rows)
    samples = draw_samples(columns, settings.seed)
    descriptor = old.descriptor if old and old.feature_kind == describer.kind else None
    if describer.descriptor and not descriptor:
        descriptor = write_group(run.files, run.data("descriptor"), describer.descriptor.arrays())

    def assemble(name: str, model: Model, efforts: list[SearchParameters], retrained: bool) -> Manifest:
        segments = [
            intake
            if isinstance(intake, Segment) and not retrained
            else _encoded(workers, run, f"{name}-{place}", intake, model, settings)
            for place, intake in enumerate(draft.intakes)
        ]
        manifest = Manifest(
            version=old.version + 1 if old else 1,
            created=datetime.now(UTC),
            twindex=VERSION,
            source=draft.source,
            settings=settings.model_dump(mode="json"),
            items=items,
            changes=draft.changes,
            feature_kind=describer.kind,
            descriptor=descriptor,
            model=model,
            segments=segments,
            efforts=efforts,
            recall=1.0,
            scanned=1.0,
        )
        return calibrate(workers, run.files, manifest, samples) if items else manifest

    if old:
        newcomers = old.model.newcomers + draft.changes.added + draft.changes.changed
        reason = _reason_to_train(draft, old, items, newcomers)
        if reason is None:
            same_aim = MethodSettings.checked(**old.settings).searches_like(settings) or not items
            model = old.model.model_copy(update={"newcomers": newcomers})
            manifest = assemble("added", model, old.efforts if same_aim else [], retrained=False)
            # If a new model measured below the target, so would the next, night after night.
            enough = old.recall - _SLIP if same_aim and old.recall < settings.recall else settings.recall
            if manifest.recall >= enough or settings.table.probed:
                return manifest, False
            reason = f"recall fell to {manifest.recall:.3f}"
        if not items:
            raise InputError(
                "no item would be left to train on; leave the settings as they are, or add items"
            )
        workers.progress.say(f"Training again from stored features, as {reason}.")
    model = train(workers, run, "model", draft.intakes, samples, settings, describer.descriptor)
    return assemble("encoded", model, [], retrained=True), True


def _reason_to_train(draft: Draft, old: Manifest, items: int, newcomers: int) -> str | None:
    if old.feature_kind != draft.describer.kind or not MethodSettings.checked(**old.settings).trains_like(
        draft.settings
    ):
        return "the settings or the kind of features changed"
    if items >= _OUTGROWN * old.model.items:
        return "the collection has outgrown its model"
    # Recall says nothing of how well a supervised model knows new classes, so it is renewed sooner.
    if items and newcomers >= old.model.items * (0.25 if draft.settings.supervised else 1):
        return "so many items are newer than the model"
    return None


def _encoded(
    workers: Workers, run: Run, name: str, intake: Intake, model: Model, settings: MethodSettings
) -> Segment:
    encoding = encode(workers, run, name, intake, model, settings)
    arrays = encoding.arrays | build_table(workers, run, name, encoding)
    return Segment(
        items=intake.items, deleted=intake.deleted, encoded=seal_group(run.files, run.data(name), arrays)
    )
