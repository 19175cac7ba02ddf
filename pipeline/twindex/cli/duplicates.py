"""`twindex duplicates`"""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from twindex.cli.options import (
    IndexPath,
    JsonFormat,
    Scheduler,
    Wait,
    WorkerCount,
    check_one_cluster,
    check_order,
)
from twindex.cli.text import show, show_csv, show_json, show_table, tell
from twindex.errors import InputError
from twindex.limits import MAX_PICTURE_THRESHOLD
from twindex.wording import counted, quoted

if TYPE_CHECKING:
    from twindex.api.duplicates import DuplicatesOptions
    from twindex.deduplication.results import Copy, Group
    from twindex.search.index import Index

Output = Literal["table", "json", "csv", "drop", "keep"]


def duplicates(
    index: IndexPath,
    other: Annotated[
        str | None,
        typer.Argument(metavar="OTHER", help="List the items of this source that INDEX has copies of."),
    ] = None,
    edited: Annotated[
        bool, typer.Option("--edited", help="Also list pictures that align but differ, such as by a caption.")
    ] = False,
    prefer: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Keep these keys among equals, and never drop them for others. Repeatable."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="T",
            help="How far a copy may be from its keeper; 0 finds identical ones only. "
            "For features it is in the index's metric.  [default: 0.1 for pictures, 0 for features]",
        ),
    ] = None,
    output: Annotated[
        Output,
        typer.Option(
            "--format", case_sensitive=False, help="How to print. drop and keep print paths for scripts."
        ),
    ] = "table",
    as_json: JsonFormat = False,
    null: Annotated[bool, typer.Option("--null", help="End each path with NUL, as for `xargs -0`.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write a gallery.")] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    wait: Wait = None,
) -> None:
    """Find identical files and near copies, in an index or in another source. Nothing is deleted."""
    from twindex import api
    from twindex.cli.progress import progress_display
    from twindex.reports import galleries
    from twindex.reports.target import check_target

    check_one_cluster(workers, scheduler)
    output = "json" if as_json else output
    if null and output not in ("drop", "keep"):
        raise typer.BadParameter("--null goes with --format drop or --format keep")
    if other is not None:
        check_order(index, other, "duplicates INDEX OTHER")
    opened, progress = api.open(index), progress_display()
    if opened.snapshot.manifest.descriptor and (threshold or 0) > MAX_PICTURE_THRESHOLD:
        raise typer.BadParameter(
            f"for pictures it is {MAX_PICTURE_THRESHOLD} at most", param_hint="--threshold"
        )
    if html is not None:
        check_target(html)
    options: DuplicatesOptions = {"edited": edited, "prefer": prefer or (), "progress": progress}
    options.update({"workers": workers, "scheduler": scheduler, "wait": wait})
    among = f"{counted(len(opened), 'item')} of version {opened.version}"
    # The gallery comes first, as a reader of the results may stop early.
    if other is None:
        groups = api.duplicates(opened, threshold, **options)
        if html is not None:
            with opened.reading():
                galleries.write_duplicates(html, opened.snapshot, groups, progress)
        if output in ("drop", "keep"):
            dropped = [
                key for group in groups for key, drop in zip(group.keys, group.drop, strict=True) if drop
            ]
            _show_paths(opened, None, dropped, output == "keep", null)
        else:
            _show_groups(groups, output)
        tell(_summary(groups, among))
    else:
        copies = api.duplicates(opened, threshold, other=other, **options)
        if html is not None:
            with opened.reading():
                galleries.write_copies(html, opened.snapshot, other, copies, progress)
        if output in ("drop", "keep"):
            _show_paths(opened, other, [copy.query for copy in copies if copy.drop], output == "keep", null)
        else:
            _show_copies(copies, output)
        tell(f"Found matches for {counted(len(copies), 'item')} of {other}, among {among}.")
    if html is not None:
        tell(f"Wrote {html}")


