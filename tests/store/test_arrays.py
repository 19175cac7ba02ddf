"""The store packs and unpacks shards itself, so zarr is the reference for both."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from twindex.errors import DamageError, StoreError
from twindex.store.backends import open_files
from twindex.store.pages import Pages
from twindex.store.reading import Reader, read_group
from twindex.store.records import TEXT, StoredArray
from twindex.store.writing import seal_group, write_group, write_shard


def write(files, values, shard_rows, dtype=None, name="values"):
    array = StoredArray.plan(f"group/{name}", values.shape, dtype or values.dtype.name, shard_rows)
    for shard in range(array.shard_count):
        write_shard(files, array, shard, values[array.shard_span(shard)])
    return array


@given(
    rows=st.integers(1, 700),
    row_shape=st.sampled_from([(), (3,), (700,), (10, 16)]),
    dtype=st.sampled_from(["uint8", "float16", ">f4", "int64", "bool"]),
    shard_rows=st.sampled_from([None, 64, 512]),
)
def test_zarr_and_the_reader_agree(tmp_path_factory, rows, row_shape, dtype, shard_rows):
    folder, rng = tmp_path_factory.mktemp("array"), np.random.default_rng(rows)
    files, values = open_files(folder), rng.integers(0, 3, size=(rows, *row_shape)).astype(dtype)
    array = seal_group(files, "group", {"values": write(files, values, shard_rows)}, []).arrays["values"]
    np.testing.assert_array_equal(zarr.open_group(folder / "group", mode="r")["values"][:], values)
    reader, some = Reader(files, array), rng.integers(rows, size=20)
    np.testing.assert_array_equal(reader.take(some), values[some])
    np.testing.assert_array_equal(reader.read(slice(rows // 3, rows - 1)), values[rows // 3 : rows - 1])


def test_zarr_and_the_reader_agree_on_text(tmp_path):
    texts = np.array([f"naïve/写真 {number}\n" for number in range(5000)] + [""], object)
    files = open_files(tmp_path)
    array = seal_group(files, "group", {"values": write(files, texts, 2048, TEXT)}, []).arrays["values"]
    assert zarr.open_array(tmp_path / "group/values", mode="r")[:].tolist() == texts.tolist()
    assert Reader(files, array).take(np.array([5000, 3, 2049])).tolist() == texts[[5000, 3, 2049]].tolist()


def test_a_group_keeps_empty_and_all_zero_arrays(tmp_path):
    arrays = {
        "none": np.zeros((0, 4), np.float32),
        "narrow": np.zeros((4, 0)),
        "zeros": np.zeros(9, np.int64),
    }
    files = open_files(tmp_path)
    for name, values in read_group(files, write_group(files, "group", arrays)).items():
        np.testing.assert_array_equal(values, arrays[name], strict=True)


def test_zarr_itself_notices_a_flipped_bit(tmp_path):
    write_group(open_files(tmp_path), "group", {"values": np.arange(100)})
    shard = tmp_path / "group/values/c.0"
    shard.write_bytes(b"\1" + shard.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum"):
        zarr.open_array(tmp_path / "group/values", mode="r")[:]


def test_only_the_damaged_chunk_fails(tmp_path):
    files, values = open_files(tmp_path), np.arange(40_000).reshape(-1, 4)
    reader = Reader(files, write(files, values, 8192))
    shard = tmp_path / "group/values/c.0.0"
    shard.write_bytes(b"\1" + shard.read_bytes()[1:])
    np.testing.assert_array_equal(reader.take(np.array([4000])), values[[4000]])
    with pytest.raises(DamageError, match=r"c\.0\.0 fails its checksum"):
        reader.take(np.array([1]))


def test_a_shard_is_never_overwritten(tmp_path):
    files, values = open_files(tmp_path), np.arange(10)
    array = write(files, values, 16)
    assert write(files, values, 16) == array
    with pytest.raises(StoreError, match="other bytes"):
        write(files, values + 1, 16)
    np.testing.assert_array_equal(Reader(files, array).read(), values)


def test_pages_stay_within_their_budget_and_held_views_stay_right(tmp_path):
    files, rng = open_files(tmp_path), np.random.default_rng(0)
    parts = [rng.normal(size=(rows, 64)).astype(np.float32) for rows in (3000, 37)]
    readers = [
        Reader(files, write(files, parts[0], 1024, name="a")),
        Reader(files, write(files, parts[1], 16, name="b")),
    ]
    by_row = dict(enumerate(parts[0])) | dict(enumerate(parts[1], 16_384))
    pages = Pages(readers, [0, 16_384], np.float32, budget=200_000)

    def check(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            rows = np.append(rng.choice(3000, rng.integers(1, 9)), 16_384 + rng.integers(37))
            with pages.holding([rows >> pages.view.shift]) as view:
                slots = view.slots[rows >> view.shift]
                expected = [by_row[row] for row in rows[slots >= 0]]  # another thread may have evicted one
                places = (slots + rows % (1 << view.shift))[slots >= 0]
                np.testing.assert_array_equal(view.pool[places], np.reshape(expected, (-1, 64)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4)))
    assert pages.view.pool.nbytes <= 200_000


def test_a_full_cache_keeps_the_pages_in_use_and_reads_outside_its_lock(tmp_path):
    files, reads = open_files(tmp_path), []
    reader = Reader(files, write(files, np.zeros((64 * 64, 64), np.float32), 1024))

    def visit(page):
        with pages.holding([np.array([page])]) as view:
            return view.slots[page] >= 0

    def while_reading(_part, _rows, _derived):
        reads.append(len(reads) > 0 and other.submit(visit, 63).result(timeout=60))

    pages = Pages([reader], [0], np.float32, 8 * 16_384, while_reading)
    with ThreadPoolExecutor(1) as other:
        assert all(map(visit, [63, *range(63)]))
    assert reads == [False] + [True] * 63  # page 63 was read once
    assert np.sum(pages.view.slots >= 0) == 8
