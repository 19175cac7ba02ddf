"""Downloading `mobilenet` for an index that does not hold it yet, or falling back on `classic`.

Only the driver does this. Workers get the model with their tasks, and searches find it in the index.
"""

from contextlib import suppress

from twindex.descriptors.classic import Classic
from twindex.descriptors.mobilenet import MobileNet
from twindex.descriptors.mobilenet.weights import (
    FILE,
    FOLDER_VARIABLE,
    REPOSITORY,
    TIMEOUT,
    DownloadError,
    read_weights,
)
from twindex.errors import InputError, StoreError
from twindex.progress import Progress
from twindex.settings.method import MethodSettings
from twindex.sources.combined import SourceSet
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.runs import Run
from twindex.store.shards import checked, with_checksum
from twindex.version import VERSION

_FALLBACK_TIMEOUT = 6  # seconds of silence from the Hub, after which `classic` will do
_SAVED_MODEL = f"mobilenet-{VERSION}"


def settle_descriptor(
    source: SourceSet, files: Files, old: Manifest | None, settings: MethodSettings, progress: Progress
) -> tuple[MethodSettings, MobileNet | None]:
    """The settings that the run will use, and the model if it needs one that the index does not hold.

    They differ from `settings` only for a new index whose descriptor was not named.
    """
    stored = old and old.descriptor and old.settings["descriptor"] == settings.descriptor
    if source.row_type or stored or settings.descriptor != MobileNet.name:
        return settings, None
    if saved := _saved_model(files):
        return settings, saved
    may_fall_back = old is None and "descriptor" not in settings.model_fields_set
    try:
        weights = read_weights(progress, _FALLBACK_TIMEOUT if may_fall_back else TIMEOUT)
    except DownloadError as error:
        problem = f"mobilenet's weights could not be downloaded ({error})"
        folder = f"{FOLDER_VARIABLE} set to a folder that holds {FILE} of {REPOSITORY}"
        if not may_fall_back:
            raise InputError(
                f"{problem}. Run again with the Hugging Face Hub in reach, or with {folder}; "
                "or use --descriptor classic, which needs no download"
            ) from None
        progress.warn(
            f"Using the classic descriptor, which sees only colour and texture, as {problem}. For better "
            f"results, run again with --descriptor mobilenet, online or with {folder}."
        )
        return settings.model_copy(update={"descriptor": Classic.name}), None
    return settings, MobileNet.from_weights(weights)


def save_model(run: Run, model: MobileNet) -> None:
    """Leave the model with the run's unfinished work, so that a run that resumes it needs no Hub either."""
    run.files.create(run.work(_SAVED_MODEL), with_checksum(model.model))


def _saved_model(files: Files) -> MobileNet | None:
    with suppress(StoreError):
        for name in sorted(files.names("work"), reverse=True):
            with suppress(FileNotFoundError):
                if model := checked(files.read(Run(files, name).work(_SAVED_MODEL))):
                    return MobileNet(model)
    return None
