import numpy as np
import pytest

from twindex import hashing
from twindex.evaluation import curves
from twindex.hashing.neighbours import Neighbourhood, within
from twindex.hashing.twin import fitting
from twindex.settings.twin import TwinSettings

# Points on a curved sheet, where neurons differ in worth. In a round cloud no choice beats orthogonal ones.
_rng = np.random.default_rng(0)
_all = np.cos(_rng.random((1200, 3)) @ _rng.normal(0, 2, (3, 16)) + _rng.normal(size=16)).astype(np.float32)
VECTORS, QUERIES = _all[:800], _all[800:]
TRUTH = within(QUERIES, VECTORS, Neighbourhood(VECTORS[:700], None).radius)
OFF = {"fast": False, "pso": False, "ga": False, "train_weights": False}


def fit(**settings):
    return hashing.fit("twin", VECTORS, 16, settings=TwinSettings(**settings))


def area(hasher):
    distances = np.bitwise_count(hasher.encode(QUERIES)[:, None] ^ hasher.encode(VECTORS)).sum(axis=2)
    return curves.curve_area(curves.radius_counts(distances, TRUTH, 16))


@pytest.mark.parametrize("fitness", ["precision", "agreement"])
@pytest.mark.parametrize("stages", [("pso",), ("ga",), ("pso", "ga")])
def test_each_search_beats_the_pool_on_unseen_queries(stages, fitness):
    hasher = fit(**OFF | dict.fromkeys(stages, True), fitness=fitness, pso_steps=50, generations=100)
    assert hasher.notes.keys() & {"fast", "pso", "ga", "weights"} == set(stages)
    assert area(hasher) > area(fit(**OFF)) + 0.03


def test_weight_training_beats_the_search_and_a_hidden_layer_beats_that():
    searched, linear, layered = fit(train_weights=False), fit(hidden=0), fit()
    assert isinstance(linear, hashing.LinearHasher)
    assert linear.notes["weights_kept"] is True
    assert area(searched) + 0.03 < area(linear) < area(layered) - 0.03
    assert layered.notes["weights"] == pytest.approx(area(layered), abs=0.05)


def test_dropping_correlated_neurons_helps_fast():
    plain, dropped = (
        fit(**OFF | {"fast": True}, guard=False, drop_correlated=drop) for drop in (False, True)
    )
    assert area(dropped) > area(plain) + 0.03


def test_a_stage_that_does_harm_is_dropped_unless_the_guard_is_off(monkeypatch):
    def ruin(network, *_):
        network.direct[:] = network.direct[:, :1]
        return network

    monkeypatch.setattr(fitting, "train", ruin)
    guarded, unguarded = (fit(**OFF | {"train_weights": True}, guard=guard) for guard in (True, False))
    assert (guarded.notes["weights_kept"], unguarded.notes["weights_kept"]) == (False, True)
    np.testing.assert_array_equal(guarded.encode(QUERIES), fit(**OFF).encode(QUERIES))
    assert area(unguarded) < area(guarded)


def test_the_paper_preset_keeps_the_weights_of_its_pool():
    pool = fit(**OFF, preset="paper").weights, fit(preset="paper").weights
    everything = hashing.fit("twin", VECTORS, 200, settings=TwinSettings(**OFF, preset="paper")).weights
    for weights in pool:
        np.testing.assert_allclose((weights.T @ everything).max(axis=1), 1, atol=1e-5)
    assert not np.array_equal(*pool)
