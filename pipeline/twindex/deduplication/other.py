"""The items of another source that have a copy in an index."""

from itertools import chain

import numpy as np

from twindex.cluster.executor import Executor
from twindex.copies.grouping import TRIES, Candidates
from twindex.copies.ranking import Pair
from twindex.copies.verdicts import NEAR, Verdict
from twindex.deduplication.candidates import NEIGHBOURS, Numbering, find_candidates
from twindex.deduplication.confirming import Confirmer
from twindex.deduplication.originals import Item, warn_of_unconfirmed
from twindex.deduplication.paths import KeptFiles
from twindex.deduplication.results import Copy, Match, Request
from twindex.deduplication.shared import best_of_each, column, content_numbers, nearest, share_index
from twindex.deduplication.sketching import Parts, keys_of, search_part
from twindex.errors import InputError, TwindexError
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.search.index import Index
from twindex.search.originals import indexed_source
from twindex.sources import FeatureSource, ImageSource

# A small delivery should not cost a pass over a huge index. So only each query's nearest items are read, if
# the index has more than this many for each query, and more than the least.
_READ_FOR_EACH, _LEAST_READ = 100, 20_000
_ROWS_AT_ONCE = 16_384
_ROUNDING = 1e-12  # of a cosine


def find_copies(
    executor: Executor, index: Index, other: ImageSource | FeatureSource, request: Request
) -> list[Copy]:
    """In the order of the other source's items."""
    pictures = bool(index.snapshot.manifest.descriptor)
    if pictures != isinstance(other, ImageSource):
        held, given = ("pictures", "features") if pictures else ("supplied features", "pictures")
        raise InputError(
            f"the index holds {held}, but {other.location} holds {given}; give a source of {held}"
        )
    if isinstance(other, FeatureSource):
        return _of_features(executor, index, other, request)
    return _of_pictures(executor, index, other, request)


