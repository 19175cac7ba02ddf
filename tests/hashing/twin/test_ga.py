import numpy as np
import pytest

from twindex.hashing.twin.ga import crossover, mutate, roulette


def test_order_1_crossover_by_hand():
    kept, other = np.arange(9), np.array([8, 2, 6, 7, 1, 5, 4, 0, 3])
    assert crossover(kept, other, 3, 7).tolist() == [2, 7, 1, 3, 4, 5, 6, 0, 8]


def test_children_are_permutations_so_the_code_keeps_its_length():
    rng = np.random.default_rng(0)
    for start in range(8):
        for stop in range(start, 8):
            child = mutate(crossover(rng.permutation(7), rng.permutation(7), start, stop), 0.5, rng)
            assert sorted(child) == list(range(7))


def test_mutation_moves_genes_at_its_rate():
    genes = np.arange(100_000)
    assert (mutate(genes, 0.05, np.random.default_rng(0)) != genes).mean() == pytest.approx(0.05, abs=0.004)


def test_the_wheel_favours_the_fit():
    rng = np.random.default_rng(0)
    draws = np.concatenate([roulette(np.array([0.91, 0.9, 0.93]), rng) for _ in range(2000)])
    np.testing.assert_allclose(np.bincount(draws) / 4000, [0.25, 0, 0.75], atol=0.03)
