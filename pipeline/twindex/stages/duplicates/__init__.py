"""Groups of identical files and near copies in one version of an index. Nothing is written."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from twindex.cluster.executor import Executor
from twindex.copies.comparison import THRESHOLD
from twindex.copies.ranking import best_first, distinct
from twindex.errors import InputError
from twindex.numerics import Array
from twindex.search.snapshot import Snapshot
from twindex.stages.duplicates.missing import missing_keys
from twindex.stages.duplicates.near import near_keepers
from twindex.store.columns import Columns
from twindex.wording import counted

MOST_THRESHOLD = 0.5  # unrelated pictures begin here

_KEY_ROWS = 1 << 16


@dataclass(frozen=True, slots=True)
class Group:
    """Copies of one picture. Every list has the keeper first, and then the others from the nearest."""

    keys: list[str]
    rows: list[int]  # in the snapshot
    distances: list[float]  # from the keeper
    identical: list[bool]  # whether the content is the keeper's, byte for byte
    links: list[bool]  # whether the item is reached through a symbolic link
    sizes: list[tuple[int, int]]  # width and height; zeros for supplied features

    @property
    def keep(self) -> str:
        return self.keys[0]


def find_duplicates(executor: Executor, snapshot: Snapshot, threshold: float | None) -> list[Group]:
    """The groups, largest first. A threshold of 0 asks for identical content only."""
    threshold = _checked(threshold, snapshot)
    if threshold:
        executor.warm()
    columns = snapshot.columns
    rows, links = columns.rows, columns.read("links")
    if snapshot.manifest.descriptor:
        sizes = columns.read("sizes")
    else:
        sizes = np.zeros((len(rows), 2), np.uint32)
        executor.progress.say(
            "The index holds supplied features, so only identical rows count as duplicates."
        )

    # From here on one item stands for all that are identical to it, and goes by its place in `ranked`.
    ranked, places = distinct(columns.read("hashes"), best_first(links, sizes, _key_lengths(columns)))
    keepers, distances = np.arange(len(ranked)), np.zeros(len(ranked))
    if threshold and len(ranked) > 1:
        keepers, distances = near_keepers(executor, snapshot, rows[ranked], sizes[ranked], threshold)

    keeper = ranked[keepers[places]]
    counts = np.bincount(keeper, minlength=len(rows))
    # Links rank last, so a keeper that is one has only links in its group.
    if unkept := np.count_nonzero((counts > 1) & links):
        executor.progress.say(
            f"Left out {counted(int(unkept), 'group')} of only symbolic links, with no file to keep."
        )
    items = np.flatnonzero((counts[keeper] > 1) & ~links[keeper])
    identical, distances = keepers[places] == places, distances[places]
    order = (
        distances[items],
        ~identical[items],
        items != keeper[items],
        keeper[items],
        -counts[keeper[items]],
    )
    items = items[np.lexsort(order)]
    fields: tuple[list[Any], ...] = (
        columns.take(columns.readers("keys"), rows[items]).tolist() if len(items) else [],
        *(values[items].tolist() for values in (rows, distances, identical, links)),
        list(zip(*sizes[items].T.tolist(), strict=True)),
    )
    bounds = [*np.flatnonzero(items == keeper[items]).tolist(), len(items)]
    groups = [Group(*(values[start:end] for values in fields)) for start, end in pairwise(bounds)]
    source = snapshot.manifest.source
    if snapshot.manifest.descriptor and (gone := missing_keys(source, [group.keep for group in groups])):
        executor.progress.say(
            f"Warning: the file to keep is no longer in {source} for {counted(len(gone), 'group')}, such as "
            f"{gone[0]}. Run `twindex index` again before you delete anything."
        )
    return groups


def _checked(threshold: float | None, snapshot: Snapshot) -> float:
    if threshold is not None and not 0 <= threshold <= MOST_THRESHOLD:
        raise InputError(
            f"the threshold is {threshold:g}, but must be from 0 (identical files only) to {MOST_THRESHOLD}. "
            f"Leave it out for the default, {THRESHOLD}"
        )
    if snapshot.manifest.descriptor:
        return THRESHOLD if threshold is None else float(threshold)
    if threshold:
        raise InputError(
            f"{snapshot.files.location} holds supplied features, and a threshold compares pictures. "
            "Leave it out to find identical rows, or use `twindex search` to find each row's nearest"
        )
    return 0.0


def _key_lengths(columns: Columns) -> Array:
    """Read a part at a time, so that all keys are never in memory together."""
    readers, lengths = columns.readers("keys"), np.empty(len(columns.rows), np.int32)
    for start in range(0, len(lengths), _KEY_ROWS):
        keys = columns.take(readers, columns.rows[start : start + _KEY_ROWS])
        lengths[start : start + _KEY_ROWS] = list(map(len, keys))
    return lengths
