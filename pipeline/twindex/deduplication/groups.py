"""Groups of copies within one version of an index."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from twindex.cluster.executor import Executor
from twindex.copies.grouping import Grouping
from twindex.copies.ranking import Traits
from twindex.copies.verdicts import NEAR, Verdict
from twindex.deduplication.candidates import NEIGHBOURS, Neighbours, Numbering, find_candidates
from twindex.deduplication.confirming import Confirmer
from twindex.deduplication.features import near_repeats
from twindex.deduplication.originals import archive_of, warn_of_unconfirmed
from twindex.deduplication.paths import KeptFiles, is_link
from twindex.deduplication.results import Group, Match, Request
from twindex.deduplication.shared import (
    SharedIndex,
    best_of_each,
    column,
    content_numbers,
    nearest,
    share_index,
)
from twindex.deduplication.sketching import Parts, keys_of, located, read_part
from twindex.errors import TwindexError
from twindex.numerics import Array
from twindex.search.index import Index
from twindex.search.originals import indexed_source
from twindex.search.snapshot import Snapshot
from twindex.sources.combined import SourceSet

_SEARCHED_ITEMS = 8192


class _Member(NamedTuple):
    item: int
    match: Match
    distance: float = 0.0
    verdict: Verdict | None = None


@dataclass
class _Collection:
    """What is known of all items. They are numbered in the order of their rows."""

    snapshot: Snapshot
    traits: Traits
    contents: Array  # equal for items that were indexed with the same content
    file_sizes: Array
    problems: dict[int, str] = field(default_factory=dict)

    def stand_ins(self) -> Array:
        """For every item, the best readable one with its content. -1 for those that are not readable."""
        preference, indirect, _, key_lengths = self.traits
        ranked, unusable = np.lexsort((key_lengths, indirect, preference)), list(self.problems)
        best = best_of_each(self.contents, ranked[~np.isin(ranked, unusable)])
        best[unusable] = -1
        return best


def find_groups(executor: Executor, index: Index, request: Request) -> list[Group]:
    """The groups, largest first."""
    snapshot, progress = index.snapshot, executor.progress
    if len(index) < 2:
        return []
    request.check_preferred(keys_of(snapshot, snapshot.columns.rows))
    source = None
    if snapshot.manifest.descriptor:
        try:
            source = indexed_source(snapshot)
        except TwindexError as error:
            progress.warn(
                f"Warning: no copy could be confirmed, as the source cannot be read: {error}. Only files "
                "that were identical when they were indexed are listed, and none is on the drop list."
            )
    elif not request.threshold:
        progress.say("The index holds supplied features, so without a threshold only identical rows count.")
    if request.threshold and (source or not snapshot.manifest.descriptor):
        executor.warm()
    collection = _collect(snapshot, request)
    members: dict[int, list[_Member]] = defaultdict(list)
    if source and request.threshold:
        members = _near_pictures(executor, collection, source, request)
    elif source:
        _check_identical(collection, source)
    elif request.threshold and not snapshot.manifest.descriptor:
        repeats = near_repeats(
            executor, index, collection.stand_ins(), collection.traits.preference, request.threshold
        )
        for item, keeper, distance in repeats:
            members[keeper].append(_Member(item, "near", distance))
    if source and collection.problems:
        keys = column(snapshot, "keys", snapshot.columns.rows[list(collection.problems)])
        problems = dict(zip(keys, collection.problems.values(), strict=True))
        warn_of_unconfirmed(progress, snapshot.files.location, problems)
    return _groups(collection, _with_identical(members, collection.stand_ins()), source)


def _collect(snapshot: Snapshot, request: Request) -> _Collection:
    columns, count = snapshot.columns, snapshot.manifest.items
    facts = (
        (request.preference(key), bool(archive_of(key)), len(key)) for key in keys_of(snapshot, columns.rows)
    )
    preference, archived, key_lengths = np.fromiter(facts, np.dtype((np.int32, 3)), count).T
    traits = Traits(preference, columns.read("links") + 2 * archived, np.zeros(count, np.int64), key_lengths)
    return _Collection(snapshot, traits, content_numbers(columns.read("hashes")), np.zeros(count, np.int64))


def _check_identical(collection: _Collection, source: SourceSet) -> None:
    """Read the files that were indexed as identical, in this process, to see that they still are."""
    items = np.flatnonzero(np.bincount(collection.contents)[collection.contents] > 1)
    if len(items):
        snapshot = collection.snapshot
        facts = read_part(located(snapshot, source, snapshot.columns.rows[items]), thumbnails=False).facts
        collection.file_sizes[items] = facts.file_sizes
        collection.problems |= {int(items[at]): reason for at, reason in facts.problems.items()}


def _near_pictures(
    executor: Executor, collection: _Collection, source: SourceSet, request: Request
) -> dict[int, list[_Member]]:
    """By keeper, its near copies and edits. Of items with the same content, only the best appears."""
    snapshot, parts = collection.snapshot, Parts(executor)
    rows, shared = snapshot.columns.rows, share_index(executor, snapshot)
    parts.add_indexed(shared, snapshot, source, rows)
    collection.problems, collection.file_sizes, collection.traits.modified[:], _ = parts.facts()
    stand_ins = collection.stand_ins()
    compared = np.flatnonzero(stand_ins == np.arange(len(rows)))
    lots = [compared[start : start + _SEARCHED_ITEMS] for start in range(0, len(compared), _SEARCHED_ITEMS)]
    neighbours = [executor.submit("search", _search, shared, lot, rows[lot], weight=len(lot)) for lot in lots]
    candidates = find_candidates(parts, neighbours, Numbering(rows, 0, stand_ins))

    grouping = Grouping(candidates, collection.traits, collection.file_sizes, min(request.threshold, NEAR))
    confirmer = Confirmer(
        parts, collection.problems, lambda items: column(snapshot, "sizes", rows[items])[:, 0]
    )
    for pairs in grouping.rounds():
        for pair, verdict in confirmer.compare(pairs).items():
            grouping.record(pair, verdict)
        grouping.forget(set(collection.problems))
    members: dict[int, list[_Member]] = defaultdict(list)
    copies, edits = grouping.keepers(request.lists_edit)
    for item, keeper in (copies | edits).items():
        verdict = grouping.verdict(keeper, item)
        members[keeper].append(
            _Member(item, "near" if item in copies else "edited", verdict.distance, verdict)
        )
    return members


def _search(shared: SharedIndex, items: Array, rows: Array) -> Neighbours:
    return items, *nearest(shared.index, shared.index.snapshot.vectors(rows), NEIGHBOURS)


def _with_identical(members: dict[int, list[_Member]], stand_ins: Array) -> list[list[_Member]]:
    """Whole groups, in their final order: each item is joined by those that it stood in for."""
    twins: dict[int, list[int]] = defaultdict(list)
    for item in np.flatnonzero((stand_ins >= 0) & (stand_ins != np.arange(len(stand_ins)))).tolist():
        twins[int(stand_ins[item])].append(item)
    copies = {member.item for some in members.values() for member in some if member.match == "near"}
    groups = []
    for keeper in sorted({*members, *twins} - copies):
        group = [_Member(keeper, "keep"), *(_Member(twin, "identical") for twin in twins.get(keeper, ()))]
        for member in sorted(
            members.get(keeper, ()), key=lambda each: (each.match == "edited", each.distance, each.item)
        ):
            others = twins.get(member.item, ()) if member.match == "near" else ()
            group += [member, *(member._replace(item=twin) for twin in others)]
        groups.append(group)
    return sorted(groups, key=len, reverse=True)


def _groups(collection: _Collection, groups: list[list[_Member]], source: SourceSet | None) -> list[Group]:
    if not groups:
        return []
    snapshot, pictures = collection.snapshot, bool(collection.snapshot.manifest.descriptor)
    items = np.array([member.item for group in groups for member in group])
    rows = snapshot.columns.rows[items]
    keys, labels, links = (column(snapshot, name, rows).tolist() for name in ("keys", "labels", "links"))
    sizes = (column(snapshot, "sizes", rows) if pictures else np.zeros((len(rows), 2), int)).tolist()
    found, start = [], 0
    for group in groups:
        span = slice(start, start + len(group))
        start, preference = span.stop, collection.traits.preference[items[span]]
        matches = [member.match for member in group]
        drop = [
            (bool(source) or not pictures) and match in ("identical", "near") and bool(own >= preference[0])
            for match, own in zip(matches, preference, strict=True)
        ]
        if source:
            items_dropped = list(zip(keys[span], drop, strict=True))
            kept = KeptFiles(source.root, [key for key, dropped in items_dropped if not dropped])
            drop = [dropped and kept.allow_dropping(source.root, key) for key, dropped in items_dropped]
            for at, key in enumerate(keys[span]):
                if (
                    matches[at] in ("identical", "near")
                    and links[span.start + at]
                    and is_link(source.root, key)
                ):
                    matches[at] = "link"
        found.append(
            Group(
                keys=keys[span],
                rows=rows[span].tolist(),
                matches=matches,
                distances=[member.distance for member in group],
                drop=drop,
                identical=[member.match in ("keep", "identical") for member in group],
                links=links[span],
                sizes=[(width, height) for width, height in sizes[span]],
                file_sizes=collection.file_sizes[items[span]].tolist(),
                labels=labels[span],
                verdicts=[member.verdict for member in group],
            )
        )
    return found
