"""What a scan finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from twindex.numerics import Array

UNKNOWN_STAMP = 0
"""The stamp of an item whose content must be hashed again next time."""


class Problem(NamedTuple):
    key: str
    reason: str


@dataclass
class Listing:
    """The items of a source, in an order that depends on nothing but the source."""

    keys: list[str]
    places: Sequence[Any] | Array  # what the source needs to read each item
    stamps: Array  # uint64: while it stays the same, so does the item's content
    links: Array  # bool: reached through a symbolic link
    labels: list[str] | None = None  # "" where an item has none
    unmatched_labels: int = 0  # rows of a label file that name no item
    refused: list[Problem] = field(default_factory=list)  # named like items, but none
    unreadable: list[Problem] = field(default_factory=list)  # for now; a key ending in "/" is a whole folder
    remarks: list[str] = field(default_factory=list)  # on what the source holds and twindex leaves out


def stamp_of(*facts: object) -> int:
    return xxh3_64_intdigest(repr(facts).encode()) or 1
