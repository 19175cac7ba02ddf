import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.ranking import surrogate_scores


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def random_network(list_count, hidden):
    shapes = [(list_count, 6), (6, list_count), (list_count,), (6, hidden), (hidden,), (hidden, list_count)]
    return QuantizerNetwork(*(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("hidden", [0, 4])
def test_scores_and_activations_follow_their_formulas(hidden):
    network, points = random_network(9, hidden), normal(50, 6)
    expected = points @ network.weights + network.bias
    expected += expit(points @ network.hidden_weights + network.hidden_bias) @ network.hidden_out
    scores = network.scores(np.asfortranarray(points))
    assert scores.dtype == np.float32
    assert scores.flags.c_contiguous
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    np.testing.assert_allclose(network.activations(points), softmax(expected, axis=1), atol=1e-5)
    np.testing.assert_allclose(
        replace(network, competitive=False).activations(points), expit(expected), atol=1e-5
    )
    assert (network.linear is None) == bool(hidden)


@pytest.mark.parametrize("count", [1, 3, 256, 257, 1000])
def test_best_lists_is_a_stable_sort_of_the_scores(count):
    # Small whole numbers: many exact ties, and no rounding.
    network = QuantizerNetwork.affine(normal(300, 6), normal(6, 300).round(), normal(300).round())
    points = normal(1900, 6).round()
    weights, bias = network.linear
    expected = np.argsort(-(points @ weights + bias), axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(network.best_lists(points, count), expected.astype(np.int32), strict=True)
    assert network.best_lists(points[:0], count).shape == (0, min(count, 300))


def test_the_start_files_under_the_nearest_centroid():
    centroids, points = normal(20, 6), normal(500, 6)
    filed = QuantizerNetwork.nearest(centroids, 7.0).best_lists(points, 1)[:, 0]
    np.testing.assert_array_equal(filed, cdist(points, centroids).argmin(axis=1))


@pytest.mark.parametrize(("hidden", "competitive"), [(0, True), (4, False)])
def test_a_network_survives_storage_and_pickling(hidden, competitive):
    network, points = replace(random_network(9, hidden), competitive=competitive), normal(20, 6)
    assert all(array.size and array.dtype.kind in "fu" for array in network.arrays().values())
    for copy in (QuantizerNetwork.from_arrays(network.arrays()), pickle.loads(pickle.dumps(network))):
        np.testing.assert_array_equal(copy.activations(points), network.activations(points))
        np.testing.assert_array_equal(copy.centroids, network.centroids)


def test_the_papers_ranking_weighs_the_querys_two_strongest_bits():
    query = np.float32([0.0012, 0.0411, 0.0025, 0.9051, 0.0037, 0.0369])  # from the paper's example
    items = np.float32([[1, 0, 1, 0, 1, 1], [0, 1, 0, 0, 0, 0], [0, 0.2, 0, 0.8, 0, 0]])
    np.testing.assert_allclose(surrogate_scores(query, items), [0, 0.25, 0.65], rtol=1e-6)
    np.testing.assert_allclose(surrogate_scores(query[:1], items[:, :1]), [1, 0, 0])
