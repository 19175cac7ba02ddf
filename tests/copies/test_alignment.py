import numpy as np
import pytest

from twindex.copies.alignment import align, warped


def keys_weights(points):
    """(32, 32, 36) the weight of each pixel from -2 to 33 at each point."""
    t, a = np.abs(points.clip(0, 31)[..., None] - np.arange(-2, 34)), -0.75
    return np.select([t < 1, t < 2], [(a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t**3 - 5 * t**2 + 8 * t - 4)])


def plainly_warped(plane, warp):
    v, u = (np.mgrid[:32, :32] - 15.5) / 16
    x, y = u + warp[0] + warp[1] * u + warp[2] * v, v + warp[3] + warp[4] * u + warp[5] * v
    down, across = keys_weights(16 * y + 15.5), keys_weights(16 * x + 15.5)
    return ((down @ np.pad(plane, 2, "edge")) * across).sum(axis=2).astype(np.float32)


WARPS = [
    (0, 0, 0, 0, 0, 0),
    (0, -0.1, 0, 0, 0, -0.1),
    (0, 0.03, 0.035, 0, -0.08, 0.07),
    (0, 0, 0, -0.16, 0, -0.16),
    (0.05, -0.05, 0, 0.03, 0, 0),
]


@pytest.mark.parametrize("warp", WARPS)
def test_warping_matches_a_plain_reference(textures, warp):
    plane = textures(1)[0].astype(np.float32)
    np.testing.assert_allclose(warped(plane, np.array(warp, float)), plainly_warped(plane, warp), atol=1e-3)


@pytest.mark.parametrize("captioned", [False, True])
@pytest.mark.parametrize("warp", WARPS)
def test_a_known_warp_is_recovered_to_a_third_of_a_pixel(textures, warp, captioned):
    for moving in textures(5).astype(np.float32):
        fixed = 0.9 * plainly_warped(moving, warp) + 20
        if captioned:
            fixed[22:27] = 255
        assert 16 * np.abs(align(fixed, moving) - warp).max() < 1 / 3
