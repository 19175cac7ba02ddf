"""`twindex duplicates`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from twindex.cli.options import IndexPath, JsonFormat, Scheduler, Wait, WorkerCount, check_one_cluster
from twindex.cli.search import Format
from twindex.cli.text import show, show_csv, show_json, show_table, tell
from twindex.wording import counted

if TYPE_CHECKING:
    from twindex.stages.duplicates import Group


def duplicates(
    index: IndexPath,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.5,
            metavar="T",
            help="How far a copy may be from its keeper; 0 finds identical files only.  [default: 0.1]",
        ),
    ] = None,
    output: Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print.")] = "table",
    as_json: JsonFormat = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a gallery of the groups.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    wait: Wait = None,
) -> None:
    """Find groups of identical files and near copies. Nothing is deleted."""
    from twindex import api
    from twindex.cli.progress import progress_display
    from twindex.reports.target import check_target

    check_one_cluster(workers, scheduler)
    opened, progress = api.open(index), progress_display()
    if html is not None:
        check_target(html)
    groups = api.duplicates(
        opened, threshold, workers=workers, scheduler=scheduler, wait=wait, progress=progress
    )
    if html is not None:  # first, as a reader of the groups may stop early
        from twindex.reports.galleries import write_duplicates

        with opened.reading():
            write_duplicates(html, opened.snapshot, groups, progress)
    show_groups(groups, "json" if as_json else output)
    tell(_summary(groups, len(opened), opened.version))
    if html is not None:
        tell(f"Wrote {html}")


def show_groups(groups: "list[Group]", output: Format) -> None:
    if output == "json":
        show_json(
            [
                {
                    "keep": group.keep,
                    "keys": group.keys,
                    "distances": group.distances,
                    "matches": _matches(group),
                }
                for group in groups
            ]
        )
    elif output == "csv":
        show_csv(("group", "key", "match", "distance", "width", "height"), _records(groups))
    else:
        for number, group in enumerate(groups, 1):
            if number > 1:
                show()
            show(f"Group {number:,}: {counted(len(group.keys), 'item')}")
            distances = (f"{distance:.3f}" for distance in group.distances)
            sizes = (f"{width} x {height}" if width else "-" for width, height in group.sizes)
            lines = zip(_matches(group), distances, sizes, group.keys, strict=True)
            show_table(("match", "distance", "pixels", "key"), lines, indent="  ")


def _matches(group: "Group") -> list[str]:
    """What each item is to the keeper."""
    others = zip(group.links[1:], group.identical[1:], strict=True)
    return ["keep", *("link" if link else "identical" if same else "near" for link, same in others)]


def _records(groups: "list[Group]") -> Iterator[tuple[str | float, ...]]:
    for number, group in enumerate(groups, 1):
        for key, match, distance, (width, height) in zip(
            group.keys, _matches(group), group.distances, group.sizes, strict=True
        ):
            yield number, key, match, round(distance, 4), width or "", height or ""


def _summary(groups: "list[Group]", items: int, version: int) -> str:
    among = f"among {counted(items, 'item')} of version {version}"
    if not groups:
        return f"No duplicates {among}."
    copies = sum(len(group.keys) - 1 for group in groups)
    found = f"{counted(copies, 'duplicate')} in {counted(len(groups), 'group')}"
    return f"{found}, {among}. Nothing was deleted."
