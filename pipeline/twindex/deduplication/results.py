"""What is asked for, and what is found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from twindex.copies.verdicts import NEAR, Verdict
from twindex.errors import InputError

Match = Literal["keep", "identical", "link", "near", "edited"]


@dataclass(frozen=True)
class Request:
    threshold: float  # 0 asks for identical content only
    edited: bool = False
    prefer: tuple[str, ...] = ()

    def preference(self, key: str) -> int:
        """The number of the first pattern that matches a key. If none does, it comes after them all."""
        return next((at for at, glob in enumerate(self.prefer) if fnmatchcase(key, glob)), len(self.prefer))

    def check_preferred(self, keys: Iterable[str]) -> None:
        """Refuse a pattern that matches none of the keys, as what it was to protect could be dropped."""
        unused, keys = self.prefer, iter(keys)
        while unused and (key := next(keys, None)) is not None:
            unused = tuple(glob for glob in unused if not fnmatchcase(key, glob))
        if unused:
            raise InputError(
                f"--prefer {unused[0]!r} matches no key, so it would protect nothing. A pattern must match a "
                "whole key, as 'originals/*' does, and with several sources a key starts with its source's "
                "name. Write [[] for a bracket in a name"
            )

    def lists_edit(self, verdict: Verdict) -> bool:
        return self.edited or NEAR < verdict.distance <= self.threshold


@dataclass(frozen=True, slots=True)
class Group:
    """Copies of one picture. Every list has the keeper first, then its copies, nearest first, then edits."""

    keys: list[str]
    rows: list[int]  # in the open version
    matches: list[Match]
    distances: list[float]  # from the keeper
    drop: list[bool]  # whether deleting it loses nothing
    identical: list[bool]  # whether the content is the keeper's, byte for byte
    links: list[bool]  # whether the item is reached through a symbolic link
    sizes: list[tuple[int, int]]  # width and height; zeros for supplied features
    file_sizes: list[int]  # in bytes; zeros for supplied features
    labels: list[str]
    verdicts: list[Verdict | None] = field(compare=False, repr=False)  # of the keeper and each that differs

    @property
    def keep(self) -> str:
        return self.keys[0]

    @property
    def labels_disagree(self) -> bool:
        """Whether the keeper and its copies have several labels. An edit may well have another."""
        copies = zip(self.labels, self.matches, strict=True)
        return len({label for label, match in copies if label and match != "edited"}) > 1


@dataclass(frozen=True, slots=True)
class Copy:
    """An item of another source, `query`, and its best match in the index, `key`."""

    query: str
    key: str
    match: Match
    distance: float
    drop: bool  # whether deleting the query's file loses nothing, as the indexed one holds all that it does
    row: int  # of the match, in the open version
    digest: bytes = field(default=b"", repr=False)  # the content hash of the query's file
    verdict: Verdict | None = field(default=None, compare=False, repr=False)  # of the match and the query
