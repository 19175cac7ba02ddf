"""The one pass over all files: check each against the index, and make its thumbnails.

Thumbnails stay on the workers, in the part that made them. The driver gets a few numbers for each item.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from twindex.cluster.executor import Executor, Future
from twindex.copies.pictures import DecodedFile
from twindex.copies.thumbnails import DECODED_SIDE, SIDE
from twindex.deduplication.originals import Item, archive_of, locate, reading
from twindex.deduplication.shared import SharedIndex, column, nearest
from twindex.errors import BadImageError
from twindex.images import decode
from twindex.numerics import Array
from twindex.search.snapshot import Snapshot
from twindex.sources import open_source
from twindex.sources.combined import SourceSet

_KEY_ROWS = 1 << 16


class Facts(NamedTuple):
    """What reading some items found. The arrays have a row for each."""

    problems: dict[int, str]  # why an item cannot be used, by its number
    file_sizes: Array  # in bytes
    modified: Array  # see `Content`
    hashes: Array  # (n, 16) uint8


@dataclass(frozen=True)
class Part:
    """Consecutive items, numbered from `first`. Each readable one has one view or more."""

    first: int
    items: Sequence[Item]
    facts: Facts
    owners: Array  # (views,) ascending numbers of items
    thumbnails: Array  # (views, SIDE, SIDE) uint8
    colours: Array  # (views, 3) the mean red, green and blue of each one's whole picture


@dataclass
class Parts:
    """The driver's hold on all parts. Items are numbered through them."""

    executor: Executor
    futures: list[Future] = field(default_factory=list)
    firsts: list[int] = field(default_factory=lambda: [0])  # of each part, and then the end of all

    def add_indexed(self, index: Future, snapshot: Snapshot, source: SourceSet, rows: Array) -> None:
        """Start to read the items at those ascending rows."""
        self.executor.require(_SourceCheck([member.source.location for member in source.members]))
        size, done = part_size(len(rows)), 0
        runs = []
        for count, one_archive in _runs(keys_of(snapshot, rows), size):
            items = self.executor.submit("read-locate", _locate, index, source, rows[done : done + count])
            runs.append(
                (items, count, one_archive and self.executor.submit("read-locate", _is_streamed, items))
            )
            done += count
        for items, count, streamed in runs:
            # A compressed tar can only be read from its start, so one task reads all of it.
            step = count if streamed and self.executor.result(streamed) else size
            for start in range(0, count, step):
                self._add(items, slice(start, min(start + step, count)))

    def add_listed(self, items: list[Item]) -> list[Future]:
        """Start to read items whose places are known. Returns their parts."""
        before, size = len(self.futures), part_size(len(items))
        for archive, group in groupby(items, lambda item: item.streamed and item.place.archive):
            run = list(group)
            for some in [run] if archive else [run[at : at + size] for at in range(0, len(run), size)]:
                self._add(some, slice(0, len(some)))
        return self.futures[before:]

    def facts(self, start: int = 0) -> Facts:
        """Wait for the parts from that one on, of which there must be some."""
        found = self.executor.gather(
            self.executor.submit("read-facts", _facts, each) for each in self.futures[start:]
        )
        problems = {number: reason for each in found for number, reason in each.problems.items()}
        return Facts(problems, *(np.concatenate([each[at] for each in found]) for at in range(1, 4)))

    def items(self, numbers: Array) -> dict[int, Item]:
        """Fetch the items with those ascending numbers."""
        lots = np.split(numbers, np.searchsorted(numbers, self.firsts[1:-1]))
        wanted = [(part, lot) for part, lot in zip(self.futures, lots, strict=True) if len(lot)]
        found = self.executor.gather(self.executor.submit("confirm-items", _pick, *each) for each in wanted)
        return {number: item for some in found for number, item in some.items()}

    def _add(self, items: Future, span: slice) -> None:
        count = span.stop - span.start
        self.futures.append(self.executor.submit("read", _sketch, items, span, self.firsts[-1], weight=count))
        self.firsts.append(self.firsts[-1] + count)


@dataclass(frozen=True)
class _SourceCheck:
    locations: list[str]

    def __call__(self) -> None:
        """On a worker: fail if it lacks a source, or all its files would be taken to have gone."""
        for location in self.locations:
            open_source(location)


