"""What listing a source, or one part of it, finds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from twindex.numerics import Array

if TYPE_CHECKING:
    import pyarrow as pa

UNKNOWN_STAMP = 0
"""The stamp of an item whose content must be hashed again next time."""

IF_ZEROS_ARE_REAL = "(if rows of zeros are meant, index with --allow-zeros)"

Cursor = str
"""Where one listing task starts, as JSON text that only the source understands."""


class Problem(NamedTuple):
    key: str
    reason: str


class ArchiveCache(Protocol):
    """Keeps archives' tables of contents between runs, so that an unchanged archive is not opened again."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class ListingOptions:
    labelled: bool = True  # read a feature file's own labels
    archive_cache: ArchiveCache | None = None
    allow_zeros: bool = False  # list a feature file's unwritten rows, which read as zeros, like any others


@dataclass
class Listing:
    """Items of a source, in an order that depends on nothing but the source."""

    keys: list[str]
    places: Sequence[Any] | Array  # what the source needs to read each item
    stamps: Array  # uint64: while it stays the same, so does the item's content
    links: Array  # bool: reached through a symbolic link
    labels: list[str] | None = None  # "" where an item has none
    metadata: "pa.Table | None" = None  # a row for each key: the source's other scalar columns
    streams: Array | None = None  # uint64: identifies the compressed tar that holds the item, or is 0
    refused: list[Problem] = field(default_factory=list)  # named like items, but none
    unreadable: list[Problem] = field(default_factory=list)  # for now; a key ending in "/" is a whole folder
    remarks: list[str] = field(default_factory=list)  # on what the source holds and twindex leaves out
    left_out: Counter[str] = field(default_factory=Counter)  # files that are not read, by suffix
    skips_repeats: bool = False  # an item whose key an earlier one has is skipped, and does not stop the run

    further: list[Cursor] = field(default_factory=list)  # what remains to be listed below or after this part
    order: tuple[int, str, int] = (0, "", 0)  # sorting parts by this puts their items in the source's order
    stamp_sum: int = 0  # of `stamp_digest` over the part's files, modulo 2**64
    stamps_trusted: bool = True  # none of those files has UNKNOWN_STAMP
    cached: list[str] = field(default_factory=list)  # the entries of the archive cache that it used or made


def stamp_of(*facts: object) -> int:
    """A 64-bit hash of what is known about a file without reading it. It is never UNKNOWN_STAMP."""
    return xxh3_64_intdigest(repr(facts).encode()) or 1


def stamp_digest(path: str, stamp: int) -> int:
    """One file's term of a sum that changes whenever a file is added, removed, renamed or changed."""
    return xxh3_64_intdigest(path.encode(errors="surrogateescape"), stamp)
