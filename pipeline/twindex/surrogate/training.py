"""Choose the number of IVF lists, and train the model that assigns items to them."""

from collections.abc import Callable

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.projection import fit_projection
from twindex.settings.table import MAX_LISTS, TableSettings
from twindex.surrogate.clusters import fit_clusters
from twindex.surrogate.lists import LOCAL_BITS
from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.paper import STEP_CAP, fit_paper_network
from twindex.surrogate.sample import is_outlier, label_classes, training_rows
from twindex.surrogate.table import IvfModel, random_rotation
from twindex.surrogate.tuning import fine_tune, make_examples, networks, start_network
from twindex.surrogate.validation import make_validation_set, share_scanned

_PCA_ROWS = 16_384
_PCA_VALUES = 1 << 24
_READ_VALUES = 1 << 21
_FEWEST_ROWS = 256
_SKIPPED_DRAWS = 5000
_HELD_OUT = (64, 2048)  # the fewest worth judging by, and the most
PRODUCTS_PER_ENTRY = 40  # multiply-adds of a matrix product that take about as long as scanning one item


def default_list_count(items: int) -> int:
    """About twice the square root of the number of items, but with 32 items or more to a list."""
    return max(1, min(round(2.048 * items**0.5), items // 32, MAX_LISTS))


def training_sample_size(list_count: int) -> int:
    """How many points to train on: 128 for each list, falling to 32 in large indexes to spare memory."""
    return max(20_000, min(128 * list_count, 1 << 18), 32 * list_count)


def fit_table(
    read: Callable[[Array], Array],
    rows: Array,
    row_values: int,
    list_count: int,
    settings: TableSettings,
    labels: Array | None = None,
    seed: int = 0,
) -> tuple[IvfModel, dict[str, float]]:
    """Train the whole IVF model on a sample. Returns it with the notes of `fit_network`.

    `rows` is (n,): the sample's row numbers, in random order. `read(some_rows)` gives their (m, d) vectors,
    of unit length if the metric is cosine. Reading a row takes `row_values` numbers of memory, so wide rows
    are read a few at a time, and only their projections are kept. `labels` is (n,) integers, -1 for none.
    """
    pca_rows = min(_PCA_ROWS, max(_FEWEST_ROWS, _PCA_VALUES // row_values))
    # A local code has LOCAL_BITS bits, so it could not tell more directions apart.
    projection = fit_projection(read(rows[:pca_rows]), LOCAL_BITS)
    # In ascending order, each stored chunk is read once.
    order, step = np.argsort(rows), max(_FEWEST_ROWS, _READ_VALUES // row_values)
    parts = (read(rows[order[start : start + step]]) for start in range(0, len(rows), step))
    points = np.concatenate([projection.project(part) for part in parts])[np.argsort(order)]
    network, notes = fit_network(points, list_count, settings, labels, seed)
    notes["lone_centroids"] = _count_equal_rows(network.centroids, points)
    # These draws are not used, but leaving them out would change the rotation that each seed stands for.
    rng, skipped = np.random.default_rng(seed), min(len(rows), _SKIPPED_DRAWS)
    rng.choice(skipped, skipped, replace=False)
    rotation = random_rotation(points.shape[1], rng)
    return IvfModel(projection, network, rotation, min(settings.filed, network.list_count)), notes


def _count_equal_rows(centroids: Floats, points: Floats) -> int:
    """The centroid of a list with one member is that point, which matters once its item is deleted."""
    candidates = {point.tobytes() for point in points[np.isin(points[:, 0], centroids[:, 0])]}
    return sum(centroid.tobytes() in candidates for centroid in centroids)


def fit_network(
    points: Floats, list_count: int, settings: TableSettings, labels: Array | None = None, seed: int = 0
) -> tuple[QuantizerNetwork, dict[str, float]]:
    """Train on (n, D) points, centred and typically 1 long, with optional (n,) labels, -1 for none.

    There are fewer lists than asked if there are fewer distinct points. The notes hold the `steps` taken and,
    after fine-tuning, the share scanned on held-out points by the `start`, by the `tuned` linear path and by
    the `whole` network, and which of them was `kept` (0, 1 or 2). The paper's preset notes its RMS `error`.
    """
    rng = np.random.default_rng(seed)
    points = np.asarray(points, dtype=np.float32)
    rows = training_rows(points, rng)
    points, classes = points[rows], None if labels is None else label_classes(labels[rows])
    if settings.preset == "paper":
        step_cap = STEP_CAP if settings.steps is None else settings.steps
        return fit_paper_network(points, list_count, classes, step_cap, rng)

    list_count = min(list_count, len(points))
    steps = settings.steps or 0  # plain k-means by default: docs/papers.md measures what training adds
    held_out = min(len(points) // 10, _HELD_OUT[1])
    if (
        steps == 0
        or list_count < 2
        or held_out < _HELD_OUT[0]
        or len(points) < 8 * list_count
        or is_outlier(points).any()
    ):
        return start_network(points, fit_clusters(points, list_count, rng).centroids), {"steps": 0}

    points, queries = points[:-held_out], points[-held_out:]
    clusters = fit_clusters(points, list_count, rng)
    start = start_network(points, clusters.centroids)
    examples = make_examples(
        points, clusters, clusters.cells[clusters.assignments] if classes is None else classes
    )
    weights, _ = fine_tune(start, clusters.nearby, examples, steps, rng)
    candidates = [start, *networks(weights, clusters.centroids)]
    validation = make_validation_set(points, clusters, queries)
    shares = [share_scanned(network, validation) for network in candidates]
    kept = cheapest(candidates, shares, held_out)
    notes = dict(zip(("start", "tuned", "whole"), shares, strict=True))
    return candidates[kept], {"steps": steps, **notes, "kept": kept}


def cheapest(candidates: list[QuantizerNetwork], shares: list[float], queries: int) -> int:
    """The index of the network that costs a query least: the entries scanned, plus its hidden path.

    `shares` are from `share_scanned`, over that many `queries`. The first candidate, k-means, is kept unless
    another beats it by more than the noise of that measurement.
    """
    list_count, width = candidates[0].centroids.shape
    items = max(32 * list_count, list_count**2 / 4)  # the inverse of `default_list_count`
    costs = [
        share * items + len(network.hidden_bias) * (width + list_count) / PRODUCTS_PER_ENTRY
        for network, share in zip(candidates, shares, strict=True)
    ]
    costs[0] *= 1 - 0.25 / queries**0.5
    return int(np.argmin(costs))
