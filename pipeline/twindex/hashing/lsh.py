"""Locality-sensitive hashing by random hyperplanes (Charikar, 2002)."""

import numpy as np

from twindex.hashing.models import Hasher, linear_hasher
from twindex.hashing.sample import TrainingSample
from twindex.numerics.linear import orthogonal_blocks
from twindex.numerics.projection import Projection

_MOST_WEIGHTS = 1 << 24


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """Independent Gaussian hyperplanes through the sample's centre."""
    width, axes = sample.rows.shape[1], None
    if width * bits > _MOST_WEIGHTS:
        # The weights could take a gigabyte, so project first. A random subspace of 256 dimensions or more
        # nearly preserves angles.
        axes = orthogonal_blocks(width, _MOST_WEIGHTS // width, rng)
        width = axes.shape[1]
    return linear_hasher(
        Projection(sample.scaling, axes), rng.standard_normal((width, bits), dtype=np.float32)
    )