def part_size(items: int) -> int:
    """How many of that many items one task reads: enough tasks for many workers, each worth its overhead."""
    return int(np.clip(8 * items**0.5, 16, 8192))


def keys_of(snapshot: Snapshot, rows: Array) -> Iterator[str]:
    """Read a run at a time, so that all keys are never in memory together."""
    for start in range(0, len(rows), _KEY_ROWS):
        yield from column(snapshot, "keys", rows[start : start + _KEY_ROWS]).tolist()


def _runs(keys: Iterable[str], size: int) -> Iterator[tuple[int, bool]]:
    """Cut keys into runs of about `size`, but never within an archive, which each run would list again.

    Yields each run's length, and whether it is one large archive.
    """
    held = 0
    for archive, group in groupby(keys, archive_of):
        count = sum(1 for _ in group)
        if archive and count >= size:
            if held:
                yield held, False
            yield count, True
            held = 0
            continue
        held += count
        while held >= size:
            yield (run := held if archive else size), False
            held -= run
    if held:
        yield held, False


def _locate(shared: SharedIndex, source: SourceSet, rows: Array) -> list[Item]:
    return located(shared.index.snapshot, source, rows)


def _is_streamed(items: Sequence[Item]) -> bool:
    return any(item.streamed for item in items)


def located(snapshot: Snapshot, source: SourceSet, rows: Array) -> list[Item]:
    digests = list(map(bytes, column(snapshot, "hashes", rows)))
    return locate(source, column(snapshot, "keys", rows).tolist(), digests)


def read_part(items: Sequence[Item], first: int = 0, thumbnails: bool = True) -> Part:
    """Files with the same content are decoded once."""
    count, checked = len(items), list(items)
    facts = Facts({}, np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros((count, 16), np.uint8))
    made: dict[bytes, list[tuple[Array, Array]]] = {}
    views: list[tuple[int, Array, Array]] = []
    with reading() as read:
        for at, item in sorted(enumerate(items), key=lambda each: each[1].reading_order):
            if isinstance(content := read(item), str):
                facts.problems[first + at] = content
                continue
            if thumbnails and content.digest not in made:
                try:
                    file = DecodedFile(content.data, DECODED_SIDE)
                    colour = np.array(
                        file.picture.image.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
                    )
                    made[content.digest] = [(view.thumbnail, colour) for view in file.views]
                except (BadImageError, MemoryError) as error:
                    facts.problems[first + at] = f"not decodable ({str(error) or 'out of memory'})"
                    continue
            checked[at] = item._replace(digest=content.digest)
            facts.file_sizes[at], facts.modified[at] = len(content.data), content.modified
            facts.hashes[at] = np.frombuffer(content.digest, np.uint8)
            views += [(first + at, *view) for view in made.get(content.digest, ())]
    views.sort(key=lambda view: view[0])
    owners, small, colours = ([view[at] for view in views] for at in range(3))
    arrays = np.array(small, np.uint8).reshape(-1, SIDE, SIDE), np.array(colours, np.uint8).reshape(-1, 3)
    return Part(first, checked, facts, np.array(owners, np.int64), *arrays)


def search_part(shared: SharedIndex, part: Part, k: int) -> tuple[Array, Array, Array]:
    """Describe pictures that are not in the index, and search for them: (m,) numbers, and `nearest`."""
    snapshot, descriptor = shared.index.snapshot, shared.descriptor
    numbers, features = [], [np.empty((0, sum(descriptor.blocks)), np.float32)]
    with reading() as read:
        for number, item in enumerate(part.items, part.first):
            if number not in part.facts.problems and not isinstance(content := read(item), str):
                features.append(descriptor.describe([decode(BytesIO(content.data), descriptor.side)]))
                numbers.append(number)
    vectors = snapshot.models.vectors(np.concatenate(features))
    return np.array(numbers, np.int64), *nearest(shared.index, vectors, k)


def _sketch(items: Sequence[Item], span: slice, first: int) -> Part:
    return read_part(items[span], first)


def _facts(part: Part) -> Facts:
    return part.facts


def _pick(part: Part, numbers: Array) -> dict[int, Item]:
    return {number: part.items[number - part.first] for number in numbers.tolist()}
