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
_WEIGHTS_PER_VISIT = 20
_MOST_FLIPS = 0.1  # of the items, in one update


@dataclass(frozen=True, eq=False)
class TargetPairs:
    """Pairs of items, each with the Hamming distance that their codes should have.

    Every pair is listed in both directions, and the list is sorted by the left item.
    """

    left: Array  # (P,) rows of the sample
    right: Array  # (P,) uint32
    starts: Array  # (n + 1,) uint32: where each item's pairs begin
    targets: Array  # (P,) as shares of the bits


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """Fit neurons whose inputs are Gaussian kernels around up to 300 sample rows, the anchors.

    The descent starts from ITQ of the kernels' values.
    """
    space, points = sample.narrowed(bits)
    anchors = points[:_ANCHORS].copy()
    kernels = np.exp(-_GAMMA * squared_distances(points, anchors))
    mean = kernels.mean(axis=0)
    # The kernels are so correlated that descent along them is slow, so descend along their principal axes.
    axes, _ = principal_axes(kernels - mean, max(bits, _KERNEL_AXES))
    features = (kernels - mean) @ axes
    weights = np.zeros((features.shape[1] + 1, bits))
    weights[: min(bits, features.shape[1])] = best_rotation(features[:, :bits], bits, rng)
    pairs = draw_pairs(Neighbourhood(points, sample.classes), rng)
    descend(weights, np.vstack([features.T, np.ones(len(points))]), pairs, min(_SWEEPS * bits, 512), rng)
    neurons = (axes @ weights[:-1]).astype(np.float32)
    return KernelHasher(space, neurons, mean @ neurons - weights[-1], anchors, np.array([_GAMMA]))


def draw_pairs(near: Neighbourhood, rng: np.random.Generator) -> TargetPairs:
    """Draw pairs of neighbours and random pairs.

    Without classes, a pair's target grows with its squared distance. With classes, it is 0 within a class,
    and a fixed share of the bits between classes.
    """
    points, count = near.points, len(near.points)
    own = rng.choice(count, count * _NEAR_PAIRS, p=near.degrees / near.degrees.sum())
    ends = np.hstack([[own, near.partners(own, rng)], rng.integers(count, size=(2, count * _RANDOM_PAIRS))])
    ends = ends[:, ends[0] != ends[1]]
    left, right = np.hstack([ends, ends[::-1]])
    order = np.argsort(left, kind="stable")
    left, right = left[order], right[order]
    if near.classes is None:
        # The unit of distance: that between two opposite points of average length.
        opposite = max(4 * float(np.square(points).sum(axis=1).mean()), 1e-30)
        squares = squared_distances(points, points)[left, right]
        targets = np.minimum(_DISTANCE_SCALE / opposite * squares, _FARTHEST)
    else:
        targets = _OTHER_CLASS * (near.classes[left] != near.classes[right])
    starts = left.searchsorted(np.arange(count + 1))
    return TargetPairs(left, right.astype(np.uint32), starts.astype(np.uint32), targets)


def descend(
    weights: Array, features: Array, pairs: TargetPairs, visits: int, rng: np.random.Generator
) -> None:
    """Improve the (f, bits) weights of (f, n) features in place, by coordinate descent.

    Each of the `visits` takes the next bit in turn, and sets a few of its weights to their best values.
    """
    bits, counts = weights.shape[1], np.diff(pairs.starts)
    inputs = weights.T @ features
    signs = np.where(inputs >= 0, 1, -1).astype(np.float32)

    def differs(row: Array) -> Array:
        differ: Array = np.repeat(row, counts) != row.take(pairs.right)
        return differ

    errors = (pairs.targets * bits).astype(np.float32)
    for row in signs:
        errors -= differs(row)
    for visit in range(visits):
        bit = visit % bits
        errors += differs(signs[bit])
        # With the other bits fixed, the squared error is a constant plus the sum of coupling * s_i * s_j.
        couplings = errors - 0.5
        pulls = couplings * signs[bit].take(pairs.right)
        fields = np.bincount(pairs.left, pulls, len(counts)).astype(np.float32)
        for weight in rng.permutation(len(features))[:_WEIGHTS_PER_VISIT]:
            change = _best_change(inputs[bit], features[weight], signs[bit], fields, pairs, couplings)
            weights[weight, bit] += change
            inputs[bit] += change * features[weight]
        errors -= differs(signs[bit])


def _best_change(
    inputs: Array, feature: Array, signs: Array, fields: Array, pairs: TargetPairs, couplings: Array
) -> float:
    """The change to one weight that lowers the squared error most, with all other weights fixed.

    As the weight moves up or down, items cross the threshold one after another and their bit flips. So only
    the crossings need trying, and the result lies midway between two of them.

    `inputs` are the neuron's (n,) inputs, and `feature` the (n,) values that the weight multiplies. `signs`
    and `fields`, as in `best_flips`, are updated in place to match the change.
    """
    movable = np.flatnonzero(np.abs(feature) > 1e-9)
    crossings = -inputs[movable] / feature[movable]
    order = crossings.argsort()
    zero, reach = crossings[order].searchsorted(0), int(_MOST_FLIPS * len(signs)) + 2
    sides = order[zero:][:reach], order[:zero][::-1][:reach]
    graph = pairs.starts, pairs.right, couplings
    outcomes = [best_flips(movable[side[:-1]], signs.copy(), fields.copy(), *graph) for side in sides]
    (count, _), side = min(zip(outcomes, sides, strict=True), key=lambda each: each[0][1])
    if count == 0:
        return 0.0
    best_flips(movable[side[:count]], signs, fields, *graph)
    return float(crossings[side[count - 1 : count + 1]].mean())
