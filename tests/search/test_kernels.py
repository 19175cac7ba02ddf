"""Each fast path beside a plain NumPy reference."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import twindex
from tests.support import clustered, recall_of, saved
from twindex.search.calibration import _shortest, lower_bound, measure
from twindex.search.ground_truth import DEPTH, CalibrationQueries, family_size
from twindex.search.kernels.product import ROWS, BatchIndependentProduct, multiply, panels_of
from twindex.search.kernels.ranks import PASSED_OVER
from twindex.search.kernels.select import NEVER, smallest
from twindex.search.kernels.simd import LENIENCY
from twindex.search.kernels.state import WIDENING, room_for
from twindex.store.manifest import SearchParameters
from twindex.surrogate.lists import (
    CODE_WORDS,
    LANES,
    LIST,
    LOCAL_BITS,
    RADIUS,
    ROW,
    VACANT,
    lay_out,
    list_starts,
)

SMALLEST = numba.njit(lambda a, b, c, d, e: smallest(a, b, c, d, e))
MULTIPLY = numba.njit(lambda a, b, c: multiply(a, b, c))
ITEMS, QUERIES = clustered(3000), clustered(100, seed=1)


@pytest.fixture(scope="module", params=[1, 3], ids=["filed once", "filed thrice"])
def index(request, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    source = saved(folder / "x.npy", ITEMS)
    twindex.build(source, folder / "x.twx", client=client, hasher="lsh", table={"filed": request.param})
    return twindex.open(folder / "x.twx")


@given(st.integers(1, 60), st.integers(1, 300), st.sampled_from([1, 5, 2**30]), st.floats(0, 1))
def test_smallest_matches_a_stable_sort(blocks, count, spread, vacant):
    rng = np.random.default_rng(blocks * count)
    values = rng.integers(-spread, spread, size=blocks * LANES).astype(np.int32)
    values[rng.random(len(values)) < vacant] = NEVER
    chosen, scratch = np.empty((2, len(values)), np.int32)
    found = SMALLEST(values, len(values), count, chosen, scratch)
    expected = np.argsort(values, kind="stable")[: min(count, (values < NEVER).sum())]
    assert chosen[:found].tolist() == sorted(expected)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=8), st.integers(1, 5))
def test_lists_laid_out_in_pieces_hold_every_entry_once(counts, step):
    entries = np.zeros((sum(counts), LIST + 1), np.uint32)
    entries[:, LIST], entries[:, ROW] = np.repeat(np.arange(len(counts)), counts), np.arange(len(entries))
    starts = list_starts(np.array(counts))
    spans = [slice(start, min(start + step, starts[-1])) for start in range(0, max(1, starts[-1]), step)]
    blocks = np.concatenate([lay_out(entries, starts, span) for span in spans])
    for list_id in range(len(counts)):
        own = blocks[starts[list_id] : starts[list_id + 1]]
        assert (
            own[:, ROW][own[:, RADIUS] != VACANT].tolist()
            == entries[entries[:, LIST] == list_id, ROW].tolist()
        )


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 200))
def test_multiply_matches_numpy_and_gives_a_row_the_same_sums_in_any_batch(rows, depth, columns):
    rng = np.random.default_rng(rows * depth * columns)
    inputs, weights = (
        rng.normal(size=shape).astype(np.float32) for shape in ((rows * ROWS, depth), (depth, columns))
    )
    panels = panels_of(weights)
    out, turned = np.empty((2, len(inputs), len(panels) * LANES), np.float32)
    MULTIPLY(inputs, panels, out)
    MULTIPLY(inputs[::-1].copy(), panels, turned)
    np.testing.assert_allclose(out[:, :columns], inputs @ weights, atol=1e-4)
    np.testing.assert_array_equal(out, turned[::-1])


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 200))
def test_the_product_takes_any_number_of_rows_in_any_layout(rows, depth, columns):
    rng = np.random.default_rng(rows * depth * columns)
    inputs, weights = (rng.normal(size=(depth, size)).astype(np.float32) for size in (rows, columns))
    np.testing.assert_allclose(BatchIndependentProduct(weights)(inputs.T), inputs.T @ weights, atol=1e-4)


def plain_estimates(table, point, entries):
    offsets = point - table.network.centroids[entries[:, LIST]]
    projected = offsets @ table.rotation
    codes = np.unpackbits(entries[:, :CODE_WORDS].copy().view(np.uint8), axis=1, bitorder="little")
    q, r = np.linalg.norm(offsets, axis=1), entries[:, RADIUS].view(np.float32)
    unlike = np.maximum((codes != (projected > 0)).sum(axis=1) - LENIENCY, 0)
    by_values = np.where(codes, projected, -projected).sum(axis=1) / np.abs(projected).sum(axis=1)
    return [q**2 + r**2 - 2 * q * r * cosine for cosine in (np.cos(np.pi * unlike / LOCAL_BITS), by_values)]


def plain_search(index, query, parameters):
    table = index.snapshot.models.table
    entries = table.entries(ITEMS, np.arange(len(ITEMS)))
    point = table.projection.project(query[None])
    strongest = table.network.best_lists(point, 1)[0, 0]
    others = set(table.network.best_lists(point, parameters.probes)[0]) - {strongest}
    held, cutoff = [], np.inf
    for list_id in (strongest, *sorted(others)):
        listed = entries[entries[:, LIST] == list_id]
        first, second = plain_estimates(table, point, listed)
        candidates = np.argsort(first)[: WIDENING * parameters.shortlist]
        held += [(second[at], listed[at, ROW]) for at in candidates if max(first[at], second[at]) < cutoff]
        if len(held) > room_for(parameters.shortlist):
            held = sorted(held)[: parameters.shortlist]
            cutoff = held[-1][0]
    rows = np.unique([row for _, row in sorted(held)[: parameters.shortlist]])
    return rows[np.argsort(np.linalg.norm(ITEMS[rows] - query, axis=1))[: parameters.k]]


def test_the_fused_kernel_matches_the_plain_steps(index):
    # Too few probes to find the true neighbours, so agreement comes from the same steps.
    parameters = SearchParameters(k=5, probes=4, shortlist=13 if index.snapshot.models.table.filed > 1 else 6)
    rows = index.rankings.with_parameters(QUERIES, parameters, 1)[1]
    assert recall_of(rows, index.search(QUERIES, 5, exact=True).rows) < 0.97
    assert recall_of(rows, np.array([plain_search(index, query, parameters) for query in QUERIES])) >= 0.99


def test_recall_from_ranks_is_that_of_a_real_search(index):
    own, filed = np.arange(200), index.snapshot.models.table.filed
    true = index.search(ITEMS[own], 11, exact=True).rows[:, 1:]
    parameters = SearchParameters(k=10, probes=filed + 1, shortlist=10 * filed)
    claimed, _ = measure(
        index.rankings.searcher,
        CalibrationQueries(ITEMS[own], own[:, None], true, np.zeros(len(own), np.float32)),
        parameters,
    )
    # A real search spends places on the query itself.
    real = parameters.model_copy(update={"k": 11, "shortlist": parameters.shortlist + filed})
    assert claimed < 0.97
    assert claimed == pytest.approx(
        recall_of(index.rankings.with_parameters(ITEMS[own], real, 1)[1], true), abs=0.003
    )


def test_a_tiny_cache_and_threads_change_nothing(index):
    starved = twindex.open(index.snapshot.files.location, cache_bytes=50_000)
    queries = clustered(700, seed=2)
    expected = index.search(queries, threads=1)
    for hits in (starved.search(queries, threads=3), starved.search(queries, threads=1)):
        np.testing.assert_array_equal(hits.keys, expected.keys)
        np.testing.assert_array_equal(hits.distances, expected.distances)


def test_a_batch_keeps_to_the_cache_size(build, tmp_path):
    build(saved(tmp_path / "x.npy", clustered(20_000)), tmp_path / "x.twx")
    starved, queries = twindex.open(tmp_path / "x.twx", cache_bytes=400_000), clustered(600, seed=2)
    rankings = starved.rankings
    rankings.with_parameters(queries, SearchParameters(k=5, probes=2, shortlist=8), 1)
    assert rankings.pages.view.pool.nbytes + rankings.lists.view.pool.nbytes <= 400_000


@pytest.mark.parametrize(
    ("width", "table"), [(300, {}), (24, {"preset": "paper", "steps": 50})], ids=["PCA", "hidden layer"]
)
def test_a_query_alone_gives_what_it_gives_in_a_batch(build, tmp_path, width, table):
    build(saved(tmp_path / "x.npy", clustered(1500, width)), tmp_path / "x.twx", table=table)
    searcher, queries = twindex.open(tmp_path / "x.twx").rankings.searcher, clustered(20, width, seed=1)
    # Rounding changes a result too seldom to be seen in one, so this compares what the kernel is given.
    ((_, _, batch, _),) = searcher.tiles(queries, 2, 16)
    for at, query in enumerate(queries):
        ((_, _, alone, _),) = searcher.tiles(query[None], 2, 16)
        np.testing.assert_array_equal(alone.inputs[0], batch.inputs[at])
        assert alone.discarded[0] == batch.discarded[at]


@pytest.mark.parametrize("start", [32, 100, 190, 400])
def test_tuning_finds_a_short_shortlist_though_a_longer_one_flatters_the_ranks(start):
    def ranks(shortlist):
        return np.full((500, 1), 90 if shortlist >= 110 else PASSED_OVER), None

    sample = CalibrationQueries(None, None, np.zeros((500, 1), np.int64), None)
    assert 110 <= _shortest(ranks, sample, start, ranks(start)[0], 0.96, 16) <= 121


@pytest.mark.parametrize(("width", "variants"), [(2, 1), (24, 1), (24, 4), (24, 18)])
def test_families_of_variants_are_told_from_unrelated_items(width, variants):
    rng = np.random.default_rng(0)
    items = clustered(9000 // variants, width, clusters=3).repeat(variants, axis=0)
    items += 0.2 * rng.normal(size=items.shape) * (variants > 1)
    distances = np.sort(cdist(items[::20], items))[:, 1 : DEPTH + 1]
    assert variants - 1 <= family_size(distances) <= 2 * (variants - 1)


def test_the_lower_bound_seldom_exceeds_the_truth():
    draws = np.random.default_rng(0).binomial(10, 0.96, size=(2000, 250)) / 10
    assert np.mean([lower_bound(recalls) > 0.96 for recalls in draws]) < 0.005
    assert lower_bound(np.ones(20)) < 0.95 < lower_bound(np.ones(500))


def test_generic_and_bounds_checked_builds_give_the_same_rows(index, tmp_path):
    if index.snapshot.models.table.filed == 1:
        environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    else:
        environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = "import sys, twindex; print(twindex.open(sys.argv[1]).search(sys.argv[2]).rows.tolist())"
    command = [
        sys.executable,
        "-c",
        script,
        index.snapshot.files.location,
        saved(tmp_path / "q.npy", QUERIES),
    ]
    printed = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == str(index.search(QUERIES).rows.tolist())
