"""Creating and updating an index."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.progress import Progress
from twindex.settings.cluster import ClusterSettings
from twindex.settings.method import MethodSettings
from twindex.store import versions
from twindex.store.files import open_files

if TYPE_CHECKING:
    from twindex.cluster.base import Client, Cluster
    from twindex.cluster.workers import Workers
    from twindex.stages.report import Report


def build(
    source: Location,
    index: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    allow_removals: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    **method: Any,
) -> "Report":
    """Create an index, or bring it up to date.

    `method` takes the fields of `MethodSettings`, such as `bits`, `metric` or `recall`. Those left out, or
    None, keep their stored values. The work runs on `workers` new local processes, unless a `scheduler`
    address or a Dask `client` is given.
    """
    from twindex.sources import open_source
    from twindex.stages.pipeline import run_build

    team = open_workers(workers, scheduler, client, progress)
    opened, files = open_source(source), open_files(index)
    versions.check_usable(files)
    newest = versions.newest(files)
    old = versions.load(files, newest) if newest else None
    settings = _merged(old.settings if old else {}, method)
    with team:
        return run_build(team, opened, files, old, settings, allow_removals, dry_run)


def open_workers(
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress | None = None,
) -> "Workers":
    """Workers for a `with` block. No cluster starts until they are first given work."""
    from twindex.cluster.workers import Workers

    cluster = ClusterSettings.checked(workers=workers, scheduler=scheduler)
    return Workers(_starter(cluster, client), cluster.wait, progress or Progress())


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> MethodSettings:
    from twindex import descriptors, hashing
    from twindex.stages.scan import FOLDERS

    given = {name: value for name, value in given.items() if value is not None}
    if "labels" in given and given["labels"] != FOLDERS:
        given["labels"] = absolute(given["labels"]) if given["labels"] != "none" else None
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


def _starter(
    settings: ClusterSettings, client: "Client | None"
) -> Callable[[], AbstractContextManager["Cluster"]]:
    from twindex.cluster.base import Cluster, existing_cluster
    from twindex.cluster.local import local_cluster

    if client is not None:
        if settings.workers or settings.scheduler:
            raise InputError("give only one of workers, scheduler and client")
        return lambda: nullcontext(Cluster(client))
    if settings.scheduler:
        return partial(existing_cluster, settings.scheduler)
    return partial(local_cluster, settings.workers)
