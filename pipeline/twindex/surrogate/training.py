"""Size the table and train its network."""

import numpy as np

from twindex.numerics import Array, Floats
from twindex.settings.table import MAX_TABLE_BITS, TableSettings
from twindex.surrogate.clusters import fit_centres
from twindex.surrogate.network import Network


def table_bits(items: int) -> int:
    """About twice the root of the collection's size, with 32 items or more to a list."""
    return max(1, min(round(2.048 * items**0.5), items // 32, MAX_TABLE_BITS))


def sample_size(bits: int) -> int:
    """How many points to give `fit_network`."""
    return max(20_000, 64 * bits)


def fit_network(
    points: Floats, bits: int, settings: TableSettings, labels: Array | None = None, seed: int = 0
) -> tuple[Network, dict[str, float]]:
    """Train on (n, D) points."""
    rng = np.random.default_rng(seed)
    marks = points.view(np.uint32) @ rng.integers(1 << 63, size=points.shape[1], dtype=np.uint64)
    points = points[rng.permutation(np.unique(marks, return_index=True)[1])]
    return Network.nearest(fit_centres(points, min(bits, len(points)), rng), 30.0), {}
