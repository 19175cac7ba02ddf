"""The network as Jin, Wang and Gedeon (2000) give it, in their sections 3 and 4.

    point ─ hidden ─ bottleneck ─┬─ hidden ─ reconstruction
                                 └─ classifier

All units are sigmoids and start from small random weights, apart from one tie between each bottleneck neuron
and a class. The paper gives no layer widths or learning rate, and descends after every pattern; here Adam
descends on small batches, which is much faster in NumPy.
"""

from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.adam import Adam
from twindex.surrogate.clusters import fit_clusters, means
from twindex.surrogate.network import QuantizerNetwork, sigmoid
from twindex.surrogate.sample import OUTLIER_LENGTH

STEP_CAP = 2000
TARGET_ERROR = 0.01
LEAST_CHANGE = 0.0001

_CLUSTERS = 10
_HIDDEN_UNITS = 64
_START = 0.1
_TIE = 8.0
# A layer takes in the outputs below it less their resting value. That only shifts its bias, but without it
# all of a unit's weights move together, and the bottleneck saturates before it has learnt anything.
_REST = 0.5
_BATCH = 64
_RATE = 0.02
_CHECK_STEPS = 100
_CHECK_POINTS = 2048


class Layers(NamedTuple):
    """The (inputs + 1, units) weights into each layer. The last row is the bias."""

    hidden: Array
    bottleneck: Array
    decoder: Array
    reconstruction: Array
    classifier: Array


class Patterns(NamedTuple):
    """The paper's word for training examples: inputs, with what both heads should answer."""

    points: Array  # (n, D)
    images: Array  # (n, D): the points squeezed into 0..1, which a sigmoid can give back
    classes: Array  # (n,); -1 has no class

    def select(self, rows: Array | slice) -> "Patterns":
        return Patterns(*(part[rows] for part in self))


def fit_paper_network(
    points: Floats, list_count: int, classes: Array | None, step_cap: int, rng: np.random.Generator
) -> tuple[QuantizerNetwork, dict[str, float]]:
    """Train on distinct (n, D) points in random order, for at most `step_cap` steps.

    `classes` is (n,), -1 for none; without it, ten k-means clusters stand in. The notes that come back with
    the network hold the `steps` taken and the final RMS `error`.
    """
    points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True) / OUTLIER_LENGTH, 1)
    if classes is None:
        classes = fit_clusters(points, min(_CLUSTERS, len(points)), rng).assignments
    patterns = Patterns(points, 0.5 + 0.4 * points / max(float(np.abs(points).max()), 1e-30), classes)
    width, units = points.shape[1], _HIDDEN_UNITS
    shapes = [
        (width, units),
        (units, list_count),
        (list_count, units),
        (units, width),
        (list_count, int(classes.max()) + 1),
    ]
    layers = Layers(*(rng.uniform(-_START, _START, (a + 1, b)).astype(np.float32) for a, b in shapes))
    _tie(layers.classifier)
    steps, errors = _train(layers, patterns, step_cap, rng)
    # Centroids play no part in this network's scores, but each list needs one for its local codes.
    middle = np.tile(points.mean(axis=0), (list_count, 1))
    assignments = _encoder(layers, middle).best_lists(points, 1)[:, 0]
    return _encoder(layers, means(points, assignments, middle)), {"steps": steps, "error": _rms(errors)}


def should_stop(errors: Array, previous: Array) -> bool:
    """The paper's stopping rule, on the RMS error of each output now and at the last check."""
    return _rms(errors) <= TARGET_ERROR or bool(np.abs(errors - previous).max() < LEAST_CHANGE)


def respond(layers: Layers, points: Array) -> Layers:
    """The forward pass: for (n, D) points, the (n, units) outputs of every layer (Eq. 5)."""
    hidden = _layer(points, layers.hidden)
    bottleneck = _layer(hidden - _REST, layers.bottleneck)
    decoder = _layer(bottleneck - _REST, layers.decoder)
    reconstruction = _layer(decoder - _REST, layers.reconstruction)
    return Layers(hidden, bottleneck, decoder, reconstruction, _layer(bottleneck - _REST, layers.classifier))


