"""The neighbour graph of an index."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from twindex.checks import whole_number
from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.progress import Progress
from twindex.store import versions
from twindex.store.backends import open_files

if TYPE_CHECKING:
    from twindex.cluster.base import Client
    from twindex.cluster.tracking import StageReport


@dataclass(frozen=True)
class GraphReport:
    """What `twindex neighbours` wrote."""

    version: int  # of the index
    items: int
    k: int  # neighbours of each item: as asked for, or all the other items if those are fewer
    pairs: int  # rows of the file
    stages: "dict[str, StageReport]"


def neighbours(
    index: Location,
    file: Location,
    k: int = 10,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    slurm: dict[str, Any] | None = None,
    wait: float | None = None,
    dashboard: bool = False,
    dask_report: Location | None = None,
    progress: Progress | None = None,
) -> GraphReport:
    """Write every item's k nearest other items to a Parquet file, on disk or in S3.

    The file has a row for each pair: `key`, `rank` (from 1), `neighbour` and `distance`. It appears once it
    is complete. The work runs as that of `build` does.
    """
    from twindex.cluster.opening import open_executor
    from twindex.stages.neighbours import write_graph
    from twindex.store.output import preparing

    k = whole_number("k", k, 1)
    files, target = open_files(index), absolute(file)
    manifest = versions.resolve(files)
    if not target.lower().endswith(".parquet"):
        raise InputError(f"{target} must end in .parquet")
    k = min(k, max(manifest.items - 1, 0))
    executor = open_executor(
        workers,
        scheduler,
        client,
        progress,
        slurm=slurm,
        wait=wait,
        dashboard=dashboard,
        dask_report=dask_report,
    )
    with preparing(target, overwrite) as output, executor:
        executor.warm()
        write_graph(executor, files, manifest, k, output)
    return GraphReport(manifest.version, manifest.items, k, manifest.items * k, executor.stages)
