"""All the sources of an index, read as one. With several, a key starts with the name of its source."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, combinations, groupby, product
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from twindex.errors import InputError, TwindexError
from twindex.images import Picture
from twindex.locations import Location, is_s3
from twindex.sources import ImageSource, Source, open_source
from twindex.sources.hashes import row_hashes
from twindex.sources.ignored import is_ignored_path
from twindex.sources.listing import UNKNOWN_STAMP, Listing, Problem, stamp_digest, stamp_of
from twindex.sources.matrices.base import common_width
from twindex.sources.options import NO_OPTIONS, SourceOptions
from twindex.sources.readers import Decoder, ItemBatch, ItemReader, hash_rows_in_steps
from twindex.sources.roots import Root, Roots, folders_above, leading_name, source_names

_NUMBER_BYTES = 4  # with several sources, a packed place starts with its source's number
_MOST_NAMED = 3


class NamedSource(NamedTuple):
    name: str  # "" for an index's only source
    source: Source

    @property
    def prefix(self) -> str:
        """What stands before the source's own keys. Those of an archive start with its file name already."""
        archive = isinstance(self.source, ImageSource) and self.source.kind == "archive"
        folder = self.name.rpartition("/")[0] if archive else self.name
        return f"{folder}/" if folder else ""

    def renamed(self, listing: Listing) -> Listing:
        """A part of the source's listing, with the keys and sums that it has among the other sources."""
        if not self.name:
            return listing
        prefix, streams = self.prefix, listing.streams
        return replace(
            listing,
            keys=[prefix + key for key in listing.keys],
            refused=[Problem(prefix + key, reason) for key, reason in listing.refused],
            unreadable=[Problem(prefix + key, reason) for key, reason in listing.unreadable],
            streams=None if streams is None else streams * np.uint64(self.weight),
            stamp_sum=listing.stamp_sum * self.weight % 2**64,
        )

    @property
    def weight(self) -> int:
        """An odd factor for the source's hashes, so that they differ from another's with the same paths."""
        return stamp_of(self.name) | 1 if self.name else 1


@dataclass(frozen=True)
class SourceSet:
    """One source or several, in the order of their names. It is small, so that it can be sent to workers."""

    members: tuple[NamedSource, ...]

    @property
    def location(self) -> str:
        """For messages."""
        *first, last = (member.source.location for member in self.members)
        if len(first) >= _MOST_NAMED:
            first, last = first[: _MOST_NAMED - 1], f"{len(first) - _MOST_NAMED + 2:,} other sources"
        return f"{', '.join(first)} and {last}" if first else last

    @property
    def recorded(self) -> str | list[str]:
        """What a manifest keeps, to open the sources again: the location of one, or a list of several."""
        locations = [member.source.location for member in self.members]
        return locations if len(locations) > 1 else locations[0]

    @cached_property
    def root(self) -> Root:
        """Where the paths in the keys start."""
        if not self._several:
            return self.members[0].source.root
        return Roots({member.name: (member.prefix, member.source.root) for member in self.members})

    @cached_property
    def row_type(self) -> tuple[int, str] | None:
        """The width of supplied features, and a NumPy type that holds those of all; None for pictures."""
        sources = [member.source for member in self.members]
        if not (supplied := {source.location: source.row_type for source in sources if source.row_type}):
            return None
        # An empty folder, such as a mount point without its disk, is of neither kind. The guards see to it.
        if pictures := next(
            (each for each in sources if not each.row_type and any(each.file_stamps())), None
        ):
            raise InputError(
                f"{pictures.location} holds pictures, but {next(iter(supplied))} holds features. "
                "Their distances cannot be compared, so give each kind an index of its own"
            )
        widths = {width: location for location, (width, _) in supplied.items()}
        width = common_width(widths, "the sources", ". Give each its own index")
        return width, np.result_type(*{dtype for _, dtype in supplied.values()}).name

    def check(self) -> None:
        """Raise for what can be found wrong without listing the sources."""
        _ = self.row_type
        for member in self.members:
            member.source.first_cursors()

    def stamp_sum(self) -> int | None:
        """What the `stamp_sum`s of all parts would add up to now. None if a stamp cannot be trusted."""
        total = 0
        for member in self.members:
            own = 0
            for path, stamp in member.source.file_stamps():
                if stamp == UNKNOWN_STAMP:
                    return None
                own += stamp_digest(path, stamp)
            total += own * member.weight
        return total % 2**64

    def with_number(self, number: int, packed: list[bytes]) -> list[bytes]:
        """The places that the source of that number has packed, as `reader` takes them."""
        start = number.to_bytes(_NUMBER_BYTES)
        return [start + place for place in packed] if self._several else packed

    def numbers_of(self, places: Iterable[bytes]) -> set[int]:
        """The sources that have those places."""
        return set(map(_number, places)) if self._several else {0}

    @contextmanager
    def reader(self) -> Iterator[ItemReader]:
        """Reads items by their packed places."""
        with ExitStack() as stack:
            reader_of = cache(lambda number: stack.enter_context(self.members[number].source.reader()))
            yield _SetReader(reader_of, self.row_type) if self._several else reader_of(0)

    def places_of(self, keys: Iterable[str]) -> dict[str, tuple[ImageSource, Any]]:
        """The source and the place of each picture that is still there, in the order that is best to read."""
        wanted: dict[str | None, list[str]] = {}
        names = {member.name for member in self.members}
        for key in keys:
            wanted.setdefault(leading_name(key, names), []).append(key)
        places: dict[str, tuple[ImageSource, Any]] = {}
        for member in self.members:
            source, prefix = member.source, member.prefix
            if member.name in wanted and isinstance(source, ImageSource):
                found = source.places_of([key[len(prefix) :] for key in wanted[member.name]])
                places |= {prefix + key: (source, place) for key, place in found.items()}
        return places

    @contextmanager
    def reading(self) -> Iterator[Callable[[tuple[ImageSource, Any]], BinaryIO]]:
        """A function that opens a picture that `places_of` found, or raises `OSError` or `BadImageError`."""
        with ExitStack() as stack:
            opener_of = cache(lambda source: stack.enter_context(source.reading()))
            yield lambda found: opener_of(found[0])(found[1])

    @property
    def _several(self) -> bool:
        return bool(self.members[0].name)


