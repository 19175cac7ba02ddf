"""Hashers: models that turn vectors into short binary codes whose Hamming distances follow similarity.

>>> hasher = fit("twin", vectors, bits=32)  # doctest: +SKIP
>>> codes = hasher.encode(vectors)  # doctest: +SKIP
"""

from twindex.hashing.methods import NAMES, SUPERVISED, fit, load, sample_size, submit_fit
from twindex.hashing.models import Hasher, LinearHasher

__all__ = ["NAMES", "SUPERVISED", "Hasher", "LinearHasher", "fit", "load", "sample_size", "submit_fit"]
