"""Rows that a feature file lacks are never taken for zeros."""

import itertools
import os
import shutil
import subprocess

import h5py
import numpy as np
import pytest

import twindex
from tests.support import clustered, saved
from twindex.errors import InputError
from twindex.sources import open_source
from twindex.stages.report import UnreadableError

ROWS = clustered(400, 16)


def lacking(location, expected=ROWS):
    """The rows that are reported. All others must be listed, with their true values."""
    source = open_source(location)
    listing = source.scan()
    values, failed = source.read(listing.places)
    good = [at for at in range(len(values)) if at not in failed]
    rows = [int(listing.keys[at]) for at in good]
    np.testing.assert_array_equal(values[good], expected[rows])
    assert not values[list(failed)].any()
    reported = sorted([int(key) for key, _ in listing.unreadable] + [int(listing.keys[at]) for at in failed])
    assert sorted(rows + reported) == list(range(len(expected)))
    return reported


def written(path, *runs, values=ROWS, **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", values.shape, values.dtype, **options)
        for start, stop in runs:
            dataset[start:stop] = values[start:stop]
    return path


def virtual(path, *mappings, shape=ROWS.shape, dtype="f4"):
    layout = h5py.VirtualLayout(shape, dtype)
    for target, source in mappings:
        layout[target] = source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


def part(path, values, **options):
    written(path, (0, len(values)), values=values, **options)
    return h5py.VirtualSource(path.name, "x", shape=values.shape)


def halves(folder):
    first, second = part(folder / "a.dat", ROWS[:200]), part(folder / "b.dat", ROWS[200:])
    return virtual(folder / "all.h5", (np.s_[:200], first), (np.s_[200:], second))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fillvalue": np.nan},
        {"fillvalue": 7},
        {"chunks": (64, 16)},
        {"chunks": (64, 5), "compression": "gzip"},
        {"chunks": (1, 16), "fillvalue": np.nan},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "runs", [[], [(0, 40)], [(0, 395)], [(90, 400)], [(0, 100), (300, 400)], [(0, 400)]], ids=str
)
def test_unwritten_rows_are_reported(tmp_path, options, runs):
    expected = sorted(set(range(400)).difference(*(range(*run) for run in runs)))
    assert lacking(written(tmp_path / "x.h5", *runs, **options)) == expected


def test_a_row_that_lacks_one_of_its_chunks_is_reported(tmp_path):
    with h5py.File(path := written(tmp_path / "x.h5", (0, 300), chunks=(100, 8)), "a") as file:
        file["x"][300:, :8] = ROWS[300:, :8]
    assert lacking(path) == list(range(300, 400))


def test_zeros_that_were_written_stay(tmp_path):
    few, many = ROWS.copy(), ROWS.copy()
    few[[0, 31, *range(60, 80), 399]] = 0
    many[100:] = 0
    assert lacking(written(tmp_path / "few.h5", (0, 400), values=few), few) == []
    assert lacking(written(tmp_path / "chunks.h5", (0, 400), values=many, chunks=(64, 16)), many) == []
    assert lacking(written(tmp_path / "nan.h5", (0, 400), values=many, fillvalue=np.nan), many) == []
    assert lacking(saved(tmp_path / "x.npy", many), many) == []


@pytest.mark.parametrize("form", ["C", "F", "hdf5"])
def test_holes_in_a_sparse_file_are_unwritten_rows(tmp_path, form):
    values = np.ones((60_000, 2) if form == "F" else (4000, 512))
    if form == "hdf5":  # too few rows to be suspected for their values
        runs = (0, 1001), (1200, len(values))
        path = written(tmp_path / "x.h5", *runs, values=values)
    else:
        runs, path = ((0, 1001), (len(values) - 500, len(values))), tmp_path / "x.npy"
        mapped = np.lib.format.open_memmap(path, "w+", "f8", values.shape, fortran_order=form == "F")
        if form == "C":
            mapped[:1001] = mapped[-500:] = 1
            mapped.flush()
        else:  # a memory map may allocate megabytes at a time, which is more than these columns hold
            with path.open("r+b") as file:
                for column, (start, stop) in itertools.product((0, 1), runs):
                    file.seek(mapped.offset + 8 * (column * len(values) + start))
                    file.write(values[start:stop, column].tobytes())
    with path.open("rb") as file:
        if os.lseek(file.fileno(), 0, os.SEEK_HOLE) == path.stat().st_size:
            pytest.skip("this file system has no sparse files")
    listing = open_source(path).scan()
    assert [key for key, _ in listing.unreadable] == list(map(str, range(runs[0][1], runs[1][0])))


