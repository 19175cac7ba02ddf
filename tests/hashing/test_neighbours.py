import numpy as np
import pytest
from scipy.spatial.distance import cdist

from twindex.hashing.neighbours import Neighbourhood

POINTS = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float32)
ROWS = np.arange(400)


def test_neighbours_lie_within_the_mean_distance_to_the_fiftieth():
    distances, near = cdist(POINTS, POINTS), Neighbourhood(POINTS, None)
    assert near.radius == pytest.approx(np.sort(distances, axis=1)[:, 50].mean(), rel=1e-5)
    np.testing.assert_array_equal(near.between(ROWS, ROWS), distances <= near.radius)


@pytest.mark.parametrize("classes", [None, ROWS % 37])
def test_partners_are_all_the_neighbours_and_no_others(classes):
    near, rng = Neighbourhood(POINTS, classes, wanted=5), np.random.default_rng(0)
    drawn = np.zeros((400, 400), dtype=bool)
    for _ in range(600):
        drawn[ROWS, near.partners(ROWS, rng)] = True
    np.testing.assert_array_equal(drawn, near.between(ROWS, ROWS))
    np.testing.assert_array_equal(near.degrees, drawn.sum(axis=1))
