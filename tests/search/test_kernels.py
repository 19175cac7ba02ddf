"""Each fast path beside a plain NumPy reference."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite.binding import get_host_cpu_features, get_process_triple
from scipy.spatial.distance import cdist

import twindex
from tests.support import clustered, recall_of, saved
from twindex.numerics.llvm import register_bytes
from twindex.search.calibration import lower_bound, measure
from twindex.search.filters import RowFilter
from twindex.search.ground_truth import DEPTH, CalibrationQueries, family_size
from twindex.search.kernels.codes import MEAN_LEVEL, TOP_LEVEL
from twindex.search.kernels.nearest import read_vector
from twindex.search.kernels.product import LEVELS, layer_of, multiply, rounded_for
from twindex.search.kernels.scan import CODE_ERROR, UPPER_MARGIN
from twindex.search.kernels.select import smallest
from twindex.search.kernels.simd import NEVER
from twindex.search.kernels.state import StoppingRule
from twindex.search.rules import stopping_rule
from twindex.store.manifest import SearchParameters
from twindex.surrogate.lists import (
    CODE_WORDS,
    LANES,
    LIST,
    RADIUS,
    ROW,
    VACANT,
    lay_out,
    list_starts,
)

SMALLEST = numba.njit(lambda a, b, c, d, e: smallest(a, b, c, d, e))
MULTIPLY = numba.njit(lambda a, b, c, d, e: multiply(a, b, c, d, e))
READ_VECTOR = numba.njit(lambda a, b, c: read_vector(a, b, c))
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


def apply_layer(layer, inputs):
    """The (n, padded columns) outputs for (n, depth) inputs, and the inputs as they were rounded."""
    out, rounded = np.empty((len(inputs), layer.terms.shape[1]), "f4"), rounded_for(len(inputs), layer.depth)
    MULTIPLY(inputs, len(inputs), layer, rounded, out)
    return out, rounded


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 200))
def test_a_layer_matches_numpy_and_gives_a_row_the_same_sums_in_any_batch(rows, depth, columns):
    rng = np.random.default_rng(rows * depth * columns)
    shapes = (rows, depth), (depth, columns), columns
    inputs, weights, bias = (rng.standard_normal(shape, "f4") for shape in shapes)
    layer = layer_of(weights, bias)
    out, rounded = apply_layer(layer, inputs)
    # Both sides are rounded to the nearest step. Their product then has only float32's error.
    steps, column_steps = rounded.steps[:, None].astype("f8"), layer.terms[0, :columns]
    np.testing.assert_allclose(steps[:, 0], np.linalg.norm(inputs, axis=1) / LEVELS, rtol=1e-6)
    np.testing.assert_allclose(column_steps, np.linalg.norm(weights, axis=0) / LEVELS, rtol=1e-6)
    levels = rounded.levels[:, :depth]
    assert np.abs(levels - inputs / steps).max() <= 0.5 + 2 * LEVELS * 2.0**-24
    product = (levels * steps) @ np.rint(weights / column_steps) * column_steps
    assert (np.abs(out[:, :columns] - (product + bias)) <= 2.0**-21 * (np.abs(product) + np.abs(bias))).all()
    np.testing.assert_array_equal(out, np.vstack([apply_layer(layer, row[None])[0] for row in inputs]))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "features", "size"),
    [
        ("generic", "", 16),
        ("sandybridge", "", 16),
        ("znver3", "", 32),
        ("generic", "+avx2", 32),
        ("skylake-avx512", "-avx512f", 32),
        ("skylake-avx512", "", 64),
    ],
)
def test_a_cpu_has_the_registers_that_its_name_implies(cpu, features, size):
    codegen = SimpleNamespace(magic_tuple=lambda: (get_process_triple(), cpu, features))
    assert register_bytes(SimpleNamespace(codegen=lambda: codegen)) == size


@pytest.mark.parametrize("kind", ["f2", "f4", ">f4", "f8", "i2", "u1"])
def test_held_items_are_searched_with_queries_of_any_type_and_layout(index, kind):
    among = RowFilter.of_items(index.snapshot, np.arange(len(ITEMS)) % 10 == 0)
    queries = np.abs(QUERIES).astype(kind)
    queries.flags.writeable = False
    expected = index.rankings.exact(queries.astype("f8"), 5, among)
    for given_queries in (queries, np.asfortranarray(queries)):
        np.testing.assert_array_equal(among.held.search(given_queries, 5), expected)


def test_every_finite_half_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    READ_VECTOR(halves[None].view(np.uint8), 0, values := np.empty(len(halves)))
    np.testing.assert_array_equal(values, halves)


def plain_bounds(table, point, entries, margin):
    """The lower and upper bounds of one list's entries."""
    offset = point - table.network.centroids[entries[0, LIST]]
    rotated = offset @ table.rotation
    levels = np.rint(np.clip(rotated * MEAN_LEVEL / np.abs(rotated).mean(), -TOP_LEVEL, TOP_LEVEL))
    codes = np.unpackbits(entries[:, :CODE_WORDS].copy().view(np.uint8), axis=1, bitorder="little")
    cosines = np.where(codes, levels, -levels).sum(axis=1) / np.abs(levels).sum()
    q, r = np.linalg.norm(offset), entries[:, RADIUS].view(np.float32)
    estimates, errors = q**2 + r**2 - 2 * q * r * cosines, 2 * q * r * CODE_ERROR * (1 - cosines**2 / 2)
    return estimates - margin * errors, estimates + UPPER_MARGIN * errors


