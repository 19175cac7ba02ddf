"""The first step of planning: join the source's items with the index's by key, and compare their stamps."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.planning.losses import Losses, count_losses
from twindex.planning.stored import StoredRows
from twindex.planning.tables import (
    DIFFERENCES,
    HASH,
    NO_ROW,
    NOT_LISTED,
    BySource,
    concatenated,
    with_summary,
)
from twindex.sources.listing import UNKNOWN_STAMP, Problem
from twindex.sources.rows import repeat_problems

_UNKNOWN = pa.scalar(UNKNOWN_STAMP, pa.uint64())


@dataclass(frozen=True)
class ComparisonCounts:
    differences: int
    indexed: BySource  # items of the version that are not excluded
    unhashed: int  # differences whose content is unknown
    labels: list[str]  # up to two different ones from each partition
    losses: list[Losses]  # of the items that keep their keys, from each partition
    repeats: list[tuple[str, str]]  # a `Problem` for each item that is skipped, as an earlier one has its key


def compare_keys(
    source: str,
    listed: pa.Table,
    items: pa.Table,
    unfinished: pa.Table,
    blocked: Collection[str],
    stored: StoredRows,
    skips_repeats: bool,
    share: int,
) -> pa.Table:
    """The DIFFERENCES between LISTED and STORED `items`. Their summary is a `ComparisonCounts`.

    `unfinished` is what unfinished runs stored. `blocked` holds the keys of what the scan could not read:
    items, folders and archives. An item that must be stored again counts as different in any case.
    `share` is how many of the source's items this partition stands for, with those that need no join.
    """
    match = pc.index_in(listed["key"], items["key"].combine_chunks())
    times_listed = np.bincount(match.drop_null().to_numpy(), minlength=len(items))
    # That shows repeats among the stored keys, so only the new ones need the slower test.
    suspects = listed["key"] if times_listed.max(initial=0) > 1 else listed["key"].filter(match.is_null())
    repeats: list[Problem] = []
    if len(pc.unique(suspects)) < len(suspects):
        listed, repeats = _without_repeats(listed, share, source, skips_repeats)
        match = pc.index_in(listed["key"], items["key"].combine_chunks())
    sources = stored.succession.source_numbers(items["key"])
    old = items.drop_columns("key").take(match)  # a row of nulls for each new key
    same_stamp = pc.and_(pc.equal(listed["stamp"], old["stamp"]), pc.not_equal(listed["stamp"], _UNKNOWN))
    same_stamp = same_stamp.fill_null(False)
    relabelled = pc.or_(
        pc.not_equal(listed["label"], old["label"]), pc.not_equal(listed["link"], old["link"])
    )
    relabelled = relabelled.fill_null(False)
    new_metadata = pc.not_equal(listed["metadata"], old["metadata"]).fill_null(False)
    columns = [
        *listed.columns,
        pc.if_else(same_stamp, old["hash"], _hashes_from_unfinished(listed, unfinished)),
        old["hash"],
        old["row"].fill_null(NO_ROW),
        relabelled,
        new_metadata,
        np.zeros(len(listed), bool),
    ]
    present = pa.table(columns, DIFFERENCES)
    if not stored.rewrite:
        same_stamp = pc.and_(same_stamp, ~stored.succession.are_renamed(listed["key"]))
        present = present.filter(pc.or_(pc.invert(same_stamp), pc.or_(relabelled, new_metadata)))

    differences = concatenated([present, _missing(items.filter(times_listed == 0), blocked)], DIFFERENCES)
    counts = ComparisonCounts(
        differences=len(differences),
        indexed=[stored.succession.count(sources)],
        unhashed=present["hash"].null_count,
        labels=_some_labels(listed),
        losses=[count_losses(stored.succession, pa.array(sources).take(match), old, listed)],
        repeats=[*repeats],
    )
    return with_summary(differences, **asdict(counts))


def unchanged_counts(stored: StoredRows, items: pa.Table) -> ComparisonCounts:
    """What `compare_keys` would count for stored items that are listed just as they are."""
    sources = stored.succession.source_numbers(items["key"])
    return ComparisonCounts(
        differences=0,
        indexed=[stored.succession.count(sources)],
        unhashed=0,
        labels=_some_labels(items),
        losses=[count_losses(stored.succession, pa.array(sources), items, items)],
        repeats=[],
    )


def _some_labels(items: pa.Table) -> list[str]:
    return [label for label in pc.unique(items["label"])[:3].to_pylist() if label][:2]


def _without_repeats(
    listed: pa.Table, share: int, location: str, skippable: bool
) -> tuple[pa.Table, list[Problem]]:
    """The first item with each key, and the problems of the others. Raises unless they are `skippable`."""
    by_key = listed.group_by("key", use_threads=False).aggregate([("position", "min"), ([], "count_all")])
    repeated = by_key.filter(pc.greater(by_key["count_all"], 1)).sort_by("position_min")
    counts = dict(zip(repeated["key"].to_pylist(), repeated["count_all"].to_pylist(), strict=True))
    problems = repeat_problems(counts, share, location, skippable)
    return listed.filter(pc.is_in(listed["position"], by_key["position_min"].combine_chunks())), problems


def _hashes_from_unfinished(listed: pa.Table, unfinished: pa.Table) -> pa.Array:
    """The hashes that unfinished runs took of these very files, which saves reading them again."""
    unfinished = unfinished.filter(pc.not_equal(unfinished["stamp"], _UNKNOWN)).sort_by("row")
    if not len(unfinished):
        return pa.nulls(len(listed), HASH)

    def stamp_and_key(table: pa.Table) -> pa.Array:
        text = pa.large_string()
        return pc.binary_join_element_wise(table["stamp"].cast(text), table["key"], pa.scalar(" ", text))

    return unfinished["hash"].take(pc.index_in(stamp_and_key(listed), stamp_and_key(unfinished)))


def _missing(items: pa.Table, blocked: Collection[str]) -> pa.Table:
    """The items that were not listed. They are unreadable if they are, or lie in, something blocked."""

    def is_blocked(key: str) -> bool:
        while key and key not in blocked:
            key = key.rpartition("/")[0]
        return bool(key)

    count = len(items)
    columns = {name: items[name] for name in ("key", "label", "metadata", "link", "hash")} | {
        "stamp": np.full(count, UNKNOWN_STAMP, np.uint64),
        "place": pa.nulls(count, pa.large_binary()),
        "stream": np.zeros(count, np.uint64),
        "position": np.full(count, NOT_LISTED),
        "old_hash": items["hash"],
        "old_row": items["row"],
        "relabelled": np.zeros(count, bool),
        "new_metadata": np.zeros(count, bool),
        "unreadable": [is_blocked(key) for key in items["key"].to_pylist()]
        if blocked
        else np.zeros(count, bool),
    }
    return pa.table(columns, DIFFERENCES)
