"""`twindex versions`, `rollback`, `verify`, `compact` and `gc`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twindex.cli.options import AsJson, IndexPath, Scheduler, Wait, WorkerCount, check_one_cluster
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, megabytes, show, show_json, show_table, tell
from twindex.errors import StoreError

if TYPE_CHECKING:
    from twindex.store.verify import Verification


def versions(index: IndexPath, as_json: AsJson = False) -> None:
    """List the versions of an index."""
    from twindex.api import versions

    history = versions(index)
    if as_json:
        show_json(history)
        return
    show_table(("version", "made", "items", "recall", "what happened"), [_row(each) for each in history])


def _row(version: dict[str, Any]) -> tuple[str, ...]:
    number, gone = str(version["version"]), " (removed by gc)" if version["collected"] else ""
    if version["damaged"]:
        return number, "", "", "", f"its manifest is missing or damaged{gone}"
    return (
        number,
        version["created"],
        f"{version['items']:,}",
        f"{version['recall']:.3f}",
        _story(version) + gone,
    )


def _story(version: dict[str, Any]) -> str:
    parts = [
        f"{version[name]:,} {name}" for name in ("added", "changed", "renamed", "removed") if version[name]
    ]
    parts += [f"rollback to {version['restored']}"] if version["restored"] else []
    return ", ".join(parts or ["new settings or source"])


def rollback(
    index: IndexPath,
    version: Annotated[int, typer.Argument(min=1, metavar="VERSION", help="The version to bring back.")],
) -> None:
    """Make an earlier version current again. It is published under a new number."""
    from twindex.api import rollback

    current = rollback(index, version)
    show(
        f"Version {version} is already current."
        if current == version
        else f"Version {current} restores {version}."
    )


def verify(index: IndexPath, as_json: AsJson = False) -> None:
    """Check every file of every kept version against its checksum."""
    from twindex.api import verify

    result = verify(index, progress=progress_display())
    if as_json:
        show_json(asdict(result))
    elif not result.faults:
        show(f"Whole: {counted(len(result.whole), 'version')}, {_amount(result.files, result.bytes)}.")
    for fault in result.faults:
        users = f" (version {', '.join(map(str, fault.versions))})" if fault.versions else ""
        tell(f"{index.rstrip('/')}/{fault.path} {fault.problem}{users}")
    if result.faults:
        damaged = counted(len(result.faults), "damaged file")
        raise StoreError(f"{damaged}. Restore from a backup, or {_remedy(result)}")


def _remedy(result: "Verification") -> str:
    if not result.whole:
        return "build a new index"
    if result.current in result.whole and all(fault.versions for fault in result.faults):
        return "give up the earlier versions with `twindex gc --keep 1 --grace 0`: the current one is whole"
    return f"roll back to version {result.whole[-1]}, which is whole"


def compact(
    index: IndexPath,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    wait: Wait = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite the index without its deleted items, in as few segments as possible."""
    from twindex.api import compact

    check_one_cluster(workers, scheduler)
    result = compact(index, workers=workers, scheduler=scheduler, wait=wait, progress=progress_display())
    state = f"{counted(result.items, 'item')} in {counted(result.segments, 'segment')}"
    if as_json:
        show_json(asdict(result))
    elif result.published:
        show(f"Version {result.version}: {state}, without {counted(result.dropped, 'deleted row')}.")
    else:
        show(f"Nothing to compact. Version {result.version}: {state}.")
    if result.version > 1:
        tell("Earlier versions hold deleted items until `twindex gc INDEX --keep 1 --grace 0` removes them.")


def gc(
    index: IndexPath,
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="Always keep this many versions.")] = 3,
    grace: Annotated[
        float,
        typer.Option(min=0, metavar="HOURS", help="Keep all that was current or written this recently."),
    ] = 48,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free the space of old versions and of runs that never finished."""
    from twindex.api import gc

    result = gc(index, keep=keep, grace_hours=grace, dry_run=dry_run)
    if as_json:
        show_json(asdict(result))
        return
    verb = "Would remove" if dry_run else "Removed"
    show(f"{verb} {counted(len(result.versions), 'version')}: {_amount(result.files, result.bytes)}.")


def _amount(files: int, size: int) -> str:
    return f"{counted(files, 'file')}, {megabytes(size)}"
