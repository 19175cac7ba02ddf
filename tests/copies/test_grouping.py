import numpy as np
import pytest

from twindex.copies.grouping import Candidates, Grouping
from twindex.copies.ranking import Ranking, Traits
from twindex.copies.verdicts import NEAR, Verdict

COUNT = 2000


def grouped(finer):
    """The keepers of a flood of equals whose files grow with their numbers, and how many pairs that took."""
    pairs = np.stack([np.zeros(COUNT - 1, int), np.arange(1, COUNT)], axis=1)
    same, dates = np.ones(COUNT - 1, bool), np.random.default_rng(0).permutation(COUNT)
    traits = Traits(*np.zeros((2, COUNT), int), dates, np.zeros(COUNT, int))
    grouping, compared = Grouping(Candidates(pairs, same, ~same), traits, np.arange(COUNT), NEAR), 0
    for some in grouping.rounds():
        compared += len(some)
        for pair in some:
            grouping.record(pair, Verdict(np.eye(3), 0.01, (True, True), 0, True, finer(*pair), True))
    return grouping.keepers(lambda verdict: False)[0], compared


@pytest.mark.parametrize(("original", "most"), [(COUNT - 50, 1.2), (701, 2.2)])
def test_the_best_of_a_flood_is_kept_though_it_is_not_the_largest_file(original, most):
    keepers, compared = grouped(lambda one, other: (one == original) - (other == original))
    assert keepers == dict.fromkeys(set(range(COUNT)) - {original}, original)
    assert compared < most * COUNT


@pytest.mark.parametrize("kinds", [3, 7, 41])
def test_a_flood_stays_one_group_when_its_members_beat_each_other_in_a_circle(kinds):
    keepers, compared = grouped(
        lambda one, other: ((other - one) % kinds == 1) - ((one - other) % kinds == 1)
    )
    assert len(keepers) == COUNT - 1 and len(set(keepers.values())) == 1
    assert compared < 6 * COUNT  # once with the head, in each round of settling, and the samples


def roots_of(results, ties=(), mirrored=()):
    """`results` are (winner, loser) pairs. Of `ties`, the lower number is the older file."""
    verdicts = {}
    for winner, loser in (*results, *ties):
        plain = (winner in mirrored) == (loser in mirrored)
        verdicts[winner, loser] = Verdict(
            np.diag([1 if plain else -1, 1, 1]), 0.01, (True, True), int((winner, loser) in results), plain
        )
    return Ranking(verdicts, Traits(*np.zeros((4, 20), int)), lambda pair: True).roots


def test_a_copy_that_lost_to_a_circle_leads_no_group_however_many_it_beats():
    roots = roots_of([(0, 1), (1, 2), (2, 0), (0, 3), *((3, crop) for crop in range(4, 12))])
    assert set(roots.values()) == {0}


def test_a_circle_is_led_by_the_copy_that_has_lost_only_by_its_date():
    roots = roots_of([(2, 0), (0, 1), (0, 3), (0, 4), (0, 5)], ties=[(1, 2)])
    assert set(roots.values()) == {2}


def test_of_a_circle_s_equals_one_that_faces_as_most_do_leads():
    roots = roots_of([(0, 1), (0, 3), (0, 4)], ties=[(1, 2), (2, 0)], mirrored=[0])
    assert set(roots.values()) == {2}
