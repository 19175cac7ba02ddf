"""The neighbours of supplied features are those of the values as stored."""

import h5py
import numpy as np
import pytest

import twindex
from tests.support import brute_force, clustered, recall_of, saved
from twindex.errors import InputError
from twindex.search.exact import exact_search
from twindex.search.lists import ListReader

ITEMS, QUERIES = clustered(1500).astype(np.float64), clustered(150, seed=1).astype(np.float64)


def opened(build, folder, items, **settings):
    report = build(saved(folder / "x.npy", items), folder / "x.twx", **settings)
    return twindex.open(folder / "x.twx"), report


@pytest.mark.parametrize(
    ("form", "metric"),
    [
        pytest.param(lambda rows: (rows * 3000).astype(np.float16), "l2", id="float16"),
        pytest.param(lambda rows: (rows * 20 + 128).clip(0, 255).astype(np.uint8), "l2", id="uint8"),
        pytest.param(lambda rows: (rows * 1e3 + 2e9).astype(">i4"), "l2", id="int32 with an offset"),
        pytest.param(lambda rows: (rows * 1e30).astype(np.float32), "l2", id="huge float32"),
        pytest.param(lambda rows: rows * 1e-200, "l2", id="tiny"),
        pytest.param(lambda rows: rows * 1e200, "cosine", id="huge, cosine"),
        pytest.param(lambda rows: rows + 1e10, "l2", id="offset"),
        pytest.param(lambda rows: rows + 1e5, "cosine", id="offset, cosine"),
        pytest.param(lambda rows: rows[:, :1], "l2", id="one dimension"),
        pytest.param(lambda rows: np.tile(rows, 14) ** 3, "l2", id="wider than the table"),
    ],
)
def test_exact_search_is_brute_force_and_the_table_reaches_its_recall(build, tmp_path, form, metric):
    items, queries = form(ITEMS), form(QUERIES)
    index, _ = opened(build, tmp_path, items, metric=metric)
    distances, rows = brute_force(items, queries, 10, metric == "cosine")
    exact = index.search(queries, exact=True)
    np.testing.assert_array_equal(exact.keys.astype(int), rows)
    np.testing.assert_allclose(exact.distances, distances, rtol=1e-8)
    assert recall_of(index.search(queries).keys.astype(int), rows) >= 0.95


def test_bad_and_wild_rows_harm_no_other(build, tmp_path):
    items = ITEMS.copy()
    items[3, 0], items[700, 5], items[9], items[1000] = np.nan, -np.inf, 0, 1e300
    index, report = opened(build, tmp_path, items)
    assert report.skipped == [("3", "holds NaN or infinite values"), ("700", "holds NaN or infinite values")]
    good = np.isfinite(items).all(axis=1)
    true = np.flatnonzero(good)[brute_force(items[good], QUERIES, 10)[1]]
    assert recall_of(index.search(QUERIES).keys.astype(int), true) >= 0.95
    assert index.search(items[[4, 9, 701, 1000]], k=1).keys.tolist() == [["4"], ["9"], ["701"], ["1000"]]

    report = build(tmp_path / "x.npy", tmp_path / "x.twx", metric="cosine")
    assert ([key for key, _ in report.skipped], report.items) == (["3", "700", "9"], 1497)


def test_thousands_of_identical_rows_tie_in_order_and_hide_no_other(build, tmp_path):
    items = np.vstack([ITEMS, np.tile(ITEMS[0], (6000, 1))]).astype(np.float32)
    index, _ = opened(build, tmp_path, items)
    for exact in (False, True):
        assert index.search(items[:1], k=4, exact=exact).keys.tolist() == [["0", "1500", "1501", "1502"]]
    assert recall_of(index.search(QUERIES).keys, index.search(QUERIES, exact=True).keys) >= 0.95


@pytest.mark.parametrize(("copies", "noise"), [(12, 0), (200, 0), (20, 1e-4), (16, 0.25)])
def test_recall_holds_for_strangers_in_a_collection_of_copies(build, tmp_path, copies, noise):
    rng = np.random.default_rng(0)
    items = clustered(400, width=48).repeat(copies, axis=0)
    items = (items + noise * rng.normal(size=items.shape)).astype(np.float32)
    index, report = opened(build, tmp_path, items)
    queries = clustered(500, width=48, seed=1)
    last = index.search(queries, exact=True).distances[:, -1:]
    assert min(report.recall, (index.search(queries).distances <= last * (1 + 1e-4)).mean()) >= 0.95


