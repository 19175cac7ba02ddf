"""Search results and groups of duplicates as one page of thumbnails."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twindex.locations import Location, absolute
from twindex.numerics import Array
from twindex.progress import Progress
from twindex.reports.pages import write_page
from twindex.reports.target import check_target
from twindex.reports.thumbnails import Thumbnail, shrunk, side_for, thumbnails
from twindex.search.index import Hits, Matches
from twindex.search.snapshot import Snapshot
from twindex.wording import counted, distance_text, visible

if TYPE_CHECKING:
    from twindex.copies.verdicts import Verdict
    from twindex.deduplication.results import Copy, Group

# Past these a browser would struggle, and nobody would look. The page says what it leaves out.
MOST_CARDS = 60_000
MOST_IN_SECTION = 1_000

_NO_PICTURE = "No picture"
_MARKS = {"keep": "Keep", "link": "Link", "edited": "Edited"}


class _List(NamedTuple):
    keys: Sequence[str] | Array
    rows: Sequence[int] | Array
    distances: Sequence[float] | Array


class _Item(NamedTuple):
    key: str
    label: str
    size: str
    thumbnail: Thumbnail


@dataclass(frozen=True)
class _Card:
    key: str
    thumbnail: Thumbnail
    mark: str  # a rank, or the part that the card plays
    distance: str = ""
    size: str = ""
    label: str = ""
    phrase: bool = False  # the key is a phrase, which stands where a picture would
    overlay: str = ""  # JSON: how to lay it on its section's first picture, and where they differ


@dataclass(frozen=True)
class _Section:
    title: str
    summary: str
    lead: _Card
    cards: list[_Card]
    left_out: int
    warning: str = ""


def write_search(
    path: Location,
    snapshot: Snapshot,
    found: Hits | Matches | Sequence[Hits | Matches],
    progress: Progress | None = None,
) -> None:
    """A section for each query of one search, or of several.

    Search with `thumbnails=True` for the queries' own pictures to show.
    """
    check_target(path)
    given = found if isinstance(found, Sequence) else [found]
    searches = [each.first(each.counts) if each.counts else each for each in given]
    lists = _fitting(
        chain.from_iterable(map(_List, each.keys, each.rows, each.distances) for each in searches)
    )
    by_key = [
        _List([key], [row], [0])
        for each in searches
        for key, row in zip(each.queries or (), each.query_rows or (), strict=False)
    ]
    items, side = _items(snapshot, lists + by_key[: len(lists)], len(lists), progress or Progress())

    def sections() -> Iterator[_Section]:
        queries = chain.from_iterable(_query_cards(each, items, side) for each in searches)
        for at, (results, query) in enumerate(zip(lists, queries, strict=False)):
            cards = [
                _card(items[row], str(rank), distance_text(distance, snapshot.cosine))
                for rank, (row, distance) in enumerate(_shown(results), 1)
            ]
            count = len(results.rows)
            yield _Section(f"Query {at + 1:,}", counted(count, "result"), query, cards, count - len(cards))

    total = sum(len(each.keys) for each in searches)
    summary = f"{total:,} {'query' if total == 1 else 'queries'}, each with its nearest items first"
    _write(path, snapshot, "Search results", summary, "queries", sections(), len(lists), total)


def write_duplicates(
    path: Location, snapshot: Snapshot, groups: "Sequence[Group]", progress: Progress | None = None
) -> None:
    """A section for each group, which can lay any member over the keeper and show where they differ."""
    check_target(path)
    lists = _fitting(_List(group.keys, group.rows, group.distances) for group in groups)
    items, _ = _items(snapshot, lists, 0, progress or Progress())

    def card(group: "Group", at: int) -> _Card:
        item, same = items[group.rows[at]], group.identical[at]
        distance = "identical" if same else distance_text(group.distances[at], snapshot.cosine)
        size = f"{item.size}, {_bytes_text(group.file_sizes[at])}" if group.file_sizes[at] else item.size
        shown = _card(item, _mark(group.matches[at], group.drop[at]), distance if at else "")
        label = group.labels[at] if group.labels_disagree else item.label
        return replace(shown, size=size, label=label, overlay=_overlay(group.verdicts[at]))

    def sections() -> Iterator[_Section]:
        for number, group in enumerate(groups[: len(lists)], 1):
            count = len(group.rows)
            lead, *cards = (card(group, at) for at in range(min(count, MOST_IN_SECTION)))
            title, warning = f"Group {number:,}", "Labels disagree" if group.labels_disagree else ""
            yield _Section(title, counted(count, "item"), lead, cards, count - 1 - len(cards), warning)

    members = sum(len(group.rows) for group in groups)
    summary = (
        f"{counted(members, 'item')} in {counted(len(groups), 'group')}. Distances are from the one to keep"
        if groups
        else "No duplicates were found"
    )
    _write(path, snapshot, "Duplicates", summary, "groups", sections(), len(lists), len(groups))


def write_copies(
    path: Location,
    snapshot: Snapshot,
    other: Location,
    copies: "Sequence[Copy]",
    progress: Progress | None = None,
) -> None:
    """A section for each item of another source that has a copy in the index, with that copy first."""
    check_target(path)
    shown, progress = copies[: MOST_CARDS // 2], progress or Progress()
    items, side = _items(
        snapshot, [_List([copy.key], [copy.row], [0.0]) for copy in shown], len(shown), progress
    )
    pictures: dict[str, Thumbnail] = {}
    if snapshot.manifest.descriptor:
        with progress.stage("thumbnails", len(shown)) as advance:
            hashes = {copy.query: copy.digest for copy in shown}
            pictures = thumbnails(snapshot, hashes, side, advance, absolute(other))

    def sections() -> Iterator[_Section]:
        for number, copy in enumerate(shown, 1):
            distance = (
                "identical" if copy.match == "identical" else distance_text(copy.distance, snapshot.cosine)
            )
            thumbnail, mark = pictures.get(copy.query, _NO_PICTURE), _mark(copy.match, copy.drop)
            card = _Card(copy.query, thumbnail, mark, distance, overlay=_overlay(copy.verdict))
            yield _Section(f"Match {number:,}", copy.match, _card(items[copy.row], "Indexed", ""), [card], 0)

    summary = f"Matches for {counted(len(copies), 'item')} of {visible(absolute(other))}"
    _write(path, snapshot, "Duplicates", summary, "matches", sections(), len(shown), len(copies))


def _mark(match: str, drop: bool) -> str:
    return _MARKS.get(match, "Drop" if drop else "")


def _overlay(verdict: "Verdict | None") -> str:
    """The warp in the order of a canvas's `transform`, the boxes around what differs, and a caption."""
    if verdict is None:
        return ""
    values = {"warp": verdict.warp[:2].T.ravel(), "places": np.array(verdict.places)}
    rounded = {name: np.round(each, 4).tolist() for name, each in values.items()}
    return json.dumps({**rounded, "caption": _difference_text(verdict)}, separators=(",", ":"))


