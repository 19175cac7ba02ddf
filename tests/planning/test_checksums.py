"""An update of many partitions joins only the items whose buckets' checksums differ."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import clustered
from twindex.errors import InputError
from twindex.planning import by_checksum
from twindex.stages import batches

ITEMS = {
    "key": ["a", "b", "c"],
    "label": ["cat", "dog", ""],
    "metadata": ["", '{"year":"2020"}', ""],
    "link": [False, False, False],
    "stamp": np.array([7, 8, 9], np.uint64),
}


def to_join(listed, stored):
    listed, stored = pa.table(listed), pa.table(stored)
    hashed = by_checksum.hash_items(listed, False)
    sums = by_checksum.checksums([hashed, by_checksum.hash_items(stored, True)])
    return "".join(by_checksum.listed_to_join(listed, hashed, sums)["key"].to_pylist())


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({}, ""),
        ({"key": ["a", "b", "d"]}, "d"),
        ({"label": ["dog", "cat", ""]}, "ab"),
        ({"label": ["", "dog", ""], "metadata": ["cat", '{"year":"2020"}', ""]}, "a"),
        ({"metadata": ["", "", ""]}, "b"),
        ({"link": [False, False, True]}, "c"),
        ({"stamp": np.array([8, 7, 9], np.uint64)}, "ab"),
    ],
)
def test_every_difference_is_seen(change, keys):
    assert to_join(ITEMS | change, ITEMS) == keys


def test_changes_in_one_bucket_do_not_cancel_out(monkeypatch):
    monkeypatch.setattr(by_checksum, "_BUCKETS", 1)
    assert to_join(ITEMS, ITEMS) == ""
    assert to_join(ITEMS | {"label": ["dog", "cat", ""]}, ITEMS) == "abc"


def test_unknown_stamps_are_never_equal():
    items = ITEMS | {"stamp": np.array([7, 0, 9], np.uint64)}
    assert to_join(items, items) == "b"


def test_the_guards_count_the_items_that_need_no_join(build, tmp_path, monkeypatch):
    rows, source, index = clustered(112), tmp_path / "in", tmp_path / "x.twx"

    def write(name, numbers, label="cat"):
        columns = {
            "id": list(map(str, numbers)),
            "x": rows[numbers].tolist(),
            "label": [label] * len(numbers),
        }
        pq.write_table(pa.table(columns), source / name)

    source.mkdir()
    write("0.parquet", range(76))
    write("1.parquet", range(76, 88))
    write("2.parquet", range(88, 112))
    build(source, index)
    monkeypatch.setattr(batches, "PARTITION_ROWS", 100)

    write("1.parquet", range(76, 88), label="")
    write("2.parquet", range(88, 112), label="")
    with pytest.raises(InputError, match="labels of 36 of the 112 items"):
        build(source, index)

    # Of the items that are joined, many are removed or repeated; but of all, too few to refuse the run.
    write("1.parquet", range(76, 88))
    write("2.parquet", range(12))
    report = build(source, index)
    assert (report.removed, report.changed, len(report.skipped)) == (24, 0, 12)
    assert twindex.open(index).keys().tolist() == list(map(str, range(88)))
