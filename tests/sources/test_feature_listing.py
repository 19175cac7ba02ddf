"""Listing feature files in parts, and reading one state of them from many processes."""

import errno
import fcntl
import pickle
import subprocess
import sys
from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.sources.test_features import hdf5
from tests.sources.test_unwritten_rows import ROWS, halves, lacking, part, written
from tests.support import saved
from twindex.errors import InputError
from twindex.s3 import connect
from twindex.sources import open_source
from twindex.sources.listing import UNKNOWN_STAMP, ListingOptions, stamp_digest


def in_parts(source):
    listings, visited, cursors = [], [], source.first_cursors()
    while cursors:
        wave = [pickle.loads(pickle.dumps(source)).list_part(cursor, ListingOptions()) for cursor in cursors]
        listings, visited = listings + wave, visited + cursors
        cursors = source.next_cursors([cursor for listing in wave for cursor in listing.further], visited)
    return sorted(listings, key=lambda listing: listing.order)


def stamp_sum(source):
    return sum(stamp_digest(*entry) for entry in source.file_stamps()) % 2**64


@pytest.mark.parametrize("size", [7, 100])
def test_parts_add_up_to_the_whole_listing(tmp_path, size):
    halves(tmp_path)
    written(tmp_path / "begun.h5", (0, 30), (100, 130), chunks=(10, 16))
    hdf5(tmp_path / "signed.h5", x=ROWS[:20], ids=range(20), labels=[-1] * 19 + [1])
    hdf5(tmp_path / "unsigned.h5", x=ROWS[:20], labels=[-1, 1] * 9 + [1, 2])
    saved(tmp_path / "empty.npy", ROWS[:0])
    source = open_source(tmp_path)
    whole, parts = source.scan(), in_parts(replace(source, rows_per_listing=size))
    assert max(len(some.keys) + len(some.unreadable) for some in parts) == size
    for name in ("keys", "places", "stamps", "unreadable"):
        assert [value for some in parts for value in getattr(some, name)] == list(getattr(whole, name))
    assert [label for some in parts for label in some.labels or [""] * len(some.keys)] == whole.labels
    assert whole.labels[-40:] == ["-1"] * 19 + ["1"] + ["", "1"] * 9 + ["1", "2"]
    assert sum(some.stamp_sum for some in parts) % 2**64 == stamp_sum(open_source(tmp_path))
    packed = source.pack_places(whole.places)
    assert packed == sorted(packed)
    np.testing.assert_array_equal(source.unpack_places(packed), whole.places, strict=True)


def test_stamps_cover_the_files_behind_a_virtual_dataset(tmp_path):
    path = halves(tmp_path)
    before = open_source(path).scan()
    assert (before.stamps_trusted, before.stamp_sum) == (True, stamp_sum(open_source(path)))
    part(tmp_path / "b.dat", ROWS[:200])
    assert stamp_sum(open_source(path)) != before.stamp_sum
    (tmp_path / "b.dat").unlink()
    assert dict(open_source(path).file_stamps())[str(tmp_path / "b.dat")] == UNKNOWN_STAMP
    assert not open_source(path).scan().stamps_trusted


def test_a_worker_opens_only_the_file_that_it_reads(tmp_path):
    paths = [saved(tmp_path / f"{number}.npy", ROWS[number:][:1]) for number in range(3)]
    sent = pickle.dumps(open_source(tmp_path))
    places = open_source(tmp_path).scan().places
    paths[0].unlink()
    np.testing.assert_array_equal(pickle.loads(sent).read(places[1:])[0], ROWS[1:3])


@pytest.mark.parametrize("changed", ["x.h5", "b.dat"])
def test_a_file_that_was_just_written_is_watched_for_changes_too(tmp_path, changed):
    path = halves(tmp_path) if changed == "b.dat" else written(tmp_path / "x.h5", (0, 400))
    source = open_source(path)
    source = replace(source, parts=(source.parts[0]._replace(stamp=UNKNOWN_STAMP),))
    worker = pickle.loads(pickle.dumps(source))
    with h5py.File(tmp_path / changed, "a") as file:
        file["x"][-1] = 1
    with pytest.raises(InputError, match=f"{changed} changed while it was read"):
        worker.read(np.arange(400))


