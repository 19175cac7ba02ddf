"""Minimal loss hashing (Norouzi and Fleet, 2011).

A pair m bits apart costs max(m - rho + 1, 0) if they are neighbours, and max(rho - m + 1, 0) if not.
Stochastic descent lowers an upper bound of that loss, as in a structural SVM with latent variables.
The constants were tuned on MNIST and CIFAR-10 GIST at 16 to 50 bits.
"""

import numpy as np

from twindex.hashing.itq import best_rotation
from twindex.hashing.models import Hasher, linear_hasher
from twindex.hashing.neighbours import Neighbourhood
from twindex.hashing.sample import TrainingSample
from twindex.numerics import Array

_STEPS = 4000
_PAIRS = 128  # of each kind, in one step
_CANDIDATES = 20  # random rows, among which each item finds its hardest non-neighbour
_RATE = 0.08
_MOMENTUM = 0.9
_LOSS_SCALE = 0.02  # epsilon: scales the loss to the inputs of neurons whose weights have length 1
_CONSTANT = 0.5  # the extra input whose weights are the thresholds


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """Fit linear neurons by stochastic gradient descent with momentum, starting from ITQ's."""
    space, points = sample.principal(max(bits, 128))
    near = Neighbourhood(points, sample.classes)
    lifted = np.column_stack([points, np.full(len(points), _CONSTANT, dtype=np.float32)])
    weights = np.zeros((lifted.shape[1], bits), dtype=np.float32)
    weights[: min(bits, points.shape[1])] = best_rotation(points[:, :bits], bits, rng)
    losses = _LOSS_SCALE * np.repeat(hinge_losses(bits), _PAIRS, axis=0)
    # The square root is a compromise between drawing items uniformly and drawing neighbour pairs uniformly.
    chances = np.sqrt(near.degrees - 0.99).cumsum()
    velocity = np.zeros_like(weights)
    steps = round(_STEPS * min(1.0, 64 / bits) * min(1.0, len(points) / 2000))
    for step in range(steps):
        weights /= np.maximum(np.linalg.norm(weights, axis=0), 1e-30)
        own = chances.searchsorted(rng.random(_PAIRS) * chances[-1])
        candidates = rng.integers(len(points), size=_CANDIDATES)
        rows = lifted[np.concatenate([own, near.partners(own, rng), candidates])]
        left, right = _pairs(rows @ weights, near.between(own, candidates))
        inputs = rows[left] @ weights, rows[right] @ weights
        velocity *= _MOMENTUM
        for side, actual, worst in zip((left, right), inputs, loss_adjusted(*inputs, losses), strict=True):
            velocity += rows[side].T @ ((actual > 0).astype(np.float32) - worst)
        weights += _RATE / _PAIRS * (1 - step / steps) * velocity
    return linear_hasher(space, weights[:-1], -_CONSTANT * weights[-1])


def hinge_losses(bits: int) -> Array:
    """(2, bits + 1): the loss of neighbours, then of non-neighbours, at each Hamming distance."""
    rho = max(1, round(bits / 3 - 0.7 * bits**0.5))
    past = np.arange(bits + 1, dtype=np.float32) - rho
    return np.maximum([1 + past, 1 - past], 0)


def loss_adjusted(left: Array, right: Array, losses: Array) -> tuple[Array, Array]:
    """The 0/1 codes g, h that maximise loss(|g - h|) + g . left + h . right, for each of P pairs.

    `left` and `right` are (P, bits) neuron inputs; `losses` is (P, bits + 1), by Hamming distance.
    """
    both = left + right
    gains = np.maximum(left, right) - np.maximum(both, 0)  # of making a bit differ
    ordered = np.sort(gains, axis=1)[:, ::-1]
    totals = losses.copy()
    totals[:, 1:] += ordered.cumsum(axis=1)
    apart = totals.argmax(axis=1)
    least = np.where(apart > 0, ordered[np.arange(len(apart)), apart - 1], np.inf)
    differ = gains >= least[:, None]
    first = np.where(differ, left > right, both > 0)
    return first, first ^ differ


def _pairs(inputs: Array, near_candidates: Array) -> tuple[Array, Array]:
    """The two ends of a step's pairs, as rows of `inputs`: first the neighbours, then the hard negatives.

    `inputs` holds the neuron inputs of the items, of one neighbour of each, and of the candidates.
    `near_candidates` is (items, candidates), and says which are neighbours. An item's hard negative is the
    non-neighbour with the closest code; most other non-neighbours have no loss, and would teach nothing.
    """
    signs = np.copysign(np.float32(1), inputs)
    likeness = np.where(near_candidates, -np.inf, signs[:_PAIRS] @ signs[2 * _PAIRS :].T)
    own = np.arange(_PAIRS)
    return np.concatenate([own, own]), np.concatenate([own + _PAIRS, likeness.argmax(axis=1) + 2 * _PAIRS])
