"""Creating and updating an index."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.progress import Progress
from twindex.settings.cluster import DEFAULT_WAIT, ClusterSettings
from twindex.settings.job import Job
from twindex.settings.method import MethodSettings
from twindex.store import versions
from twindex.store.backends import open_files

if TYPE_CHECKING:
    from twindex.cluster.base import Client
    from twindex.cluster.keeper import Start
    from twindex.cluster.workers import Workers
    from twindex.stages.report import Report

# New workers import these while the scheduler starts.
_WORKER_MODULES = ("twindex.stages.pipeline", "twindex.hamming", "scipy.linalg")


def build(
    source: Location,
    index: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    slurm: dict[str, Any] | None = None,
    wait: float | None = None,
    allow_removals: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    **method: Any,
) -> "Report":
    """Create an index, or bring it up to date.

    `method` takes the fields of `MethodSettings`, such as `bits`, `metric` or `recall`. Those left out, or
    None, keep their stored values. The work runs on `workers` new local processes, unless a `scheduler`
    address, a Dask `client` or the fields of `SlurmSettings` as `slurm` are given. The run gives up after
    `wait` seconds without a worker.
    """
    from twindex.sources import open_source
    from twindex.stages.pipeline import run_build

    team = open_workers(workers, scheduler, client, progress, slurm=slurm, wait=wait)
    opened, files = open_source(source), open_files(index)
    versions.check_usable(files)
    newest = versions.newest(files)
    old = versions.load(files, newest) if newest else None
    settings = _merged(old.settings if old else {}, method)
    with team:
        return run_build(team, opened, files, old, settings, allow_removals, dry_run)


def run_job(job: Job, *, dry_run: bool = False, progress: Progress | None = None) -> "Report":
    """`build`, with the settings of a job."""
    return build(
        job.source,
        job.index,
        allow_removals=job.allow_removals,
        dry_run=dry_run,
        progress=progress,
        **job.cluster.model_dump(),
        **job.given_method,
    )


def open_workers(
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress | None = None,
    *,
    slurm: dict[str, Any] | None = None,
    wait: float | None = None,
) -> "Workers":
    """Workers for a `with` block. No cluster starts until they are first given work."""
    from twindex.cluster.workers import Workers

    wait = DEFAULT_WAIT if wait is None else wait
    cluster = ClusterSettings.checked(workers=workers, scheduler=scheduler, slurm=slurm, wait=wait)
    return Workers(_starter(cluster, client), cluster.wait, progress or Progress())


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> MethodSettings:
    from twindex import descriptors, hashing
    from twindex.stages.scan import FOLDERS

    given = {name: value for name, value in given.items() if value is not None}
    if "labels" in given and str(given["labels"]) != FOLDERS:
        given["labels"] = absolute(given["labels"]) if str(given["labels"]) != "none" else None
    if isinstance(given.get("descriptor"), str):
        given["descriptor"] = descriptors.anchored(given["descriptor"])
    settings = MethodSettings.checked(**stored | given | _label_columns(stored, given))
    # Each raises for a name that it does not know.
    descriptors.side_of(settings.descriptor)
    hashing.sample_size(settings.hasher, settings.supervised)
    if settings.supervised and settings.hasher not in hashing.SUPERVISED:
        raise InputError(
            f"the hasher {settings.hasher} cannot learn from labels; choose one of "
            f"{', '.join(hashing.SUPERVISED)}, or use --no-supervised"
        )
    return settings


def _label_columns(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The stored columns carry over to another label file, and go when no file is used. "" drops one."""
    from twindex.stages.scan import FOLDERS

    merged, names = stored | given, ("key_column", "label_column")
    if merged.get("labels") not in (None, FOLDERS):
        return {name: None for name in names if merged.get(name) == ""}
    for name in names:
        if given.get(name):
            raise InputError(f"--{name.replace('_', '-')} names a column of a label file; give --labels FILE")
    return dict.fromkeys(names)


def _starter(settings: ClusterSettings, client: "Client | None") -> "Start":
    from twindex.cluster.base import Cluster, existing_cluster
    from twindex.cluster.local import local_cluster
    from twindex.cluster.slurm import prepare_slurm, slurm_cluster

    if client is not None:
        if settings.workers or settings.scheduler or settings.slurm:
            raise InputError("give only one of workers, scheduler, slurm and client")
        if client.asynchronous:
            raise InputError("the Dask client is asynchronous; give one that was made without that option")
        return lambda: nullcontext(Cluster(client))
    if settings.scheduler:
        return partial(existing_cluster, settings.scheduler, settings.wait)
    if settings.slurm:
        prepare_slurm()
        return partial(slurm_cluster, settings.slurm, _WORKER_MODULES)
    return partial(local_cluster, settings.workers, _WORKER_MODULES)
