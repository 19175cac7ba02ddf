"""True recall for queries that are unlike the items that calibrated the search, against brute force."""

import gc
import weakref

import h5py
import numpy as np
import pytest

import twindex
from tests.support import clustered, recall_of, saved
from twindex.numerics.scaling import unit_rows
from twindex.search.filters import RowFilter

QUERIES = 200


def clusters_of_a_hundred(rng):
    rows = clustered(20_000 + QUERIES, 32, clusters=200)
    return rows[QUERIES:], rows[:QUERIES]


def a_small_hard_cluster(rng):
    centres, planes = 3 * rng.normal(size=(20, 48)), rng.normal(size=(20, 3, 48))
    own = rng.integers(20, size=20_000)
    easy = centres[own] + np.einsum("ni,nij->nj", rng.normal(size=(20_000, 3)), planes[own])
    hard = 3 * rng.normal(size=48) + 2 * rng.normal(size=(600 + QUERIES, 48))
    return np.vstack([easy, hard[QUERIES:]]), hard[:QUERIES]


def new_scenes(rng):
    scenes = rng.normal(size=(300 + QUERIES, 1, 32)) / np.arange(1, 33) ** 0.5
    frames = scenes[QUERIES:] + 0.01 * rng.normal(size=(300, 70, 32))
    return frames.reshape(-1, 32), scenes[:QUERIES, 0]


def phrases(rng):
    """Items and queries each gather around a direction of their own, and are wider than the lists see."""
    pictures, words = rng.normal(size=(2, 288))
    queries = clustered(QUERIES, 288, seed=1, clusters=150) + rng.normal(size=(QUERIES, 288)) + 4 * words
    return unit_rows(clustered(12_000, 288, clusters=150) + pictures), unit_rows(queries)


def means_of_unrelated_items(rng):
    """They lie near the collection's centre, where no item does."""
    items = clustered(20_000, 24, clusters=200)
    return items, items[rng.integers(len(items), size=(QUERIES, 30))].mean(axis=1)


def lengths_that_differ(rng):
    items = clustered(20_000, 32) * rng.lognormal(0, 1, (20_000, 1))
    return items, np.vstack([clustered(QUERIES // 2, 32, seed=1), rng.normal(size=(QUERIES // 2, 32))])


def true_rows(items, queries, k, metric="l2"):
    items, queries = items.astype("f8"), queries.astype("f8")
    closeness = queries @ items.T - (0 if metric == "ip" else np.vecdot(items, items) / 2)
    return np.argsort(-closeness, axis=1, kind="stable")[:, :k]


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (clusters_of_a_hundred, "l2"),
        (a_small_hard_cluster, "l2"),
        (new_scenes, "l2"),
        (phrases, "cosine"),
        (means_of_unrelated_items, "l2"),
        (lengths_that_differ, "ip"),
    ],
)
def test_recall_holds_at_every_k(build, tmp_path, make, metric):
    items, queries = (rows.astype("f4") for rows in make(np.random.default_rng(0)))
    build(saved(tmp_path / "x.npy", items), tmp_path / "x.twx", metric=metric, table={"steps": 0})
    index, true = twindex.open(tmp_path / "x.twx"), true_rows(items, queries, 1000, metric)
    for k in (1, 3, 10, 50, 150, 400, 1000):
        assert recall_of(index.search(queries, k).keys.astype(int), true[:, :k]) >= 0.93, k
    probed, _, measured = index.rankings.with_work(queries, 10, 1).work.T
    assert probed.all()
    assert np.median(measured) < len(items) / 4


@pytest.fixture(scope="module")
def drifted(client, tmp_path_factory):
    """The second segment holds clusters that the model never saw, and the first has deletions."""
    folder, rng = tmp_path_factory.mktemp("drifted"), np.random.default_rng(0)
    rows = clustered(48_000, 16, clusters=40) + (np.arange(48_000) >= 40_000)[:, None] * np.float32(1.5)
    for kept in (np.arange(40_000), np.flatnonzero(rng.random(48_000) < 0.99)):
        with h5py.File(folder / "x.h5", "w") as file:
            file["x"], file["ids"], file["labels"] = rows[kept], kept, kept % 2
        twindex.build(folder / "x.h5", folder / "x.twx", client=client, hasher="lsh", table={"steps": 0})
    index = twindex.open(folder / "x.twx")
    assert index.snapshot.manifest.model.items == 40_000
    return index, rows[index.keys().astype(int)]


def places(index, rows):
    return np.searchsorted(index.snapshot.columns.rows, rows)


@pytest.mark.parametrize(
    ("shift", "least"), [(0, 0.95), (1.5, 0.93), (-2, 0.93)], ids=["old", "new", "unseen"]
)
def test_recall_holds_after_drift(drifted, shift, least):
    (index, items), queries = drifted, clustered(QUERIES, 16, seed=1, clusters=40) + shift
    true = true_rows(items, queries, 300)
    for k in (1, 10, 300):
        assert recall_of(places(index, index.search(queries, k).rows), true[:, :k]) >= least, k


def test_one_query_leaves_most_pages_unread(drifted):
    index = twindex.open(drifted[0].snapshot.files.location)
    index.search(drifted[1][0])
    searcher = index.rankings.searcher
    for pages in (searcher.lists.pages, searcher.vectors):
        assert 0 < np.sum(pages.view.slots >= 0) << pages.view.shift < len(pages.view.pool) / 2


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5])
@pytest.mark.parametrize("kind", ["random", "regional"])
def test_any_mask_narrows_the_search(drifted, share, kind):
    (index, items), queries = drifted, clustered(QUERIES, 16, seed=1, clusters=40)
    values = np.random.default_rng(0).random(len(items)) if kind == "random" else items[:, 0]
    chosen = values < np.quantile(values, share)
    among, true = RowFilter.of_items(index.snapshot, chosen), true_rows(items[chosen], queries, 10)
    _, rows, work = index.rankings.with_work(queries, 10, 1, among)
    assert chosen[places(index, rows)].all()
    assert recall_of(places(index, rows), np.flatnonzero(chosen)[true]) >= (0.95 if share == 0.5 else 0.999)
    assert work[:, 0].all() == (share == 0.5)  # fewer items are scanned exactly
    for at in (0, 7):
        assert np.array_equal(index.rankings.for_one(queries[at : at + 1], 10, among)[1][0], rows[at])


