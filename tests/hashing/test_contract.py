"""What every hasher promises."""

import dataclasses
import functools
import json
import pickle
import subprocess
import sys
import tracemalloc

import faiss
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from twindex import hashing
from twindex.errors import InputError
from twindex.evaluation import curves
from twindex.limits import MAX_BITS, MAX_DIMENSIONS

pytestmark = pytest.mark.filterwarnings("error")
every_hasher = pytest.mark.parametrize("name", hashing.NAMES)

_rng = np.random.default_rng(0)
CLUSTERS = np.arange(320) % 8
_all = np.rint(8 * (3 * _rng.normal(size=(8, 12))[CLUSTERS] + _rng.normal(size=(320, 12))))
VECTORS, UNSEEN = _all[:120], _all[120:]


@functools.cache
def fitted(name):
    return hashing.fit(name, VECTORS, 21)


def class_map(codes, classes):
    distances = np.bitwise_count(codes[:, None] ^ codes).sum(axis=2)
    return curves.mean_average_precision(curves.tie_counts(distances, classes[:, None] == classes))


@every_hasher
def test_codes_are_packed_for_faiss_and_keep_clusters_together(name):
    hasher = fitted(name)
    codes = hasher.encode(np.asfortranarray(UNSEEN))
    assert (hasher.bits, codes.shape, codes.dtype) == (21, (200, 3), np.uint8)
    assert codes.flags.c_contiguous
    assert not (codes[:, -1] >> 5).any()
    index = faiss.IndexBinaryFlat(24)
    index.add(codes)
    assert (CLUSTERS[index.search(codes, 5)[1]] == CLUSTERS[:200, None]).mean() > 0.95
    assert class_map(codes, CLUSTERS[120:]) > 0.7


@every_hasher
def test_a_code_does_not_depend_on_its_batch(name):
    hasher = fitted(name)
    alone = np.vstack([hasher.encode(row[None]) for row in UNSEEN])
    np.testing.assert_array_equal(hasher.encode(UNSEEN), alone)
    assert hasher.encode(UNSEEN[:0]).shape == (0, 3)


@every_hasher
def test_a_hasher_survives_storing_and_pickling_and_is_frozen(name, tmp_path):
    hasher = fitted(name)
    assert all(array.dtype.kind == "f" and array.ndim for array in hasher.arrays().values())
    np.savez(tmp_path / "model.npz", **hasher.arrays())
    with np.load(tmp_path / "model.npz", allow_pickle=False) as arrays:
        loaded = hashing.load(name, arrays)
    for copy in (loaded, pickle.loads(pickle.dumps(hasher))):
        np.testing.assert_array_equal(copy.encode(UNSEEN), hasher.encode(UNSEEN))
    assert json.loads(json.dumps(hasher.notes, allow_nan=False))["rows"] == 120
    with pytest.raises(dataclasses.FrozenInstanceError):
        hasher.thresholds = None


@every_hasher
def test_the_seed_decides_the_result_and_blas_threads_do_not(name):
    vectors = np.random.default_rng(1).normal(size=(130, 300))
    models = []
    for threads, seed in ((1, 0), (2, 0), (1, 1)):
        with threadpool_limits(threads):
            models.append(hashing.fit(name, vectors, 130, seed=seed))
    np.testing.assert_equal(models[0].arrays(), models[1].arrays())
    if name != "sh":  # it draws nothing but its sample
        assert (models[0].encode(vectors) != models[2].encode(vectors)).any()


@every_hasher
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(">i2"),
        lambda x: x.astype(np.float16),
        lambda x: x * 2.0**900,
        lambda x: x * 2.0**-900,
    ],
    ids=["big-endian integers", "float16", "huge", "tiny"],
)
def test_type_and_scale_change_no_code(name, change):
    hasher = hashing.fit(name, change(VECTORS), 21)
    np.testing.assert_array_equal(hasher.encode(change(UNSEEN)), fitted(name).encode(UNSEEN))


@every_hasher
def test_an_offset_outliers_and_copies_do_no_harm(name):
    outliers = [np.full(12, 1e300), np.full(12, -1e30), np.full(12, 1e12 + 2000)]
    vectors = np.vstack([VECTORS + 1e12, outliers, np.tile(VECTORS[0] + 1e12, (2000, 1))])
    hasher = hashing.fit(name, vectors, 21)
    assert hasher.notes["rows"] == 120
    assert hasher.encode(outliers).shape == (3, 3)
    assert class_map(hasher.encode(UNSEEN + 1e12), CLUSTERS[120:]) > 0.7


