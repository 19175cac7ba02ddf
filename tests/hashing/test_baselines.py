"""Each baseline against the definition in its paper."""

import itertools

import numpy as np
import pytest

from twindex import hashing
from twindex.hashing import bre, mlh
from twindex.hashing.itq import best_rotation
from twindex.hashing.neighbours import Neighbourhood


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_lsh_bits_differ_in_proportion_to_the_angle(rng):
    vectors = rng.normal(size=(4, 3))
    codes = hashing.fit("lsh", np.vstack([vectors, -vectors]), 4096).encode(vectors)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    shares = np.bitwise_count(codes[:, None] ^ codes).sum(axis=2) / 4096
    np.testing.assert_allclose(shares, np.arccos(np.clip(units @ units.T, -1, 1)) / np.pi, atol=0.03)


def test_spectral_hashing_takes_the_smoothest_waves_of_the_box(rng):
    box = rng.random((5000, 2)) * [2.5, 1]
    hasher = hashing.fit("sh", box, 4)

    def crossings(line):
        fired = np.unpackbits(hasher.encode(line), axis=1, count=4, bitorder="little")
        return (fired[1:] != fired[:-1]).sum(axis=0).tolist()

    assert crossings(np.linspace([0, 0.3], [2.5, 0.3], 500)) == [1, 2, 0, 3]
    assert crossings(np.linspace([0.1, 0], [0.1, 1], 500)) == [0, 0, 1, 0]


def test_itq_finds_the_turn_of_a_square(rng):
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    points = ((rng.choice([-1, 1], (400, 2)) + rng.normal(0, 0.1, (400, 2))) @ turn).astype(np.float32)
    np.testing.assert_allclose(np.abs(turn @ best_rotation(points, 2, rng)).max(axis=0), 1, atol=1e-3)


def test_mlh_finds_the_worst_codes_that_trying_all_of_them_finds(rng):
    left, right = rng.normal(size=(2, 60, 4))
    losses = mlh.hinge_losses(4)[rng.integers(2, size=60)] * rng.random((60, 1))

    def score(g, h):
        return losses[np.arange(60), (g != h).sum(axis=-1)] + (g * left + h * right).sum(axis=1)

    codes = np.array(list(itertools.product([0, 1], repeat=4)))
    best = np.max([score(g, h) for g in codes for h in codes], axis=0)
    np.testing.assert_allclose(score(*mlh.loss_adjusted(left, right, losses)), best)


def test_no_visit_of_bre_raises_its_squared_error(rng):
    points = rng.normal(size=(200, 5)).astype(np.float32)
    pairs = bre.draw_pairs(Neighbourhood(points, None), rng)
    features, start = np.vstack([points.T, np.ones(200)]), rng.normal(size=(6, 8))
    errors = []
    for visits in range(17):
        weights = start.copy()
        bre.descend(weights, features, pairs, visits, np.random.default_rng(1))
        fired = features.T @ weights >= 0
        errors.append(np.square((fired[pairs.left] != fired[pairs.right]).mean(axis=1) - pairs.targets).sum())
    assert (np.diff(errors) <= 1e-6).all()
    assert errors[-1] < 0.7 * errors[0]
