"""Bring values of any size and offset to where float32 arithmetic is safe."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array, Floats

# Squares of clipped values, summed over the widest allowed vector, still fit in float32.
CLIP = 1e12
_FIT_VALUES = 1 << 21


@dataclass(frozen=True)
class Scaling:
    """A shift and one common divisor, which keep the order of all L2 distances."""

    centre: Array  # (d,) float64
    scale: float

    def apply(self, vectors: Array) -> Floats:
        """(n, d) of any real type to float32, with a typical row about 1 long."""
        with np.errstate(over="ignore"):
            moved = np.subtract(vectors, self.centre, dtype=np.float64)
            moved /= self.scale
        scaled: Floats = np.clip(moved, -CLIP, CLIP, out=moved).astype(np.float32, order="C")
        return scaled


def fit_scaling(vectors: Array) -> Scaling:
    """Fit to (n, d) vectors: centre on their mean and divide by their median spread, ignoring outliers."""
    step = max(1, vectors.size // _FIT_VALUES)
    rows = np.asarray(vectors[::step], dtype=np.float64)
    peak = float(np.abs(rows).max(initial=0.0))
    if peak == 0:
        return Scaling(np.zeros(vectors.shape[1]), 1.0)
    unit = float(np.ldexp(0.5, np.frexp(peak)[1]))  # a power of two, so that dividing by it loses nothing
    rows = rows / unit
    middle = np.median(rows, axis=0)
    rows -= middle
    spread = lengths(rows)
    if not spread.any():
        return Scaling(middle * unit, unit)
    typical = float(np.median(spread[spread > 0]))
    centre = middle + rows[spread <= 100 * typical].mean(axis=0)
    return Scaling(centre * unit, min(typical * unit, float(np.finfo(np.float64).max)))


def lengths(vectors: Array) -> Array:
    """The float64 L2 norm of each row, with no overflow or underflow in the squares."""
    peaks, shrunk = _by_peak(vectors)
    norms: Array = peaks * np.sqrt(np.einsum("ij,ij->i", shrunk, shrunk))
    return norms


def unit_rows(vectors: Array) -> Array:
    """Rows of length 1 in float64, between which L2 ranks as cosine does. Zero rows stay zero."""
    _, shrunk = _by_peak(vectors)
    shrunk /= np.maximum(np.sqrt(np.einsum("ij,ij->i", shrunk, shrunk)), 1.0)[:, None]
    return shrunk


def _by_peak(vectors: Array) -> tuple[Array, Array]:
    rows = np.array(vectors, dtype=np.float64, order="C")
    peaks = np.abs(rows).max(axis=1)
    rows /= np.where(peaks > 0, peaks, 1.0)[:, None]
    return peaks, rows
