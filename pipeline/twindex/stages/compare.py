"""What has changed between the current version and the source: first by stamps, then by content."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from twindex.cluster.workers import Workers
from twindex.numerics import Array
from twindex.sources.listing import UNKNOWN_STAMP, Listing, Problem
from twindex.stages.access import Access
from twindex.stages.describer import Describer
from twindex.stages.fingerprint import HASH, NO_HASH, as_hashes, fingerprint
from twindex.stages.stock import NONE, Stock, find
from twindex.store.columns import Columns
from twindex.store.files import Files
from twindex.store.manifest import Segment
from twindex.store.stamps import read_stamps, write_stamps


class Before:
    """The current version's items, by row number. Row NONE, the last, is a blank."""

    def __init__(self, files: Files, segments: list[Segment]) -> None:
        self.files, self.segments = files, segments
        self.columns = Columns(files, segments)
        self.keys, self.labels = self._by_row("keys", object, ""), self._by_row("labels", object, "")
        self.links = self._by_row("links", bool, False)
        self.stamps = np.zeros(self.columns.end + 1, np.uint64)
        for first, segment in zip(self.columns.firsts.tolist(), segments, strict=True):
            self.stamps[first : first + segment.rows] = read_stamps(files, segment)

    def hashes(self, rows: Array) -> Array:
        hashes = np.zeros(len(rows), HASH)
        if (known := rows != NONE).any():
            hashes[known] = as_hashes(self.columns.take(self.columns.readers("hashes"), rows[known]))
        return hashes

    def restamp(self, rows: Array, stamps: Array) -> None:
        """Note new stamps for rows whose content has proved the same."""
        self.stamps[rows] = stamps
        for first, segment in zip(self.columns.firsts.tolist(), self.segments, strict=True):
            if ((rows >= first) & (rows < first + segment.rows)).any():
                write_stamps(self.files, segment, self.stamps[first : first + segment.rows])

    def _by_row(self, name: str, dtype: type, blank: object) -> Array:
        values: Array = np.full(self.columns.end + 1, blank, dtype)
        if self.segments:
            values[self.columns.rows] = self.columns.read(name)
        return values


@dataclass(frozen=True)
class Comparison:
    """Arrays have a value for each listed item, unless they say otherwise."""

    rows: Array  # its row in the current version, or NONE
    donors: Array  # a row of the stock with its features, or NONE
    readable: Array
    altered: Array  # new, or its content or label differs
    touched: Array  # only its stamp differs
    origins: Array  # for a renamed item, its old row; else NONE
    gone: Array  # the version's rows whose keys have left the source, origins included
    unseen: Array  # the version's rows that the scan could not reach, and which stay
    unreadable: list[Problem]


def compare(
    workers: Workers, access: Access, describer: Describer, listing: Listing, before: Before, stock: Stock
) -> Comparison:
    old_rows = before.columns.rows
    row_of = dict(zip(before.keys[old_rows].tolist(), old_rows.tolist(), strict=True))
    rows = np.fromiter((row_of.pop(key, NONE) for key in listing.keys), np.int64, len(listing.keys))
    gone, unseen = _split_missing(row_of, listing.unreadable)

    trusted = (listing.stamps == before.stamps[rows]) & (listing.stamps != UNKNOWN_STAMP)
    hashes, donors = np.zeros(len(rows), HASH), np.full(len(rows), NONE)
    reasons: dict[int, str] = {}
    if before.segments or stock.parts:
        # Features of another kind cannot be kept, but an unfinished run may have made the new ones.
        wanting = np.flatnonzero(~trusted if stock.published else np.ones_like(trusted))
        if len(wanting):
            in_stock = stock.hashes()
            hashes[wanting] = _left_hashes(listing, wanting, stock, in_stock)
            unknown = np.flatnonzero(~trusted & (hashes == NO_HASH))
            hashes[unknown], reasons = fingerprint(workers, access, describer, listing, unknown)
            donors[wanting] = find(in_stock, hashes[wanting])
    readable = np.ones(len(rows), bool)
    readable[list(reasons)] = False

    touched = ~trusted & readable & (rows != NONE)
    touched[touched] = hashes[touched] == before.hashes(rows[touched])
    same = trusted | touched
    if stock.published:
        donors = np.where(same | ~readable, rows, donors)
    relabelled = np.array(listing.labels or "", object) != before.labels[rows]
    return Comparison(
        rows=rows,
        donors=donors,
        readable=readable,
        altered=readable & (~same | relabelled | (listing.links != before.links[rows])),
        touched=touched,
        origins=_origins(np.where(rows == NONE, hashes, NO_HASH), gone, before),
        gone=gone,
        unseen=unseen,
        unreadable=[*listing.unreadable, *(Problem(listing.keys[at], why) for at, why in reasons.items())],
    )


def _split_missing(row_of: dict[str, int], unreadable: list[Problem]) -> tuple[Array, Array]:
    """Rows that were not listed: those that are gone, and those that are or lie in something unreadable."""
    blocked = {problem.key.rstrip("/") for problem in unreadable}

    def is_blocked(key: str) -> bool:
        while key and key not in blocked:
            key = key.rpartition("/")[0]
        return bool(key)

    rows = np.array(list(row_of.values()), np.int64)
    unseen = np.array([bool(blocked) and is_blocked(key) for key in row_of], bool)
    return rows[~unseen], rows[unseen]


def _left_hashes(listing: Listing, items: Array, stock: Stock, in_stock: Array) -> Array:
    """The hashes that unfinished runs took of these very files, which saves reading them again."""
    hashes = np.zeros(len(items), HASH)
    if left := stock.leftover_rows():
        for at, (item, stamp) in enumerate(zip(items.tolist(), listing.stamps[items].tolist(), strict=True)):
            if stamp != UNKNOWN_STAMP and (row := left.get((listing.keys[item], stamp))) is not None:
                hashes[at] = in_stock[row]
    return hashes


def _origins(hashes: Array, gone: Array, before: Before) -> Array:
    """Pair new keys with vanished ones of the same content, one to one."""
    vanished: dict[bytes, list[int]] = defaultdict(list)
    for digest, row in zip(before.hashes(gone).tolist(), gone.tolist(), strict=True):
        vanished[digest].append(row)
    origins = np.full(len(hashes), NONE)
    for item in np.flatnonzero(hashes != NO_HASH).tolist() if vanished else ():
        if candidates := vanished.get(bytes(hashes[item])):
            origins[item] = candidates.pop()
    return origins