def test_a_file_that_is_rewritten_all_the_time_is_never_mixed(tmp_path):
    script = (
        "import itertools, os, time, numpy\n"
        "for generation in itertools.count(1):\n"
        "    numpy.save('next.npy', numpy.full((8, 2), generation))\n"
        "    os.replace('next.npy', 'x.npy')\n"
        "    if generation == 1: print(flush=True)\n"
        "    time.sleep(0.002)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            source = open_source(tmp_path / "x.npy")
            generations = {int(source.read(np.array([row % 8]))[0][0, 0]) for row in range(2000)}
        except InputError as error:
            assert "changed while it was read" in str(error)
        else:  # the writer was held up
            assert len(generations) == 1
        finally:
            writer.kill()


def test_a_linked_table_has_the_ids_and_labels_beside_the_link(tmp_path):
    hdf5(tmp_path / "far.dat", **{"g/t": ROWS[:2], "g/ids": ["far0", "far1"], "g/labels": ["p", "q"]})
    link = h5py.ExternalLink("far.dat", "/g/t")
    near = hdf5(tmp_path / "near.h5", x=link, ids=["a", "b"], labels=["cat", "dog"])
    for location in (near, f"{near}::x"):
        listing = open_source(location).scan()
        assert (listing.keys, listing.labels) == (["a", "b"], ["cat", "dog"])
    assert open_source(hdf5(tmp_path / "bare.h5", x=link)).scan().keys == ["far0", "far1"]
    group = hdf5(tmp_path / "group.h5", far=h5py.ExternalLink("far.dat", "/g"), x=h5py.SoftLink("/far/t"))
    assert open_source(f"{group}::far/t").scan().keys == ["far0", "far1"]
    np.testing.assert_array_equal(open_source(f"{group}::x").read(np.arange(2))[0], ROWS[:2])


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"x": h5py.ExternalLink("gone.h5", "x")}, r"refers to gone\.h5, which is missing"),
        ({"x": h5py.ExternalLink("x.h5", "x")}, "form a loop"),
        ({"x": ROWS, "ids": h5py.ExternalLink("gone.h5", "ids")}, r"::ids: .*gone\.h5, which is missing"),
        ({"x": ROWS, "ids": h5py.SoftLink("/names")}, "::ids: .*::names, which is missing"),
    ],
)
def test_a_broken_link_is_named(tmp_path, datasets, cause):
    with pytest.raises(InputError, match=cause):
        open_source(hdf5(tmp_path / "x.h5", **datasets)).scan()


@pytest.mark.usefixtures("no_garbage_collection")
def test_references_are_followed_in_s3(s3, tmp_path):
    root = s3()
    halves(tmp_path)
    hdf5(tmp_path / "link.h5", x=h5py.ExternalLink("../set/all.h5", "x"))
    for path in tmp_path.iterdir():
        connect(root).put(f"set/{path.name}", path.read_bytes())
    assert lacking(f"{root}/set/all.h5") == lacking(f"{root}/set/link.h5") == []
    connect(root).delete("set/b.dat")
    assert lacking(f"{root}/set/link.h5") == list(range(200, 400))


@pytest.mark.parametrize("plugin", [hdf5plugin.Blosc, hdf5plugin.Zstd])
def test_plug_in_compression_is_read_by_a_process_that_never_imported_it(tmp_path, plugin):
    values = np.arange(6400).reshape(400, 16)
    source = open_source(written(tmp_path / "x.h5", (0, 400), values=values, **plugin()))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read([399])[0].sum())"
    result = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(source), capture_output=True)
    assert result.stdout.strip() == str(values[399].sum()).encode(), result.stderr


def test_an_unknown_filter_is_named(tmp_path):
    path = written(tmp_path / "x.h5", compression=40_000, allow_unknown_filter=True)
    with pytest.raises(InputError, match="filter 40000, which is not installed"):
        open_source(path).scan()


def test_a_writers_lock_is_respected_but_locks_are_not_needed(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    path = written(tmp_path / "x.h5", (0, 400))
    with h5py.File(path, "a", locking=True), pytest.raises(InputError, match="is open for writing"):
        open_source(path).scan()
    with path.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)  # so HDF5 would fail if it asked for a lock itself
        monkeypatch.setattr(fcntl, "flock", no_locks)
        assert lacking(path) == []


def test_the_hint_for_an_ann_benchmarks_file_names_train(tmp_path):
    path = hdf5(tmp_path / "x.h5", train=ROWS[:9], test=ROWS, neighbors=ROWS, distances=ROWS)
    with pytest.raises(InputError, match=r"as in .*x\.h5::train$"):
        open_source(path).scan()


@pytest.mark.parametrize("sizes", [[2_000_000_000], [600_000_000, 600_000_000]])
def test_too_many_items_are_refused_before_any_is_listed(tmp_path, sizes):
    for number, rows in enumerate(sizes):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("x", (rows, 4), "f4")
    with pytest.raises(InputError, match=f"{sum(sizes):,} rows.*the limit is 1,000,000,000 items"):
        open_source(tmp_path).first_cursors()
