"""From image features to vectors: weight each block of features, then keep the principal axes.

Unlike `numerics.projection`, which only prepares points for a model, this defines the stored vectors and so
the distances that users see. It changes the metric on purpose, and must give copies exactly equal vectors.

A descriptor's `FeatureSpace` and the index's metric choose between three reductions: PCA, PCA and then
length 1, and the identity. The identity is stored as no reduction at all (`Model.reduction` is None): as with
supplied features, the stored features are then the vectors, and no second copy is written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import unit_rows

_VARIANCE_FLOOR = 0.01  # of an average block's squared length
_NOISE = 1e-6  # of the balanced variance, which is at most 1: axes with less hold only rounding error
_ROWS = 4096
_GRID = 2.0**-30


@dataclass(frozen=True)
class FeatureSpace:
    """What a descriptor's features mean, which decides how they may be reduced."""

    network: bool = False
    """They are a network's embedding, of length 1, so the cosine between two of them has a meaning."""
    text: bool = False
    """The network puts phrases in the same space. Neighbours of a phrase differ by about 0.001 in cosine, so
    these features must be stored as float16 or better."""
    normalised: bool = False
    """After PCA, vectors are scaled to length 1."""

    def is_reduced(self, metric: str) -> bool:
        """Whether PCA is applied. If not, searches measure the stored features, so they must be to scale.

        Centring and PCA change cosines and inner products, and would drop the directions in which phrases
        differ from pictures.
        """
        return not (self.text or (self.network and metric != "l2"))


@dataclass(frozen=True)
class Reduction:
    """A fixed affine map, scaled so that a varied collection's vectors are about 1 long, or exactly so."""

    centre: Floats  # (width,)
    projection: Floats  # (width, dimensions)
    normalised: bool = False  # vectors are scaled to length 1; a zero vector stays zero

    def apply(self, features: Array) -> Floats:
        """(n, width) features to (n, dimensions) vectors."""
        # BLAS sums in an order that depends on the batch. In float64 that stays below float32's rounding,
        # except near 0, where rounding to a grid removes it. So copies get equal vectors, and tie.
        centre, projection = self._in_float64
        vectors = np.empty((len(features), projection.shape[1]), dtype=np.float32)
        for start in range(0, len(features), _ROWS):
            rows = slice(start, start + _ROWS)
            exact = np.subtract(features[rows], centre, dtype=np.float64) @ projection
            rounded = (np.rint(exact / _GRID) * _GRID).astype(np.float32)
            vectors[rows] = unit_rows(rounded) if self.normalised else rounded
        return vectors

    @cached_property
    def _in_float64(self) -> tuple[Array, Array]:
        """The centre and the projection. Converting them takes longer than reducing one query."""
        return self.centre.astype(np.float64), self.projection.astype(np.float64)

    def arrays(self) -> dict[str, Array]:
        """The whole state, for `from_arrays`."""
        arrays: dict[str, Array] = {"centre": self.centre, "projection": self.projection}
        return arrays | ({"normalised": np.ones(1, np.uint8)} if self.normalised else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore a reduction from its `arrays()`."""
        centre, projection = (np.asarray(arrays[name], np.float32) for name in ("centre", "projection"))
        return cls(centre, projection, "normalised" in arrays)


def fit_reduction(
    features: Array, blocks: Sequence[int], dimensions: int, normalised: bool = False
) -> Reduction:
    """Fit to (n, sum(blocks)) features, n >= 1, to give vectors of `dimensions` dimensions.

    `blocks` are the widths of the descriptor's parts, such as colour and texture, of comparable length.
    """
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    rows = np.subtract(features, centre, dtype=np.float32)
    weights = _balance(rows, centre, blocks)
    rows *= weights
    axes, variances = principal_axes(rows, dimensions)
    return Reduction(
        centre, weights[:, None] * _completed(axes[:, variances > _NOISE], dimensions), normalised
    )


def _balance(centred: Floats, centre: Floats, blocks: Sequence[int]) -> Floats:
    """A weight for each column, after which the blocks' variances are fixed shares of 1.

    A block's share grows with the square root of its width: halfway between equal weight for each block and
    for each column. A block that hardly varies stays below its share, or its noise would be blown up.
    """
    spread = np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / len(centred)
    variances = np.add.reduceat(spread, np.cumsum([0, *blocks[:-1]]))
    floor = _VARIANCE_FLOOR * (spread.sum() + np.square(centre, dtype=np.float64).sum()) / len(blocks)
    shares = np.sqrt(blocks) / np.sqrt(blocks).sum()
    weights = np.sqrt(shares / np.maximum(variances, floor or 1.0))
    return np.repeat(weights, blocks).astype(np.float32)


def _completed(axes: Floats, dimensions: int) -> Floats:
    """Add orthonormal columns up to `dimensions`, and zero ones past the features' own width.

    They are random, and so draw on every feature: a query that differs from a tiny collection only in ways
    that the collection does not vary in still lands at a distance from it.
    """
    width, known = axes.shape
    missing = min(width, dimensions) - known
    if missing:
        random = np.random.default_rng(0).standard_normal((width, missing))
        axes = np.hstack([axes, np.linalg.qr(np.hstack([axes, random]))[0][:, known:].astype(np.float32)])
    return np.pad(axes, ((0, 0), (0, dimensions - axes.shape[1])))
