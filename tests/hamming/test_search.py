import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from twindex import hamming
from twindex.errors import InputError
from twindex.hamming import inputs, search

# Every specialised width and both sides of it, with odd sizes in between.
WIDTHS = [1, 3, 8, 9, 16, 24, 32, 33, 48, 56, 57, 64, 128, 248, 249, 512]


@pytest.fixture(params=["direct", "sliced"])
def each_way(request, monkeypatch):
    """Send small inputs down one way, in several pieces and on several threads."""
    monkeypatch.setattr(search, "_slicing_pays", lambda codes, queries: request.param == "sliced")
    monkeypatch.setattr(search, "_ROWS_PER_THREAD", 300)
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 1 << 18)
    monkeypatch.setattr(inputs, "_VIEWED_BYTES", 1 << 18)


def plain_distances(codes, queries):
    return np.stack([np.bitwise_count(codes ^ query).sum(axis=1, dtype=np.int64) for query in queries])


def mixed_codes(rows, width, seed):
    """Codes of every density, from all zeros to all ones, some of them repeated."""
    rng = np.random.default_rng(seed)
    density = rng.choice([0, 0.03, 0.4, 0.5, 0.5, 0.6, 0.97, 1], (rows, 1))
    return np.packbits(rng.random((rows, 8 * width), np.float32) < density, axis=1)


def assert_nearest(codes, queries, k, **options):
    expected = plain_distances(codes, queries)
    order = np.argsort(expected, axis=1, kind="stable")[:, :k]
    distances, rows = hamming.top_k(codes, queries, k, **options)
    np.testing.assert_array_equal(rows, order, strict=True)
    np.testing.assert_array_equal(distances, np.take_along_axis(expected, order, 1).astype("i4"), strict=True)


def assert_within(codes, queries, radius):
    results = hamming.within(codes, queries, radius)
    for expected, (distances, rows) in zip(plain_distances(codes, queries), results, strict=True):
        order = np.argsort(expected, kind="stable")[: (expected <= radius).sum()]
        np.testing.assert_array_equal(rows, order, strict=True)
        np.testing.assert_array_equal(distances, expected[order].astype(np.int32), strict=True)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_width_matches_the_plain_reference(each_way, width):
    codes, queries = mixed_codes(1539, width, 0), mixed_codes(24, width, 1)
    for k in (1, 20):
        assert_nearest(codes, queries, k)
    for radius in (0, 4 * width, 8 * width - 1, 8 * width, 10**30):
        assert_within(codes, queries, radius)
    table = hamming.distances(codes, queries)
    np.testing.assert_array_equal(table, plain_distances(codes, queries).astype(np.uint16), strict=True)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("k", [1, 15, 16, 999, 1000, 5000])
def test_any_k_on_any_number_of_threads(each_way, k, threads):
    assert_nearest(mixed_codes(1000, 2, 2), mixed_codes(9, 2, 3), k, threads=threads)


def test_more_queries_than_one_batch_holds(each_way):
    codes, queries = mixed_codes(600, 8, 4), mixed_codes(2100, 8, 5)
    assert_nearest(codes, queries, 3, threads=2)
    assert_within(codes[:40], queries[:1100], 20)


def test_identical_codes_tie_by_row_even_at_the_greatest_distance(each_way):
    codes = np.zeros((3000, 32), np.uint8)
    assert_nearest(codes, np.uint8([[0] * 32, [255] * 32]), 30, threads=3)


def test_codes_that_keep_getting_closer(each_way):
    codes = np.packbits(np.arange(256) < np.repeat(np.arange(256, -1, -1), 9)[:, None], axis=1)
    assert_nearest(codes, np.zeros((2, 32), np.uint8), 25)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda codes: codes[::-1],
        lambda codes: np.repeat(codes, 2, axis=1)[:, ::2],
        lambda codes: np.frombuffer(b"\0" + codes.tobytes(), np.uint8)[1:].reshape(codes.shape),
        lambda codes: np.broadcast_to(codes[3], codes.shape),
    ],
    ids=["fortran", "reversed", "strided", "unaligned", "broadcast"],
)
def test_any_memory_layout(each_way, layout):
    assert_nearest(layout(mixed_codes(700, 16, 6)), layout(mixed_codes(5, 16, 7)), 4)


@pytest.mark.parametrize("width", [30, 32])
def test_the_codes_are_neither_copied_whole_nor_locked(width):
    codes = np.random.default_rng(0).integers(256, size=(400_000, width), dtype=np.uint8)
    hamming.top_k(codes, codes[:20], 5)
    tracemalloc.start()
    hamming.top_k(codes, codes[:20], 5, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < codes.nbytes / 4
    assert codes.flags.writeable


@pytest.mark.parametrize("bits", [64, 256, 1024])
def test_agrees_with_faiss(bits):
    faiss = pytest.importorskip("faiss")
    codes = np.random.default_rng(bits).integers(256, size=(20_000, bits // 8), dtype=np.uint8)
    queries = codes[:50] ^ 1
    peer = faiss.IndexBinaryFlat(bits)
    peer.add(codes)
    peer_distances, peer_rows = peer.search(queries, 10)
    distances, rows = hamming.top_k(codes, queries, 10)
    np.testing.assert_array_equal(distances, peer_distances)
    untied = distances < distances[:, -1:]
    np.testing.assert_array_equal(
        np.sort(np.where(untied, rows, -1)), np.sort(np.where(untied, peer_rows, -1))
    )


def test_code_for_a_plain_cpu_gives_the_same_results(tmp_path):
    codes = mixed_codes(9000, 40, 8)
    np.save(tmp_path / "codes.npy", codes)
    script = (
        "import numpy as np; from twindex import hamming; codes = np.load('codes.npy'); "
        "np.save('rows.npy', [hamming.within(codes, codes[:count], 150)[0][1] for count in (1, 20)])"
    )
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | plain, check=True)
    expected = plain_distances(codes, codes[:1])[0]
    order = np.argsort(expected, kind="stable")[: (expected <= 150).sum()]
    assert 0 < len(order) < len(codes)
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), [order, order])


def test_empty_inputs():
    none, some = np.zeros((0, 4), np.uint8), np.zeros((3, 4), np.uint8)
    assert [part.shape for part in hamming.top_k(none, some, 5)] == [(3, 0), (3, 0)]
    assert [part.shape for part in hamming.top_k(some, none, 5)] == [(0, 3), (0, 3)]
    assert [len(rows) for _, rows in hamming.within(none, some, 5)] == [0, 0, 0]
    assert hamming.within(some, none, 5) == []
    assert hamming.distances(none, some).shape == (3, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": np.zeros((3, 4), bool)}, "codes must be packed bits"),
        ({"queries": np.zeros((3, 4))}, "queries must be packed bits.*float64"),
        ({"queries": np.zeros(4, np.uint8)}, r"shape \(rows, bytes\)"),
        ({"queries": np.zeros((1, 5), np.uint8)}, "4 bytes wide but queries are 5"),
        (dict.fromkeys(["codes", "queries"], np.zeros((1, 513), np.uint8)), "1 to 512 bytes"),
        (dict.fromkeys(["codes", "queries"], np.zeros((1, 0), np.uint8)), "1 to 512 bytes"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"codes": np.zeros((3, 4), np.uint8), "queries": np.zeros((1, 4), np.uint8), "k": 1}
    with pytest.raises(InputError, match=message):
        hamming.top_k(**good | change)


def test_a_negative_radius_is_refused():
    with pytest.raises(InputError, match="radius must be"):
        hamming.within(np.zeros((3, 4), np.uint8), np.zeros((1, 4), np.uint8), -1)
