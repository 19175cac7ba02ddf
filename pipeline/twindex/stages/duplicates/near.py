"""Near copies, on Dask: sketch every picture, find leads in posting lists, compare them, and form groups.

Items are numbered by rank. Only workers read signatures; sketches, an eighth of their size, pass through the
driver, which spares the run any scratch files and so works on an index that cannot be written.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from twindex.cluster.workers import Workers
from twindex.copies.comparison import distance
from twindex.copies.grouping import families, split
from twindex.copies.postings import LEADS, NO_LEAD, TABLES, find_leads, lead_items, merge_leads
from twindex.copies.sketches import VIEWS, WORDS, sketch
from twindex.errors import ClusterError
from twindex.numerics import Array, Codes
from twindex.search.snapshot import Snapshot
from twindex.store.columns import take_rows
from twindex.store.files import Files
from twindex.store.reading import Reader
from twindex.store.records import StoredArray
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
    workers: Workers, snapshot: Snapshot, rows: Array, sizes: Array, threshold: float
) -> tuple[Array, Array]:
    """For the pictures at `rows`, ranked: the place of each one's keeper, and the distance from it."""
    files, manifest = snapshot.files, snapshot.manifest
    arrays = [segment.array("signatures") for segment in manifest.segments]
    signatures = _Signatures(files, arrays, snapshot.columns.firsts)
    workers.require(partial(_check_visible, files, manifest_path(manifest.version)))

    leads = _leads(workers, _sketches(workers, signatures, rows))
    heads, gaps = _confirm(workers, signatures, rows, sizes, leads, threshold)

    # Most families are one group as they are: each member has been found close to the head.
    keepers, found = heads.copy(), np.where(leads == heads[:, None], gaps, np.inf).min(axis=1)
    found[heads == np.arange(len(rows))] = 0
    open_items = np.flatnonzero(np.isin(heads, heads[found > threshold]))
    lots = _whole_families(open_items, heads)
    jobs = (_Families(lot, rows[lot], heads[lot], leads[lot], sizes[lot], threshold) for lot in lots)
    with workers.stage("group", len(open_items)) as advance:
        for lot, result in zip(lots, workers.map("group", _split, signatures, jobs), strict=True):
            keepers[lot], found[lot] = result
            advance(len(lot))
    return keepers, found


def _sketches(workers: Workers, signatures: _Signatures, rows: Array) -> Array:
    sketches = np.empty((len(rows), VIEWS, WORDS), np.uint64)
    lots = _lots(np.argsort(rows), _SKETCH_ITEMS)
    with workers.stage("sketch", len(rows)) as advance:
        jobs = (rows[lot] for lot in lots)
        for lot, some in zip(lots, workers.map("sketch", _sketch, signatures, jobs), strict=True):
            sketches[lot] = some
            advance(len(lot))
    return sketches


def _leads(workers: Workers, sketches: Array) -> Array:
    """(n, LEADS) the better-ranked items that each may be a copy of, likeliest first, or -1."""
    leads = np.full((len(sketches), LEADS), NO_LEAD)
    step = max(1, _TABLE_ITEMS // len(sketches))
    jobs = [range(TABLES)[start : start + step] for start in range(0, TABLES, step)]
    with workers.stage("leads", TABLES) as advance:
        for tables, (items, more) in zip(jobs, workers.map("leads", _scan, sketches, jobs), strict=True):
            merge_leads(leads, items, more)
            advance(len(tables))
    return lead_items(leads)


def _confirm(
    workers: Workers, signatures: _Signatures, rows: Array, sizes: Array, leads: Array, threshold: float
) -> tuple[Array, Array]:
    """The head of each item's family, and the distance along each lead; infinite where it was not needed."""
    heads, gaps = np.arange(len(rows)), np.full(leads.shape, np.inf)
    with workers.stage("confirm", int((leads >= 0).sum())) as advance:
        for place, others in enumerate(leads.T):
            # A lead inside a family adds nothing, so a crowd of copies costs about one comparison each.
            items = np.flatnonzero((others >= 0) & (heads[others] != heads))
            advance(int((others >= 0).sum()) - len(items))
            lots = _lots(items[np.argsort(rows[items])], _PAIRS)
            jobs = (
                (rows[others[lot]], rows[lot], (sizes[others[lot]] == sizes[lot]).all(axis=1)) for lot in lots
            )
            for lot, some in zip(lots, workers.map("confirm", _compare, signatures, jobs), strict=True):
                gaps[lot, place] = some
                advance(len(lot))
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


def _check_visible(files: Files, manifest: str) -> None:
    try:
        files.size(manifest)
    except FileNotFoundError:
        raise ClusterError(
            f"a worker cannot see the index at {files.location}. Mount it at that path on every worker, "
            "or keep it in S3"
        ) from None


def _sketch(signatures: _Signatures, rows: Array) -> Array:
    return sketch(signatures.take(rows))


def _scan(sketches: Array, tables: range) -> tuple[Array, Array]:
    leads = find_leads(sketches, tables)
    items = np.flatnonzero(leads[:, 0] != NO_LEAD)
    return items, leads[items]


def _compare(signatures: _Signatures, job: tuple[Array, Array, Array]) -> Array:
    keepers, others, same_sizes = job
    return np.array(list(map(distance, signatures.take(keepers), signatures.take(others), same_sizes)))


def _split(signatures: _Signatures, job: _Families) -> tuple[Array, Array]:
    def each() -> Iterator[Codes]:
        for rows in _lots(job.rows, _SPLIT_ITEMS):
            yield from signatures.take(rows)

    return split(job.items, job.heads, job.leads, job.sizes, each(), job.threshold)
