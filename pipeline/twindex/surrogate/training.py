"""Size the table and train its network."""

import numpy as np

from twindex.numerics import Array, Floats
from twindex.settings.table import MAX_TABLE_BITS, TableSettings
from twindex.surrogate.clusters import fit_clusters
from twindex.surrogate.network import Network
from twindex.surrogate.paper import STEP_CAP, fit_paper_network
from twindex.surrogate.sample import is_wild, label_classes, training_rows
from twindex.surrogate.tuning import fine_tune, make_lessons, networks, start_network
from twindex.surrogate.validation import make_trial, share_scanned

_HELD_OUT = (64, 2048)  # the fewest worth judging by, and the most
_PRODUCTS_PER_ENTRY = 40  # multiply-adds of a matrix product that take about as long as scanning one item


def table_bits(items: int) -> int:
    """About twice the root of the collection's size, with 32 items or more to a list."""
    return max(1, min(round(2.048 * items**0.5), items // 32, MAX_TABLE_BITS))


def sample_size(bits: int) -> int:
    """The points to train `bits` on: 128 for each, thinning to 32 in large tables to spare memory."""
    return max(20_000, min(128 * bits, 1 << 18), 32 * bits)


def fit_network(
    points: Floats, bits: int, settings: TableSettings, labels: Array | None = None, seed: int = 0
) -> tuple[Network, dict[str, float]]:
    """Train on (n, D) points, centred and typically 1 long, with optional (n,) labels, -1 for none.

    There are fewer bits than asked if there are fewer distinct points. The notes hold the `steps` taken and,
    after fine-tuning, the share scanned on held-out points by the `start`, by the `tuned` linear path and by
    the `whole` network, and which of them was `kept` (0, 1 or 2). The paper's preset notes its RMS `error`.
    """
    rng = np.random.default_rng(seed)
    points = np.asarray(points, dtype=np.float32)
    rows = training_rows(points, rng)
    points, classes = points[rows], None if labels is None else label_classes(labels[rows])
    if settings.preset == "paper":
        step_cap = STEP_CAP if settings.steps is None else settings.steps
        return fit_paper_network(points, bits, classes, step_cap, rng)

    bits = min(bits, len(points))
    steps = min(max(20, bits // 20), 100) if settings.steps is None else settings.steps
    held_out = min(len(points) // 10, _HELD_OUT[1])
    if steps == 0 or bits < 2 or held_out < _HELD_OUT[0] or len(points) < 8 * bits or is_wild(points).any():
        return start_network(points, fit_clusters(points, bits, rng).centres), {"steps": 0}

    points, queries = points[:-held_out], points[-held_out:]
    clusters = fit_clusters(points, bits, rng)
    start = start_network(points, clusters.centres)
    lessons = make_lessons(points, clusters, clusters.cells[clusters.owners] if classes is None else classes)
    weights, _ = fine_tune(start, clusters.nearby, lessons, steps, rng)
    candidates = [start, *networks(weights, clusters.centres)]
    trial = make_trial(points, clusters, queries)
    shares = [share_scanned(network, trial) for network in candidates]
    kept = cheapest(candidates, shares, held_out)
    notes = dict(zip(("start", "tuned", "whole"), shares, strict=True))
    return candidates[kept], {"steps": steps, **notes, "kept": kept}


def cheapest(candidates: list[Network], shares: list[float], queries: int) -> int:
    """Which network costs a query least. The first, the start, stays unless beaten by more than chance."""
    bits, width = candidates[0].centres.shape
    items = max(32 * bits, bits**2 / 4)  # the collection that `table_bits` would give this table
    costs = [
        share * items + len(network.hidden_bias) * (width + bits) / _PRODUCTS_PER_ENTRY
        for network, share in zip(candidates, shares, strict=True)
    ]
    costs[0] *= 1 - 0.25 / queries**0.5
    return int(np.argmin(costs))
