"""Content hashes of the items whose stamps have changed, which cost far less than describing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twindex.cluster.workers import Workers
from twindex.numerics import Array
from twindex.sources import FeatureSource
from twindex.sources.features import row_hashes
from twindex.sources.listing import Listing
from twindex.sources.pictures import hashed
from twindex.stages.access import Access
from twindex.stages.batches import batch_rows, pick
from twindex.stages.describer import Describer

HASH = np.dtype("S16")
NO_HASH = b""


def as_hashes(rows: Array) -> Array:
    """(n, 16) uint8 as (n,) values that can be compared and sorted."""
    return np.ascontiguousarray(rows).view(HASH)[:, 0]


def fingerprint(
    workers: Workers, access: Access, describer: Describer, listing: Listing, items: Array
) -> tuple[Array, dict[int, str]]:
    """The hashes of those items of the listing, and the reason for each that could not be read."""
    hashes = np.zeros(len(items), HASH)
    unreadable: dict[int, str] = {}
    if not len(items):
        return hashes, unreadable
    step = batch_rows(len(items), describer)
    starts = range(0, len(items), step)
    jobs = (pick(listing.places, items[start : start + step]) for start in starts)
    with workers.stage("fingerprint", len(items)) as advance:
        for start, (some, reasons) in zip(
            starts, workers.map("fingerprint", _hash, access, jobs), strict=True
        ):
            hashes[start : start + step] = some
            unreadable |= {int(items[start + at]): reason for at, reason in reasons.items()}
            advance(len(some))
    return hashes, unreadable


def _hash(access: Access, places: Sequence[Any] | Array) -> tuple[Array, dict[int, str]]:
    access.check_visible()
    if isinstance(access.source, FeatureSource):
        return as_hashes(row_hashes(access.read_rows(places))), {}
    hashes, reasons = np.zeros(len(places), HASH), {}
    with access.source.reading() as open_item:
        for at, place in enumerate(places):
            try:
                with open_item(place) as file:
                    hashes[at] = hashed(file)[0]
            except OSError as error:
                reasons[at] = f"cannot be read: {error.strerror}"
    return hashes, reasons
