"""Parquet files of embeddings, as pyarrow, pandas, Spark and Hugging Face's `datasets` write them."""

import datetime
import decimal
import uuid
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import clustered, saved
from twindex.errors import InputError
from twindex.sources import SourceOptions, open_source
from twindex.sources.listing import ListingOptions

ROWS = clustered(300, width=8)
IDS = [f"{row:03}" for row in range(len(ROWS))]


def lists(rows, fixed=True):
    column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return column if fixed else column.cast(pa.list_(column.type.value_type))


def written(path, row_group_size=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


def read_all(path, **options):
    """The good rows by their keys, and the reasons for the others."""
    source = open_source(path, SourceOptions(**options))
    listing = source.scan()
    rows, reasons = source.read(listing.places)
    good = {key: rows[at] for at, key in enumerate(listing.keys) if at not in reasons}
    return good, dict(listing.refused) | {listing.keys[at]: reason for at, reason in reasons.items()}


def metadata_of(path, **options):
    source = open_source(path, SourceOptions(**options))
    parts = [source.list_part(cursor, ListingOptions()) for cursor in source.first_cursors()]
    return [row for part in parts if part.keys for row in part.metadata.to_pylist()]


def by_pyarrow(path, rows, fixed):
    written(path, 70, id=IDS, embedding=lists(rows, fixed))


def by_pandas(path, rows, fixed):
    column = pd.arrays.ArrowExtensionArray(lists(rows)) if fixed else list(rows)
    pd.DataFrame({"id": IDS, "embedding": column}).to_parquet(path)


def by_datasets(path, rows, fixed):
    import datasets

    vector = datasets.List(datasets.Value(rows.dtype.name), length=rows.shape[1] if fixed else -1)
    features = datasets.Features({"id": datasets.Value("string"), "embedding": vector})
    datasets.Dataset.from_dict({"id": IDS, "embedding": rows}, features).to_parquet(path)


@pytest.mark.parametrize("write", [by_pyarrow, by_pandas, by_datasets])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("fixed", [True, False])
def test_rows_keep_their_values_types_and_ids(tmp_path, write, dtype, fixed):
    rows = (ROWS.astype(np.float64) / 3).astype(dtype)
    write(tmp_path / "rows.parquet", rows, fixed)
    good, bad = read_all(tmp_path / "rows.parquet")
    assert (list(good), bad) == (IDS, {})
    assert np.array(list(good.values())).tobytes() == rows.tobytes()


@pytest.mark.parametrize("writer", ["pyarrow", "pandas", "datasets"])
def test_bad_rows_are_skipped_and_named(tmp_path, build, writer):
    import datasets

    values, ids = ROWS.tolist(), list(IDS)
    values[0], values[1], values[2], values[3] = [1.0, 2.0], None, [], [*values[3], 1.0]
    values[4][2], values[5][0], ids[6], ids[7], ids[250] = None, float("inf"), None, "", "010"
    path, columns = tmp_path / "rows.parquet", {"id": ids, "embedding": values}
    if writer == "pyarrow":
        written(path, 3, **columns)
    else:
        (pd.DataFrame if writer == "pandas" else datasets.Dataset.from_dict)(columns).to_parquet(path)
    report = build(path, tmp_path / "rows.twx")
    assert dict(report.skipped) == {
        "000": "has 2 values, not 8 as other rows",
        "001": "is null",
        "002": "has 0 values, not 8 as other rows",
        "003": "has 9 values, not 8 as other rows",
        "004": "holds null values",
        "005": "holds NaN or infinite values",
        "row 6": "has no id",
        "row 7": "has no id",
        "010": "repeats the id of an earlier row",
    }
    hits = twindex.open(tmp_path / "rows.twx").search(ROWS[[8, 10, 299]], k=1, exact=True)
    assert (report.items, hits.keys.tolist(), hits.distances.max()) == (291, [["008"], ["010"], ["299"]], 0)
    again = build(path, tmp_path / "rows.twx")
    assert (again.published, again.skipped) == (False, report.skipped)


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float16(), 2), pa.large_list(pa.float32()), pa.list_(pa.int64()), pa.list_(pa.int8(), 2)],
)
def test_nulls_in_every_kind_of_list(tmp_path, kind):
    column = pa.array([[1, 2], None, [3, None], [5, 6]], pa.list_(pa.int8())).cast(kind)
    good, bad = read_all(written(tmp_path / "rows.parquet", embedding=column))
    assert {key: row.tolist() for key, row in good.items()} == {"0": [1, 2], "3": [5, 6]}
    assert bad == {"1": "is null", "2": "holds null values"}


