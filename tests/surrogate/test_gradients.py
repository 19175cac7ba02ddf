import numpy as np

from twindex.surrogate import hybrid, paper


def assert_gradients(loss, weights, gradients):
    """Against central differences, for every single weight."""
    for name, array, gradient in zip(weights._fields, weights, gradients, strict=True):
        expected = np.empty_like(array)
        for place, value in np.ndenumerate(array.copy()):
            array[place] = value + 1e-6
            above = loss()
            array[place] = value - 1e-6
            expected[place] = (above - loss()) / 2e-6
            array[place] = value
        assert np.abs(expected).max() > 1e-4, name
        np.testing.assert_allclose(gradient, expected, atol=1e-8, err_msg=name)


def test_gradients_of_the_hybrid_network():
    rng = np.random.default_rng(0)
    shapes = [(3, 2), (2,), (5, 3 + 2 + 1), (5, 4 + 3), (4 + 3,), (4, 3), (3,)]
    weights = hybrid.Weights(*(rng.standard_normal(shape) for shape in shapes))
    batch = hybrid.MiniBatch(
        points=rng.standard_normal((2, 4, 3)),
        lists=np.array([[0, 1, 2], [2, 4, 1]]),
        targets=rng.random((2, 4, 3)) / 3,
        priors=rng.standard_normal((2, 3)),
        classes=np.array([[0, 1, -1, 2], [2, 2, 0, -1]]),
    )
    gradients = hybrid.backpropagate(weights, batch)[1]
    assert_gradients(lambda: hybrid.backpropagate(weights, batch)[0].total, weights, gradients)


def test_gradients_of_the_papers_network():
    rng = np.random.default_rng(0)
    layers = paper.Layers(*(rng.standard_normal(shape) for shape in [(4, 5), (6, 2), (3, 4), (5, 3), (3, 3)]))
    patterns = paper.Patterns(rng.standard_normal((5, 3)), rng.random((5, 3)), np.array([0, 2, -1, 1, 2]))

    def loss():
        return np.square(np.hstack(paper.misses(paper.respond(layers, patterns.points), patterns))).sum() / 2

    assert_gradients(loss, layers, paper.gradients(layers, patterns))
