"""A small update measures recall without scanning the collection again."""

import h5py
import numpy as np
import pytest

import twindex
from tests.support import clustered
from twindex.search import recall
from twindex.store.backends import open_files
from twindex.store.versions import resolve

ROWS = clustered(6000)


@pytest.fixture
def update(build, tmp_path):
    """Indexes those of the rows, each under its number, and gives the manifest."""

    def run(numbers):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file["x"], file["ids"] = ROWS[numbers], numbers
        assert build(tmp_path / "x.h5", tmp_path / "x.twx").published
        return resolve(open_files(tmp_path / "x.twx"))

    return run


def test_a_small_update_keeps_the_neighbours_and_gets_the_recall_of_a_scan(update, tmp_path):
    first = update(np.arange(5000))
    second = update(np.arange(40, 5050))
    assert second.neighbours == first.neighbours

    files = open_files(tmp_path / "x.twx")
    queries, stored = recall.load_neighbours(files, second, second.neighbours)
    assert 980 <= len(queries.rows) < 1000  # those that were deleted have gone
    scans = [recall.nearest_in_span(files, second, queries, number, slice(None)) for number in range(2)]
    true = recall.merge_neighbours(scans)
    np.testing.assert_array_equal(recall.merge_neighbours([stored, scans[1]]).rows[:, :10], true.rows[:, :10])
    assert (true.rows[:, :10] >= 16_384).any()  # some neighbours are new
    assert second.recall == recall.tune_and_measure(files, second, queries, true, 0, 10)[1]


def test_changes_add_up_until_the_collection_is_scanned_again(update, tmp_path):
    versions = [update(np.arange(count)) for count in (5000, 5060, 5120, 5130)]
    assert [each.neighbours.items for each in versions] == [5000, 5000, 5120, 5120]
    assert twindex.verify(tmp_path / "x.twx").faults == []