def test_scalar_columns_of_every_type_reach_the_index(tmp_path, build):
    day, price = datetime.date(2020, 1, 2), decimal.Decimal("1.50")
    columns = {
        "view": pa.array(["a", "b", "c"], pa.string_view()),
        "exif.model": pa.array(["x", "y", "x"]).dictionary_encode(),
        "day": [day, day, None],
        "price": [price] * 3,
        "half": np.float16([1, 2, 3]),
        "md5": [b"\xff"] * 3,
    }
    path = written(tmp_path / "rows.parquet", 2, id=["a", None, "c"], embedding=lists(ROWS[:3]), **columns)
    build(f"{path}::embedding", tmp_path / "rows.twx")
    metadata = twindex.open(tmp_path / "rows.twx").snapshot.metadata
    assert metadata.read(metadata.schema.names).to_pylist() == [
        {"view": "a", "exif.model": "x", "day": day, "price": 1.5, "half": 1},
        {"view": "c", "exif.model": "x", "day": None, "price": 1.5, "half": 3},
    ]


def test_a_tensor_column(tmp_path):
    path = written(tmp_path / "rows.parquet", embedding=pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS))
    assert np.array_equal(list(read_all(path)[0].values()), ROWS)


def test_rows_are_read_in_any_order(tmp_path):
    source = open_source(written(tmp_path / "rows.parquet", 7, embedding=lists(ROWS)))
    wanted = np.array([299, 5, 5, 7, 0, 140])
    assert np.array_equal(source.read(source.scan().places[wanted])[0], ROWS[wanted])


@pytest.mark.parametrize(
    ("title", "ids", "keys"),
    [
        ("ID", [7, 2**60 + 1], ["7", str(2**60 + 1)]),
        ("Key", ["007", " NA "], ["007", " NA "]),
        ("id", [7.0, 1e15], ["7", "1000000000000000"]),
        ("id", pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
        ("key", [b"caf\xc3\xa9", b"\xff"], ["café", r"\xff"]),
        (
            "id",
            pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
            [str(uuid.UUID(int=n)) for n in (1, 2)],
        ),
        ("name", ["a", "b"], ["0", "1"]),
    ],
)
def test_ids_stay_as_typed(tmp_path, title, ids, keys):
    path = written(tmp_path / "rows.parquet", **{title: ids}, embedding=lists(ROWS[:2]))
    assert list(read_all(path)[0]) == keys


@pytest.mark.parametrize(
    ("index", "keys"),
    [
        (pd.Index(["007", "x", "y"]), ["007", "x", "y"]),
        (pd.Index([5, 3, 9], name="sku"), ["5", "3", "9"]),
        (pd.RangeIndex(10, 16, 2, name="id"), ["10", "12", "14"]),
        (pd.RangeIndex(100, 103), ["100", "101", "102"]),
        (pd.RangeIndex(3), ["0", "1", "2"]),
    ],
)
def test_the_index_of_a_data_frame_gives_the_keys(tmp_path, index, keys):
    pd.DataFrame({"embedding": list(ROWS[:3])}, index).to_parquet(tmp_path / "rows.parquet")
    assert list(read_all(tmp_path / "rows.parquet")[0]) == keys


def test_the_unnamed_numbers_of_parts_are_no_ids(tmp_path):
    for name in "ab":
        pd.DataFrame({"embedding": list(ROWS[:3])}, [0, 4, 5]).to_parquet(tmp_path / f"{name}.parquet")
    assert list(read_all(tmp_path)[0])[2:4] == ["a.parquet/2", "b.parquet/0"]


def test_errors_list_the_columns(tmp_path):
    rows = lists(ROWS[:2])
    path = written(tmp_path / "x.parquet", id=[1, 2], key=["a", "b"], image=rows, text=rows, year=[3, 4])
    with pytest.raises(InputError, match=r"could be indexed: `image`, `text`; name one, as in .*::image"):
        read_all(path)
    with pytest.raises(InputError, match=r"no column `year` with a list of numbers .* `image: fixed_size"):
        read_all(f"{path}::year")
    with pytest.raises(InputError, match="could hold the ids: `id`, `key`; name one with --key-column"):
        read_all(f"{path}::text")
    with pytest.raises(InputError, match="no column `uid` for --key-column; choose from `id`, `key`, `year`"):
        read_all(f"{path}::text", key_column="uid")
    assert list(read_all(f"{path}::TEXT", key_column="key")[0]) == ["a", "b"]
    assert list(read_all(f"{path}::text", key_column="none")[0]) == ["0", "1"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"id": ["x"], "other": lists(ROWS[:1])}, "b.parquet has no column `embedding`"),
        ({"embedding": lists(ROWS[:1])}, "b.parquet lacks the column `id`"),
        ({"id": ["x"], "embedding": lists(ROWS[:1, :4].copy())}, "a.parquet has 8, b.parquet has 4"),
        ({"id": IDS, "embedding": lists(ROWS)}, "has repeated ids: '000' occurs 2 times.*--key-column none"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, build, second, cause):
    written(tmp_path / "rows/a.parquet", id=IDS, embedding=lists(ROWS))
    written(tmp_path / "rows/b.parquet", **second)
    with pytest.raises(InputError, match=cause):
        build(tmp_path / "rows", tmp_path / "rows.twx")


