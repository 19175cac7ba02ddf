"""Near copies, on Dask: sketch every picture, find leads in posting lists, compare them, and form groups.

Items are numbered by rank, best first. A lead is a better-ranked item that an item may be a copy of. A family
is a set of items joined by confirmed leads, and its head is the best of them. Signatures and sketches stay
on the workers. Nothing is written, so this works on a read-only index.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from twindex.cluster.executor import Executor, Future
from twindex.copies.comparison import distance
from twindex.copies.grouping import families, split
from twindex.copies.postings import LEADS, NO_LEAD, TABLES, find_leads, lead_items, merge_leads
from twindex.copies.sketches import VIEWS, WORDS, sketch
from twindex.numerics import Array, Codes
from twindex.search.snapshot import Snapshot
from twindex.store.columns import take_rows
from twindex.store.files import Files
from twindex.store.reading import Reader
from twindex.store.records import StoredArray
from twindex.store.runs import check_visible
from twindex.store.versions import manifest_path

# Each is a few tenths of a second of work, and at most 16 MB of signatures.
_SKETCH_ITEMS = 16_384
_PAIRS = 4096
_SPLIT_ITEMS = 4096
_TABLE_ITEMS = 1 << 21  # items times tables in one task


@dataclass(frozen=True)
class _Signatures:
    files: Files
    arrays: list[StoredArray]
    firsts: Array

    @cached_property
    def _readers(self) -> list[Reader]:
        return [Reader(self.files, array) for array in self.arrays]

    def take(self, rows: Array) -> Codes:
        return take_rows(self._readers, self.firsts, rows)


@dataclass(frozen=True)
class _Families:
    items: Array
    rows: Array
    heads: Array
    leads: Array
    sizes: Array
    threshold: float


def near_keepers(
    executor: Executor, snapshot: Snapshot, rows: Array, sizes: Array, threshold: float
) -> tuple[Array, Array]:
    """For the pictures at `rows`, ranked: the place of each one's keeper, and the distance from it."""
    files, manifest = snapshot.files, snapshot.manifest
    arrays = [segment.array("signatures") for segment in manifest.segments]
    executor.require(partial(check_visible, files, manifest_path(manifest.version)))
    signatures = executor.share("signatures", _Signatures(files, arrays, snapshot.columns.firsts))

    leads = _leads(executor, _sketches(executor, signatures, rows), len(rows))
    heads, gaps = _confirm(executor, signatures, rows, sizes, leads, threshold)

    # Most families are one group as they are: each member has been found close to the head.
    keepers, found = heads.copy(), np.where(leads == heads[:, None], gaps, np.inf).min(axis=1)
    found[heads == np.arange(len(rows))] = 0
    open_items = np.flatnonzero(np.isin(heads, heads[found > threshold]))
    lots = _whole_families(open_items, heads)
    jobs = (_Families(lot, rows[lot], heads[lot], leads[lot], sizes[lot], threshold) for lot in lots)
    groups = [executor.submit("group", _split, signatures, job, weight=len(job.items)) for job in jobs]
    for lot, result in zip(lots, executor.gather(groups), strict=True):
        keepers[lot], found[lot] = result
    return keepers, found


def _sketches(executor: Executor, signatures: Future, rows: Array) -> Future:
    """The (n, VIEWS, WORDS) sketches of the pictures at `rows`. Each task reads neighbouring rows."""
    order = np.argsort(rows)
    parts = [
        executor.submit("sketch", _sketch, signatures, rows[lot], weight=len(lot))
        for lot in _lots(order, _SKETCH_ITEMS)
    ]
    return executor.submit("sketch-join", _join_sketches, parts, order)


def _leads(executor: Executor, sketches: Future, count: int) -> Array:
    """(n, LEADS) the better-ranked items that each may be a copy of, likeliest first, or -1."""
    step = max(1, _TABLE_ITEMS // count)
    jobs = [range(TABLES)[start : start + step] for start in range(0, TABLES, step)]
    scans = [executor.submit("leads", _scan, sketches, tables, weight=len(tables)) for tables in jobs]
    leads = np.full((count, LEADS), NO_LEAD)
    while scans:  # one at a time, as each can be as large as `leads`
        merge_leads(leads, *executor.result(scans.pop(0)))
    return lead_items(leads)


def _confirm(
    executor: Executor, signatures: Future, rows: Array, sizes: Array, leads: Array, threshold: float
) -> tuple[Array, Array]:
    """The head of each item's family, and the distance along each lead; infinite where it was not needed."""
    heads, gaps = np.arange(len(rows)), np.full(leads.shape, np.inf)
    with executor.stage("confirm", int((leads >= 0).sum())) as advance:
        for place, others in enumerate(leads.T):
            # A lead inside a family adds nothing, so a crowd of copies costs about one comparison each.
            items = np.flatnonzero((others >= 0) & (heads[others] != heads))
            advance(int((others >= 0).sum()) - len(items))
            lots = _lots(items[np.argsort(rows[items])], _PAIRS)
            comparisons = []
            for lot in lots:
                same_sizes = (sizes[others[lot]] == sizes[lot]).all(axis=1)
                pairs = rows[others[lot]], rows[lot], same_sizes
                comparisons.append(executor.submit("confirm", _compare, signatures, *pairs, weight=len(lot)))
            for lot, distances in zip(lots, executor.gather(comparisons), strict=True):
                gaps[lot, place] = distances
            close = gaps <= threshold
            heads = families(len(rows), np.nonzero(close)[0], leads[close])
    return heads, gaps


def _lots(items: Array, size: int) -> list[Array]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _whole_families(items: Array, heads: Array) -> list[Array]:
    """The items in ascending lots of about `_SPLIT_ITEMS`, cut only between families."""
    items = items[np.argsort(heads[items], kind="stable")]
    cuts = np.unique(np.searchsorted(heads[items], heads[items[::_SPLIT_ITEMS]]))
    return [np.sort(items[start:end]) for start, end in pairwise([*cuts.tolist(), len(items)])]


def _sketch(signatures: _Signatures, rows: Array) -> Array:
    return sketch(signatures.take(rows))


def _join_sketches(parts: list[Array], order: Array) -> Array:
    sketches = np.empty((len(order), VIEWS, WORDS), np.uint64)
    start = 0
    for part in parts:
        sketches[order[start : start + len(part)]] = part
        start += len(part)
    return sketches


def _scan(sketches: Array, tables: range) -> tuple[Array, Array]:
    leads = find_leads(sketches, tables)
    items = np.flatnonzero(leads[:, 0] != NO_LEAD)
    return items, leads[items]


def _compare(signatures: _Signatures, keepers: Array, others: Array, same_sizes: Array) -> Array:
    return np.array(list(map(distance, signatures.take(keepers), signatures.take(others), same_sizes)))


def _split(signatures: _Signatures, job: _Families) -> tuple[Array, Array]:
    def each() -> Iterator[Codes]:
        for rows in _lots(job.rows, _SPLIT_ITEMS):
            yield from signatures.take(rows)

    return split(job.items, job.heads, job.leads, job.sizes, each(), job.threshold)