@pytest.mark.parametrize(("count", "bits"), [(1, 256), (3, 13), (100, 4096)])
def test_a_tiny_collection_gives_real_results_only(build, tmp_path, count, bits):
    index, _ = opened(build, tmp_path, ITEMS[:count], bits=bits, hasher="twin")
    assert index.codes().shape == (count, -(-bits // 8))
    for rank in ("distance", "hamming", "surrogate"):
        hits = index.search(QUERIES[:5], k=500, rank=rank)
        assert [sorted(keys) for keys in hits.keys.tolist()] == [sorted(index.keys())] * 5
        assert (np.diff(hits.distances) >= 0).all()


@pytest.fixture(scope="module")
def labelled(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"], file["labels"] = ITEMS, [str(row % 200) if row % 7 else "" for row in range(len(ITEMS))]
    twindex.build(folder / "x.h5", folder / "x.twx", client=client, hasher="lsh", bits=40)
    return twindex.open(folder / "x.twx")


@pytest.mark.parametrize("k", [1, 25, 100, 400])
def test_recall_holds_for_other_k(labelled, k):
    assert recall_of(labelled.search(QUERIES, k).keys, labelled.search(QUERIES, k, exact=True).keys) >= 0.95


def test_hamming_rank_and_radius_match_a_count_of_bits(labelled):
    codes = labelled.codes()
    counts = np.bitwise_count(codes[:20, None] ^ codes).sum(axis=2)
    order = np.argsort(counts, axis=1, kind="stable")
    hits, near = labelled.search(ITEMS[:20], rank="hamming"), labelled.within(ITEMS[:20], 6)
    np.testing.assert_array_equal(hits.keys.astype(int), order[:, :10])
    np.testing.assert_array_equal(hits.distances, np.sort(counts)[:, :10])
    assert [keys.astype(int).tolist() for keys in near.keys] == [
        rows[own[rows] <= 6].tolist() for rows, own in zip(order, counts, strict=True)
    ]


def test_the_surrogate_rank_is_the_papers_score(labelled):
    table = labelled.snapshot.models.table
    items, queries = (
        table.network.activations(table.projection.project(rows)) for rows in (ITEMS, QUERIES[:20])
    )
    for query, distances in zip(
        queries, labelled.search(QUERIES[:20], 3, rank="surrogate").distances, strict=True
    ):
        first, second = np.argsort(-query)[:2]
        scores = (0.75 * items[:, first] + 0.25 * items[:, second])[
            np.isin(items.argmax(axis=1), [first, second])
        ]
        np.testing.assert_allclose(1 - distances, np.sort(scores)[::-1][:3], atol=1e-5)


def test_the_surrogate_rank_reads_each_list_of_a_small_index_once(labelled, monkeypatch):
    read, rows_in = [], ListReader.rows_in
    monkeypatch.setattr(ListReader, "rows_in", lambda self, at: read.append(at) or rows_in(self, at))
    labelled.search(QUERIES, 200, rank="surrogate")
    assert len(read) == len(set(read)) > 32


@pytest.mark.parametrize("rank", ["distance", "hamming", "surrogate"])
def test_a_label_filters_before_ranking(labelled, rank):
    members = np.array([row for row in range(5, 1500, 200) if row % 7])
    hits = labelled.search(QUERIES[:9], k=5, label="5", rank=rank)
    assert hits.keys.shape == (9, 5)
    assert set(hits.keys.astype(int).ravel()) <= set(members)
    if rank == "distance":
        np.testing.assert_array_equal(
            hits.keys.astype(int), members[brute_force(ITEMS[members], QUERIES[:9], 5)[1]]
        )
    assert labelled.search(QUERIES[:1], k=99, label="5", rank=rank).keys.shape == (1, len(members))


@pytest.mark.parametrize(
    ("queries", "options", "cause"),
    [
        (QUERIES[:, :5], {}, "5 dimensions, but the index's features have 24"),
        (np.full((1, 24), np.nan), {}, "query 0 holds NaN"),
        (np.zeros((2, 2, 24)), {}, r"an \(n, 24\) array"),
        ([__file__], {}, "built from features"),
        (None, {}, "not NoneType"),
        (QUERIES, {"k": 0}, "k must be"),
        (QUERIES, {"rank": "best"}, "no rank 'best'"),
        (QUERIES, {"label": "cat"}, "its labels are 0, 1, 10"),
    ],
)
def test_a_wrong_query_names_the_cause(labelled, queries, options, cause):
    with pytest.raises(InputError, match=cause):
        labelled.search(queries, **options)


def test_queries_may_be_one_row_none_or_a_file(labelled, tmp_path):
    assert labelled.search(ITEMS[4], k=1).keys.tolist() == [["4"]]
    assert labelled.search(saved(tmp_path / "one.npy", ITEMS[4]), k=1).keys.tolist() == [["4"]]
    assert labelled.search(ITEMS[:0]).keys.shape == (0, 10)
    hits = labelled.search(saved(tmp_path / "q.npy", ITEMS[4:7] * [[1], [np.nan], [1]]), k=1)
    assert (hits.queries, hits.keys.tolist(), len(hits.skipped)) == (["0", "2"], [["4"], ["6"]], 1)


def test_a_data_frame_is_read_by_its_rows(labelled):
    class Frame:
        """Like those of pandas, it iterates over its columns' names."""

        def __array__(self, dtype=None, copy=None):
            return ITEMS[4:6]

        def __iter__(self):
            return iter(range(ITEMS.shape[1]))

    for queries in (Frame(), (row for row in ITEMS[4:6]), ITEMS[4:6].tolist()):
        assert labelled.search(queries, k=np.int64(1)).keys.tolist() == [["4"], ["5"]]


def test_exact_search_of_some_rows_reads_nothing_of_the_rest(build, tmp_path):
    items = clustered(5000)
    items[-1] = np.nan  # skipped, so that there is a list of deleted rows to do without
    snapshot = opened(build, tmp_path, items)[0].snapshot
    stored = snapshot.vector_readers[0].array
    assert 100 <= stored.shard_rows < len(items)
    needed = {stored.shard_path(0), *snapshot.manifest.model.table.paths()}
    for path in {path for group in snapshot.manifest.groups() for path in group.paths()} - needed:
        (tmp_path / "x.twx" / path).unlink()
    _, rows = exact_search(snapshot, QUERIES, 5, np.arange(100))
    np.testing.assert_array_equal(rows, brute_force(items[:100], QUERIES, 5)[1])
