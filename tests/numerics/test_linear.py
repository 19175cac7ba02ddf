import numpy as np
import pytest

from twindex.numerics.adam import Adam
from twindex.numerics.linear import orthogonal_blocks, principal_axes


@pytest.mark.parametrize("width", [30, 1500])
def test_principal_axes_match_a_full_svd(width):
    rows = np.random.default_rng(0).standard_normal((200, width)) * 0.7 ** np.arange(width).clip(max=30)
    axes, variances = principal_axes(rows, 5)
    _, singular, directions = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(variances, singular[:5] ** 2 / 200, rtol=1e-3)
    np.testing.assert_allclose(np.abs(directions[:5] @ axes), np.eye(5), atol=1e-2)


@pytest.mark.parametrize("width", [30, 1500])
def test_axes_are_orthonormal_when_the_rows_span_none(width):
    axes, _ = principal_axes(np.zeros((2, width)), 10)
    np.testing.assert_allclose(axes.T @ axes, np.eye(10), atol=1e-5)


def test_each_block_of_directions_is_orthonormal():
    columns = orthogonal_blocks(6, 15, np.random.default_rng(0))
    assert columns.shape == (6, 15)
    for block in (columns[:, :6], columns[:, 6:12], columns[:, 12:]):
        np.testing.assert_allclose(block.T @ block, np.eye(block.shape[1]), atol=1e-5)


def test_adam_finds_the_bottom_of_a_bowl():
    point, bottom = np.zeros(3), np.array([1.0, -2.0, 0.5])
    adam = Adam([point])
    for _ in range(500):
        adam.step([2 * (point - bottom)], 0.05)
    np.testing.assert_allclose(point, bottom, atol=1e-3)
