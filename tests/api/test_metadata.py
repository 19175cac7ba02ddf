"""Metadata through builds, updates and exports."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import brute_force, clustered, contents, noise_picture, saved
from twindex.errors import InputError


def column(index, name):
    opened = twindex.open(index)
    return dict(
        zip(opened.keys().tolist(), opened.snapshot.metadata.read([name])[name].to_pylist(), strict=True)
    )


def write_csv(path, title, values):
    path.write_text(f"key,{title}\n" + "".join(f"{key},{value}\n" for key, value in values.items()))
    return path


def test_new_metadata_rewrites_no_item_and_trains_nothing(build, tmp_path, settle):
    source, index, file = saved(tmp_path / "x.npy", clustered(60)), tmp_path / "x.twx", tmp_path / "m.csv"
    settle()
    build(source, index)
    items = twindex.open(index).snapshot.manifest.segments[0].items
    for values, changed in [
        ({str(row): row for row in range(50)}, 50),
        ({"3": "x"} | {str(row): row for row in range(4, 50)}, 4),
    ]:
        report = build(source, index, metadata=write_csv(file, "year", values))
        assert (report.published, report.changed, report.extracted, report.trained) == (
            True,
            changed,
            0,
            False,
        )
        assert [each.items for each in twindex.open(index).snapshot.manifest.segments] == [items]
        kind = str if "x" in values.values() else int
        assert column(index, "year") == {str(row): None for row in range(60)} | {
            key: kind(value) for key, value in values.items()
        }
    assert not build(source, index).published
    twindex.rollback(index, 2)
    assert column(index, "year")["3"] == 3
    assert not twindex.verify(index).faults


def test_the_label_column_may_be_the_metadata_file_s_or_the_source_s(build, tmp_path):
    source, index, keys = tmp_path / "x.parquet", tmp_path / "x.twx", ["a", "b"]
    pq.write_table(
        pa.table({"id": keys, "v": [[1.0], [2.0]], "label": ["0", "1"], "shop": ["x", "y"]}), source
    )
    file = write_csv(tmp_path / "m.csv", "Brand", {"a": "acme", "b": "bolt"})
    with pytest.raises(InputError, match=r"has labels in a column `brnad`.*'Brand'"):
        build(source, index, metadata=file, label_column="brnad")
    for title, labels in ("brand", ["acme", "bolt"]), ("shop", ["x", "y"]):
        build(source, index, metadata=file, label_column=title)
        assert twindex.open(index).labels().tolist() == labels
        assert column(index, "label_") == {"a": "0", "b": "1"}


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([bytes(15) + b"a", bytes(15) + b"b"], pa.uuid()),
        [1e15, 1e15 + 1],
        pd.RangeIndex(9, 7, -1, name="id"),
    ],
    ids=["uuid", "float", "range"],
)
def test_a_parquet_file_names_items_and_classes_as_a_parquet_source_does(build, tmp_path, ids):
    source, index, file = tmp_path / "x.parquet", tmp_path / "x.twx", tmp_path / "m.parq"
    pq.write_table(pa.table({"id": ids, "v": [[1.0], [2.0]]}), source)
    if isinstance(ids, pd.RangeIndex):
        table = pa.Table.from_pandas(pd.DataFrame({"label": [1, 0]}, ids))
    else:
        table = pa.table({"id": ids, "label": [1, 0]})
    notes = json.dumps({"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}})
    pq.write_table(
        table.replace_schema_metadata((table.schema.metadata or {}) | {"huggingface": notes}), file
    )
    build(source, index, metadata=file)
    assert twindex.open(index).labels().tolist() == ["dog", "cat"]


def test_metadata_follows_items_through_updates_and_compaction(build, client, tmp_path, monkeypatch):
    monkeypatch.setattr("twindex.stages.batches.PARTITION_ROWS", 16)
    folder, index, file = tmp_path / "images", tmp_path / "x.twx", tmp_path / "m.csv"
    for number in range(30):
        noise_picture(folder / f"{number}.png", number)
    values = {f"{number}.png": f"note-{number}" for number in range(40)}
    build(folder, index, metadata=write_csv(file, "note", values))
    (folder / "0.png").rename(folder / "31.png")
    (folder / "1.png").unlink()
    noise_picture(folder / "2.png", 99)
    values["3.png"] = "new"
    report = build(folder, index, metadata=write_csv(file, "note", values))
    assert (report.renamed, report.removed, report.changed, report.extracted) == (1, 1, 2, 1)
    expected = {path.name: values[path.name] for path in folder.iterdir()}
    assert column(index, "note") == expected
    twindex.compact(index, client=client)
    assert column(index, "note") == expected


def test_a_file_that_is_cut_short_is_refused_and_none_drops_everything(build, tmp_path):
    source, index, file = saved(tmp_path / "x.npy", clustered(60)), tmp_path / "x.twx", tmp_path / "m.csv"
    values = {str(row): f"class{row % 2},secret" for row in range(60)}
    build(source, index, metadata=write_csv(file, "Label,note", values))
    assert set(twindex.open(index).labels()) == {"class0", "class1"}
    assert twindex.info(index)["columns"] == {"note": "string"}

    before = contents(index / "versions")
    write_csv(file, "Label,note", {key: value[:7] for key, value in values.items()})
    with pytest.raises(InputError, match="remove the metadata of 60 of the 60 items"):
        build(source, index)
    write_csv(file, "note", {"other": 1})
    with pytest.raises(InputError, match=r"no row .* names an item. Keys look like '0'"):
        build(source, index)
    assert contents(index / "versions") == before

    build(source, index, metadata="none")
    snapshot = twindex.open(index).snapshot
    assert (twindex.info(index)["columns"], set(snapshot.columns.read("records"))) == ({}, {""})


def test_the_key_column_must_be_in_the_source_or_the_file(build, tmp_path):
    names = {"id": list(range(20)), "sku": [f"s{row}" for row in range(20)]}
    pq.write_table(pa.table(names | {"embedding": list(clustered(20))}), source := tmp_path / "x.parquet")
    file = write_csv(tmp_path / "m.csv", "year", {"s3": 2020, "3": 1999})
    with pytest.raises(InputError, match="no column `sk`"):
        build(source, tmp_path / "x.twx", metadata=file, key_column="sk")
    build(source, tmp_path / "x.twx", metadata=file, key_column="SKU")
    assert column(tmp_path / "x.twx", "year")["s3"] == 2020


def test_an_export_of_pictures_has_the_vectors_that_are_searched(picture_index, pictures, tmp_path):
    index = twindex.open(picture_index)
    twindex.export(picture_index, tmp_path / "x.parquet")
    table = pq.read_table(tmp_path / "x.parquet")
    assert table.column_names == ["key", "label", "code", "vector", "features"]
    assert table["label"].to_pylist() == index.labels().tolist()
    assert b"".join(table["code"].to_pylist()) == index.codes().tobytes()
    keys, vectors = table["key"].to_numpy(), np.stack(table["vector"].to_numpy())
    assert vectors.dtype == np.float32
    hits = index.search([pictures / key for key in keys[:20]], exact=True)
    assert (keys[brute_force(vectors, vectors[:20], 10)[1]] == hits.keys).all()

    twindex.export(picture_index, tmp_path / "x.h5")
    with h5py.File(tmp_path / "x.h5") as file:
        assert (file["vectors"][:] == vectors).all()


def test_cosine_vectors_are_exported_at_length_1_with_the_metadata(build, tmp_path):
    rows = (clustered(80) * np.arange(1, 81)[:, None]).astype(np.float16)
    file = write_csv(tmp_path / "m.csv", "code,year", {str(row): f"0{row},{row}" for row in range(80)})
    build(saved(tmp_path / "x.npy", rows), index := tmp_path / "x.twx", metric="cosine", metadata=file)
    twindex.export(index, tmp_path / "x.parquet")
    table = pq.read_table(tmp_path / "x.parquet")
    assert table.select([0, 5, 6]).to_pylist()[7] == {"key": "7", "code_": "07", "year": 7}
    assert json.loads(table.schema.metadata[b"twindex"]) == {"version": 1, "metric": "cosine", "bits": 256}
    assert (np.stack(table["features"].to_numpy()) == rows).all()
    vectors = np.stack(table["vector"].to_numpy())
    assert (brute_force(vectors, vectors, 5)[1] == twindex.open(index).search(rows, 5, exact=True).rows).all()