def one_hot(rows, width):
    """Four rows in ten have no class, and nor have the last three."""
    rng, values = np.random.default_rng(0), np.zeros((rows, width), "f4")
    values[np.arange(rows), rng.integers(0, width, rows)] = rng.random(rows) < 0.6
    values[-4, 0], values[-3:] = 1, 0
    return values


def sparse_copy(path):
    """The file with a hole for every block of zeros, as `cp --sparse=always` or ZFS would store it."""
    data = path.read_bytes()
    with path.open("wb") as file:
        file.truncate(len(data))
        for start in range(0, len(data), 4096):
            if any(block := data[start : start + 4096]):
                file.seek(start)
                file.write(block)
    return path


@pytest.mark.parametrize("options", [{}, {"chunks": (64, 12), "compression": "gzip"}], ids=str)
def test_sparse_features_may_end_in_zero_rows(tmp_path, options):
    values = one_hot(400, 12)
    assert lacking(written(tmp_path / "x.h5", (0, 400), values=values, **options), values) == []
    values[299, 0] = 1
    begun = written(tmp_path / "begun.h5", (0, 300), values=values, **options)
    assert lacking(begun, values) == list(range(300, 400))


@pytest.mark.parametrize("form", ["npy", "hdf5", "external"])
def test_a_sparse_copy_of_sparse_features_keeps_its_zero_rows(tmp_path, form):
    def copied(values):
        if form == "npy":
            return sparse_copy(saved(tmp_path / "x.npy", values))
        if form == "hdf5":
            return sparse_copy(written(tmp_path / "x.h5", (0, 400), values=values))
        values.tofile(raw := tmp_path / "x.raw")
        return written(tmp_path / "x.h5", values=values, external=str(sparse_copy(raw)))

    values = one_hot(400, 3000)
    path = copied(values)
    assert lacking(path, values) == []
    if path.stat().st_blocks * 512 < path.stat().st_size:  # the file system has holes
        values[299, 0], values[300:] = 1, 0
        assert lacking(copied(values), values) == list(range(300, 400))


def test_blank_rows_among_dense_features_excuse_no_unwritten_ones(tmp_path):
    values = ROWS.copy()
    values[5:390:3] = 0
    assert lacking(written(tmp_path / "x.h5", (0, 395), values=values), values) == list(range(395, 400))


def test_a_damaged_chunk_costs_only_its_rows(tmp_path):
    path = written(tmp_path / "x.h5", (0, 400), chunks=(50, 16), compression="gzip")
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((100, 0), b"not gzip")
    assert lacking(path) == list(range(100, 150))
    whole = virtual(tmp_path / "v.h5", (np.s_[:], h5py.VirtualSource("x.h5", "x", shape=ROWS.shape)))
    assert lacking(whole) == list(range(100, 150))


@pytest.mark.parametrize(
    ("harm", "first"),
    [
        (lambda path: None, 400),
        (lambda path: path.unlink(), 200),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), 200),
        (lambda path: h5py.File(path, "w").close(), 200),
        (lambda path: part(path, ROWS[200:, :8]), 200),
        (lambda path: part(path, ROWS[200:].astype("S3")), 200),
        (lambda path: part(path, ROWS[200:350]), 350),
        (lambda path: written(path, (0, 30), values=ROWS[200:]), 230),
        (lambda path: written(path, (0, 30), values=ROWS[200:], chunks=(16, 16)), 230),
    ],
)
def test_a_virtual_dataset_lacks_what_its_sources_lack(tmp_path, harm, first):
    path = halves(tmp_path)
    outer = virtual(
        tmp_path / "outer.h5",
        (np.s_[:], h5py.VirtualSource("all.h5", "x", ROWS.shape)[100:]),
        shape=(300, 16),
    )
    harm(tmp_path / "b.dat")
    assert lacking(path) == list(range(first, 400))
    assert lacking(outer, ROWS[100:]) == list(range(first - 100, 300))