def _show_groups(groups: "list[Group]", output: Output) -> None:
    if output == "json":
        show_json(
            [
                {
                    "keep": group.keep,
                    "keys": group.keys,
                    "distances": group.distances,
                    "matches": group.matches,
                    "drop": group.drop,
                    "bytes": group.file_sizes,
                    "labels": group.labels,
                    "labels_disagree": group.labels_disagree,
                }
                for group in groups
            ]
        )
    elif output == "csv":
        header = (
            "group",
            "key",
            "match",
            "distance",
            "width",
            "height",
            "bytes",
            "label",
            "labels_disagree",
            "drop",
        )
        show_csv(header, _records(groups))
    else:
        for number, group in enumerate(groups, 1):
            if number > 1:
                show()
            labels = ", ".join(sorted(set(group.labels) - {""}))
            flag = f". Their labels disagree: {labels}" if group.labels_disagree else ""
            show(f"Group {number:,}: {counted(len(group.keys), 'item')}{flag}")
            distances = (f"{distance:.3f}" for distance in group.distances)
            sizes = (f"{width} x {height}" if width else "-" for width, height in group.sizes)
            file_sizes = (f"{size:,}" if size else "-" for size in group.file_sizes)
            lines = zip(group.matches, distances, sizes, file_sizes, group.keys, strict=True)
            show_table(("match", "distance", "pixels", "bytes", "key"), lines, indent="  ")


def _records(groups: "list[Group]") -> Iterator[tuple[str | float, ...]]:
    for number, group in enumerate(groups, 1):
        disagree = int(group.labels_disagree)
        for at, key in enumerate(group.keys):
            sizes = (size or "" for size in (*group.sizes[at], group.file_sizes[at]))
            distance = round(group.distances[at], 4)
            yield (
                number,
                key,
                group.matches[at],
                distance,
                *sizes,
                group.labels[at],
                disagree,
                int(group.drop[at]),
            )


def _show_copies(copies: "list[Copy]", output: Output) -> None:
    header = "query", "key", "match", "distance"
    if output == "json":
        show_json([{name: getattr(copy, name) for name in header} for copy in copies])
    elif output == "csv":
        show_csv(header, ((copy.query, copy.key, copy.match, round(copy.distance, 4)) for copy in copies))
    elif copies:
        lines = ((copy.match, f"{copy.distance:.3f}", f"{copy.query}  ->  {copy.key}") for copy in copies)
        show_table(("match", "distance", "query  ->  key"), lines)


def _show_paths(index: "Index", other: str | None, dropped: list[str], keep: bool, null: bool) -> None:
    """Print the dropped items of the index or of the other source, or all the rest. Rows go by their keys."""
    from twindex.deduplication.originals import archive_of
    from twindex.deduplication.paths import path_of
    from twindex.search.originals import indexed_source
    from twindex.sources import SourceOptions, open_source

    keys, gone, options = dropped, set(dropped), SourceOptions.for_queries(index.snapshot.settings)
    if keep:
        every: Iterable[str] = (
            index.keys() if other is None else open_source(other, options).scan(labelled=False).keys
        )
        keys = [key for key in every if key not in gone]
    paths = keys
    if keys and index.snapshot.manifest.descriptor:
        root = (indexed_source(index.snapshot) if other is None else open_source(other, options)).root
        paths = [path_of(root, key) for key in keys]
        if archived := sum(bool(archive_of(key)) for key in keys):
            tell(
                f"Inside archives: {counted(archived, 'path')} of the form ARCHIVE/NAME, "
                "which rm and cp cannot use."
            )
    if not null and (broken := next((path for path in paths if "\n" in path or "\r" in path), None)):
        raise InputError(
            f"the name {quoted(os.path.basename(broken))} holds a line break, and a script would take it for "  # noqa: PTH119
            "two other paths. Add --null"
        )
    if sys.stdout.isatty():
        for path in paths:
            show(path)
    else:  # the very bytes of each name
        sys.stdout.flush()
        sys.stdout.buffer.writelines(os.fsencode(path) + (b"\0" if null else b"\n") for path in paths)


def _summary(groups: "list[Group]", among: str) -> str:
    if not groups:
        return f"No duplicates among {among}."
    edits = sum(group.matches.count("edited") for group in groups)
    found = counted(sum(len(group.keys) - 1 for group in groups) - edits, "duplicate")
    found += f" and {counted(edits, 'edited picture')}" if edits else ""
    lines = [f"{found} in {counted(len(groups), 'group')}, among {among}. Nothing was deleted."]
    if spare := sum(
        size for group in groups for size, drop in zip(group.file_sizes, group.drop, strict=True) if drop
    ):
        lines.append(f"The drop list holds {spare:,} bytes.")
    if disputed := sum(group.labels_disagree for group in groups):
        lines.append(f"Labels disagree in {counted(disputed, 'group')}.")
    return " ".join(lines)
