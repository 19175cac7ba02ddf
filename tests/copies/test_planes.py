import numpy as np
from scipy import ndimage

from twindex.copies.planes import relief, slopes, smoothed

PLANE = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)


def plainly_smoothed(plane, times=1):
    for _ in range(times):
        plane = ndimage.convolve(plane, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
    return plane


def test_smoothing_matches_a_convolution():
    np.testing.assert_allclose(smoothed(PLANE), plainly_smoothed(PLANE), rtol=1e-5)


def test_relief_matches_its_formula():
    detail = PLANE - plainly_smoothed(PLANE, 2)
    np.testing.assert_allclose(relief(PLANE), detail / np.sqrt(plainly_smoothed(detail**2, 2) + 4), atol=1e-4)


def test_slopes_are_those_of_a_ramp():
    down, across = np.mgrid[:32, :32].astype(np.float32)
    found = slopes(3 * across - 2 * down)
    assert np.array_equal(found, [np.full((31, 31), 3), np.full((31, 31), -2)])