def test_a_label_is_a_mask_in_the_scan(drifted):
    (index, items), queries = drifted, clustered(QUERIES, 16, seed=1, clusters=40)
    odd = index.labels() == "1"
    true = index.keys()[odd][true_rows(items[odd], queries, 10)]
    hits = index.search(queries, label="1")
    assert np.array_equal(index.search(queries, label=[1], exact=True).keys, true)
    assert 0.95 <= recall_of(hits.keys, true) < 1
    assert np.array_equal(index.search(queries[5], label=["1"]).keys[0], hits.keys[5])


def test_a_dropped_index_frees_its_caches_at_once(drifted):
    index, query = twindex.open(drifted[0].snapshot.files.location), drifted[1][0]
    gc.disable()
    try:
        index.search(query, label="1")
        searcher = index.rankings.searcher
        allowed = index.filters.matching("1", None).allowed
        held = searcher.vectors.view.pool, searcher.lists.pages.view.pool, allowed
        references = [weakref.ref(each) for each in held]
        del index, searcher, held, allowed
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()


def test_the_largest_products_are_found_among_items_of_any_length(build, tmp_path):
    items, queries = clustered(3000, 32), clustered(50, 32, seed=1)
    items[::100] *= 1e30
    build(saved(tmp_path / "x.npy", items), tmp_path / "x.twx", metric="ip")
    index, true = twindex.open(tmp_path / "x.twx"), true_rows(items, queries, 3, "ip")
    assert np.array_equal(index.search(queries, 3, exact=True).keys.astype(int), true)
    assert recall_of(index.search(queries, 3).keys.astype(int), true) >= 0.95


def test_inner_products_are_exact_and_survive_an_update(build, tmp_path):
    items, queries = lengths_that_differ(np.random.default_rng(0))
    items, queries = items[:3000], np.vstack([queries, np.zeros(32)])
    items[-5:] *= 1000  # far longer than any that the model saw
    for count in (2900, 3000):
        build(saved(tmp_path / "x.npy", items[:count]), tmp_path / "x.twx", metric="ip")
    index, true = twindex.open(tmp_path / "x.twx"), true_rows(items, queries, 10, "ip")
    exact = index.search(queries, exact=True)
    assert np.array_equal(exact.keys.astype(int), true)
    np.testing.assert_allclose(exact.distances, -np.vecdot(items[true], queries[:, None]), rtol=1e-9)
    assert recall_of(index.search(queries).keys.astype(int), true) >= 0.95
    assert twindex.evaluate(index).recall >= 0.95
    with pytest.raises(twindex.TwindexError, match="--metric l2 or cosine"):
        twindex.duplicates(index, threshold=0.1)
