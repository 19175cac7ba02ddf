"""Thumbnails from files that can be read only from their start."""

import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import twindex
from tests.server.parts import serving
from twindex.reports.thumbnails import Originals
from twindex.server import limits
from twindex.sources import pictures

ROWS = 12


@pytest.fixture(scope="module")
def index(client, tmp_path_factory):
    """Of plain greys, each as bright as its number. `large.parquet` is one row group of 18 MB."""
    folder = tmp_path_factory.mktemp("streams")

    def files(first, padding=0):
        for number in range(first, first + ROWS):
            Image.new("L", (64, 64), 5 * number).save(file := io.BytesIO(), "PNG")
            yield str(number), file.getvalue() + bytes(padding)

    for name, found in {"large": files(0, 1_500_000), "small": files(ROWS)}.items():
        pq.write_table(pa.table([*zip(*found, strict=True)], ["id", "image"]), folder / f"{name}.parquet")
    for first in (2 * ROWS, 3 * ROWS):
        with tarfile.open(folder / f"from{first}.tar.gz", "w:gz") as archive:
            for name, data in files(first):
                member = tarfile.TarInfo(name + ".png")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    twindex.build(sorted(folder.iterdir()), folder / "x.twx", client=client, hasher="lsh")
    return folder / "x.twx"


@pytest.mark.parametrize("query", [[], ["large.parquet/3"]])
def test_a_page_of_results_reads_each_stream_once(index, query, monkeypatch):
    passes, thumbnails = [], Originals.thumbnails

    def noted(originals, hashes, *arguments, **options):
        passes.append(len(hashes))
        return thumbnails(originals, hashes, *arguments, **options)

    monkeypatch.setattr(Originals, "thumbnails", noted)
    with serving(index) as server, ThreadPoolExecutor(6) as pool:
        (answer,) = server.get("/api/search" if query else "/api/sample", key=query, k=50).json
        keys = query + [each["key"] for each in answer["results"]]
        replies = list(pool.map(lambda key: server.get("/api/thumbnail", key=key), keys))
    assert sorted(passes) == [1] * ROWS + [ROWS] * 3
    for key, reply in zip(keys, replies, strict=True):
        number = int(key.rpartition("/")[2].removesuffix(".png"))
        assert Image.open(io.BytesIO(reply.body)).getpixel((9, 9))[0] == pytest.approx(5 * number, abs=2)


def test_only_the_tar_that_is_asked_for_is_listed_and_only_once(index, monkeypatch):
    listed, list_archive, second = [], pictures.list_archive, threading.Event()

    def slow(tree, path):
        listed.append(path)
        second.set() if len(listed) > 1 else second.wait(0.2)
        return list_archive(tree, path)

    pictures._listed.cache_clear()
    monkeypatch.setattr(pictures, "list_archive", slow)
    with serving(index) as server, ThreadPoolExecutor(6) as pool:
        results = server.get("/api/sample", k=50).json[0]["results"]
        keys = [each["key"] for each in results if each["key"].startswith("from24")]
        assert list(pool.map(lambda key: server.get("/api/thumbnail", key=key).status, keys)) == [200] * ROWS
    assert listed == ["from24.tar.gz"]


def test_a_long_read_is_not_waited_for_but_is_kept(index, monkeypatch):
    keys = twindex.open(index).keys()
    large, small = (next(key for key in keys if key.startswith(name)) for name in ("large", "small"))
    resume, passes, thumbnails = threading.Event(), [], Originals.thumbnails

    def slow(originals, hashes, *arguments, **options):
        if large in hashes:
            passes.append(resume.wait(60))
        return thumbnails(originals, hashes, *arguments, **options)

    monkeypatch.setattr(Originals, "thumbnails", slow)
    with serving(index) as server:
        with monkeypatch.context() as patch:
            patch.setattr(limits, "STREAM_SECONDS", 0.05)
            assert server.get("/api/thumbnail", key=large).refused(503, "Still reading")
        assert server.get("/api/thumbnail", key=small).status == 200
        resume.set()
        assert server.get("/api/thumbnail", key=large).status == 200 and passes == [True]
