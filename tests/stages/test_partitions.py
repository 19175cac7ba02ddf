"""Large collections are planned in many partitions and stored in many segments. Here both are made tiny."""

import random
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pytest
from dask.utils import key_split
from distributed import get_task_stream

import twindex
from tests.support import brute_force, clustered, noise_picture, recall_of
from twindex.errors import InputError
from twindex.planning.by_name import bare_groups, by_name
from twindex.sources.names import Names
from twindex.stages import batches
from twindex.store import manifest


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(batches, "PARTITION_ROWS", 400)
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 512)


def write_parts(folder, items, rows):
    """`items` maps each id to its content, a row of `rows`."""
    folder.mkdir(exist_ok=True)
    for number, ids in enumerate(np.array_split(np.array(list(items), object), 4)):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["x"], file["ids"] = rows[[items[key] for key in ids]], ids.tolist()


def test_an_index_of_many_partitions_follows_a_dictionary(tiny, build, client, tmp_path):
    rng, rows, index = random.Random(0), clustered(3000), tmp_path / "x.twx"
    items, previous = {f"id{number}": number for number in range(1300)}, {}
    for night, size in enumerate([0, 8, 150]):
        keys = rng.sample(sorted(items), 3 * size)
        for key in keys[:size]:
            del items[key]
        for key in keys[size : 2 * size]:
            items[f"{key}-renamed"] = items.pop(key)
        unused = iter(range(1300 + 400 * night, 3000))
        items |= {key: next(unused) for key in [*keys[2 * size :], *(f"new{night}-{n}" for n in range(size))]}
        write_parts(tmp_path / "in", items, rows)
        labels = {key: f"class{content % 7}" for key, content in items.items() if content % 5}
        (tmp_path / "labels.csv").write_text(
            "key,label\nabsent,x\n" + "".join(f"{a},{b}\n" for a, b in labels.items())
        )
        report = build(tmp_path / "in", index, labels=tmp_path / "labels.csv")

        new = len(set(items.values()) - set(previous.values()))
        assert (report.changed, report.renamed, report.removed) == (size, size, size)
        assert (report.items, report.extracted, report.unmatched_labels) == (len(items), new, 1)
        opened, previous = twindex.open(index), dict(items)
        stored = opened.keys().tolist()
        assert sorted(stored) == sorted(items)
        assert night or stored == list(items)
        assert opened.labels().tolist() == [labels.get(key, "") for key in stored]
        np.testing.assert_array_equal(
            opened.snapshot.columns.read("features"), rows[[items[key] for key in stored]]
        )
        assert max(segment.rows for segment in opened.snapshot.manifest.segments) == 512
        true = np.array(stored)[brute_force(rows[[items[key] for key in stored]], rows[-50:], 10)[1]]
        assert recall_of(opened.search(rows[-50:]).keys, true) >= 0.93

    compacted = twindex.compact(index, client=client)
    assert (compacted.segments, twindex.verify(index).faults) == (3, [])
    assert sorted(twindex.open(index).keys()) == sorted(items)


def test_partitions_do_not_change_the_index(build, tmp_path, monkeypatch):
    write_parts(tmp_path / "in", {f"id{number}": number for number in range(1300)}, clustered(1300))
    build(tmp_path / "in", tmp_path / "whole.twx")
    monkeypatch.setattr(batches, "PARTITION_ROWS", 300)
    build(tmp_path / "in", tmp_path / "cut.twx")
    whole, cut = twindex.open(tmp_path / "whole.twx"), twindex.open(tmp_path / "cut.twx")
    assert (cut.keys().tolist(), cut.recall) == (whole.keys().tolist(), whole.recall)
    np.testing.assert_array_equal(cut.codes(), whole.codes())


def test_an_id_that_two_parts_share_is_refused(tiny, build, tmp_path):
    write_parts(tmp_path / "in", {f"id{number}": number for number in range(1000)}, clustered(1000))
    with h5py.File(tmp_path / "in/more.h5", "w") as file:
        file["x"], file["ids"] = clustered(1), ["id7"]
    with pytest.raises(InputError, match="'id7' occurs 2 times"):
        build(tmp_path / "in", tmp_path / "x.twx")
    assert not (tmp_path / "x.twx").exists()


def test_a_compressed_tar_is_read_by_one_task_across_segments(build, client, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "PARTITION_ROWS", 40)
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 64)
    paths = [noise_picture(tmp_path / f"all/{number:03}.png", number) for number in range(100)]
    with tarfile.open(tmp_path / "x.tar.gz", "w:gz") as archive:
        for path in paths:
            archive.add(path, path.name)
    with get_task_stream(client) as stream:
        build(tmp_path / "x.tar.gz", tmp_path / "x.twx")
    assert [key_split(task["key"]) for task in stream.data].count("extract") == 1
    assert twindex.info(tmp_path / "x.twx")["segments"] == 2
    hits = twindex.open(tmp_path / "x.twx").search(paths, k=1)
    assert hits.keys[:, 0].tolist() == [f"x.tar.gz/{path.name}" for path in paths]


def test_items_with_one_file_name_are_spread_over_the_label_partitions():
    keys = pa.table({"key": [f"{number}/cover.png" for number in range(800)]})
    assert np.bincount((by_name(bare_groups(keys), "/data/in", keys) % 8).astype(int)).max() < 150


def test_a_label_row_is_in_the_partition_of_the_item_that_it_names():
    items = {  # a row's name, and the key that it fits
        "1/cover.png": "1/cover.png",
        " .\\Cats\\COVER.PNG": "cats/cover.png",
        "/data/in/2/cover.png": "2/cover.png",
        "in/cover.png": "cover.png",
        "../data/in/3/cover.png": "3/cover.png",
        "dogs/cover.png": "all.tar/dogs/cover.png",
        "./top.png": "all.tar/top.png",
        "lone": "4/lone.png",
        "link/far.png\0/data/in/5/far.png": "5/far.png",
    }
    names = Names(list(items.values()), "/data/in", "/data/labels.csv")
    assert list(map(names.find, items)) == list(range(len(items)))
    rows, keys = (pa.table({"key": list(texts)}) for texts in (items, items.values()))
    numbers = by_name(bare_groups(rows), "/data/in", rows)
    np.testing.assert_array_equal(numbers, by_name(bare_groups(rows), "/data/in", keys))
    assert len(set(numbers)) == len(items)
