import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twindex.evaluation import curves

items = st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=6)


def counts_of(pairs):
    distances, relevant = zip(*pairs, strict=True)
    return curves.radius_counts(np.array([distances], dtype=np.uint8), np.array([relevant]), 3)


def tie_orders(pairs):
    for order in itertools.permutations(pairs):
        yield np.array([flag for _, flag in sorted(order, key=lambda pair: pair[0])])


@given(items, st.integers(1, 8))
def test_precision_is_the_mean_over_all_orders_of_ties(pairs, k):
    expected = np.mean([flags[:k].mean() for flags in tie_orders(pairs)])
    assert curves.precision_at(counts_of(pairs), k) == pytest.approx([expected])


@given(items.filter(lambda pairs: any(flag for _, flag in pairs)))
def test_average_precision_is_the_mean_over_all_orders_of_ties(pairs):
    ranks = np.arange(1, len(pairs) + 1)
    expected = np.mean([(flags.cumsum() / ranks)[flags].mean() for flags in tie_orders(pairs)])
    assert curves.average_precision(counts_of(pairs)) == pytest.approx([expected])


def test_the_curve_and_its_area_by_hand():
    counts = counts_of([(1, True), (2, True), (2, False), (2, False), (3, False)])
    precision, recall = curves.precision_recall(counts)
    np.testing.assert_allclose(precision, [np.nan, 1, 0.5, 0.4])
    np.testing.assert_allclose(recall, [0, 0.5, 1, 1])
    assert curves.curve_area(counts) == 0.75


def test_equal_codes_score_chance_though_the_relevant_items_come_first():
    counts = curves.radius_counts(np.zeros((1, 10_000), dtype=int), np.arange(10_000)[None] < 1000, 8)
    assert curves.curve_area(counts) == pytest.approx(0.1)
    assert curves.precision_at(counts, 10) == pytest.approx([0.1])
    assert curves.mean_average_precision(counts) == pytest.approx(0.1, abs=0.001)


def test_counts_add_up_over_batches_of_items_and_of_queries():
    rng = np.random.default_rng(0)
    distances, relevant = rng.integers(256, size=(6, 500), dtype=np.uint8), rng.random((6, 500)) < 0.3

    def part(*index):
        return curves.radius_counts(distances[index], relevant[index], 255)

    whole = part(slice(None))
    by_items = part(slice(None), slice(200)) + part(slice(None), slice(200, None))
    np.testing.assert_array_equal(by_items.relevant, whole.relevant)
    np.testing.assert_array_equal(whole.total[0], np.bincount(distances[0], minlength=256))
    by_queries = part(slice(2)).pooled() + part(slice(2, None)).pooled()
    assert curves.curve_area(by_queries) == curves.curve_area(whole)


def test_real_distances_rank_as_whole_ones_in_the_same_order_do():
    rng = np.random.default_rng(0)
    distances, relevant = rng.integers(40, size=(5, 30)), rng.random((5, 30)) < 0.4
    real = curves.tie_counts(np.sqrt(distances) - 2, relevant)
    whole = curves.radius_counts(distances, relevant, 40)
    np.testing.assert_allclose(curves.average_precision(real), curves.average_precision(whole))
    np.testing.assert_allclose(curves.precision_at(real, 7), curves.precision_at(whole, 7))


@pytest.mark.filterwarnings("error")
def test_a_query_with_nothing_relevant_is_left_out():
    distances = np.array([[0, 1], [0, 1]])
    counts = curves.radius_counts(distances, np.array([[False, True], [False, False]]), 1)
    assert curves.mean_average_precision(counts) == 0.5
    nothing = curves.radius_counts(distances, np.zeros((2, 2), dtype=bool), 1)
    assert np.isnan(curves.mean_average_precision(nothing))
    assert np.isnan(curves.curve_area(nothing))
