"""Image files in a Parquet column."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

import twindex
from tests.support import noise_picture, twindex_command
from twindex.deduplication.originals import locate
from twindex.deduplication.sketching import read_part
from twindex.errors import InputError
from twindex.sources import SourceOptions, open_source
from twindex.sources.combined import open_sources
from twindex.sources.listing import ListingOptions
from twindex.sources.parquet.table import ParquetTable


@pytest.fixture(scope="module")
def files(pictures):
    return sorted(pictures.rglob("*.jpg"))[::4]


@pytest.fixture(scope="module")
def repository(files, tmp_path_factory):
    """As on the Hugging Face Hub. The test split has a copy and a smaller copy of training pictures."""
    import datasets

    folder, smaller = tmp_path_factory.mktemp("repository"), io.BytesIO()
    with Image.open(files[5]) as image:
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(smaller, "JPEG", quality=90)
    images = [{"bytes": file.read_bytes(), "path": f"{at}.jpg"} for at, file in enumerate(files)]
    test = [images[2], {"bytes": smaller.getvalue(), "path": None}, None, {"bytes": b"text", "path": "x.jpg"}]
    kinds = {"id": datasets.Value("string"), "label": datasets.ClassLabel(names=["even", "odd"])}
    features = datasets.Features(kinds | {"image": datasets.Image()})
    (folder / "data").mkdir()
    for split, some, ids in [
        ("train", images, [f"{at:03}" for at in range(len(images))]),
        ("test", test, ["a-copy", "smaller", "null", "text"]),
    ]:
        columns = {"id": ids, "label": [at % 2 for at in range(len(some))], "image": some}
        path = folder / f"data/{split}-00000-of-00001.parquet"
        datasets.Dataset.from_dict(columns, features).to_parquet(path, batch_size=10)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    (folder / ".gitattributes").write_text("*.parquet filter=lfs\n")
    return folder


@pytest.fixture(scope="module")
def built(client, repository, tmp_path_factory):
    index = tmp_path_factory.mktemp("index") / "repository.twx"
    return index, twindex.build(repository, index, client=client, hasher="lsh")


def test_a_hugging_face_repository(built, files):
    index, report = twindex.open(built[0]), built[1]
    assert (report.items, [key for key, _ in report.skipped]) == (len(files) + 2, ["null", "text"])
    assert dict(report.skipped)["null"] == "is null"
    hits = index.search(files[7], k=1, label="odd")
    assert (hits.keys.tolist(), hits.distances.tolist()) == ([["007"]], [[0]])
    metadata = index.snapshot.metadata.take(hits.rows[0], ["split", "image.path"])
    assert metadata.to_pylist() == [{"split": "train", "image.path": "7.jpg"}]


def test_pictures_in_parquet_as_queries(built, files, tmp_path):
    path = tmp_path / "queries.parquet"
    pd.DataFrame({"key": ["q", "r"], "jpg": [files[7].read_bytes(), None]}).to_parquet(path)
    hits = twindex.open(built[0]).search(path, k=1)
    assert (hits.queries, hits.keys.tolist(), hits.skipped) == (["q"], [["007"]], [("r", "is null")])


def test_duplicates_are_confirmed_on_the_rows(built, client, files, tmp_path):
    groups = twindex.duplicates(built[0], client=client)
    assert sorted((group.keys, group.matches, group.drop) for group in groups) == [
        (["002", "a-copy"], ["keep", "identical"], [False, True]),
        (["005", "smaller"], ["keep", "near"], [False, True]),
    ]
    pd.DataFrame({"jpg": [files[7].read_bytes()]}).to_parquet(tmp_path / "other.parquet")
    (copy,) = twindex.duplicates(built[0], 0, other=tmp_path / "other.parquet", client=client)
    assert (copy.query, copy.key, copy.drop) == ("0", "007", True)


def test_the_drop_list_has_keys_and_the_gallery_has_thumbnails(built, tmp_path):
    arguments = "--threshold", 0, "--format", "drop", "--html", tmp_path / "page.html"
    assert twindex_command("duplicates", built[0], *arguments).stdout == "a-copy\n"
    page = (tmp_path / "page.html").read_text()
    assert "data:image/webp" in page and "File not found" not in page


def test_the_gallery_of_another_table_has_its_thumbnails(built, files, tmp_path):
    other, html = tmp_path / "x.parquet", tmp_path / "x.html"
    pd.DataFrame({"id": [1], "key": ["a"], "jpg": [files[7].read_bytes()]}).to_parquet(other)
    twindex_command("duplicates", built[0], other, "--threshold", 0, "--html", html)
    assert "data:image/webp" in html.read_text() and "File not found" not in html.read_text()


def test_rows_are_found_by_key(repository, files):
    source = open_source(repository, SourceOptions(key_column="image.path"))
    places = source.places_of(["13.jpg", "gone.jpg", "3.jpg"])
    assert list(places) == ["3.jpg", "13.jpg"]
    with source.reading() as open_item:
        for at in (13, 3):
            assert open_item(places[f"{at}.jpg"]).read() == files[at].read_bytes()


def test_ids_are_read_once_for_each_state_of_the_source(tmp_path, monkeypatch):
    reads, read_ids = [], ParquetTable.read_ids
    monkeypatch.setattr(ParquetTable, "read_ids", lambda *given: reads.append(1) or read_ids(*given))

    def write(name, ids):
        images = [f"{name}{row}".encode() for row in range(len(ids))]
        pd.DataFrame({"id": ids, "image": images}).to_parquet(tmp_path / f"{name}.parquet")

    def contents(keys):
        source = open_source(tmp_path)
        with source.reading() as open_item:
            return [(key, open_item(place).read()) for key, place in source.places_of(keys).items()]

    write("a", ["z", "y", "z"])
    write("b", ["y", "x"])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(contents, ["wxyz"] * 4))
    assert found == [[("z", b"a0"), ("y", b"a1"), ("x", b"b1")]] * 4 and len(reads) == 2
    write("a", ["w"])
    assert contents("yzw") == [("w", b"a0"), ("y", b"b0")] and contents([]) == []


def test_a_new_part_describes_only_its_pictures(built, repository, build, tmp_path):
    folder, index = (
        shutil.copytree(repository, tmp_path / "copy"),
        shutil.copytree(built[0], tmp_path / "x.twx"),
    )
    new = {"bytes": noise_picture(tmp_path / "new.png", 1).read_bytes(), "path": None}
    linked = {"bytes": None, "path": "/photos/1.jpg"}
    pd.DataFrame({"id": ["new", "linked"], "image": [new, linked]}).to_parquet(folder / "data/more.parquet")
    report = build(folder, index)
    assert (report.added, report.changed, report.extracted) == (1, 0, 1)
    assert dict(report.skipped)["linked"] == "holds only the path /photos/1.jpg, and not the file's bytes"


def test_a_large_row_group_is_shared_among_a_bounded_number_of_tasks(tmp_path):
    pd.DataFrame({"image": [b"x"] * 20_000}).to_parquet(tmp_path / "x.parquet")
    source = open_source(tmp_path / "x.parquet")
    streams = source.list_part(source.first_cursors()[0], ListingOptions()).streams
    assert np.unique(streams, return_counts=True)[1].tolist() == [1250] * 16


def test_duplicates_decode_a_row_group_once_in_whatever_order_the_index_has_it(files, tmp_path, monkeypatch):
    pd.DataFrame({"image": [file.read_bytes() for file in files]}).to_parquet(tmp_path / "x.parquet")
    keys = [str(row) for row in reversed(range(len(files)))]
    items = locate(open_sources([tmp_path / "x.parquet"]), keys, [b""] * len(keys))
    decodes, original = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *given, **named: decodes.append(1) or original(*given, **named)
    )
    part = read_part(items)
    assert len(decodes) == 1
    assert part.facts.file_sizes.tolist() == [file.stat().st_size for file in reversed(files)]
    assert (np.diff(part.owners) >= 0).all() and len(set(part.owners)) == len(files)


def test_parquet_beside_images_is_a_side_file_unless_a_column_is_named(tmp_path):
    data = noise_picture(tmp_path / "00000/1.png", 1).read_bytes()
    pd.DataFrame({"key": ["a"], "jpg": [data]}).to_parquet(tmp_path / "00000.parquet")
    listing = open_source(tmp_path).scan()
    assert (listing.keys, listing.remarks) == (["00000/1.png"], [])
    assert open_source(f"{tmp_path}::jpg").scan().keys == ["a"]


def test_pictures_beside_embeddings_need_a_name(tmp_path):
    pd.DataFrame({"image": [b"x"], "embedding": [[1.0]]}).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(InputError, match="could be indexed: `image`, `embedding`"):
        open_source(tmp_path / "x.parquet")
