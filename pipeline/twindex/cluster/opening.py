"""Choosing the cluster that a run's settings ask for."""

import os
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from twindex.cluster.base import Cluster, existing_cluster
from twindex.cluster.executor import Executor
from twindex.cluster.local import local_cluster
from twindex.cluster.monitor import Start
from twindex.cluster.report import checked_report_path
from twindex.errors import InputError
from twindex.locations import Location
from twindex.progress import Progress
from twindex.settings.cluster import DEFAULT_WAIT, ClusterSettings

if TYPE_CHECKING:
    from distributed import Client


def open_executor(
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    progress: Progress | None = None,
    *,
    slurm: dict[str, Any] | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    dask_report: Location | None = None,
    gpus: bool = False,
) -> Executor:
    """An executor for a `with` block. The arguments are those of `twindex.build`, and are checked at once.

    `gpus` says that the run can use GPUs. Otherwise none is looked for, or requested from Slurm.
    """
    settings = ClusterSettings.checked(
        workers=workers,
        scheduler=scheduler,
        slurm=slurm,
        wait=DEFAULT_WAIT if wait is None else wait,
        dashboard=dashboard,
        dask_report=None if dask_report is None else os.fspath(dask_report),
    )
    report = checked_report_path(settings.dask_report) if settings.dask_report else None
    return Executor(_starter(settings, client, gpus), settings.wait, progress or Progress(), report)


def _starter(settings: ClusterSettings, client: "Client | None", gpus: bool) -> Start:
    if settings.dashboard and (client is not None or settings.scheduler):
        raise InputError(
            "twindex serves a dashboard only for a cluster that it starts. Leave that option out, and open "
            "the running scheduler's own dashboard, usually on its port 8787"
        )
    if client is not None:
        if settings.workers or settings.scheduler or settings.slurm:
            raise InputError("give only one of workers, scheduler, slurm and client")
        if client.asynchronous:
            raise InputError("the Dask client is asynchronous; give one that was made without that option")
        return lambda: nullcontext(Cluster(client))
    if settings.scheduler:
        return partial(existing_cluster, settings.scheduler, settings.wait)
    profile = settings.dask_report is not None
    if settings.slurm:
        from twindex.cluster.slurm import prepare_slurm, slurm_cluster

        prepare_slurm()
        slurm = settings.slurm if gpus else settings.slurm.model_copy(update={"gpus": 0})
        return partial(slurm_cluster, slurm, settings.dashboard, profile)
    return partial(local_cluster, settings.workers, settings.dashboard, profile, gpus)
