import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from twindex.numerics.linear import principal_axes
from twindex.numerics.scaling import fit_scaling
from twindex.settings.table import TableSettings
from twindex.surrogate import paper, tuning
from twindex.surrogate.clusters import fit_clusters
from twindex.surrogate.network import QuantizerNetwork
from twindex.surrogate.sample import label_classes
from twindex.surrogate.training import cheapest, default_list_count, fit_network, training_sample_size
from twindex.surrogate.validation import make_validation_set, share_scanned

pytestmark = pytest.mark.filterwarnings("error")

DEFAULT, TUNED, PAPER = TableSettings(), TableSettings(steps=20), TableSettings(preset="paper", steps=100)
TRAINED = pytest.mark.parametrize("settings", [TUNED, PAPER], ids=["tuned", "paper"])
EVERY_WAY = pytest.mark.parametrize("settings", [DEFAULT, TUNED, PAPER], ids=["default", "tuned", "paper"])


def cloud(rows, width=12):
    return np.random.default_rng(0).standard_normal((rows, width), np.float32) / np.float32(width**0.5)


def sizes(network, points):
    return np.bincount(network.best_lists(points, 1)[:, 0], minlength=network.list_count)


def test_the_table_and_its_sample_grow_with_the_collection():
    assert [default_list_count(items) for items in (0, 1, 5, 10**6, 10**12)] == [1, 1, 1, 2048, 65_536]
    assert all(training_sample_size(list_count) >= 32 * list_count for list_count in (1, 500, 2048, 65_536))


@EVERY_WAY
@pytest.mark.parametrize(
    "points",
    [
        cloud(1),
        cloud(2),
        cloud(3),
        cloud(900, width=1),
        np.zeros((3000, 12), np.float32),
        np.vstack([cloud(700), np.tile(cloud(1), (5000, 1))]),
        np.vstack([cloud(900), 1e12 * cloud(5)]),
        np.vstack([cloud(900), 1e12 * cloud(400)]),
        np.vstack([cloud(1), 1e12 * cloud(2)]),
        np.float32(1e-30) * cloud(900),
        1 + np.float32(1e-7) * cloud(900),
    ],
    ids=[
        "1",
        "2",
        "3",
        "line",
        "same",
        "copies",
        "outliers",
        "many outliers",
        "mostly outliers",
        "tiny",
        "near copies",
    ],
)
def test_awkward_samples_give_a_usable_network(points, settings):
    for list_count in (1, 10, 70):
        network, notes = fit_network(points, list_count, settings)
        assert 1 <= network.list_count <= list_count
        assert network.centroids.shape == (network.list_count, points.shape[1])
        assert all(np.isfinite(array).all() for array in network.arrays().values())
        assert {array.dtype.name for array in network.arrays().values()} == {"float32", "uint8"}
        activations = network.activations(np.vstack([points, np.full_like(points[:1], 1e12)]))
        assert ((activations >= 0) & (activations <= 1)).all()
        json.dumps(notes, allow_nan=False)


def test_the_default_is_plain_k_means_and_a_setting_trains_it():
    points = cloud(3000)
    network, notes = fit_network(points, 70, DEFAULT)
    assert notes == {"steps": 0}
    assert (network.best_lists(points, 1)[:, 0] == cdist(points, network.centroids).argmin(axis=1)).all()
    notes = fit_network(points, 70, TUNED)[1]
    assert notes["steps"] == 20
    assert notes["tuned"] != notes["start"]


def test_there_are_no_more_lists_than_distinct_points():
    network, _ = fit_network(np.tile(cloud(5), (400, 1)), 64, DEFAULT)
    assert sizes(network, cloud(5)).tolist() == [1] * 5


def test_copies_and_outliers_take_no_lists_from_the_rest():
    ordinary = cloud(2000)
    network, _ = fit_network(
        np.vstack([ordinary, 1e12 * cloud(20), np.tile(cloud(1), (9000, 1))]), 24, DEFAULT
    )
    assert sizes(network, ordinary).min() > 2000 / 24 / 2


@EVERY_WAY
def test_the_seed_fixes_the_network(settings):
    first, again, other = (fit_network(cloud(3000), 70, settings, seed=seed) for seed in (1, 1, 2))
    assert first[1] == again[1]
    np.testing.assert_equal(first[0].arrays(), again[0].arrays())
    assert not np.array_equal(first[0].centroids, other[0].centroids)


@TRAINED
def test_labels_reach_the_classifier(settings):
    points = cloud(3000)
    labels = np.where(np.arange(3000) % 3, 1000 * (points[:, 0] > 0), -1).astype(np.int32)
    plain = fit_network(points, 10, settings)[1]
    assert fit_network(points, 10, settings, labels)[1] != plain
    assert fit_network(points, 10, settings, np.full(3000, -1, np.int32))[1] == plain


def test_only_the_commonest_labels_become_classes():
    classes = label_classes(np.array([-1, 900, 900, *range(400)]))
    assert classes[:4].tolist() == [-1, 0, 0, 1]
    assert (classes.max(), classes[-1]) == (255, -1)