@pytest.mark.parametrize(
    ("kept", "lost"),
    [
        (np.s_[::2], np.s_[1::2]),
        (np.s_[:, :5], np.s_[:, 5:]),
        (np.s_[[0, 1, 5, *range(9, 400)], :], np.s_[[2, 3, 4, 6, 7, 8], :]),
        (np.s_[1:], np.s_[0]),
    ],
)
def test_mappings_of_any_pattern(tmp_path, kept, lost):
    first, second = (
        (kept, part(tmp_path / "a.dat", ROWS[kept])),
        (lost, part(tmp_path / "b%.dat", ROWS[lost])),
    )
    second[1].path = "b%%.dat"
    path = virtual(tmp_path / "x.h5", first, second)
    assert lacking(path) == []
    expected = np.unique(np.indices(ROWS.shape)[0][lost]).tolist()
    assert lacking(virtual(tmp_path / "unmapped.h5", first)) == expected
    (tmp_path / "b%.dat").unlink()
    assert lacking(path) == expected


@pytest.mark.parametrize(
    ("shape", "taken"),
    [
        ((6400,), np.s_[:]),
        ((400, 4, 4), np.s_[:]),
        ((8, 50, 16), np.s_[:]),
        ((3, 400, 16), np.s_[1]),
        ((900, 40), np.s_[7:807:2, 3:35:2]),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_a_virtual_dataset_reads_as_hdf5_reads_it(tmp_path, shape, taken, dtype):
    source = part(tmp_path / "a.dat", np.random.default_rng(0).normal(0, 100, shape))
    path = virtual(tmp_path / "x.h5", (np.s_[:], source[taken]), dtype=dtype)
    with h5py.File(path) as file:
        expected = file["x"][:]
    places = np.array([399, 57, 57, 58, 130])
    np.testing.assert_array_equal(open_source(path).read(places)[0], expected[places], strict=True)
    assert lacking(path, expected) == []


def test_a_virtual_dataset_that_grows(tmp_path):
    layout = h5py.VirtualLayout((20, 16), "f4", maxshape=(None, 16))
    for turn in (0, 1):
        part(tmp_path / f"{turn}.dat", ROWS[turn::2], maxshape=(None, 16))
        source = h5py.VirtualSource(f"{turn}.dat", "x", (10, 16), maxshape=(None, 16))
        layout[turn : h5py.h5s.UNLIMITED : 2] = source[: h5py.h5s.UNLIMITED]
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert lacking(path) == []
    part(tmp_path / "0.dat", ROWS[:390:2])
    assert lacking(path) == [390, 392, 394, 396, 398]
    (tmp_path / "1.dat").unlink()  # now its length is unknown, and rows would seem to have been removed
    with pytest.raises(InputError, match=r"1\.dat, which is missing"):
        open_source(path).scan()


def test_a_numbered_series_of_sources(tmp_path):
    for block in range(4):
        part(tmp_path / f"{block}.dat", ROWS[100 * block :][:100])
    space = h5py.h5s.create_simple((300, 16), (h5py.h5s.UNLIMITED, 16))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (100, 1), (100, 16))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"%b.dat", b"x", h5py.h5s.create_simple((100, 16)))
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_FLOAT, space, properties).close()
    assert lacking(path) == []
    (tmp_path / "1.dat").unlink()
    assert lacking(path) == list(range(100, 200))


def test_a_virtual_dataset_that_is_its_own_source(tmp_path):
    path = virtual(tmp_path / "x.h5", (np.s_[:], h5py.VirtualSource(".", "x", ROWS.shape)))
    assert lacking(path) == list(range(400))
    assert "form a loop" in open_source(path).scan().unreadable[0].reason