@every_hasher
@pytest.mark.parametrize(
    "vectors",
    [VECTORS[:1], VECTORS[:2], VECTORS[:3], np.zeros((150, 4)), np.ones((150, 4), bool), UNSEEN[:, :1]],
    ids=["one row", "two rows", "three rows", "zeros", "identical", "one dimension"],
)
@pytest.mark.parametrize("bits", [1, 70])
def test_degenerate_samples_give_finite_models(name, vectors, bits):
    hasher = hashing.fit(name, vectors, bits)
    assert all(np.isfinite(array).all() for array in hasher.arrays().values())
    codes = hasher.encode(vectors)
    assert codes.shape == (len(vectors), (bits + 7) // 8)
    if bits > 1:
        assert len(np.unique(codes, axis=0)) >= min(2, len(np.unique(vectors, axis=0)))


@every_hasher
def test_the_longest_code_works(name):
    codes = hashing.fit(name, VECTORS, MAX_BITS).encode(UNSEEN[:64])
    assert codes.shape == (64, 512)
    assert len(np.unique(codes, axis=0)) == 64


@every_hasher
def test_wide_vectors_work(name):
    lift = np.random.default_rng(0).normal(size=(12, 3000))
    hasher = hashing.fit(name, VECTORS @ lift, 200)
    assert class_map(hasher.encode(UNSEEN @ lift), CLUSTERS[120:]) > (0.3 if name == "sh" else 0.9)


@pytest.mark.parametrize("name", ["twin", "lsh"])  # the others narrow their input as twin does
def test_the_widest_vectors_with_the_longest_code_make_a_small_model(name):
    vectors = np.random.default_rng(0).integers(256, size=(3, MAX_DIMENSIONS), dtype=np.uint8)
    hasher = hashing.fit(name, vectors, MAX_BITS)
    assert sum(array.nbytes for array in hasher.arrays().values()) < 2**30 / 10  # all d x bits weights: 2**30
    assert len(np.unique(hasher.encode(vectors), axis=0)) == 3


@every_hasher
def test_encoding_needs_bounded_memory(name):
    hasher, many = fitted(name), np.broadcast_to(UNSEEN[0], (400_000 if name != "twin" else 60_000, 12))
    tracemalloc.start()
    try:
        codes = hasher.encode(many)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6
    assert (codes == codes[0]).all()


@every_hasher
def test_labels_help_those_that_can_use_them_and_leave_the_rest_alone(name):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=700)
    vectors = rng.normal(size=(700, 6))
    vectors[:, 0] = classes - 0.5 + 0.1 * vectors[:, 0]  # the weakest direction tells the class
    plain, taught = (
        hashing.fit(name, vectors[:400], 8, labels).encode(vectors[400:]) for labels in (None, classes[:400])
    )
    if name in hashing.SUPERVISED:
        assert class_map(taught, classes[400:]) > class_map(plain, classes[400:]) + 0.15
    else:
        np.testing.assert_array_equal(taught, plain)


@every_hasher
def test_more_rows_than_the_sample_size_are_subsampled(name, monkeypatch):
    assert hashing.sample_size(name, True) >= hashing.sample_size(name, False) >= 4000
    monkeypatch.setattr(hashing.methods, "sample_size", lambda name, supervised: 30)
    assert hashing.fit(name, VECTORS, 8).notes["rows"] == 30


@every_hasher
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 0}, "bits"),
        ({"bits": MAX_BITS + 1}, "4,096"),
        ({"bits": 8.5}, "bits"),
        ({"seed": -1}, "seed"),
        ({"vectors": np.zeros((2, MAX_DIMENSIONS + 1))}, "65,536"),
        ({"vectors": np.zeros((0, 3))}, "no vectors"),
        ({"vectors": np.zeros(3)}, "shape"),
        ({"vectors": [[1, 2], [3]]}, "same number"),
        ({"vectors": [[1j]]}, "real"),
        ({"vectors": [[0.0], [np.nan]]}, "row 1"),
        ({"vectors": [[np.inf], [0.0]]}, "row 0"),
    ],
)
def test_bad_input_is_refused(name, change, message):
    with pytest.raises(InputError, match=message):
        hashing.fit(name, **{"vectors": VECTORS} | change)


@every_hasher
def test_encoding_refuses_another_width_and_nan(name):
    with pytest.raises(InputError, match=r"11 dimensions.*12"):
        fitted(name).encode(UNSEEN[:, :11])
    with pytest.raises(InputError, match="NaN"):
        fitted(name).encode(np.full((1, 12), np.nan))


def test_unknown_names_and_foreign_arrays_are_refused():
    with pytest.raises(InputError, match="twin, lsh"):
        hashing.fit("md5", VECTORS)
    with pytest.raises(InputError, match="not those of a hasher"):
        hashing.load("twin", {"centre": np.zeros(3)})


@pytest.mark.parametrize(("name", "width", "bits"), [("lsh", 12, 21), ("itq", 12, 64), ("twin", 600, 1024)])
def test_weights_are_unit_normals_in_the_input_space_in_little_bit_order(name, width, bits):
    vectors = np.random.default_rng(0).normal(5, 3, size=(50, width))
    hasher = hashing.fit(name, vectors, bits)
    np.testing.assert_allclose(np.linalg.norm(hasher.weights, axis=0), np.ones(bits), atol=1e-4)
    expected = (vectors - vectors.mean(axis=0)) @ hasher.weights >= 0
    fired = np.unpackbits(hasher.encode(vectors), axis=1, count=bits, bitorder="little")
    assert (fired == expected).mean() > 0.999


def test_loading_and_encoding_import_no_heavy_library(tmp_path):
    for name in hashing.NAMES:
        np.savez(tmp_path / f"{name}.npz", **fitted(name).arrays())
    script = (
        "import sys, numpy as np; from twindex import hashing\n"
        "for name in hashing.NAMES: hashing.load(name, np.load(name + '.npz')).encode(np.ones((1, 12)))\n"
        "print(*{'numba', 'scipy', 'dask', 'zarr'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.strip() == b""
