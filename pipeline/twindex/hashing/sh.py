"""Spectral hashing (Weiss, Torralba and Fergus, 2008)."""

import numpy as np

from twindex.hashing.models import Hasher, SpectralHasher
from twindex.hashing.sample import TrainingSample


def fit(sample: TrainingSample, bits: int, rng: np.random.Generator) -> Hasher:
    """Model the sample as a uniform box along its principal axes, and take the box's smoothest waves.

    These are its Laplacian's eigenfunctions. On an axis from a to b the k-th is cos(k pi (x - a) / (b - a)),
    and its eigenvalue grows with k / (b - a). Each bit is the sign of one wave.
    """
    space, points = sample.principal(bits)
    lows = points.min(axis=0)
    spans = np.maximum(points.max(axis=0) - lows, 1e-6)
    frequencies = np.pi * np.arange(1, bits + 1) / spans[:, None]
    axes, modes = np.divmod(np.argsort(frequencies, axis=None, kind="stable")[:bits], bits)
    neurons = np.zeros((len(spans), bits), dtype=np.float32)
    neurons[axes, np.arange(bits)] = frequencies[axes, modes]
    phases = (-frequencies[axes, modes] * lows[axes]).astype(np.float32)
    return SpectralHasher(space, neurons, np.zeros(bits, dtype=np.float32), phases)