def test_external_storage_that_is_short_or_missing(tmp_path):
    data = ROWS.tobytes()
    (tmp_path / "a.raw").write_bytes(b"head" + data[:1000])
    (tmp_path / "b.raw").write_bytes(data[1000:])
    path = written(tmp_path / "x.h5", external=[("a.raw", 4, 1000), ("b.raw", 0, h5py.h5f.UNLIMITED)])
    assert lacking(path) == []
    (tmp_path / "b.raw").write_bytes(data[1000:-65])
    assert lacking(path) == [398, 399]
    (tmp_path / "a.raw").unlink()
    assert lacking(path) == [*range(16), 398, 399]


@pytest.mark.parametrize("dtype", ["i8", "S5", h5py.string_dtype()])
@pytest.mark.parametrize(("chunks", "count"), [(None, 0), (None, 300), ((100,), 300)])
def test_unwritten_ids_are_refused(tmp_path, dtype, chunks, count):
    with h5py.File(path := written(tmp_path / "x.h5", (0, 400)), "a") as file:
        ids = file.create_dataset("ids", (400,), dtype, chunks=chunks)
        if count:
            ids[:count] = np.arange(count).astype("i8" if dtype == "i8" else "S5")
    with pytest.raises(InputError, match=rf"row {count} of .*x\.h5::ids .*never written"):
        open_source(path).scan()


def test_unwritten_labels_are_not_class_0(tmp_path):
    for fill, expected in ((0, list(range(300, 400))), (-1, [])):
        with h5py.File(path := written(tmp_path / "x.h5", (0, 400)), "a") as file:
            file.create_dataset("labels", (400,), "i4", chunks=(100,), fillvalue=fill)[:300] = 0
        assert lacking(path) == expected
        assert open_source(path).scan().labels == ["0"] * 300 + [""] * (100 - len(expected))


@pytest.mark.parametrize("options", [{}, {"chunks": (1000, 16)}], ids=str)
def test_a_huge_table_without_data_is_refused_without_listing_it(tmp_path, options):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (900_000_000, 16), "f4", **options)
    with pytest.raises(InputError, match="declares 900,000,000 rows but holds only 0"):
        open_source(path).scan()


@pytest.mark.parametrize("fault", ["missing source", "unfinished", "damaged"])
def test_an_update_keeps_the_rows_that_cannot_be_read(build, tmp_path, fault):
    path = halves(tmp_path) if fault == "missing source" else written(tmp_path / "all.h5", (0, 400))
    build(path, index := tmp_path / "x.twx")
    if fault == "missing source":
        (tmp_path / "b.dat").unlink()
    elif fault == "unfinished":
        shutil.copy(written(tmp_path / "begun.h5", (0, 200)), path)
    else:
        with h5py.File(written(path, (0, 400), chunks=(200, 16), compression="gzip"), "a") as file:
            file["x"].id.write_direct_chunk((200, 0), b"not gzip")
    lost = set(map(str, range(200, 400)))
    for target, items in ((index, 400), (index, 400), (tmp_path / "first.twx", 200)):
        with pytest.raises(UnreadableError, match="200 of 400 items could not be read") as raised:
            build(path, target)
        assert (raised.value.report.items, {key for key, _ in raised.value.report.skipped}) == (items, lost)
    assert twindex.open(index).search(ROWS, k=1, exact=True).distances.max() == 0
    hits = twindex.open(index).search(path, k=1)
    assert (hits.queries, {key for key, _ in hits.skipped}) == (list(map(str, range(200))), lost)