def _of_pictures(executor: Executor, index: Index, other: ImageSource, request: Request) -> list[Copy]:
    snapshot, parts = index.snapshot, Parts(executor)
    try:
        source = indexed_source(snapshot)
    except TwindexError as error:
        raise InputError(f"no copy can be confirmed, as the index's source cannot be read: {error}") from None
    executor.warm()
    listing = other.scan()
    unlisted, count = dict(listing.refused + listing.unreadable), len(listing.keys)
    if not count:
        raise InputError(f"{other.location} holds no pictures; check the path, and that its disk is mounted")
    if not len(index):
        return []
    request.check_preferred(chain(listing.keys, keys_of(snapshot, snapshot.columns.rows)))

    # The other source's items get the first numbers, and the indexed ones that are read follow.
    shared, rows = share_index(executor, snapshot), snapshot.columns.rows
    queries = parts.add_listed(
        [Item(other, *each, b"") for each in zip(listing.keys, listing.places, strict=True)]
    )
    each = max(_READ_FOR_EACH, _LEAST_READ // count)
    searches = [
        executor.submit(
            "search",
            search_part,
            shared,
            part,
            NEIGHBOURS if each * count >= len(rows) else each,
            weight=size,
        )
        for part, size in zip(queries, np.diff(parts.firsts).tolist(), strict=True)
        if request.threshold
    ]
    facts = parts.facts()
    contents = content_numbers(np.concatenate([facts.hashes, snapshot.columns.read("hashes")]))
    if not request.threshold or each * count < len(rows):
        wanted = np.isin(contents[count:], contents[:count])
        for _, _, neighbours in executor.gather(searches):
            wanted[np.searchsorted(rows, neighbours)] = True
        rows, contents = rows[wanted], np.concatenate([contents[:count], contents[count:][wanted]])
    problems = facts.problems
    if len(rows):
        parts.add_indexed(shared, snapshot, source, rows)
        problems |= parts.facts(len(queries)).problems

    order = np.fromiter(
        ((request.preference(key), len(key)) for key in keys_of(snapshot, rows)),
        np.dtype((np.int32, 2)),
        len(rows),
    )
    ranked, contents = count + np.lexsort(order.T[::-1]), np.unique(contents, return_inverse=True)[1]
    indexed = best_of_each(contents, ranked[~np.isin(ranked, list(problems))])
    stand_ins = np.concatenate([best_of_each(contents, np.arange(count))[:count], indexed[count:]])
    stand_ins[[*problems, *np.flatnonzero(indexed[:count] >= 0)]] = -1
    matches: dict[int, tuple[int, Verdict]] = {}
    if request.threshold:
        candidates = find_candidates(parts, searches, Numbering(rows, count, stand_ins))
        matches = _best_matches(candidates, Confirmer(parts, problems), min(request.threshold, NEAR))

    found = {query: (int(indexed[query]), None) for query in np.flatnonzero(indexed[:count] >= 0).tolist()}
    best: dict[int, tuple[int, Verdict | None]] = {**found}
    best |= {query: matches[own] for query, own in enumerate(stand_ins[:count].tolist()) if own in matches}
    queries_found = sorted(query for query, (item, _) in best.items() if not {query, item} & problems.keys())
    matched = rows[np.array([best[query][0] - count for query in queries_found], np.int64)]
    copies = []
    for query, row, key in zip(queries_found, matched.tolist(), keys_of(snapshot, matched), strict=True):
        name, verdict = listing.keys[query], best[query][1]
        if match := _match(verdict, request):
            drop = (
                match != "edited"
                and request.preference(name) >= request.preference(key)
                and (verdict is None or (verdict.covers[0] and verdict.better >= 0))
                and KeptFiles(source.root, [key]).allow_dropping(other.root, name)
            )
            distance = verdict.distance if verdict else 0.0
            copies.append(Copy(name, key, match, distance, drop, row, bytes(facts.hashes[query]), verdict))

    unlisted |= {listing.keys[item]: reason for item, reason in problems.items() if item < count}
    warn_of_unconfirmed(executor.progress, other.location, unlisted)
    stale = sorted(item for item in problems if item >= count)
    keys = keys_of(snapshot, rows[np.array(stale, np.int64) - count])
    warn_of_unconfirmed(
        executor.progress,
        snapshot.files.location,
        {key: problems[item] for key, item in zip(keys, stale, strict=True)},
    )
    return copies


def _match(verdict: Verdict | None, request: Request) -> Match | None:
    """What a query is to its best match, if that is to be listed. Identical files have no verdict."""
    if verdict is None:
        return "identical"
    if _is_near(verdict, min(request.threshold, NEAR)):
        return "near"
    return "edited" if request.lists_edit(verdict) else None


def _is_near(verdict: Verdict, limit: float) -> bool:
    return verdict.copied and verdict.distance <= limit


def _best_matches(
    candidates: Candidates, confirmer: Confirmer, limit: float
) -> dict[int, tuple[int, Verdict]]:
    """By query: the first of its candidates that is a near copy, or else the least different edit."""
    untried: dict[int, list[tuple[Pair, bool]]] = {}
    for (query, item), close in zip(
        np.sort(candidates.pairs).tolist(), candidates.close.tolist(), strict=True
    ):
        untried.setdefault(query, []).append(((item, query), close))
    best: dict[int, tuple[int, Verdict]] = {}
    for turn in range(TRIES):
        verdicts = confirmer.compare(dict(pairs[turn] for pairs in untried.values() if turn < len(pairs)))
        for (item, query), verdict in verdicts.items():
            if verdict and _is_near(verdict, limit):
                best[query] = item, verdict
                del untried[query]
            elif verdict and (query not in best or verdict.distance < best[query][1].distance):
                best[query] = item, verdict
    return best


def _of_features(executor: Executor, index: Index, other: FeatureSource, request: Request) -> list[Copy]:
    snapshot, listing = (
        index.snapshot,
        other.scan(labelled=False, allow_zeros=index.snapshot.settings.allow_zeros),
    )
    width = snapshot.manifest.segments[0].array("features").shape[1]
    if other.row_type[0] != width:
        raise InputError(
            f"the rows of {other.location} have {other.row_type[0]:,} dimensions, "
            f"but the index's have {width:,}"
        )
    request.check_preferred(chain(listing.keys, keys_of(snapshot, snapshot.columns.rows)))
    copies, problems = [], dict(listing.refused + listing.unreadable)
    with executor.stage("search", len(listing.keys)) as advance:
        places = np.asarray(listing.places if len(index) else [])
        for step, (features, bad) in enumerate(other.read_in_steps(places, _ROWS_AT_ONCE)):
            keys = listing.keys[step * _ROWS_AT_ONCE : (step + 1) * _ROWS_AT_ONCE]
            bad = row_problems(features, snapshot.cosine) | bad
            problems |= {keys[at]: reason for at, reason in bad.items()}
            good = np.delete(np.arange(len(keys)), list(bad))
            distances, rows = (each[:, 0] for each in nearest(index, features[good], NEIGHBOURS))
            near = distances <= request.threshold + _ROUNDING
            good, distances, rows = good[near], distances[near], rows[near]
            same: Array = (snapshot.vectors(rows) == features[good]).all(axis=1)
            for at, key in enumerate(column(snapshot, "keys", rows).tolist()):
                if same[at] or request.threshold:
                    match: Match = "identical" if same[at] else "near"
                    name = keys[good[at]]
                    drop = request.preference(name) >= request.preference(key)
                    copies.append(Copy(name, key, match, float(distances[at]), drop, int(rows[at])))
            advance(len(keys))
    warn_of_unconfirmed(executor.progress, other.location, problems)
    return copies