def test_examples_are_the_same_when_anchors_are_searched_in_parts(monkeypatch):
    points = cloud(2000)
    clusters = fit_clusters(points, 50, np.random.default_rng(0))
    whole = tuning.make_examples(points, clusters, clusters.assignments)
    monkeypatch.setattr(tuning, "_ANCHORS_AT_ONCE", 700)
    parts = tuning.make_examples(points, clusters, clusters.assignments)
    np.testing.assert_array_equal(parts.targets, whole.targets)


def test_fine_tuning_starts_at_k_means_and_trains_both_heads_and_the_hidden_path():
    points, rng = cloud(4000), np.random.default_rng(0)
    clusters = fit_clusters(points, 100, rng)
    start = tuning.start_network(points, clusters.centroids)
    examples = tuning.make_examples(points, clusters, clusters.cells[clusters.assignments])
    for network in tuning.networks(
        tuning.fine_tune(start, clusters.nearby, examples, 0, rng)[0], start.centroids
    ):
        np.testing.assert_allclose(network.scores(points), start.scores(points), atol=1e-4)
    weights, history = tuning.fine_tune(start, clusters.nearby, examples, 100, rng)
    before, after = np.array(history[0]), np.mean(history[-10:], axis=0)
    assert (after[1:] < 0.7 * before[1:]).all()
    linear, whole = tuning.networks(weights, start.centroids)
    assert whole.hidden_out.any()
    at_centroids = [network.scores(start.centroids).diagonal() for network in (linear, whole)]
    np.testing.assert_allclose(*at_centroids, atol=1e-4)


def test_fine_tuning_repairs_a_damaged_start():
    points, queries, rng = cloud(7000)[:6000], cloud(7000)[6000:], np.random.default_rng(0)
    clusters = fit_clusters(points, 50, rng)
    good = tuning.start_network(points, clusters.centroids)
    damaged = QuantizerNetwork.affine(good.centroids, good.weights, good.bias + rng.standard_normal(50))
    examples = tuning.make_examples(points, clusters, clusters.assignments)
    tuned = tuning.networks(
        tuning.fine_tune(damaged, clusters.nearby, examples, 150, rng)[0], good.centroids
    )[0]
    validation = make_validation_set(points, clusters, queries)
    best, worst = share_scanned(good, validation), share_scanned(damaged, validation)
    assert worst > 1.1 * best
    assert share_scanned(tuned, validation) < (best + worst) / 2


@pytest.mark.parametrize(
    ("shares", "kept"),
    [
        ((1, 1.1, 1.1), 0),
        ((1, 0.999, 0.999), 0),
        ((1, 0.97, 0.95), 1),
        ((1, 1, 0.95), 0),
        ((1, 0.97, 0.5), 2),
    ],
)
def test_tuning_is_kept_only_if_it_pays_for_its_cost(shares, kept):
    start = QuantizerNetwork.nearest(cloud(2048, 128))
    whole = tuning.networks(tuning.start_weights(start, 1, np.random.default_rng(0)), start.centroids)[1]
    assert cheapest([start, start, whole], [0.005 * share for share in shares], 2048) == kept


def test_the_papers_network_learns_and_spreads_its_bits():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=1500, dtype=np.int32)
    points = np.eye(12, dtype=np.float32)[labels] + 0.3 * cloud(1500)
    untrained = fit_network(points, 10, TableSettings(preset="paper", steps=0), labels)[1]
    network, notes = fit_network(points, 10, TableSettings(preset="paper"), labels)
    assert notes["error"] < untrained["error"] / 4
    assert network.linear is None
    assert (network.best_lists(points, 1)[:, 0] == label_classes(labels)).mean() > 0.99
    assert network.activations(points).sum(axis=1).mean() < 2
    masks = (1 << network.best_lists(points, 2)).sum(axis=1)
    meet, alike = (masks[:, None] & masks) > 0, labels[:, None] == labels
    assert meet[alike].mean() > 0.95
    assert meet[~alike].mean() < 0.5


def test_the_papers_stopping_rule():
    high = np.float32([0.2, 0.1])
    assert paper.should_stop(np.float32([0.012, 0.005]), high)
    assert paper.should_stop(high - 0.00005, high)
    assert not paper.should_stop(high - np.float32([0, 0.001]), high)
    assert fit_network(cloud(1), 10, TableSettings(preset="paper"))[1]["steps"] < paper.STEP_CAP
    assert fit_network(cloud(500), 10, PAPER)[1]["steps"] == 100


def test_mnist_needs_under_three_percent_scanned_for_a_recall_of_95(data):
    pixels = np.load(data / "mnist.npz")["images"].reshape(70_000, -1)[:60_500]
    scaling = fit_scaling(pixels)
    axes = principal_axes(scaling.apply(pixels[:5000]), 64)[0]
    points = np.vstack([scaling.apply(part) @ axes for part in np.split(pixels, 20)])
    points, queries = points[:60_000], points[60_000:]
    network, _ = fit_network(points, default_list_count(60_000), DEFAULT)
    neighbours = np.argpartition(cdist(queries, points), 10, axis=1)[:, :10]
    filed, probes = network.best_lists(points, 1)[:, 0], network.best_lists(queries, 10)
    lengths = sizes(network, points)
    assert (filed[neighbours][:, :, None] == probes[:, None]).any(axis=2).mean() > 0.95
    assert lengths[probes].sum(axis=1).mean() < 0.03 * 60_000
    assert lengths.max() < 2.5 * lengths.mean()
