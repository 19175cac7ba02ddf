"""`twindex.build` with an array in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import twindex
from tests.support import clustered
from twindex.api import arrays
from twindex.errors import InputError
from twindex.sources import SourceOptions
from twindex.store.backends import open_files

ROWS = clustered(200, width=8)
IDS = [f"{row:03}" for row in range(len(ROWS))]


def copied(array, ids, tmp_path):
    """The keys and rows that workers would get."""
    with arrays.copied_array(array, ids, SourceOptions(), open_files(tmp_path / "rows.twx"), None) as source:
        listing = source.scan()
        return listing.keys, source.read(listing.places)[0]


def test_an_array_is_indexed_and_updated_by_id(tmp_path, build, client, monkeypatch):
    monkeypatch.setattr(arrays, "_PART_ROWS", 64)
    index = tmp_path / "rows.twx"
    assert build(ROWS, index, ids=IDS).added == 200
    assert not build(ROWS, index, ids=IDS).published

    rows, ids = np.vstack([ROWS[:0:-1], ROWS[:1] + 9]), [*IDS[:0:-1], "new"]
    rows[0] = 7
    report = build(rows, index, ids=ids)
    assert (report.added, report.changed, report.removed, report.extracted) == (1, 1, 1, 2)
    assert twindex.open(index).search(rows, k=1, exact=True).keys[:, 0].tolist() == ids
    with pytest.raises(InputError, match="built from an array with ids; pass `ids` again"):
        build(rows, index)
    with pytest.raises(InputError, match="would remove 190 of"):
        build(rows[:10], index, ids=ids[:10])
    assert not [*index.glob("work/*"), *index.glob("leases/*"), *index.rglob("*.npy")]

    assert twindex.compact(index, client=client).items == 200
    assert twindex.info(index)["source"] == "<array with ids>"
    assert not twindex.verify(index).faults


def test_ids_from_a_file_and_labels_on_local_workers(tmp_path):
    (tmp_path / "ids.txt").write_text("\n".join(IDS))
    (tmp_path / "labels.csv").write_text("id,label\n007,spy\n")
    files = {"ids": tmp_path / "ids.txt", "labels": tmp_path / "labels.csv"}
    twindex.build(ROWS.tolist(), tmp_path / "rows.twx", workers=1, hasher="lsh", **files)
    assert twindex.open(tmp_path / "rows.twx").search(ROWS[:1], k=1, label="spy").keys.tolist() == [["007"]]


def test_a_dry_run_leaves_nothing(tmp_path, build):
    assert build(ROWS, tmp_path / "rows.twx", dry_run=True).added == 200
    assert not list(tmp_path.iterdir())


def test_the_copy_for_an_index_in_s3_is_there(s3):
    files = open_files(f"{s3()}/rows.twx")
    with arrays.copied_array(ROWS, IDS, SourceOptions(), files, None) as source:
        listing = source.scan()
        assert listing.keys == IDS and np.array_equal(source.read(listing.places)[0], ROWS)
    assert not files.names()


def test_a_killed_drivers_copy_is_deleted(tmp_path):
    left = tmp_path / "rows.twx/work/20270101T000000-dead/array/000000.npy"
    left.parent.mkdir(parents=True)
    left.touch()
    copied(ROWS, None, tmp_path)
    assert not left.exists()


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, pd.DataFrame, list, lambda rows: pd.Series(list(rows), range(200, 0, -1))]
)
def test_array_likes(tmp_path, convert):
    assert arrays.is_array(convert(ROWS))
    keys, rows = copied(convert(ROWS), None, tmp_path)
    assert keys == list(map(str, range(200))) and np.array_equal(rows, ROWS)


def test_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(ROWS, requires_grad=True).bfloat16()
    for ids in (torch.arange(5, 205), list(torch.arange(5, 205))):
        keys, rows = copied(tensor, ids, tmp_path)
        assert keys == list(map(str, range(5, 205))) and np.array_equal(rows, tensor.detach().float().numpy())


@pytest.mark.parametrize(
    "ids",
    [
        ["7", "8"],
        range(7, 9),
        np.array([[7.0], [8.0]]),
        np.array([b"7", b"8"]),
        pd.Series([7, 8], [1, 0]),
        pd.Index([7, 8]),
        pa.chunked_array([[7], [8]]),
        {7: "a", 8: "b"}.keys(),
    ],
)
def test_ids_of_any_kind(tmp_path, ids):
    assert copied(ROWS[:2], ids, tmp_path)[0] == ["7", "8"]


@pytest.mark.parametrize(
    ("array", "ids", "cause"),
    [
        (ROWS, IDS[1:], "there are 199 ids, but the array has 200 rows"),
        (ROWS[:2], ["a", None], "the id of row 1 is None"),
        (ROWS[:2], pd.array([1, None], "Int64"), "the id of row 1 is <NA>"),
        (ROWS[:2], {"a", "b"}, "in the order of the rows, not set"),
        (ROWS[0], None, r"shape \(8,\); reshape it"),
        (ROWS[:0], None, "nothing to index"),
        ([[1, 2], [3]], None, "rows differ in length"),
        (np.array([["a"]]), None, "features must be integers or floats"),
        (scipy.sparse.coo_matrix(ROWS), None, "coo_matrix cannot be read as numbers"),
        (scipy.sparse.csr_matrix(ROWS), None, "csr_matrix cannot be read as numbers"),
    ],
)
def test_what_does_not_fit_is_refused_and_leaves_nothing(tmp_path, array, ids, cause):
    with pytest.raises(InputError, match=cause):
        twindex.build(array, tmp_path / "rows.twx", ids=ids)
    assert not list(tmp_path.iterdir())


def test_a_list_of_ids_goes_only_with_an_array(tmp_path):
    with pytest.raises(InputError, match="only with an array"):
        twindex.build(tmp_path, tmp_path / "rows.twx", ids=IDS)
