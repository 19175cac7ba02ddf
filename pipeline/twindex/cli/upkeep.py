"""`twindex versions`, `rollback`, `verify` and `gc`"""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from twindex.cli.options import AsJson, IndexPath
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, megabytes, show, show_json, show_table, tell
from twindex.errors import StoreError


def versions(index: IndexPath, as_json: AsJson = False) -> None:
    """List the versions of an index."""
    from twindex.api import versions

    history = versions(index)
    if as_json:
        show_json(history)
        return
    rows = [
        (str(each["version"]), each["created"], f"{each['items']:,}", f"{each['recall']:.3f}", _story(each))
        for each in history
    ]
    show_table(("version", "made", "items", "recall", "what happened"), rows)


def _story(version: dict[str, Any]) -> str:
    parts = [
        f"{version[name]:,} {name}" for name in ("added", "changed", "renamed", "removed") if version[name]
    ]
    parts += [f"rollback to {version['restored']}"] if version["restored"] else []
    return ", ".join(parts or ["new settings or source"]) + (
        " (removed by gc)" if version["collected"] else ""
    )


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
        other = (
            f"roll back to version {result.whole[-1]}, which is whole"
            if result.whole
            else "build a new index"
        )
        raise StoreError(f"{counted(len(result.faults), 'damaged file')}. Restore from a backup, or {other}")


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
