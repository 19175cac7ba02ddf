"""The headline figures of docs/papers.md, on one split of the real data each."""

import pytest

from benchmarks.papers.datasets import DataSets, paper_split
from benchmarks.papers.scoring import curve_scores, hamming_distances, same_class, true_neighbours
from twindex.evaluation import curves
from twindex.settings.twin import TwinSettings


@pytest.fixture(scope="module")
def sets(data, tmp_path_factory):
    return DataSets(data, tmp_path_factory.mktemp("features"))


@pytest.mark.parametrize(("bits", "floor"), [(16, 0.49), (30, 0.68), (50, 0.79)])
def test_the_twin_hasher_on_mnist_under_the_papers_protocol(sets, bits, floor):
    split = paper_split(sets.mnist[0], run=0)
    relevant = true_neighbours(split)

    def area(method):
        return curve_scores(hamming_distances(method, split, bits, seed=0)[0], relevant, bits)["area"]

    twin, lsh = area("twin"), area("lsh")
    assert twin >= floor
    assert area(TwinSettings(train_weights=False)) >= lsh + 0.10
    if bits == 30:
        assert area("sh") < area("itq") < min(bre := area("bre"), mlh := area("mlh"))
        assert twin >= max(bre, mlh) + 0.10


@pytest.mark.parametrize(("name", "floor"), [("twin", 0.90), ("bre", 0.61), ("mlh", 0.65)])
def test_supervised_mnist(sets, name, floor):
    split = sets.labelled_mnist_split(run=0)
    distances, _ = hamming_distances(name, split, 32, seed=0, supervised=True)
    assert curves.mean_average_precision(curves.radius_counts(distances, same_class(split), 32)) >= floor
