"""Locality-sensitive hashing by random hyperplanes (Charikar, 2002)."""

import numpy as np

from twindex.hashing.models import Hasher, linear_hasher
from twindex.hashing.sample import Sample
from twindex.hashing.space import Space


def fit(sample: Sample, bits: int, rng: np.random.Generator) -> Hasher:
    """Independent Gaussian hyperplanes through the sample's centre."""
    neurons = rng.standard_normal((sample.rows.shape[1], bits), dtype=np.float32)
    return linear_hasher(Space(sample.scaling), neurons)