def test_a_folder_as_spark_writes_it(tmp_path):
    table = pa.table(
        {
            "id": IDS[:3],
            "embedding": lists(ROWS[:3], fixed=False),
            "score": [0.5, None, 2.0],
            "tags": [["a"], [], None],
            "split": ["a/b", "train", None],
            "shop": ["007", "12", "12"],
            "year": [2020, 2021, 2021],
        }
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "shop", "split"])
    pq.write_table(table[:0].select(["score"]), tmp_path / "part-0-empty.snappy.parquet")
    written(tmp_path / "z.parquet", id=["nothing"], embedding=[None], score=[1])
    written(tmp_path / "_temporary/0/part-1.parquet", id=["unfinished"], embedding=lists(ROWS[:1]))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.snappy.parquet.crc").write_bytes(b"crc\0")
    good, bad = read_all(tmp_path)
    assert (sorted(good), bad) == (IDS[:3], {"nothing": "is null"})
    assert metadata_of(tmp_path) == [
        {"year": 2020, "shop": "007", "split": "a/b", "score": 0.5},
        {"year": 2021, "shop": "12", "split": None, "score": 2.0},
        {"year": 2021, "shop": "12", "split": "train", "score": None},
        {"score": 1},
    ]


@pytest.mark.parametrize(
    ("log", "data", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "", "a Delta Lake"),
        ("_delta_log/00000000000000000010.checkpoint.parquet", "", "a Delta Lake"),
        ("metadata/00001-9c12.metadata.json", "data", "an Iceberg"),
        (".hoodie/hoodie.properties", "", "a Hudi"),
    ],
)
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_the_table_of_a_data_lake_is_refused(tmp_path, request, log, data, kind, place):
    part = written(tmp_path / "lake/table" / data / "year=2020/part-0.parquet", id=IDS, v=lists(ROWS))
    written(tmp_path / "lake/table" / log, nothing=[0])
    written(tmp_path / "lake/plain/data/part-0.parquet", id=IDS, v=lists(ROWS))
    root = str(tmp_path)
    if place == "s3":
        root = request.getfixturevalue("s3")()
        for file in filter(Path.is_file, tmp_path.rglob("*")):
            boto3.client("s3").upload_file(file, root[5:], str(file.relative_to(tmp_path)))
    partition = part.parent.relative_to(tmp_path)
    for folder in {"lake", "lake/table", partition.parent, partition}:
        with pytest.raises(InputError, match=f"lake/table is {kind} table, .* to plain Parquet"):
            open_source(f"{root}/{folder}::v")
    assert open_source(f"{root}/lake/plain/data").row_type[0] == ROWS.shape[1]


