"""Iterative quantisation (Gong and Lazebnik, 2011)."""

import numpy as np

from twindex.hashing.models import Hasher, linear_hasher
from twindex.hashing.sample import TrainingSample
from twindex.numerics import Floats
from twindex.numerics.linear import orthogonal_blocks

_STEPS = 50
_FULL_EFFORT_VALUES = 256 * 256


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """PCA to `bits` axes, turned so that the points lie close to the corners of the cube."""
    space, points = sample.principal(bits)
    return linear_hasher(space, best_rotation(points, bits, rng))


def best_rotation(points: Floats, bits: int, rng: np.random.Generator) -> Floats:
    """(k, bits) R that lowers |sign(V R) - V R| for (n, k) points V, by solving for the signs and R in turn.

    With more bits than axes, R has orthonormal rows, as if the points were padded with zeros.
    """
    rotation = orthogonal_blocks(points.shape[1], bits, rng)
    for _ in range(min(_STEPS, max(3, _STEPS * _FULL_EFFORT_VALUES // rotation.size))):
        corners = np.copysign(np.float32(1), points @ rotation)
        left, _, right = np.linalg.svd(points.T @ corners, full_matrices=False)
        rotation = left @ right
    return rotation