@pytest.mark.parametrize(
    ("name", "lost"), [("x.npy", np.s_[390:]), ("x.npy", np.s_[1::50]), ("x.h5", np.s_[100:103])]
)
def test_an_update_does_not_replace_features_with_zeros_that_leave_no_trace(build, tmp_path, name, lost):
    def save(values):
        path = tmp_path / name
        return saved(path, values) if name == "x.npy" else written(path, (0, 400), values=values)

    before = ROWS.copy()
    before[[7, 9]] = 0
    build(save(before), index := tmp_path / "x.twx")
    after = before.copy()
    after[lost], after[0] = 0, 5
    report = build(path := save(after), index)
    assert (report.changed, {int(key) for key, _ in report.skipped}) == (1, set(range(400)[lost]))
    assert "--allow-zeros" in report.skipped[0].reason
    assert twindex.open(index).search(ROWS[lost], k=1, exact=True).distances.max() == 0
    report = build(path, index, allow_zeros=True)
    assert (report.changed, report.skipped) == (len(ROWS[lost]), [])


def test_one_row_that_is_set_to_zero_is_an_edit(build, tmp_path):
    build(saved(tmp_path / "x.npy", ROWS), index := tmp_path / "x.twx")
    report = build(saved(tmp_path / "x.npy", ROWS * (np.arange(400) != 5)[:, None]), index)
    assert (report.changed, report.skipped) == (1, [])


@pytest.mark.parametrize("fill", [np.nan, -1])
def test_even_one_row_of_a_chosen_fill_value_is_unwritten(tmp_path, fill):
    assert lacking(written(tmp_path / "x.h5", (0, 17), (18, 400), fillvalue=fill)) == [17]
    whole = h5py.VirtualSource("x.h5", "x", shape=ROWS.shape)
    assert lacking(virtual(tmp_path / "all.h5", (np.s_[:], whole))) == [17]


@pytest.mark.parametrize("allow_zeros", [False, True])
@pytest.mark.parametrize("options", [{}, {"chunks": (50, 16)}], ids=str)
def test_allowing_zeros_neither_excuses_another_fill_value_nor_is_advised(tmp_path, options, allow_zeros):
    path = halves(tmp_path)
    written(tmp_path / "b.dat", (0, 50), values=ROWS[200:], fillvalue=-1, **options)
    source = open_source(path)
    listing = source.scan(allow_zeros=allow_zeros)
    reasons = [reason for _, reason in listing.unreadable] + list(source.read(listing.places)[1].values())
    assert len(reasons) == 150
    assert all("fill value, -1.0" in reason and "--allow-zeros" not in reason for reason in reasons)


def test_an_index_that_allows_zeros_takes_them_as_queries(build, tmp_path):
    build(path := written(tmp_path / "x.h5", (0, 350)), index := tmp_path / "x.twx", allow_zeros=True)
    hits = twindex.open(index).search(path, k=1, exact=True)
    assert (len(hits.queries), hits.skipped, hits.distances.max()) == (400, [], 0)


@pytest.mark.parametrize("options", [{}, {"chunks": (64, 16)}], ids=str)
def test_allowing_zeros_excuses_padding_but_no_missing_file(tmp_path, options):
    def reported(path, allow_zeros):
        return [reason for _, reason in open_source(path).scan(allow_zeros=allow_zeros).unreadable]

    path = halves(tmp_path)
    written(tmp_path / "b.dat", (0, 30), values=ROWS[200:], **options)
    assert ["--allow-zeros" in reason for reason in reported(path, False)] == [True] * 170
    assert reported(path, True) == []
    (tmp_path / "b.dat").unlink()
    assert len(reported(path, True)) == 200


def test_an_update_sees_writes_through_a_memory_map_that_stays_open(build, tmp_path):
    if subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("tmpfs keeps no times for mapped writes")
    mapped = np.lib.format.open_memmap(path := tmp_path / "x.npy", "w+", "f4", ROWS.shape)
    mapped[:] = ROWS
    build(path, index := tmp_path / "x.twx")
    for rows in (10, 5):  # each state of the file must be flushed anew
        mapped[:rows] += 1
        assert build(path, index).changed == rows


def test_an_update_sees_a_change_behind_a_virtual_dataset(build, tmp_path):
    build(path := halves(tmp_path), tmp_path / "x.twx")
    assert not build(path, tmp_path / "x.twx").published
    part(tmp_path / "b.dat", ROWS[200:] + 1)
    assert build(path, tmp_path / "x.twx").changed == 200
