"""`twindex run`"""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from twindex.cli.build import run_and_report
from twindex.cli.options import AsJson, Dashboard, DaskReport, DryRun, Upgrade
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, megabytes, tell
from twindex.errors import TwindexError

if TYPE_CHECKING:
    from twindex.settings.job import Job


def run(
    file: Annotated[str, typer.Argument(metavar="JOB.toml", help="The source, index, method and cluster.")],
    collect: Annotated[
        bool, typer.Option("--gc", help="Run gc after the update, even if the file has no [gc] table.")
    ] = False,
    allow_removals: Annotated[
        bool, typer.Option("--allow-removals", help="Go ahead although many items have left the source.")
    ] = False,
    upgrade: Upgrade = False,
    dashboard: Dashboard = False,
    dask_report: DaskReport = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Create or update an index as a job file says."""
    from twindex.api.building import run_job
    from twindex.settings.job import load_job

    job = load_job(file)
    if allow_removals:
        job = job.model_copy(update={"allow_removals": True})
    if dashboard:
        job = job.model_copy(update={"cluster": job.cluster.model_copy(update={"dashboard": True})})
    if dask_report is not None:
        job = job.model_copy(update={"cluster": job.cluster.model_copy(update={"dask_report": dask_report})})
    collect = (collect or job.gc is not None) and not dry_run
    try:
        run_and_report(
            lambda: run_job(job, dry_run=dry_run, upgrade=upgrade, progress=progress_display()), as_json
        )
    except TwindexError:
        # Each failed night leaves files, which would fill the disk. The last two nights' are for a resume.
        if collect:
            with suppress(TwindexError):
                _collect(job, failed=True)
        raise
    if collect:
        _collect(job, failed=False)


def _collect(job: "Job", failed: bool) -> None:
    from twindex.api import gc
    from twindex.store.upkeep import GRACE_HOURS, KEEP

    keep, grace = (job.gc.keep, job.gc.grace_hours) if job.gc else (None, None)
    grace = GRACE_HOURS if grace is None else max(grace, GRACE_HOURS if failed else 0)
    freed = gc(job.index, keep=keep or KEEP, grace_hours=grace)
    if freed.files or not failed:
        tell(
            f"gc removed {counted(len(freed.versions), 'version')}: "
            f"{counted(freed.files, 'file')}, {megabytes(freed.bytes)}."
        )
