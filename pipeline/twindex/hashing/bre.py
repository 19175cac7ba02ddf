"""Binary reconstructive embedding (Kulis and Darrell, 2009).

Each bit is the sign of a weighted sum of kernels. Coordinate descent lowers the squared error between the
pairs' distances and their Hamming distances, setting one weight at a time to its best value.
The constants were tuned on MNIST and CIFAR-10 GIST at 16 to 50 bits.
"""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.bre_kernel import best_flips
from twindex.hashing.itq import best_rotation
from twindex.hashing.models import Hasher, KernelHasher
from twindex.hashing.neighbours import Neighbourhood, squared_distances
from twindex.hashing.sample import TrainingSample
from twindex.numerics import Array
from twindex.numerics.linear import principal_axes

_ANCHORS = 300
_GAMMA = 0.6
_KERNEL_AXES = 64
_NEAR_PAIRS, _RANDOM_PAIRS = 40, 20  # for each item
_DISTANCE_SCALE = 1.15
_FARTHEST, _OTHER_CLASS = 0.65, 0.55  # targets, as shares of the bits
_SWEEPS = 5
_WEIGHTS_A_VISIT = 20
_MOST_FLIPS = 0.1  # of the items, in one update


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs in both directions, sorted by their first item."""

    left: Array
    right: Array  # uint32
    starts: Array  # (n + 1,) uint32: where each item's pairs begin
    targets: Array  # distances, as shares of the bits


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """Gaussian-kernel neurons, started from ITQ in the kernel's space."""
    space, points = sample.narrowed(bits)
    anchors = points[:_ANCHORS].copy()
    kernels = np.exp(-_GAMMA * squared_distances(points, anchors))
    mean = kernels.mean(axis=0)
    # The kernels are so alike that descent along them crawls. Their principal axes span the same functions.
    axes, _ = principal_axes(kernels - mean, max(bits, _KERNEL_AXES))
    features = (kernels - mean) @ axes
    weights = np.zeros((features.shape[1] + 1, bits))
    weights[: min(bits, features.shape[1])] = best_rotation(features[:, :bits], bits, rng)
    pairs = draw_pairs(Neighbourhood(points, sample.classes), rng)
    descend(weights, np.vstack([features.T, np.ones(len(points))]), pairs, min(_SWEEPS * bits, 512), rng)
    neurons = (axes @ weights[:-1]).astype(np.float32)
    return KernelHasher(space, neurons, mean @ neurons - weights[-1], anchors, np.array([_GAMMA]))


def draw_pairs(near: Neighbourhood, rng: np.random.Generator) -> Pairs:
    """Neighbours and random pairs. Targets grow with squared distance; with classes they are 0 or far."""
    points, count = near.points, len(near.points)
    own = rng.choice(count, count * _NEAR_PAIRS, p=near.degrees / near.degrees.sum())
    ends = np.hstack([[own, near.partners(own, rng)], rng.integers(count, size=(2, count * _RANDOM_PAIRS))])
    ends = ends[:, ends[0] != ends[1]]
    left, right = np.hstack([ends, ends[::-1]])
    order = np.argsort(left, kind="stable")
    left, right = left[order], right[order]
    if near.classes is None:
        # Opposite points of the usual length would differ in every bit.
        opposite = max(4 * float(np.square(points).sum(axis=1).mean()), 1e-30)
        squares = squared_distances(points, points)[left, right]
        targets = np.minimum(_DISTANCE_SCALE / opposite * squares, _FARTHEST)
    else:
        targets = _OTHER_CLASS * (near.classes[left] != near.classes[right])
    starts = left.searchsorted(np.arange(count + 1))
    return Pairs(left, right.astype(np.uint32), starts.astype(np.uint32), targets)


def descend(weights: Array, features: Array, pairs: Pairs, visits: int, rng: np.random.Generator) -> None:
    """Improve (f, bits) weights over (f, n) features in place, visiting the bits in turn."""
    bits, counts = weights.shape[1], np.diff(pairs.starts)
    inputs = weights.T @ features
    signs = np.where(inputs >= 0, 1, -1).astype(np.float32)

    def parted(row: Array) -> Array:
        differ: Array = np.repeat(row, counts) != row.take(pairs.right)
        return differ

    errors = (pairs.targets * bits).astype(np.float32)
    for row in signs:
        errors -= parted(row)
    for visit in range(visits):
        bit = visit % bits
        errors += parted(signs[bit])
        # With the other bits fixed, the squared error is a constant plus the sum of coupling * s_i * s_j.
        couplings = errors - 0.5
        pulls = couplings * signs[bit].take(pairs.right)
        fields = np.bincount(pairs.left, pulls, len(counts)).astype(np.float32)
        for weight in rng.permutation(len(features))[:_WEIGHTS_A_VISIT]:
            change = _move(inputs[bit], features[weight], signs[bit], fields, pairs, couplings)
            weights[weight, bit] += change
            inputs[bit] += change * features[weight]
        errors -= parted(signs[bit])


def _move(
    inputs: Array, feature: Array, signs: Array, fields: Array, pairs: Pairs, couplings: Array
) -> float:
    """The best change to one weight. `signs` and `fields` are brought up to date with it."""
    movable = np.flatnonzero(np.abs(feature) > 1e-9)
    crossings = -inputs[movable] / feature[movable]
    order = crossings.argsort()
    zero, reach = crossings[order].searchsorted(0), int(_MOST_FLIPS * len(signs)) + 2
    sides = order[zero:][:reach], order[:zero][::-1][:reach]
    graph = pairs.starts, pairs.right, couplings
    trials = [best_flips(movable[side[:-1]], signs.copy(), fields.copy(), *graph) for side in sides]
    (count, _), side = min(zip(trials, sides, strict=True), key=lambda each: each[0][1])
    if count == 0:
        return 0.0
    best_flips(movable[side[:count]], signs, fields, *graph)
    return float(crossings[side[count - 1 : count + 1]].mean())
