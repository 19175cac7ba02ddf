import numpy as np
import pytest
from PIL import Image

from twindex import descriptors
from twindex.descriptors.reduction import Reduction, fit_reduction
from twindex.images import Picture

BLOCKS = (16, 64, 256)


def features(count, seed=0):
    return np.random.default_rng(seed).random((count, sum(BLOCKS)), dtype=np.float32)


@pytest.mark.parametrize("count", [1, 3, 100, 500])
@pytest.mark.parametrize("dimensions", [25, 128, 400])
def test_any_collection_gives_the_asked_width_and_keeps_strangers_away(count, dimensions):
    reduction = fit_reduction(features(count), BLOCKS, dimensions)
    vectors = reduction.apply(features(count))
    assert (vectors.shape, vectors.dtype) == ((count, dimensions), np.float32)
    distances = np.linalg.norm(vectors - reduction.apply(features(1, seed=1)), axis=1)
    assert 0.1 < distances.min() <= distances.max() < 10


def test_blocks_get_their_share_whatever_their_spread():
    rows = (features(400) - 0.5) * np.repeat([3, 1, 0.3], BLOCKS)
    reduction = fit_reduction(rows, BLOCKS, sum(BLOCKS))
    columns = np.repeat([0, 1, 2], BLOCKS)
    shares = [reduction.apply(rows * (columns == block)).var(axis=0).sum() for block in range(3)]
    assert shares == pytest.approx(np.array([4, 8, 16]) / 28, rel=1e-3)


def test_a_block_that_hardly_varies_is_not_blown_up():
    rows = features(200)
    rows[:, 80:] = 0.5 + 1e-4 * rows[:, 80:]
    reduction = fit_reduction(rows, BLOCKS, 128)
    renoised = np.hstack([rows[:, :80], rows[::-1, 80:]])
    assert np.linalg.norm(reduction.apply(rows) - reduction.apply(renoised), axis=1).max() < 0.01


@pytest.mark.parametrize("copies", [1, 50])
def test_other_colours_lie_at_a_distance_from_copies_of_one_flat_picture(copies):
    classic = descriptors.load("classic", {})
    rows = classic.describe([Picture(Image.new("RGB", (8, 8), c), 8, 8) for c in ("grey", "red", "white")])
    vectors = fit_reduction(rows[[0] * copies], classic.blocks, classic.dimensions).apply(rows)
    assert not vectors[0].any()
    assert all(0.5 < length < 20 for length in np.linalg.norm(vectors[1:], axis=1))


def test_all_zero_features_give_a_usable_reduction():
    vectors = fit_reduction(np.zeros((3, sum(BLOCKS)), np.float32), BLOCKS, 8).apply(features(2))
    assert np.isfinite(vectors).all()
    assert vectors.all()


def test_a_restored_reduction_gives_the_same_vectors_one_at_a_time():
    rows = features(40)
    reduction = fit_reduction(rows, BLOCKS, 32)
    restored = Reduction.from_arrays(reduction.arrays())
    assert np.array_equal(np.vstack([restored.apply(row[None]) for row in rows]), reduction.apply(rows))


def test_a_normalised_reduction_gives_length_1_whatever_the_batch():
    rows = features(40)
    plain, reduction = fit_reduction(rows, BLOCKS, 32), fit_reduction(rows, BLOCKS, 32, normalised=True)
    expected = plain.apply(rows) / np.linalg.norm(plain.apply(rows), axis=1, keepdims=True)
    np.testing.assert_allclose(reduction.apply(rows), expected, atol=1e-6)
    restored = Reduction.from_arrays(reduction.arrays())
    assert np.array_equal(np.vstack([restored.apply(row[None]) for row in rows]), reduction.apply(rows))
    assert not reduction.apply(reduction.centre[None]).any()
