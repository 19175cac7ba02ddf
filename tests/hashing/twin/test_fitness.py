"""The fitness and FAST against plain readings of the paper's equations."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from twindex.evaluation import curves
from twindex.hashing.neighbours import Neighbourhood
from twindex.hashing.sample import draw_sample
from twindex.hashing.twin.fast import FastSelector, match_pairs, score_table
from twindex.hashing.twin.fitness import choice_words, draw_query_pairs, fired_words
from twindex.hashing.twin.pool import Choice, draw_weights, measure_pool

SAMPLE = draw_sample(np.random.default_rng(0).normal(size=(900, 6)), None, 900, np.random.default_rng(0))
NEAR = Neighbourhood(SAMPLE.rows[:700], None, wanted=20)
POOL = measure_pool(draw_weights(6, 150, False, np.random.default_rng(0)), SAMPLE.rows)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def random_choice(bits, rng):
    choice = Choice(rng.permutation(150)[:bits], rng.integers(-40, 40, 150, dtype=np.int8))
    weights, thresholds = POOL.neurons(choice)
    return choice, SAMPLE.rows @ weights >= thresholds


@pytest.mark.parametrize("bits", [1, 13, 64, 65, 130])
def test_both_fitnesses_match_their_definitions(bits, rng):
    choice, fired = random_choice(bits, rng)
    words = choice_words(POOL.levels, choice)
    np.testing.assert_array_equal(words, fired_words(fired))
    pairs = draw_query_pairs(SAMPLE, NEAR, range(700, 900), 0, rng)
    truth = cdist(SAMPLE.rows[700:], NEAR.points) <= NEAR.radius
    apart = (fired[700:, None] != fired[:700]).sum(axis=2)
    area = curves.curve_area(curves.radius_counts(apart, truth, bits))
    assert pairs.precision(words, bits) == pytest.approx(area)
    cut = np.sort(apart, axis=1)[:, 19].mean()
    assert pairs.agreement(words, bits) == pytest.approx(((apart <= cut) == truth).mean())


def test_sampled_partners_estimate_the_full_fitness_and_never_pair_an_item_with_itself(rng):
    words = choice_words(POOL.levels, random_choice(32, rng)[0])
    full, sampled = (draw_query_pairs(SAMPLE, NEAR, range(600), partners, rng) for partners in (0, 96))
    assert sampled.partners.shape[1] <= 96
    assert sampled.weights.sum() == 699
    assert sampled.precision(words, 32) == pytest.approx(full.precision(words, 32), abs=0.015)
    assert (full.partners != np.arange(600)[:, None]).all()


@pytest.mark.parametrize("classes", [None, np.arange(50) % 3])
def test_matches_are_the_nearest_and_the_farthest(classes):
    rows = SAMPLE.rows[:50]
    expected = set()
    for item, order in enumerate(cdist(rows, rows).argsort(axis=1)[:, 1:]):
        near = order if classes is None else order[classes[order] == classes[item]]
        far = order if classes is None else order[classes[order] != classes[item]]
        expected |= {(item, other, 1) for other in near[:2]} | {(item, other, -1) for other in far[-2:]}
    assert set(map(tuple, np.column_stack(match_pairs(rows, classes, 2)))) == expected


def test_fast_takes_the_top_scores_of_equation_5_at_any_thresholds(rng):
    pairs, targets = match_pairs(NEAR.points, None, 1)
    thresholds = np.concatenate([[-128, 127], rng.integers(-60, 60, 148)]).astype(np.int8)
    fired = POOL.levels >= thresholds[:, None]
    scores = np.where(fired[:, pairs[:, 0]] == fired[:, pairs[:, 1]], 1, -1) @ targets
    table = score_table(POOL.levels, pairs, targets)
    np.testing.assert_array_equal(table[np.arange(150), thresholds.astype(int) + 128], scores)
    chosen = FastSelector(table, POOL.levels, 20, None).choose(thresholds).neurons
    np.testing.assert_array_equal(scores[chosen], np.sort(scores)[::-1][:20])


@pytest.mark.parametrize("bits", [5, 150])
def test_dropping_correlated_neurons_matches_a_plain_greedy_pick(bits, rng):
    scores = rng.permutation(150)
    signs = np.where(POOL.levels[:, :512] >= 0, 1, -1)
    likeness = np.abs(signs @ signs.T) / 512
    left, picked = list(np.argsort(-scores)), []
    while len(picked) < bits:
        worst = likeness[np.ix_(left, picked)].max(axis=1, initial=0)
        picked.append(left.pop(int(np.argmax(worst <= 0.4) if worst.min() <= 0.4 else worst.argmin())))
    fast = FastSelector(np.tile(scores[:, None], 256), POOL.levels, bits, 0.4)
    assert fast.choose(np.zeros(150, dtype=np.int8)).neurons.tolist() == picked
