import numpy as np
import pytest

from twindex.hashing.twin import training


def test_gradients_match_finite_differences_of_the_loss():
    rng = np.random.default_rng(0)
    points, classes = rng.normal(size=(12, 3)), rng.integers(3, size=12)
    neighbours = classes[:, None] == classes
    shapes = [(3, 4), (4,), (3, 5), (5,), (5, 4)]
    network, cut = training.TwinNetwork(*(rng.normal(0, 0.4, shape) for shape in shapes)), np.array([0.3])

    def loss():
        soft = np.tanh(1.7 * network.forward(points)[1])
        logits = training._SLOPE / 2 * (soft @ soft.T - 4 * cut)
        return np.triu(np.logaddexp(0, np.where(neighbours, -logits, logits)), 1).sum()

    ramps, inputs = network.forward(points)
    errors, cut_error = training.pair_gradients(inputs, neighbours, 1.7, 0.3)
    gradients = [*network.gradients(points, ramps, errors), np.array([cut_error])]
    for parameter, gradient in zip([*network.parameters(), cut], gradients, strict=True):
        for index in np.ndindex(parameter.shape):
            before = loss()
            parameter[index] += 1e-7
            assert gradient[index] == pytest.approx((loss() - before) / 1e-7, rel=1e-3, abs=1e-4)
            parameter[index] -= 1e-7


def test_training_starts_from_the_chosen_neurons():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(50, 3)), rng.normal(size=(3, 8))
    thresholds = rng.normal(size=8)
    network = training.start_network(weights, thresholds, points, 16, rng)
    np.testing.assert_array_equal(network.forward(points)[1] >= 0, points @ weights >= thresholds)