def test_class_numbers_become_names(tmp_path):
    import datasets

    columns = {"embedding": ROWS[:3], "label": [1, -1, 0], "coarse": [0, 0, 1]}
    data = datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=["cat", "dog"]))
    data.cast_column("coarse", datasets.ClassLabel(names=["in", "out"])).to_parquet(tmp_path / "x.parquet")
    assert open_source(tmp_path / "x.parquet").scan().labels == ["dog", "", "cat"]
    coarse = SourceOptions(label_column="coarse")
    assert open_source(tmp_path / "x.parquet", coarse).scan().labels == ["in", "in", "out"]
    assert metadata_of(tmp_path / "x.parquet") == [{"coarse": "in"}, {"coarse": "in"}, {"coarse": "out"}]


def test_parquet_beside_npy_files_is_a_side_file_unless_a_column_is_named(tmp_path):
    saved(tmp_path / "rows.npy", ROWS[:2])
    written(tmp_path / "more.parquet", id=["a"], embedding=lists(ROWS[:1]))
    assert list(read_all(tmp_path)[0]) == ["rows.npy/0", "rows.npy/1"]
    assert list(read_all(f"{tmp_path}::embedding")[0]) == ["a"]


def test_updates_go_by_id_and_content(tmp_path, build):
    folder, index = tmp_path / "rows", tmp_path / "rows.twx"
    written(folder / "a.parquet", 50, uid=IDS[:200], embedding=lists(ROWS[:200]), kind=["x"] * 200)
    written(folder / "b.parquet", uid=IDS[200:], embedding=lists(ROWS[200:]), kind=["y"] * 100)
    assert build(folder, index, key_column="uid", label_column="kind").added == 300

    rows, ids = ROWS[:200][::-1].copy(), IDS[:200][::-1]
    rows[0], ids[1] = 9, "renamed"
    written(folder / "a.parquet", 30, uid=ids[:-1], embedding=lists(rows[:-1]), kind=["x"] * 199)
    report = build(folder, index)
    assert (report.added, report.changed, report.renamed, report.removed, report.extracted) == (0, 1, 1, 1, 1)
    hits = twindex.open(index).search(np.stack([rows[0], rows[1], ROWS[250]]), k=1, exact=True)
    assert hits.keys.tolist() == [["199"], ["renamed"], ["250"]]
    assert twindex.open(index).search(ROWS[:1], k=1, label="y").keys[0, 0] in IDS[200:]
    assert list(build(folder, index).stages) == ["scan"]  # as nothing has changed

    whole = (folder / "b.parquet").read_bytes()
    (folder / "b.parquet").write_bytes(whole[:-100])
    with pytest.raises(
        InputError, match=r"cannot read .*b.parquet as Parquet .* Run again once it is complete"
    ):
        build(folder, index, allow_removals=True)
    (folder / "b.parquet").unlink()
    with pytest.raises(InputError, match="would remove 100 of the index's 299 items"):
        build(folder, index)


def test_files_as_several_sources_may_share_ids(tmp_path, build):
    halves = ROWS.astype(np.float16)
    paths = [
        written(tmp_path / "a.parquet", id=IDS, v=lists(ROWS + 5)),
        written(tmp_path / "b.parquet", id=IDS, v=[None, *halves[1:]]),
    ]
    report = build(paths, tmp_path / "rows.twx")
    assert (report.items, report.skipped) == (599, [("b.parquet/000", "is null")])
    hits = twindex.open(tmp_path / "rows.twx").search(halves[7], k=1, exact=True)
    assert (hits.keys.tolist(), hits.distances.tolist()) == ([["b.parquet/007"]], [[0]])

    written(paths[1], id=IDS[::-1], v=[*halves[:0:-1], halves[0]])
    report = build(paths, tmp_path / "rows.twx")
    assert (report.added, report.changed, report.extracted) == (1, 0, 1)


def test_another_key_column_does_not_leave_rows_under_their_old_keys(tmp_path, build):
    path = written(tmp_path / "rows.parquet", id=IDS, other=IDS[::-1], embedding=lists(ROWS))
    build(path, tmp_path / "rows.twx")
    assert build(path, tmp_path / "rows.twx", key_column="other").changed == 300
    assert twindex.open(tmp_path / "rows.twx").search(ROWS[:1], k=1, exact=True).keys.tolist() == [["299"]]


