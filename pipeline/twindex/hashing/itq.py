"""Iterative quantisation (Gong and Lazebnik, 2011)."""

import numpy as np

from twindex.hashing.models import Hasher, linear_hasher
from twindex.hashing.sample import TrainingSample
from twindex.numerics import Floats
from twindex.numerics.linear import orthogonal_blocks

_STEPS = 50
_FULL_STEPS_VALUES = 256 * 256  # a larger rotation gets fewer steps


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """PCA to `bits` axes, rotated so that the points lie close to the corners of a hypercube."""
    space, points = sample.principal(bits)
    return linear_hasher(space, best_rotation(points, bits, rng))


def best_rotation(points: Floats, bits: int, rng: np.random.Generator) -> Floats:
    """A (k, bits) rotation R that lowers the quantisation error |sign(V R) - V R| of (n, k) points V.

    It solves for the signs and for R in turn. With more bits than axes, R has orthonormal rows, as if the
    points were padded with zeros.
    """
    rotation = orthogonal_blocks(points.shape[1], bits, rng)
    for _ in range(min(_STEPS, max(3, _STEPS * _FULL_STEPS_VALUES // rotation.size))):
        corners = np.copysign(np.float32(1), points @ rotation)
        left, _, right = np.linalg.svd(points.T @ corners, full_matrices=False)
        rotation = left @ right
    return rotation
