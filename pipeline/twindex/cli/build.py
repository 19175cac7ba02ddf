"""`twindex index`"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from twindex.cli.options import (
    AsJson,
    Dashboard,
    DaskReport,
    DryRun,
    IndexPath,
    Scheduler,
    Upgrade,
    Wait,
    WorkerCount,
    check_one_cluster,
    check_order,
)
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, show, show_json, tell
from twindex.limits import MAX_BITS

if TYPE_CHECKING:
    from twindex.stages.report import Report

_MOST_NAMED = 20


def index(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A folder of images, a tar or zip archive, a list of paths, "
            "or features: x.parquet, x.npy, x.h5, x.h5::dataset, or a folder of such parts.",
        ),
    ],
    more_sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE", help="Further sources. Each key then starts with its source's name."
        ),
    ] = None,
    *,
    index: IndexPath,
    descriptor: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="mobilenet, classic, paper, dinov2, siglip or hf:MODEL.  "
            "[default: mobilenet; offline, classic]",
        ),
    ] = None,
    hasher: Annotated[
        Literal["twin", "lsh", "sh", "itq", "bre", "mlh"] | None,
        typer.Option(case_sensitive=False, help="What makes the codes.  [default: twin]"),
    ] = None,
    bits: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"Code length, up to {MAX_BITS:,}.  [default: 256]")
    ] = None,
    metric: Annotated[
        Literal["l2", "cosine", "ip"] | None,
        typer.Option(
            case_sensitive=False, help="The distance; ip is the negative inner product.  [default: l2]"
        ),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(metavar="folders|FILE|none", help="Label items by folder, or from a CSV file."),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|none", help="A CSV or Parquet file of columns to filter by, joined by key."
        ),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE|none", help="The keys of a .npy source's rows, in order."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB|none", help="Leave out the keys that match. May be repeated."),
    ] = None,
    key_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The column that names the items.")
    ] = None,
    label_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The column that holds the labels.")
    ] = None,
    allow_zeros: Annotated[
        bool | None,
        typer.Option(help="Take rows of zeros as real, even where they look unwritten.", show_default=False),
    ] = None,
    supervised: Annotated[bool | None, typer.Option(help="Train on the labels.", show_default=False)] = None,
    recall: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="R", help="Recall for searches to reach.  [default: 0.95]"),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Seeds all training.  [default: 0]")
    ] = None,
    allow_removals: Annotated[
        bool, typer.Option("--allow-removals", help="Go ahead although many items have left the source.")
    ] = False,
    upgrade: Upgrade = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    wait: Wait = None,
    dashboard: Dashboard = False,
    dask_report: DaskReport = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Create an index, or bring it up to date. Method options left out keep their stored values."""
    from twindex.api.building import run_job
    from twindex.settings.job import Job

    check_one_cluster(workers, scheduler)
    sources = [source, *(more_sources or [])]
    for each in sources:
        check_order(index, each, "index SOURCE INDEX")
    job = Job.checked(
        source=sources,
        index=index,
        allow_removals=allow_removals,
        method=_given(
            descriptor=descriptor,
            hasher=hasher,
            bits=bits,
            metric=metric,
            labels=_once("--labels", labels),
            metadata=_once("--metadata", metadata),
            ids=_once("--ids", ids),
            exclude=tuple(exclude) if exclude else None,
            key_column=_once("--key-column", key_column),
            label_column=_once("--label-column", label_column),
            allow_zeros=allow_zeros,
            supervised=supervised,
            recall=recall,
            seed=seed,
        ),
        cluster=_given(
            workers=workers, scheduler=scheduler, wait=wait, dashboard=dashboard, dask_report=dask_report
        ),
    )
    run_and_report(
        lambda: run_job(job, dry_run=dry_run, upgrade=upgrade, progress=progress_display()), as_json
    )


def _once(option: str, values: list[str] | None) -> str | None:
    """The value of an option that one might repeat in the hope of using several."""
    if values and len(set(values)) > 1:
        raise typer.BadParameter(f"give {option} once: an index takes only one")
    return values[0] if values else None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def run_and_report(job: Callable[[], "Report"], as_json: bool) -> None:
    from twindex.stages.report import UnreadableError

    try:
        _print(job(), as_json)
    except UnreadableError as error:
        _print(error.report, as_json)
        raise


def _print(report: "Report", as_json: bool) -> None:
    for key, reason in report.skipped[:_MOST_NAMED]:
        tell(f"Skipped {key}: {reason}")
    if len(report.skipped) > _MOST_NAMED:
        tell(f"Skipped {len(report.skipped) - _MOST_NAMED:,} more; --json lists them all.")
    if as_json:
        show_json(report.to_dict())
        return
    names = ("added", "changed", "renamed", "removed")
    counts = [f"{getattr(report, name):,} {name}" for name in names if getattr(report, name)]
    counts += [f"{len(report.skipped):,} skipped"] if report.skipped else []
    state = counted(report.items, "item") + (f" ({', '.join(counts)})" if counts else "")
    if report.dry_run:
        show(f"Plan: {state}, {report.extracted:,} to extract. Nothing was changed.")
    elif report.published:
        show(f"Version {report.version}: {state}, recall@10 {report.recall:.3f}.")
    else:
        show(f"No change. Version {report.version}: {state}.")
