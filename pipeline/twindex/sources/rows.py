"""What sources whose items are rows of files have in common: their places, and their listings.

A row's place is an int64: its file's number in the source, followed by `ROW_BITS` bits for its row.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.keys import key_of
from twindex.sources.listing import Listing, ListingOptions, Problem
from twindex.sources.protocol import Source

if TYPE_CHECKING:
    import pyarrow as pa

ROW_BITS = 40

_MOST_REPEATED = 0.25
_FEWEST_REFUSED = 10


class RowNames(NamedTuple):
    """What is known of a run of rows, apart from their content. Each field has an entry for every row."""

    ids: list[str] | None = None  # "" for a row that lacks one; None if the rows go by their numbers
    labels: list[str] | None = None
    metadata: "pa.Table | None" = None


def pack_rows(places: Any) -> list[bytes]:
    """Eight bytes for each place, which sort as the places do."""
    packed: list[bytes] = np.asarray(places).astype(">i8").view("V8").tolist()
    return packed


def unpack_rows(packed: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(packed), ">i8").astype(np.int64)


def numbered_keys(path: str, start: int, stop: int) -> list[str]:
    """The keys of rows that have no ids. `path` is their file's in its folder, or "" for a single file."""
    prefix = f"{key_of(path)}/" if path else ""
    return [f"{prefix}{row}" for row in range(start, stop)]


def list_rows(
    names: RowNames,
    number: int,
    path: str,
    rows: range,
    stamp: int,
    gaps: Iterable[tuple[int, int, str]] = (),
) -> Listing:
    """Some `rows` of the file with that `number` and `path`. Those without an id are refused.

    Each of the `gaps` is a run of the file's rows that cannot be read now: its start, its end and the reason.
    """
    keys = numbered_keys(path, rows.start, rows.stop) if names.ids is None else names.ids
    kept, refused, unreadable = np.ones(len(rows), bool), [], []
    if "" in keys:
        kept = np.array(list(map(bool, keys)))
        where = f" of {key_of(path)}" if path else ""
        refused = [Problem(f"row {rows[at]}{where}", "has no id") for at in np.flatnonzero(~kept).tolist()]
    for first, last, reason in gaps:
        span = slice(max(first, rows.start) - rows.start, last - rows.start)
        kept[span] = False
        unreadable += [Problem(key, reason) for key in keys[span] if key]
    listing = Listing(
        keys=keys,
        places=np.arange(rows.start, rows.stop) + (number << ROW_BITS),
        stamps=np.full(len(rows), stamp, np.uint64),
        links=np.zeros(len(rows), bool),
        labels=names.labels,
        metadata=names.metadata,
        refused=refused,
        unreadable=unreadable,
        order=(number, "", rows.start),
        stamps_trusted=not unreadable,  # so that the next run tries them again, and reports them again
    )
    return listing if kept.all() else _only(listing, kept)


def scan_rows(source: Source, options: ListingOptions) -> Listing:
    """The whole listing of a source of rows, made in this process. It has no metadata."""
    parts: list[Listing] = []
    cursors = source.first_cursors()
    while cursors:
        wave = [replace(source.list_part(cursor, options), metadata=None) for cursor in cursors]
        parts += wave
        cursors = [cursor for part in wave for cursor in part.further]
    parts.sort(key=lambda part: part.order)
    labels = None
    if any(part.labels for part in parts):
        labels = list(chain.from_iterable(part.labels or [""] * len(part.keys) for part in parts))
    whole = Listing(
        keys=[key for part in parts for key in part.keys],
        places=np.concatenate([part.places for part in parts]),
        stamps=np.concatenate([part.stamps for part in parts]),
        links=np.concatenate([part.links for part in parts]),
        labels=labels,
        refused=[problem for part in parts for problem in part.refused],
        unreadable=[problem for part in parts for problem in part.unreadable],
        remarks=list(dict.fromkeys(remark for part in parts for remark in part.remarks)),
        skips_repeats=any(part.skips_repeats for part in parts),
        stamp_sum=sum(part.stamp_sum for part in parts) % 2**64,
        stamps_trusted=all(part.stamps_trusted for part in parts),
    )
    every = [*whole.keys, *(key for key, _ in whole.unreadable)]
    if len(set(every)) == len(every):
        return whole
    repeats = {key: count for key, count in Counter(every).items() if count > 1}
    whole.refused += repeat_problems(repeats, len(every), source.location, whole.skips_repeats)
    firsts = {key: at for at, key in reversed(list(enumerate(whole.keys)))}
    return _only(whole, np.isin(np.arange(len(whole.keys)), list(firsts.values())))


def repeat_problems(repeats: dict[str, int], rows: int, location: str, skippable: bool) -> list[Problem]:
    """A problem for each row whose id an earlier row has. `repeats` says how often such ids occur in `rows`.

    Raises if the source allows no repeats, or has so many that its ids cannot be meant to tell rows apart.
    """
    extra = sum(repeats.values()) - len(repeats)
    if not skippable or (extra >= _FEWEST_REFUSED and extra > _MOST_REPEATED * rows):
        key = max(repeats, key=repeats.__getitem__)
        advice = ". Name another column with --key-column, or number the rows with --key-column none"
        raise InputError(
            f"{location} has repeated ids: {key!r} occurs {repeats[key]} times; ids must differ"
            + advice * skippable
        )
    reason = "repeats the id of an earlier row"
    return [Problem(key, reason) for key, count in repeats.items() for _ in range(count - 1)]


def _only(listing: Listing, kept: Array) -> Listing:
    """The listing with only those items for which the (n,) mask `kept` is true."""
    flags = kept.tolist()
    return replace(
        listing,
        keys=list(compress(listing.keys, flags)),
        places=np.asarray(listing.places)[kept],
        stamps=listing.stamps[kept],
        links=listing.links[kept],
        labels=listing.labels and list(compress(listing.labels, flags)),
        metadata=None if listing.metadata is None else listing.metadata.filter(kept),
    )
