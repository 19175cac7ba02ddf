"""The rows that a hasher learns from."""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.models import Notes
from twindex.numerics import Array, Floats
from twindex.numerics.linear import principal_axes
from twindex.numerics.projection import Projection
from twindex.numerics.scaling import Scaling, fit_scaling

_MOST_VALUES = 1 << 25
_OUTLIER_RATIO = 10  # an outlier is this many times as far from the centre as nine rows in ten
_FEWEST_AXES, _MOST_AXES = 128, 1024
_AXES_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """Distinct rows in random order, without outliers, centred, and scaled to a typical length of 1."""

    scaling: Scaling
    rows: Floats  # (n, d)
    classes: Array | None  # (n,)

    def __len__(self) -> int:
        return len(self.rows)

    def notes(self) -> Notes:
        """What every fitted hasher records about its sample."""
        return {"rows": len(self), "supervised": self.classes is not None}

    def principal(self, count: int) -> tuple[Projection, Floats]:
        """PCA to k axes: the space that applies it, and the sample's (n, k) points in that space.

        k is `count`, but at most d and 1,024, and less for very wide rows so that the model stays small.
        """
        affordable = min(_MOST_AXES, _AXES_VALUES // self.rows.shape[1])
        axes, _ = principal_axes(self.rows, min(count, affordable))
        return Projection(self.scaling, axes), self.rows @ axes

    def narrowed(self, bits: int) -> tuple[Projection, Floats]:
        """As `principal`, to the larger of `bits` and 128 axes. Rows that are no wider skip the PCA."""
        count = max(bits, _FEWEST_AXES)
        if self.rows.shape[1] <= count:
            return Projection(self.scaling), self.rows
        return self.principal(count)


def draw_sample(vectors: Array, classes: Array | None, most: int, rng: np.random.Generator) -> TrainingSample:
    """Draw at most `most` of the (n, d) vectors, then drop exact copies and outliers.

    With (n,) `classes`, where -1 means unlabelled, only labelled rows are drawn.
    """
    candidates = np.arange(len(vectors)) if classes is None else np.flatnonzero(classes >= 0)
    count = min(len(candidates), most, _MOST_VALUES // vectors.shape[1])
    picked = rng.choice(candidates, count, replace=False)
    drawn = np.ascontiguousarray(vectors[picked])
    # Copies of one row would be most of the neighbour pairs, and teach nothing.
    whole_rows = drawn.view(f"V{drawn.shape[1] * drawn.itemsize}").ravel()
    kept = np.sort(np.unique(whole_rows, return_index=True)[1])
    picked, drawn = picked[kept], drawn[kept]
    scaling = fit_scaling(drawn)
    rows = scaling.apply(drawn)
    lengths = np.linalg.norm(rows, axis=1)
    inliers = lengths <= _OUTLIER_RATIO * max(1.0, float(np.quantile(lengths, 0.9, method="lower")))
    if inliers.any() and not inliers.all():
        picked, drawn = picked[inliers], drawn[inliers]
        scaling = fit_scaling(drawn)
        rows = scaling.apply(drawn)
    return TrainingSample(scaling, rows, None if classes is None else classes[picked])
