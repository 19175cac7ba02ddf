"""Queries that lie far from every item, as phrases do, through the IVF lists and against brute force."""

import numpy as np
import pytest

import twindex
from tests.support import clustered, recall_of, saved
from twindex.numerics.scaling import unit_rows

ITEMS, WIDTH, COPIES = 30_000, 288, 1500  # wider than the projection that the lists see


def embeddings():
    """Items and queries that each gather around a direction of their own. The last items are all equal."""
    rng = np.random.default_rng(0)
    pictures, phrases = rng.normal(size=(2, WIDTH))
    items = clustered(ITEMS, WIDTH, clusters=150) + pictures
    items[-COPIES:] = items[0]
    queries = clustered(24, WIDTH, seed=1, clusters=150) + rng.normal(size=(24, WIDTH)) + 4 * phrases
    return unit_rows(items).astype("f4"), unit_rows(queries).astype("f4")


@pytest.fixture(scope="module", params=[("cosine", 1), ("l2", 2)], ids=["cosine", "l2, filed twice"])
def collection(request, client, tmp_path_factory):
    """An index of two segments with deleted rows, the items in the order of its rows, and the queries."""
    (metric, filed), folder = request.param, tmp_path_factory.mktemp("far")
    items, queries = embeddings()
    table = {"bits": 150, "filed": filed, "steps": 0}
    for _ in range(2):
        saved(folder / "x.npy", items)
        twindex.build(
            folder / "x.npy", folder / "x.twx", client=client, metric=metric, hasher="lsh", table=table
        )
        indexed, items = items, items.copy()
        # Move some of the best results to other rows, which deletes them where they were.
        moved = np.unique(np.argsort(-queries @ items.T)[:, :3])
        items[moved] = unit_rows(items[moved[::-1]] + np.float32(1e-3))
    index = twindex.open(folder / "x.twx")
    first, _ = index.snapshot.manifest.segments
    assert first.deleted
    return folder / "x.twx", indexed[index.keys().astype(int)].astype("f8"), queries


def true_rows(index, items, queries, k, places=slice(None)):
    order = np.argsort(-np.round(queries @ items[places].T, 12), kind="stable")
    return index.snapshot.columns.rows[places][order[:, :k]]


@pytest.mark.parametrize("k", [1, 10, 40])
def test_far_queries_find_their_neighbours_in_a_small_part_of_the_lists(collection, k):
    path, items, queries = collection
    index = twindex.open(path)
    distances, rows, work = index.rankings.for_text(queries, k)
    assert recall_of(rows, true_rows(index, items, queries, k)) >= 0.98
    assert all(len(set(each)) == k for each in rows.tolist())

    found = items[np.searchsorted(index.snapshot.columns.rows, rows)]
    lengths = np.linalg.norm(found - queries[:, None], axis=2)
    np.testing.assert_allclose(distances, lengths**2 / 2 if index.snapshot.cosine else lengths, rtol=1e-6)
    assert (np.diff(distances) >= 0).all()
    scanned, measured = np.median(work, axis=0) / ITEMS
    # Filed twice, most items have the same second list, which is then nearly half of all entries.
    shared_list = index.snapshot.settings.table.filed - 1
    assert 0 < scanned < 0.4 + shared_list
    assert measured < 0.1


def test_the_probes_that_suit_pictures_would_not_do(collection):
    path, items, queries = collection
    index = twindex.open(path)
    assert (
        recall_of(index.rankings.by_distance(queries, 10, 1)[1], true_rows(index, items, queries, 10)) < 0.9
    )


def test_one_query_leaves_most_pages_unread(collection):
    path, _, queries = collection
    rankings = twindex.open(path).rankings
    rankings.for_text(queries[:1], 10)
    assert 0 < np.mean(rankings.lists.view.slots >= 0) < 0.5


def test_results_depend_on_neither_the_batch_nor_the_cache(collection):
    path, _, queries = collection
    together = twindex.open(path).rankings.for_text(queries, 10)
    uncached = twindex.open(path, cache_bytes=0).rankings
    for at in (17, 3, 0):
        for alone, batch in zip(uncached.for_text(queries[at : at + 1], 10), together, strict=True):
            assert np.array_equal(alone[0], batch[at])


@pytest.mark.parametrize("label", ["scattered", "far from the query", "rare"])
def test_a_label_narrows_the_search(collection, label):
    path, items, queries = collection
    index, queries = twindex.open(path), queries[:1] if label == "far from the query" else queries
    places = {
        "scattered": np.flatnonzero(np.arange(ITEMS) % 4),
        "far from the query": np.sort(np.argsort(items @ queries[0])[: ITEMS * 3 // 4]),
        "rare": np.arange(0, ITEMS, 500),
    }[label]
    among = index.snapshot.columns.rows[places]
    _, rows, work = index.rankings.for_text(queries, 10, among)
    assert np.isin(rows, among).all()
    assert recall_of(rows, true_rows(index, items, queries, 10, places)) >= 0.98
    assert work[:, 0].any() == (label != "rare")


def test_a_large_k_and_a_crowd_of_copies_get_exact_results(collection):
    path, items, queries = collection
    index = twindex.open(path)
    copied = items[np.flatnonzero(index.keys().astype(int) == ITEMS - 1)].astype("f4")
    for vectors, k in ((queries[:2], 2000), (queries[:1], ITEMS), (copied, 10)):
        assert np.array_equal(index.rankings.for_text(vectors, k)[1], index.rankings.exact(vectors, k)[1])
