"""The pool of random neurons (Eq. 1 to 3), and their inputs over the sample."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.linear import orthogonal_blocks

LEVELS_PER_DEVIATION = 32
_BATCH_NEURONS = 512


@dataclass(frozen=True, eq=False)
class Choice:
    """A candidate code: M neurons of the pool, and a threshold for every neuron, selected or not."""

    neurons: Array  # (M,) int64
    thresholds: Array  # (J,) int8, in levels


@dataclass(frozen=True, eq=False)
class NeuronPool:
    """J random neurons, with their inputs over the sample quantised to one byte, a level.

    Thresholds are whole levels too. So comparing two bytes tells exactly whether a neuron fires for an item,
    and trying a code needs no matrix product.
    """

    weights: Floats  # (k, J)
    steps: Floats  # (J,) the size of one level: 1/32 of the standard deviation of the neuron's input
    levels: Array  # (J, n) int8: each neuron's input for each item, in levels, rounded down

    def untuned(self, bits: int) -> Choice:
        """The first `bits` neurons, with thresholds of zero: hyperplanes through the sample's centre."""
        return Choice(np.arange(bits), np.zeros(len(self.steps), dtype=np.int8))

    def neurons(self, choice: Choice) -> tuple[Floats, Floats]:
        """The (k, M) weights and (M,) thresholds of a choice."""
        return self.weights[:, choice.neurons], (choice.thresholds * self.steps)[choice.neurons]


def draw_weights(width: int, count: int, orthogonal: bool, rng: np.random.Generator) -> Floats:
    """(width, count) random weights: independent Gaussians, or orthonormal in blocks of `width` neurons."""
    if orthogonal:
        return orthogonal_blocks(width, count, rng)
    return rng.standard_normal((width, count), dtype=np.float32)


def measure_pool(weights: Floats, points: Floats) -> NeuronPool:
    """The pool of these (k, J) weights over (n, k) centred points."""
    steps = np.empty(weights.shape[1], dtype=np.float32)
    levels = np.empty((len(steps), len(points)), dtype=np.int8)
    for start in range(0, len(steps), _BATCH_NEURONS):
        batch = slice(start, start + _BATCH_NEURONS)
        inputs = weights[:, batch].T @ points.T
        steps[batch] = np.maximum(inputs.std(axis=1), 1e-12) / LEVELS_PER_DEVIATION
        levels[batch] = np.clip(np.floor(inputs / steps[batch, None]), -128, 127)
    return NeuronPool(weights, steps, levels)
