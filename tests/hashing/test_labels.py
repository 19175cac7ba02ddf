import numpy as np
import pytest

from twindex import hashing
from twindex.errors import InputError
from twindex.hashing.checks import as_classes

VECTORS = np.random.default_rng(0).normal(size=(60, 5))


@pytest.mark.parametrize(
    "labels",
    [
        [7, 3, -1] * 20,
        np.array([7, 3, -5] * 20, dtype=np.int8),
        [7.0, 3.0, np.nan] * 20,
        ["007", "7", None] * 20,
        np.array(["NA", "-1", ""] * 20),
        np.array([b"a", b"b", b""] * 20),
    ],
)
def test_every_way_to_write_labels_gives_the_same_classes(labels):
    np.testing.assert_array_equal(as_classes(labels, 60), [0, 1, -1] * 20)


@pytest.mark.parametrize("name", hashing.SUPERVISED)
def test_only_labelled_rows_are_learned_from(name):
    notes = hashing.fit(name, VECTORS, 8, ["a", "b", None] * 20).notes
    assert (notes["supervised"], notes["rows"]) == (True, 40)


@pytest.mark.parametrize("labels", [[None] * 60, ["a"] * 60, range(60), [0, 0, 1, 1] + [-1] * 56])
def test_labels_that_teach_nothing_are_ignored_and_the_notes_say_so(labels):
    hasher = hashing.fit("twin", VECTORS, 8, labels)
    assert hasher.notes["supervised"] is False
    np.testing.assert_equal(hasher.arrays(), hashing.fit("twin", VECTORS, 8).arrays())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", hashing.SUPERVISED)
@pytest.mark.parametrize("labels", [[0] * 59 + [1], np.arange(60) // 2, [0, *range(59)]])
@pytest.mark.parametrize("vectors", [VECTORS, np.ones((60, 5))], ids=["distinct", "identical"])
def test_lopsided_classes_give_finite_models(name, labels, vectors):
    assert all(np.isfinite(array).all() for array in hashing.fit(name, vectors, 8, labels).arrays().values())


@pytest.mark.parametrize("labels", [[0, 1], np.zeros((60, 1)), [{}] * 60])
def test_labels_of_the_wrong_shape_or_type_are_refused(labels):
    with pytest.raises(InputError, match="labels must be"):
        hashing.fit("twin", VECTORS, 8, labels)
