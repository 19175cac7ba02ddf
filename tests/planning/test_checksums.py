"""An update of many partitions joins only the items whose buckets' checksums differ."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import clustered
from twindex.errors import InputError
from twindex.planning import by_checksum
from twindex.planning.by_key import ComparisonCounts
from twindex.planning.tables import LISTED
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


@pytest.mark.parametrize("buckets", [1, 16, 1 << 20])
def test_the_items_left_to_join_hold_all_that_a_plain_comparison_finds(buckets, monkeypatch):
    """Few values, so that changes often mirror each other: swaps, renames, repeats and removals."""
    monkeypatch.setattr(by_checksum, "_BUCKETS", buckets)
    monkeypatch.setattr(by_checksum, "unchanged_counts", lambda *_: ComparisonCounts(0, [], 0, [], [], []))
    rng, texts = random.Random(buckets), ["", "a", "b"]
    schema = pa.schema(map(LISTED.field, ITEMS))

    def item(key):
        return str(key), rng.choice(texts), rng.choice(texts), rng.random() < 0.5, rng.randrange(30)

    def table(items):
        return pa.Table.from_pylist([dict(zip(ITEMS, each, strict=True)) for each in items], schema)

    def kept(tables):
        return [row for each in tables for row in each["key"].to_pylist()]

    for _ in range(40):
        stored = [item(key) for key in range(rng.randrange(2, 30))]
        listed = [list(each) for each in stored if rng.random() < 0.97]
        for _ in range(rng.randrange(3)):
            one, other, field = rng.choice(listed), rng.choice(listed), rng.randrange(5)
            one[field], other[field] = other[field], one[field]
        listed += rng.choices([*stored, item(0), item(99)], k=rng.randrange(3))
        listed = rng.sample(list(map(tuple, listed)), len(listed))

        cut = rng.randrange(3)  # which may leave a partition empty
        new = [
            (part, by_checksum.hash_items(part, False)) for part in map(table, (listed[:cut], listed[cut:]))
        ]
        old = table(stored), by_checksum.hash_items(table(stored), True)
        sums = by_checksum.add_checksums([by_checksum.checksums([hashed]) for _, hashed in (*new, old)])
        new_keys = kept(by_checksum.listed_to_join(*each, sums) for each in new)
        old_keys = kept([by_checksum.stored_to_join(None, *old, sums)])

        unequal = (Counter(listed) - Counter(stored)) + (Counter(stored) - Counter(listed))
        differing = {each[0] for each in unequal} | {each[0] for each in listed + stored if not each[-1]}
        joined = {*new_keys, *old_keys}
        assert joined == differing if buckets > 16 else joined >= differing
        assert new_keys == [each[0] for each in listed if each[0] in joined]
        assert old_keys == [each[0] for each in stored if each[0] in joined]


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