def misses(outputs: Layers, patterns: Patterns) -> tuple[Array, Array]:
    """Response minus desired response, for the reconstruction and for the 1-of-N classifier."""
    classes = patterns.classes[:, None]
    desired = classes == np.arange(outputs.classifier.shape[1])
    return outputs.reconstruction - patterns.images, (outputs.classifier - desired) * (classes >= 0)


def gradients(layers: Layers, patterns: Patterns) -> Layers:
    """The gradient of half the squared error over both heads (Eq. 1, 3 and 4), summed over the patterns."""
    outputs = respond(layers, patterns.points)
    slopes = Layers(*(output * (1 - output) for output in outputs))
    image_misses, class_misses = misses(outputs, patterns)
    reconstruction, classifier = image_misses * slopes.reconstruction, class_misses * slopes.classifier
    decoder = reconstruction @ layers.reconstruction[:-1].T * slopes.decoder
    bottleneck = (decoder @ layers.decoder[:-1].T + classifier @ layers.classifier[:-1].T) * slopes.bottleneck
    hidden = bottleneck @ layers.bottleneck[:-1].T * slopes.hidden
    below = (outputs.hidden, outputs.bottleneck, outputs.decoder, outputs.bottleneck)
    inputs = (patterns.points, *(output - _REST for output in below))
    deltas = (hidden, bottleneck, decoder, reconstruction, classifier)
    return Layers(
        *(np.vstack([x.T @ delta, delta.sum(axis=0)]) for x, delta in zip(inputs, deltas, strict=True))
    )


def _tie(classifier: Array) -> None:
    """Give bottleneck neuron i a strong weight to class i, going round the classes again if there are fewer.

    The paper has each neuron "trained to respond to one cluster" and its ranking needs that. From random
    weights alone, about half of the neurons respond to every point.
    """
    list_count, classes = len(classifier) - 1, classifier.shape[1]
    ties = np.arange(list_count)[:, None] % classes == np.arange(classes)
    classifier[:-1] += _TIE * ties / np.maximum(ties.sum(axis=0), 1)
    classifier[-1, list_count:] -= np.log(classes)  # a class without a neuron starts near its share, 1 in N


def _train(layers: Layers, patterns: Patterns, step_cap: int, rng: np.random.Generator) -> tuple[int, Array]:
    """Descend in place. Returns the steps taken and the final RMS error of each output."""
    checked, adam = patterns.select(slice(_CHECK_POINTS)), Adam(layers)
    errors, steps = _errors(layers, checked), 0
    while steps < step_cap:
        batch = patterns.select(rng.integers(len(patterns.points), size=_BATCH))
        adam.step(gradients(layers, batch), _RATE * (1 - steps / step_cap))
        steps += 1
        if steps % _CHECK_STEPS == 0:
            previous, errors = errors, _errors(layers, checked)
            if should_stop(errors, previous):
                break
    return steps, _errors(layers, checked)


def _errors(layers: Layers, patterns: Patterns) -> Array:
    """(D + classes,) the RMS error of each output over the patterns."""
    errors: Array = np.sqrt(
        np.square(np.hstack(misses(respond(layers, patterns.points), patterns))).mean(axis=0)
    )
    return errors


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))


def _layer(inputs: Array, weights: Array) -> Array:
    return sigmoid(inputs @ weights[:-1] + weights[-1])


def _encoder(layers: Layers, centroids: Floats) -> QuantizerNetwork:
    """The layers up to the bottleneck, with the shift by _REST folded into the bias."""
    hidden, bottleneck = layers.hidden, layers.bottleneck
    no_linear_path = np.zeros(centroids.shape[::-1], np.float32)
    bias = bottleneck[-1] - _REST * bottleneck[:-1].sum(axis=0)
    return QuantizerNetwork(centroids, no_linear_path, bias, hidden[:-1], hidden[-1], bottleneck[:-1], False)
