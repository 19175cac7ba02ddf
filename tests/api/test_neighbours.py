"""`twindex neighbours`: the graph, and the file that holds it."""

import io
import json
import shutil
from pathlib import Path

import boto3
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import brute_force, clustered, contents, recall_of, saved, twindex_command, twindex_json
from twindex.errors import DamageError, InputError
from twindex.progress import Progress
from twindex.store.output import preparing

REPEATS = 30
SCHEMA = pa.schema(
    {"key": pa.string(), "rank": pa.int64(), "neighbour": pa.string(), "distance": pa.float64()}
)


def write(path, rows, numbers):
    with h5py.File(path, "w") as file:
        file["features"], file["ids"] = rows[numbers], [f"{number:04}" for number in numbers]
    return path


@pytest.fixture(scope="module")
def collection(client, tmp_path_factory):
    """An index of two segments with deleted rows and exact repeats; its rows by key; and its graph."""
    folder, rows = tmp_path_factory.mktemp("graph"), clustered(3200)
    rows[100 : 100 + REPEATS] = rows[100]
    index = folder / "index"
    twindex.build(write(folder / "x.h5", rows, range(3000)), index, client=client, hasher="lsh")
    twindex.build(write(folder / "x.h5", rows, range(50, 3200)), index, client=client)
    assert twindex.info(index)["segments"] == 2
    before = contents(index)
    report = twindex.neighbours(index, folder / "graph.parquet", client=client)
    assert (report.version, report.items, report.k, report.pairs) == (2, 3150, 10, 31_500)
    assert contents(index) == before
    return index, rows, folder / "graph.parquet"


def test_every_item_has_its_neighbours(collection):
    index, rows, file = collection
    assert pq.read_schema(file).remove_metadata() == SCHEMA
    facts = json.loads(pq.read_metadata(file).metadata[b"twindex"])
    assert facts == {"version": 2, "metric": "l2", "k": 10}
    graph = pd.read_parquet(file)
    assert graph["key"].tolist() == twindex.open(index).keys().repeat(10).tolist()
    assert graph["rank"].tolist() == list(range(1, 11)) * 3150
    assert not (graph["key"] == graph["neighbour"]).any()
    assert not graph.duplicated(["key", "neighbour"]).any()

    own, found = (graph[name].to_numpy(int).reshape(-1, 10) for name in ("key", "neighbour"))
    distances = graph["distance"].to_numpy().reshape(-1, 10)
    np.testing.assert_allclose(distances, np.linalg.norm(rows[own] - rows[found], axis=2), rtol=1e-5)
    assert (np.diff(distances) >= 0).all()
    assert not distances[50 : 50 + REPEATS].any()
    assert found.min() >= 50
    _, true = brute_force(rows[50:], rows[own[100::20, 0]], 11)
    assert recall_of(found[100::20], true[:, 1:] + 50) >= 0.95


def test_the_command_writes_the_same_file_to_s3(collection, s3):
    index, _, file = collection
    url = f"{s3()}/out/graph.parquet"
    report = twindex_json("neighbours", index, url, "--workers", 1, "--json")
    assert (report["pairs"], report["stages"]["search"]["workers"]) == (31_500, 1)
    service, bucket = boto3.client("s3"), url.split("/")[2]
    assert [each["Key"] for each in service.list_objects(Bucket=bucket)["Contents"]] == ["out/graph.parquet"]
    service.download_fileobj(bucket, "out/graph.parquet", uploaded := io.BytesIO())
    assert uploaded.getvalue() == file.read_bytes()
    with pytest.raises(InputError, match="exists; choose another name, or add --overwrite"):
        twindex.neighbours(index, url)
    with pytest.raises(InputError, match="cannot write s3://no-such-bucket"):
        twindex.neighbours(index, "s3://no-such-bucket/graph.parquet")


def test_an_export_goes_to_s3_too(collection, s3, tmp_path):
    url = f"{s3()}/items.h5"
    assert twindex.export(collection[0], url) == 3150
    boto3.client("s3").download_file(url.split("/")[2], "items.h5", tmp_path / "items.h5")
    with h5py.File(tmp_path / "items.h5") as file:
        assert np.array_equal(file["features"], collection[1][file["keys"].asstr()[:].astype(int)])


def test_a_large_file_goes_to_s3_in_parts(s3):
    url, data = f"{s3()}/graph.parquet", np.random.default_rng(0).bytes(9 << 20)
    with preparing(url, overwrite=False) as output:
        output.publish(output.write(lambda file: file.write(data)))
    stored = boto3.client("s3").get_object(Bucket=url.split("/")[2], Key="graph.parquet")
    assert stored["ETag"].endswith('-2"')
    assert stored["Body"].read() == data


