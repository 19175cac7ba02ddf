from dataclasses import replace

import numpy as np
import pytest

from twindex.numerics.projection import fit_projection
from twindex.surrogate.assignment import MOST_SCORED, ListCells, list_chooser
from twindex.surrogate.lists import LIST
from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.table import IvfModel, random_rotation

SCORED = 256


def cloud(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 6), np.float32)


def tuned_network(list_count):
    """Scores that are near to distances, and yet often choose another list than the nearest."""
    rng = np.random.default_rng(1)
    return replace(
        QuantizerNetwork.nearest(cloud(list_count)),
        hidden_weights=rng.standard_normal((6, 4), np.float32),
        hidden_bias=np.zeros(4, np.float32),
        hidden_out=0.2 * rng.standard_normal((4, list_count), np.float32),
    )


def scored_lists(cells, points):
    """(n, lists) bool."""
    scored = np.zeros((len(points), cells.network.list_count), bool)
    for lists, near in zip(cells.lists, cells.nearest_cells(points).T, strict=True):
        scored[np.ix_(near, lists)] = True
    return scored


@pytest.mark.parametrize("filed", [1, 2, 4])
def test_cells_agree_with_scoring_every_list(filed):
    network, points = tuned_network(2048), cloud(3000, seed=2)
    exact = network.best_lists(points, filed)
    assert (QuantizerNetwork.nearest(network.centroids).best_lists(points, filed) == exact).mean() < 0.7
    cells = list_chooser(network, filed, SCORED)
    chosen = cells.best_lists(points, filed)
    assert (chosen == exact).mean() > 0.995
    assert (chosen[:, :1] == network.best_lists(points, 2)).any(axis=1).all()

    scores = np.where(scored_lists(cells, points), network.scores(points), -np.inf)
    np.testing.assert_allclose(
        np.take_along_axis(scores, chosen, axis=1), -np.sort(-scores, axis=1)[:, :filed], atol=1e-4
    )


@pytest.mark.parametrize("clumped", [0, 1500, 2048])
def test_any_item_meets_a_bounded_number_of_lists_and_gets_distinct_ones(clumped):
    centroids, points = cloud(2048), cloud(300, seed=2)
    centroids[:clumped] = 0
    points[:2] = [[0], [1e12]]
    cells = list_chooser(QuantizerNetwork.nearest(centroids), 4, SCORED)
    np.testing.assert_array_equal(np.sort(np.concatenate(cells.lists)), np.arange(2048))
    counts = scored_lists(cells, points).sum(axis=1)
    assert SCORED * 0.9 < counts.min() <= counts.max() <= SCORED
    assert np.diff(np.sort(cells.best_lists(points, 4))).all()


def test_a_reloaded_model_chooses_the_same_lists_in_any_batches():
    network, points = tuned_network(2048), cloud(3000, seed=2)
    whole = list_chooser(network, 2, SCORED).best_lists(points, 2)
    reloaded = list_chooser(QuantizerNetwork.from_arrays(network.arrays()), 2, SCORED)
    parts = [reloaded.best_lists(part, 2) for part in np.split(points, [0, 1, 100])]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_every_list_is_scored_where_cells_would_not_serve():
    small, large = tuned_network(MOST_SCORED), tuned_network(MOST_SCORED + 1)
    paper = replace(large, competitive=False)
    assert list_chooser(small, 1) is small
    assert list_chooser(paper, 1) is paper
    assert list_chooser(large, 1000) is large
    assert isinstance(list_chooser(large, 1), ListCells)


def test_a_large_table_files_items_without_scoring_every_list():
    network, vectors = tuned_network(2 * MOST_SCORED), 3 * cloud(500, seed=2)
    projection = fit_projection(vectors, 6)
    exact = network.best_lists(projection.project(vectors), 2)
    # Far from every item, this list would win them all if it were scored.
    centroids, bias = network.centroids.copy(), network.bias.copy()
    decoy = np.linalg.norm(centroids, axis=1).argmax()
    centroids[decoy], bias[decoy] = 1000, 1000
    network = replace(network, centroids=centroids, bias=bias)
    model = IvfModel(projection, network, random_rotation(6, np.random.default_rng(0)), 2)
    np.testing.assert_array_equal(model.entries(vectors, np.arange(500))[:, LIST], exact.ravel())
