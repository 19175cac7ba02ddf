"""Creating and updating an index."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.progress import Progress
from twindex.settings.job import Job
from twindex.settings.method import FOLDERS, MethodSettings
from twindex.store import versions
from twindex.store.backends import open_files

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from twindex.cluster.base import Client
    from twindex.sources.combined import SourceSet
    from twindex.stages.report import Compaction, Report

_COLUMN_OPTIONS = "key_column", "label_column"


def build(
    source: "Location | Sequence[Location] | ArrayLike",
    index: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    slurm: dict[str, Any] | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    dask_report: Location | None = None,
    allow_removals: bool = False,
    upgrade: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    **method: Any,
) -> "Report":
    """Create an index, or bring it up to date.

    `source` may be a list of several, whose keys then start with their names. It may also be an
    (items, dimensions) array, tensor or data frame; `ids` can then be a sequence with a key for each row.

    `method` takes the fields of `MethodSettings`, such as `bits`, `metric` or `recall`. Those left out, or
    None, keep their stored values. The work runs on `workers` new local processes, unless a `scheduler`
    address, a Dask `client` or the fields of `SlurmSettings` as `slurm` are given. The run gives up after
    `wait` seconds without a worker. `dashboard` serves Dask's dashboard on 127.0.0.1 and tells `progress`
    its address. `dask_report` is an HTML file to write Dask's performance report to. `upgrade` takes an
    `hf:` model as it is now, and gives an index of release 0.1 its network's own features and cosines.
    """
    from twindex.api.arrays import copied_array, is_array, listed_ids
    from twindex.cluster.opening import open_executor
    from twindex.descriptors.neural import is_neural
    from twindex.sources.combined import NamedSource, SourceSet, open_sources
    from twindex.sources.options import SourceOptions
    from twindex.sources.succession import Succession
    from twindex.stages.runner import build_index

    files = open_files(index)
    versions.check_usable(files)
    newest = versions.newest(files)
    old = versions.load(files, newest) if newest else None
    ids = listed_ids(source, method.get("ids"), old)
    settings = _merged(old.settings if old else {}, method if ids is None else method | {"ids": "none"})
    options = SourceOptions.of(settings)
    with ExitStack() as stack:
        if is_array(source):
            copy = stack.enter_context(copied_array(source, ids, options, files, old))
            opened = SourceSet((NamedSource("", copy),))
        else:
            locations: Any = source if isinstance(source, list | tuple) else [source]
            opened = open_sources(locations, options)
        settings = _without_unused_columns(settings, method, opened)
        if old and settings.exclude and method.get("exclude") is None:
            patterns = Succession.of(old.sources, opened).carried_over(settings.exclude)
            settings = settings.model_copy(update={"exclude": patterns})
        executor = open_executor(
            workers,
            scheduler,
            client,
            progress,
            slurm=slurm,
            wait=wait,
            dashboard=dashboard,
            dask_report=dask_report,
            gpus=is_neural(settings.descriptor) and not dry_run,
        )
        with executor:
            return build_index(executor, opened, files, old, settings, allow_removals, dry_run, upgrade)


def compact(
    index: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    wait: float | None = None,
    progress: Progress | None = None,
) -> "Compaction":
    """Publish the current version again without its deleted rows, in as few segments as possible.

    The source is not read. Earlier versions keep those rows until `gc` gives them up. The work runs as that
    of `build` does.
    """
    from twindex.cluster.opening import open_executor
    from twindex.stages.runner import compact_index

    with open_executor(workers, scheduler, client, progress, wait=wait) as executor:
        return compact_index(executor, open_files(index))


def run_job(
    job: Job, *, dry_run: bool = False, upgrade: bool = False, progress: Progress | None = None
) -> "Report":
    """`build`, with the settings of a job."""
    return build(
        job.source,
        job.index,
        allow_removals=job.allow_removals,
        upgrade=upgrade,
        dry_run=dry_run,
        progress=progress,
        **job.cluster.model_dump(),
        **job.given_method,
    )


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> MethodSettings:
    from twindex import descriptors, hashing

    given = {name: value for name, value in given.items() if value is not None}
    if "labels" in given and str(given["labels"]) != FOLDERS:
        given["labels"] = absolute(given["labels"]) if str(given["labels"]) != "none" else None
    for name in {"metadata", "ids"} & given.keys():
        given[name] = absolute(given[name]) if str(given[name]) != "none" else None
    if isinstance(patterns := given.get("exclude"), str | list | tuple):
        patterns = [patterns] if isinstance(patterns, str) else patterns
        given["exclude"] = [pattern for pattern in patterns if pattern not in ("none", "")]
    if isinstance(given.get("descriptor"), str):
        given["descriptor"] = descriptors.anchored(given["descriptor"])
    given |= {name: None for name in _COLUMN_OPTIONS if given.get(name) == ""}
    settings = MethodSettings.checked(**stored | given)
    # Each raises for a name that it does not know.
    descriptors.side_of(settings.descriptor)
    hashing.sample_size(settings.hasher, settings.supervised)
    if settings.supervised and settings.hasher not in hashing.SUPERVISED:
        raise InputError(
            f"the hasher {settings.hasher} cannot learn from labels; choose one of "
            f"{', '.join(hashing.SUPERVISED)}, or use --no-supervised"
        )
    return settings


def _without_unused_columns(
    settings: MethodSettings, given: dict[str, Any], opened: "SourceSet"
) -> MethodSettings:
    """The stored columns carry over to another file, and go when the run reads none that has columns."""
    has_file = settings.labels not in (None, FOLDERS) or settings.metadata
    if has_file or any(member.source.has_columns for member in opened.members):
        return settings
    for name in _COLUMN_OPTIONS:
        if given.get(name):
            raise InputError(
                f"--{name.replace('_', '-')} names a column of a label file or a Parquet source, and "
                f"{opened.location} has none; give --labels FILE"
            )
    return settings.model_copy(update=dict.fromkeys(_COLUMN_OPTIONS))