def plain_clearance(minima, kth):
    recent = minima[min(len(minima) // 2, len(minima) - 3) :]
    unit = min(kth, 15 * recent.std() * (1 + 30 / len(recent) ** 2))
    excess = np.minimum((recent - kth) / unit, 0.4).mean() * (2 if (recent > 4 * kth).all() else 1)
    return excess - 0.15 / max(1, (minima <= kth).sum()) ** 0.5


def plain_search(table, entries, query, k, rule):
    """The rows found, and the number of lists probed."""
    point, lowers, uppers, rows = table.projection.project(query[None]), [], [], []
    squares = np.square(point - table.network.centroids).sum(axis=1)
    order = np.argsort(-table.network.scores(point)[0])
    end, shown = 6, -np.inf
    for list_id in order:
        listed = entries[entries[:, LIST] == list_id]
        lower, upper = plain_bounds(table, point[0], listed, rule.margin)
        lowers, uppers, rows = [*lowers, lower], [*uppers, upper], [*rows, listed[:, ROW]]
        if len(uppers) == end:
            kth = np.sort(np.concatenate(uppers))[rule.watched - 1]
            bonus = 0.25 * min(squares[list_id] / squares[order[0]] - 1, 1) + 0.03 * np.log(len(uppers))
            bonus -= 0.25 * max(0, 1 - np.square(point).sum() / (0.6 * kth))
            shown = max(shown, plain_clearance(np.array([each.min() for each in uppers]), kth) + bonus)
            if shown >= rule.clearance:
                break
            end += end if shown < 0.2 else max(4, int(0.4 * end))
    found = {}
    for lower, row in sorted(zip(np.concatenate(lowers), np.concatenate(rows), strict=True)):
        if len(found) < k + 4 or lower <= sorted(found.values())[k - 1]:
            found[row] = np.square(table.projection.project(ITEMS[row][None]) - point).sum()
    return sorted(found, key=found.get)[:k], len(uppers)


def test_the_fused_kernel_matches_the_plain_steps(index):
    # Too little to find the true neighbours, so agreement comes from the same steps.
    table = index.snapshot.models.table
    rule = StoppingRule(watched=20 * table.filed, clearance=0.5, margin=0.0, probes=0, sample_entries=1)
    _, rows, work = index.rankings.with_work(QUERIES, 20, 1, rule=rule)
    entries = table.entries(ITEMS, np.arange(len(ITEMS)))
    expected, probed = zip(*(plain_search(table, entries, query, 20, rule) for query in QUERIES), strict=True)
    assert np.mean(work[:, 0] == probed) >= 0.97
    assert recall_of(rows, np.array(expected)) >= 0.98


def test_recall_from_a_trace_is_nearly_that_of_a_real_search(index):
    own, snapshot = np.arange(200), index.snapshot
    true = index.search(ITEMS[own], 201, exact=True)
    parameters = SearchParameters(k=200, probes=0, clearance=-0.5, margin=3)
    sample = CalibrationQueries(
        ITEMS[own], own[:, None], true.rows[:, 1:], np.zeros(200), true.distances[:, -1]
    )
    claimed, _ = measure(index.rankings.searcher, sample, parameters)
    # A real search spends places on the query itself.
    rule = stopping_rule(snapshot, parameters.model_copy(update={"k": 201}))
    found = index.rankings.with_work(ITEMS[own], 201, 1, rule=rule).rows
    assert claimed < 0.99
    assert claimed == pytest.approx(recall_of(found, true.rows[:, 1:]), abs=0.003)


def assert_same(hits, expected, span=slice(None)):
    np.testing.assert_array_equal(hits.keys, expected.keys[span])
    np.testing.assert_array_equal(hits.distances, expected.distances[span])


@pytest.mark.parametrize("cache_bytes", [0, 3e5, None])
def test_the_cache_the_threads_and_the_batch_change_nothing(index, cache_bytes):
    other, queries = (
        twindex.open(index.snapshot.files.location, cache_bytes=cache_bytes),
        clustered(150, seed=2),
    )
    expected = index.search(queries, threads=1)
    with ThreadPoolExecutor(6) as pool:
        for at, hits in enumerate(pool.map(other.search, queries)):
            assert_same(hits, expected, slice(at, at + 1))
    assert_same(other.search(queries, threads=3), expected)


@pytest.mark.parametrize("cache_bytes", [-1, "1G", float("nan")])
def test_a_cache_size_that_is_no_number_of_bytes_is_refused(index, cache_bytes):
    with pytest.raises(twindex.TwindexError, match="cache_bytes must be a number of bytes"):
        twindex.open(index.snapshot.files.location, cache_bytes=cache_bytes)


@pytest.mark.parametrize(
    ("width", "table"), [(300, {}), (24, {"preset": "paper", "steps": 50})], ids=["PCA", "hidden layer"]
)
def test_a_query_alone_gives_what_it_gives_in_a_batch(build, tmp_path, width, table):
    build(saved(tmp_path / "x.npy", clustered(1500, width)), tmp_path / "x.twx", table=table)
    rankings, queries = twindex.open(tmp_path / "x.twx").rankings, clustered(70, width, seed=1)
    alone = zip(*(rankings.with_work(query[None], 10, 1) for query in queries), strict=True)
    for batch, each in zip(rankings.with_work(queries, 10, 1), alone, strict=True):
        np.testing.assert_array_equal(batch, np.vstack(each))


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


def test_other_cpus_and_bounds_checked_builds_give_the_same_rows(index, tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    if index.snapshot.models.table.filed == 1:
        environment |= {"NUMBA_CPU_NAME": "generic"}
    else:
        environment |= {"NUMBA_BOUNDSCHECK": "1"}
        if get_host_cpu_features().get("avx2"):  # the host's own code may be for AVX-512
            environment |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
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
