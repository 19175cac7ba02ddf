"""Principal axes and random orthogonal directions."""

import numpy as np

from twindex.numerics import Array, Floats

_EXACT_DIMENSIONS = 1100
_POWER_STEPS = 3


def principal_axes(centred: Array, count: int) -> tuple[Floats, Floats]:
    """The strongest directions of centred (n, d) rows, and the variance along each.

    Returns (d, min(count, d)) orthonormal columns, also when the rows span fewer directions.
    """
    rows = np.asarray(centred, dtype=np.float32)
    width = rows.shape[1]
    count = min(count, width)
    basis = None
    if width > max(_EXACT_DIMENSIONS, 2 * count):
        # A d x d covariance is too large: find the strong subspace by power iteration (Halko et al., 2011).
        basis = np.random.default_rng(0).standard_normal((width, count + 16), dtype=np.float32)
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
        rows = rows @ basis
    variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    if basis is not None:
        axes = basis @ axes
    return np.ascontiguousarray(axes, dtype=np.float32), np.maximum(variances, 0).astype(np.float32)


def orthogonal_blocks(width: int, count: int, rng: np.random.Generator) -> Floats:
    """(width, count) random unit columns, orthogonal within each run of `width` columns."""
    blocks = []
    for start in range(0, count, width):
        q, r = np.linalg.qr(rng.standard_normal((width, min(width, count - start)), dtype=np.float32))
        blocks.append(np.where(np.diag(r) < 0, -q, q))
    return np.ascontiguousarray(np.hstack(blocks), dtype=np.float32)
