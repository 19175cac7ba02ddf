"""Content hashes of the items whose stamps have changed, which cost far less than describing them."""

from contextlib import suppress
from typing import Any

import numpy as np

from twindex.cluster.workers import Workers
from twindex.errors import BadImageError
from twindex.numerics import Array
from twindex.sources import FeatureSource
from twindex.sources.features import row_hashes
from twindex.sources.listing import Listing
from twindex.sources.pictures import hashed
from twindex.stages.access import Access
from twindex.stages.batches import batch_rows, bundled, pick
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
    jobs = (pick(listing.places, items[start : start + step]) for start in range(0, len(items), step))
    done = 0
    with workers.stage("fingerprint", len(items)) as advance:
        for some, reasons in workers.map("fingerprint", _hash, access, bundled(jobs, lambda places: places)):
            hashes[done : done + len(some)] = some
            unreadable |= {int(items[done + at]): reason for at, reason in reasons.items()}
            done += len(some)
            advance(len(some))
    return hashes, unreadable


def _hash(access: Access, batches: list[Any]) -> tuple[Array, dict[int, str]]:
    access.check_visible()
    if isinstance(access.source, FeatureSource):
        features, unreadable = access.source.read(np.concatenate(batches))
        digests = row_hashes(features).copy()
        digests[list(unreadable)] = 0
        return as_hashes(digests), unreadable
    places = [place for batch in batches for place in batch]
    hashes, reasons = np.zeros(len(places), HASH), {}
    with access.source.reading() as open_item:
        for at, place in enumerate(places):
            # A damaged member gets no hash, so extraction meets it too, and reports it.
            try:
                with suppress(BadImageError), open_item(place) as file:
                    hashes[at] = hashed(file)[0]
            except OSError as error:
                reasons[at] = f"cannot be read: {error.strerror}"
    return hashes, reasons
