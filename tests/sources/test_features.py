import h5py
import numpy as np
import pytest

from tests.support import clustered, noise_picture, saved
from twindex.errors import InputError
from twindex.sources import open_source

ROWS = np.arange(60).reshape(12, 5)


def hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path


def everything(location):
    source = open_source(location)
    listing = source.scan()
    return listing, source.read(listing.places)[0]


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", ">i2", "i8"])
@pytest.mark.parametrize("form", ["npy", "fortran", "hdf5"])
def test_values_are_read_as_stored(tmp_path, dtype, form):
    if form == "hdf5":
        with h5py.File(path := tmp_path / "X.H5", "w") as file:
            file.create_dataset("group/x", data=ROWS.astype(dtype), compression="gzip", chunks=(5, 2))
    else:
        path = saved(tmp_path / "x.npy", ROWS.astype(dtype, order="F" if form == "fortran" else "C"))
    found, _ = open_source(path).read(np.array([1, 2, 7, 11]))
    np.testing.assert_array_equal(found, ROWS[[1, 2, 7, 11]].astype(np.dtype(dtype).name), strict=True)


def test_several_datasets_are_listed_with_the_way_to_choose(tmp_path):
    path = hdf5(tmp_path / "x.h5", test=ROWS[:2], **{"sets/train": ROWS})
    with pytest.raises(InputError, match=r"sets/train, test.*x\.h5::sets/train"):
        open_source(path).scan()
    assert len(everything(f"{path}::sets/train")[1]) == 12
    with pytest.raises(InputError, match=r"no dataset 'tset'; it holds .*test \(2, 5\)"):
        open_source(f"{path}::tset").scan()


@pytest.mark.parametrize(
    ("ids", "keys"),
    [
        ([7, 10**17 + 1], ["7", str(10**17 + 1)]),
        (["é", "007"], ["é", "007"]),
        ([r"caf\xe9.png", r"C:\xab"], [r"caf\xe9.png", r"C:\xab"]),
        (np.array([b"a\0b", b"c"]), [r"a\x00b", "c"]),
        (np.array([[b"a"], [b"\xff"]]), ["a", r"\xff"]),
    ],
)
def test_ids_become_keys(tmp_path, ids, keys):
    assert everything(hdf5(tmp_path / "x.h5", x=ROWS[:2], ids=ids))[0].keys == keys


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ([3, -1, 0], ["3", "", "0"]),
        ([1, -1, 1], ["1", "-1", "1"]),
        ([2.0, np.nan, 0.5], ["2", "", "0.5"]),
        (["NA", "", "-1"], ["NA", "", "-1"]),
    ],
)
def test_labels_become_text(tmp_path, given, labels):
    assert everything(hdf5(tmp_path / "x.h5", x=ROWS[:3], labels=given))[0].labels == labels


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"x": ROWS[:3], "ids": [1, 2, 1]}, "repeated ids: '1' occurs 2 times"),
        ({"x": ROWS[:3], "ids": [1, 2]}, r"ids has shape \(2,\), but there are 3 rows"),
        ({"x": np.zeros((4, 2, 2))}, r"no 2-D dataset.*x \(4, 2, 2\)"),
    ],
)
def test_a_wrong_hdf5_file_names_the_cause(tmp_path, datasets, cause):
    with pytest.raises(InputError, match=cause):
        open_source(hdf5(tmp_path / "x.h5", **datasets)).scan()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, {}]), "pickled"),
        (np.zeros((1, 65_537), np.uint8), "the limit is 65,536"),
        (np.zeros(5), "reshape"),
        (np.zeros((2, 2), complex), "integers or floats"),
    ],
)
def test_a_wrong_npy_file_names_the_cause(tmp_path, array, cause):
    with pytest.raises(InputError, match=cause):
        open_source(saved(tmp_path / "x.npy", array)).scan()


@pytest.mark.parametrize(("name", "cause"), [("x.npy", "cut short"), ("x.h5", "as HDF5")])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, cause):
    path = hdf5(tmp_path / name, x=ROWS) if name == "x.h5" else saved(tmp_path / name, ROWS)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match=cause):
        open_source(path).scan()


def test_a_file_that_changes_during_a_run_is_not_trusted(tmp_path, settle):
    path = saved(tmp_path / "x.npy", clustered(5))
    settle()
    source = open_source(path)
    np.save(path, clustered(5)[::-1])
    with pytest.raises(InputError, match="changed while it was read"):
        source.read(np.arange(5))


def test_a_folder_of_parts_prefixes_row_numbers_and_keeps_ids(tmp_path):
    np.save(tmp_path / "b.npy", ROWS[:2].astype(np.float32) + 0.5)
    np.save(tmp_path / "empty.npy", ROWS[:0].astype(np.uint8))
    hdf5(tmp_path / "a.h5", x=ROWS[2:4].astype(np.uint8), ids=["p", "q"], labels=["cat", "dog"])
    listing, values = everything(tmp_path)
    assert listing.keys == ["p", "q", "b.npy/0", "b.npy/1"]
    assert listing.labels == ["cat", "dog", "", ""]
    np.testing.assert_array_equal(values, np.vstack([ROWS[2:4], ROWS[:2] + 0.5]))
    np.save(tmp_path / "c.npy", np.zeros((1, 9)))
    with pytest.raises(InputError, match=r"c\.npy has 9"):
        everything(tmp_path)


def test_labels_that_are_not_needed_or_not_single_stop_nothing(tmp_path):
    listing = open_source(hdf5(tmp_path / "hot.h5", x=ROWS, labels=np.eye(12)[:, :3])).scan()
    assert (len(listing.keys), listing.labels) == (12, None)
    assert "only one label" in listing.remarks[0]
    other = open_source(f"{hdf5(tmp_path / 'x.h5', train=ROWS, test=ROWS[:2], labels=range(12))}::test")
    assert other.scan(labelled=False).keys == ["0", "1"]
    with pytest.raises(InputError, match=r"labels has shape \(12,\), but there are 2 rows"):
        other.scan()


def test_parts_that_a_stray_picture_hides_are_reported(tmp_path):
    noise_picture(tmp_path / "plot.png", 0)
    saved(tmp_path / "0.npy", ROWS)
    assert open_source(tmp_path).scan().remarks == []
    saved(tmp_path / "1.npy", ROWS)
    assert "2 feature files are left out" in open_source(tmp_path).scan().remarks[0]


def test_features_in_another_form_get_the_remedy(tmp_path):
    np.savetxt(tmp_path / "x.csv", ROWS, delimiter=",")
    with pytest.raises(InputError, match=r"save them as \.npy"):
        open_source(tmp_path / "x.csv").scan()
    with pytest.raises(InputError, match="not ndarray; save the data to a file"):
        open_source(ROWS)