def test_rows_of_a_damaged_row_group_stay_in_the_index(tmp_path, build):
    path = written(tmp_path / "rows.parquet", 50, id=IDS, embedding=lists(ROWS))
    build(path, tmp_path / "rows.twx")
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(1).data_page_offset)
        file.write(b"\xff" * 64)
    report = build(path, tmp_path / "rows.twx")
    assert (report.items, report.removed, [key for key, _ in report.skipped]) == (300, 0, IDS[100:150])
    assert report.skipped[0].reason.startswith("cannot be read: its row group cannot be decoded")


def test_a_file_that_changes_while_it_is_read_stops_the_run(tmp_path):
    source = open_source(written(tmp_path / "rows.parquet", id=IDS, embedding=lists(ROWS)))
    places = source.scan().places
    written(tmp_path / "rows.parquet", id=IDS[::-1], embedding=lists(ROWS[::-1].copy()))
    with pytest.raises(InputError, match="changed while it was read"):
        source.read(places)


def test_a_large_row_group_is_decoded_once_and_never_held_whole(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((80_000, 128), np.float32)
    pq.write_table(pa.table({"embedding": lists(rows)}), tmp_path / "rows.parquet", use_dictionary=False)
    source = open_source(tmp_path / "rows.parquet")
    listing = source.list_part(source.first_cursors()[0], ListingOptions())
    assert len(set(listing.streams.tolist()) - {0}) == 1  # so one task gets all its batches

    passes, decode = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *a, **k: passes.append(1) or decode(*a, **k))
    places, before = source.pack_places(listing.places), pa.total_allocated_bytes()
    with source.reader() as reader:
        for start in range(0, len(rows), 8192):
            read = reader.features(places[start : start + 8192])
            assert np.array_equal(read.columns["features"], rows[start : start + 8192])
            assert pa.total_allocated_bytes() - before < rows.nbytes / 3
    assert passes == [1]


def test_a_huge_row_group_is_listed_in_pieces(tmp_path):
    numbers = np.arange(600_000)
    source = open_source(
        written(tmp_path / "rows.parquet", id=numbers + 5, embedding=lists(numbers[:, None]))
    )
    first = source.list_part(source.first_cursors()[0], ListingOptions())
    (second,) = (source.list_part(cursor, ListingOptions()) for cursor in first.further)
    assert (len(first.keys), second.keys[0], second.keys[-1]) == (300_000, "300005", "600004")
    assert first.streams[-1] != second.streams[0]
    assert source.read(second.places[[0, -1]])[0].tolist() == [[300_000], [599_999]]


def test_a_parquet_file_of_queries(tmp_path, build, client):
    build(saved(tmp_path / "rows.npy", ROWS), tmp_path / "rows.twx")
    path = written(tmp_path / "queries.parquet", id=["007", "bad", None], v=[ROWS[7], None, ROWS[9]])
    hits = twindex.open(tmp_path / "rows.twx").search(path, k=1, exact=True)
    assert (hits.queries, hits.keys.tolist()) == (["007"], [["7"]])
    assert dict(hits.skipped) == {"bad": "is null", "row 2": "has no id"}
    path = written(tmp_path / "other.parquet", id=["a", "b"], key=[1, 2], v=[ROWS[7] + 9, ROWS[9]])
    copies = twindex.duplicates(tmp_path / "rows.twx", other=path, client=client)
    assert [(copy.query, copy.key) for copy in copies] == [("b", "9")]


def test_parts_in_s3(tmp_path, s3):
    import boto3

    bucket = s3()
    for name, span in {"split=train/0.parquet": slice(200), "split=val/0.parquet": slice(200, 300)}.items():
        path = written(tmp_path / name, 64, id=IDS[span], embedding=lists(ROWS[span]))
        boto3.client("s3").upload_file(str(path), bucket.removeprefix("s3://"), f"rows/{name}")
    good, bad = read_all(f"{bucket}/rows")
    assert (list(good), bad) == (IDS, {}) and np.array_equal(list(good.values()), ROWS)
    assert metadata_of(f"{bucket}/rows")[199:201] == [{"split": "train"}, {"split": "val"}]
    assert len(read_all(f"{bucket}/rows/split=val/0.parquet::embedding")[0]) == 100