def open_sources(locations: Sequence[Location], options: SourceOptions = NO_OPTIONS) -> SourceSet:
    """The sources at those paths or `s3://` URLs. Their order makes no difference."""
    if not locations:
        raise InputError("the list of sources is empty; name a folder or a file")
    if options.ids and len(locations) > 1:
        raise InputError(
            f"{options.ids} gives ids to the rows of one source, and there are {len(locations):,}. Put the "
            "ids into the sources, as HDF5 or Parquet, or use --ids none"
        )
    sources = [open_source(location, options) for location in locations]
    opened = [source.location for source in sources]
    if len(opened) > 1:
        _refuse_overlap(opened)
    members = map(NamedSource, source_names(opened), sources)
    return SourceSet(tuple(sorted(members, key=lambda member: member.name)))


def reopen_pictures(locations: Sequence[str], options: SourceOptions = NO_OPTIONS) -> SourceSet:
    """Those of an index's sources that still hold pictures, under their names. Raises if none does."""
    members, errors = [], []
    for name, location in zip(source_names(locations), locations, strict=True):
        try:
            source = open_source(location, options)
            if source.row_type:
                raise InputError(f"{location} no longer holds pictures")
        except TwindexError as error:
            errors.append(error)
        else:
            members.append(NamedSource(name, source))
    if not members:
        raise errors[0]
    return SourceSet(tuple(members))


def _refuse_overlap(locations: list[str]) -> None:
    """Items that two sources hold would be indexed twice, and each would pass for a copy of the other."""
    by_path: dict[str, list[tuple[str, str]]] = {}  # the dataset or column, if one is named, and the location
    for location in locations:
        path, _, dataset = location.partition("::")
        by_path.setdefault(path if is_s3(path) else os.path.realpath(path), []).append((dataset, location))
    for path, here in by_path.items():
        above = [
            each
            for folder in folders_above(path)
            if not is_ignored_path(f"{path[len(folder) + 1 :]}/", folder)
            for each in by_path.get(folder, ())
        ]
        for (dataset, location), (other_dataset, other) in chain(combinations(here, 2), product(here, above)):
            if dataset and other_dataset and dataset != other_dataset:
                continue
            if (other_dataset, other) in above:
                raise InputError(
                    f"the source {location} lies inside the source {other}; leave one of them out"
                )
            twice = "is given twice" if other == location else f"is the same as {other}"
            raise InputError(f"the source {location} {twice}; give it once")


def _number(place: bytes) -> int:
    return int.from_bytes(place[:_NUMBER_BYTES])


@dataclass(frozen=True)
class _SetReader:
    """An `ItemReader` that hands each run of places to the reader of its source."""

    reader_of: Callable[[int], ItemReader]
    row_type: tuple[int, str] | None

    def hashes(self, places: Sequence[bytes]) -> ItemBatch:
        if self.row_type:  # a source's own hashes may be of another type
            return hash_rows_in_steps(self.features, places, self.row_type[0])
        return self._read(places, lambda reader, own: reader.hashes(own))

    def features(self, places: Sequence[bytes], *how: Any, **named: Any) -> ItemBatch:
        """The other arguments say how to decode and describe pictures. Rows need none."""
        return self._read(places, lambda reader, own: reader.features(own, *how, **named))

    def pictures(self, places: Sequence[bytes], decode: Decoder) -> Iterator[Picture]:
        for reader, own in self._runs(places):
            yield from reader.pictures(own, decode)

    def _runs(self, places: Sequence[bytes]) -> Iterator[tuple[ItemReader, list[bytes]]]:
        for number, run in groupby(places, _number):
            yield self.reader_of(number), [place[_NUMBER_BYTES:] for place in run]

    def _read(
        self, places: Sequence[bytes], read: Callable[[ItemReader, list[bytes]], ItemBatch]
    ) -> ItemBatch:
        whole, start = ItemBatch({"hashes": np.zeros((len(places), 16), np.uint8)}), 0
        for reader, own in self._runs(places):
            part = self._in_common_type(read(reader, own))
            for name, values in part.columns.items():
                if name not in whole.columns:
                    whole.columns[name] = np.zeros((len(places), *values.shape[1:]), values.dtype)
                whole.columns[name][start : start + len(own)] = values
            whole.skipped |= {start + at: reason for at, reason in part.skipped.items()}
            whole.unreadable |= {start + at: reason for at, reason in part.unreadable.items()}
            start += len(own)
        return whole

    def _in_common_type(self, batch: ItemBatch) -> ItemBatch:
        """A row's hash is that of its values as they are stored, so it changes with their type."""
        if self.row_type and batch.columns["features"].dtype != self.row_type[1]:
            features = batch.columns["features"].astype(self.row_type[1])
            hashes = row_hashes(features) * batch.columns["hashes"].any(axis=1, keepdims=True)
            return replace(batch, columns={"features": features, "hashes": hashes})
        return batch
