import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from twindex.surrogate.clusters import fit_clusters
from twindex.surrogate.neighbours import find_neighbours


def cloud(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 5), np.float32)


@pytest.mark.parametrize("count", [12, 200])
def test_clusters_are_as_tight_as_plain_k_means(count):
    points = cloud(8000)
    clusters = fit_clusters(points, count, np.random.default_rng(0))
    plain, _ = kmeans2(points, count, iter=15, minit="points", rng=0)
    squares = cdist(points, clusters.centroids, "sqeuclidean")
    assert squares.min(axis=1).mean() < 1.02 * cdist(points, plain, "sqeuclidean").min(axis=1).mean()
    assert (squares.argmin(axis=1) == clusters.assignments).mean() > 0.95
    np.testing.assert_array_equal(clusters.nearby[:, 0], np.arange(count))


def test_outliers_do_not_hold_on_to_clusters():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((4000, 64), np.float32) * np.exp(
        0.4 * rng.standard_normal((4000, 1), np.float32)
    )
    ours = np.bincount(fit_clusters(points, 32, rng).assignments)
    plain = np.bincount(kmeans2(points, 32, iter=13, minit="points", rng=0)[1])
    assert np.square(ours).sum() < 0.8 * np.square(plain).sum()


@pytest.mark.parametrize("probed", [1, 3, 40])
def test_neighbours_are_the_nearest_points_of_the_probed_clusters(probed):
    points, queries = cloud(300), cloud(60, seed=1)
    clusters = fit_clusters(points, 40, np.random.default_rng(0))
    probes = np.argsort(cdist(queries, clusters.centroids), axis=1)[:, :probed]
    distances = cdist(queries, points)
    distances[~(clusters.assignments[None, :, None] == probes[:, None]).any(axis=2)] = np.inf
    expected = np.argsort(distances, axis=1)[:, :8]
    expected[np.isinf(np.take_along_axis(distances, expected, 1))] = -1
    np.testing.assert_array_equal(find_neighbours(points, clusters, queries, probes, 8), expected)