def _difference_text(verdict: "Verdict") -> str:
    """It says why a pair is an edit if no box shows that."""
    if any(verdict.covers):
        return "Difference"
    if verdict.places:
        return "Difference, with the edits boxed"
    if verdict.copied:
        return "Difference. The pictures agree, but one has tags that the other lacks"
    return "Difference. No one place differs: look at colour, direction, sharpness, margins and later frames"


def _bytes_text(size: int) -> str:
    return (
        f"{size / 1e6:.1f} MB" if size >= 999_500 else f"{size / 1e3:.0f} kB" if size >= 1000 else f"{size} B"
    )


def _query_cards(found: Hits | Matches, items: dict[int, _Item], side: int) -> Iterator[_Card]:
    if found.query_rows:
        yield from (_card(items[row], "Query", "") for row in found.query_rows)
        return
    for at, image in enumerate(found.thumbnails or [None] * len(found.keys)):
        name = found.queries[at] if found.queries else f"row {at} of the array"
        yield _Card(name, shrunk(image, side) if image else _NO_PICTURE, "Query", phrase=found.text)


def _fitting(lists: Iterable[_List]) -> list[_List]:
    """The first lists, as many as fit on the page."""
    kept, cards = [], 0
    for each in lists:
        cards += max(1, min(len(each.rows), MOST_IN_SECTION))
        if cards > MOST_CARDS:
            break
        kept.append(each)
    return kept


def _shown(each: _List) -> Iterator[tuple[int, Any]]:
    rows, distances = (np.asarray(values[:MOST_IN_SECTION]).tolist() for values in each[1:])
    return zip(rows, distances, strict=True)


def _items(
    snapshot: Snapshot, lists: list[_List], other_pictures: int, progress: Progress
) -> tuple[dict[int, _Item], int]:
    """By row, what the cards show; and the side of the thumbnails."""
    keys = {
        int(row): str(key)
        for each in lists
        for row, key in islice(zip(each.rows, each.keys, strict=True), MOST_IN_SECTION)
    }
    if not keys:
        return {}, side_for(other_pictures)
    columns, rows = snapshot.columns, np.fromiter(keys, np.int64)

    def column(name: str) -> Array:
        return columns.take(columns.readers(name), rows)

    hashes = dict(zip(keys.values(), map(bytes, column("hashes")), strict=True))
    side = side_for(len(set(hashes.values())) + other_pictures)
    sizes, pictures = [""] * len(rows), {}
    if snapshot.manifest.descriptor:
        sizes = [f"{width} \N{MULTIPLICATION SIGN} {height}" for width, height in column("sizes").tolist()]
        with progress.stage("thumbnails", len(hashes)) as advance:
            pictures = thumbnails(snapshot, hashes, side, advance)
    # A folder's name is in the key already.
    labels = [""] * len(rows) if snapshot.settings.labels == "folders" else column("labels").tolist()
    return {
        row: _Item(key, label, size, pictures.get(key, _NO_PICTURE))
        for (row, key), label, size in zip(keys.items(), labels, sizes, strict=True)
    }, side


def _card(item: _Item, mark: str, distance: str) -> _Card:
    return _Card(item.key, item.thumbnail, mark, distance, item.size, item.label)


def _write(
    path: Location,
    snapshot: Snapshot,
    title: str,
    summary: str,
    things: str,
    sections: Iterator[_Section],
    shown: int,
    total: int,
) -> None:
    numbers: dict[bytes, int] = {}

    def embed(thumbnail: bytes) -> tuple[int, str]:
        """The picture's number, and its bytes in base64 the first time that it is used."""
        data = "" if thumbnail in numbers else base64.b64encode(thumbnail).decode()
        return numbers.setdefault(thumbnail, len(numbers)), data

    write_page(
        path,
        "gallery",
        title=title,
        summary=summary,
        location=snapshot.files.location,
        version=snapshot.manifest.version,
        things=things,
        sections=sections,
        shown=shown,
        total=total,
        embed=embed,
    )