def test_a_failure_leaves_the_old_file(collection, client, tmp_path):
    index, file = shutil.copytree(collection[0], tmp_path / "index"), tmp_path / "graph.parquet"
    file.write_bytes(b"old")
    next(index.glob("data/*/items/features/c.*")).unlink()
    with pytest.raises(DamageError, match="features"):
        twindex.neighbours(index, file, overwrite=True, client=client)
    assert file.read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph.parquet", "index"]


def test_gc_spares_the_version_that_is_being_read(collection, client, tmp_path):
    index, file = shutil.copytree(collection[0], tmp_path / "index"), tmp_path / "graph.parquet"
    collected = []

    class Meddler(Progress):
        def stage(self, name, *arguments):
            if name == "search" and not collected:
                twindex.rollback(index, 1)
                collected.extend(twindex.gc(index, keep=1, grace_hours=0).versions)
            return super().stage(name, *arguments)

    file.write_bytes(b"old")
    twindex.neighbours(index, file, overwrite=True, client=client, progress=Meddler())
    assert 2 in collected
    assert file.read_bytes() == collection[2].read_bytes()


def test_an_index_that_cannot_be_written(collection, client, tmp_path):
    index = shutil.copytree(
        collection[0], tmp_path / "index", ignore=shutil.ignore_patterns("leases", "work")
    )
    for name in ("leases", "work"):  # files in the place of its folders stop even root
        (index / name).touch()
    twindex.neighbours(index, tmp_path / "graph.parquet", client=client)
    assert (tmp_path / "graph.parquet").read_bytes() == collection[2].read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph.parquet", "index"]


def test_small_windows_give_the_same_pairs(collection, client, tmp_path, monkeypatch):
    monkeypatch.setattr("twindex.stages.neighbours._WINDOW_PAIRS", 12_000)
    twindex.neighbours(collection[0], tmp_path / "graph.parquet", client=client)
    assert pq.read_table(tmp_path / "graph.parquet").equals(pq.read_table(collection[2]))


def test_an_item_in_two_lists_appears_once(build, client, tmp_path):
    index, file = tmp_path / "index", tmp_path / "graph.parquet"
    build(saved(tmp_path / "x.npy", clustered(1100).astype(np.float16)), index, table={"filed": 2})
    twindex.neighbours(index, file, 2, client=client)
    graph, opened = pq.read_table(file).to_pydict(), twindex.open(index)
    assert graph["key"] == opened.keys().repeat(2).tolist()
    assert graph["neighbour"] == opened.search_keys(opened.keys(), 2).keys.ravel().tolist()


@pytest.mark.parametrize("name", ["features.twx", "pictures.twx"])
def test_an_index_of_format_1(name, client, tmp_path):
    index = shutil.copytree(Path(__file__).parents[1] / "formats/format-1" / name, tmp_path / name)
    twindex.neighbours(index, tmp_path / "graph.parquet", 3, client=client)
    opened = twindex.open(index)
    expected = opened.search_keys(opened.keys(), 3, rank="distance").keys
    assert pq.read_table(tmp_path / "graph.parquet")["neighbour"].to_pylist() == expected.ravel().tolist()


def test_few_items_under_the_inner_product(build, client, tmp_path):
    """The longest row is everyone's best match, so a short one is not among its own first results."""
    rows = np.array([[1, 0], [2, 0], [3, 1], [9, 9]], np.float32)
    index, file = tmp_path / "index", tmp_path / "graph.parquet"
    build(saved(tmp_path / "x.npy", rows), index, metric="ip")
    twindex.neighbours(index, file, 1, client=client)
    assert pq.read_table(file, columns=["neighbour", "distance"]).to_pydict() == {
        "neighbour": ["3", "3", "3", "2"],
        "distance": [-9, -18, -36, -36],
    }
    assert twindex.neighbours(index, file, 10**12, overwrite=True, client=client).k == 3
    assert pq.read_metadata(file).num_rows == 12

    build(saved(tmp_path / "x.npy", rows[:1]), index)
    assert twindex.neighbours(index, file, overwrite=True, client=client).pairs == 0
    assert pq.read_table(file).equals(SCHEMA.empty_table())


def test_mistakes_are_refused_before_any_work(collection, tmp_path):
    index, _, file = collection
    (tmp_path / "folder.parquet").mkdir()
    for target, options, message in [
        (file, {}, "exists; choose another name, or add --overwrite"),
        (tmp_path / "graph.csv", {}, "must end in .parquet"),
        (tmp_path / "missing/graph.parquet", {}, "cannot write"),
        (tmp_path / "folder.parquet", {"overwrite": True}, "is a folder"),
        (tmp_path / "graph.parquet", {"k": 0}, "k must be"),
    ]:
        with pytest.raises(InputError, match=message):
            twindex.neighbours(index, target, **options)
    assert "The order is" in twindex_command("neighbours", file, index, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["folder.parquet"]
