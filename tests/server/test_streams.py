"""Thumbnails from files that can be read only from their start."""

import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import twindex
from tests.cluster.parts import until
from tests.server.parts import serving
from twindex.reports.thumbnails import Originals
from twindex.server import limits
from twindex.sources import pictures

ROWS = 12


def files(first, padding=0):
    """The names and the content of plain greys, each as bright as its number."""
    for number in range(first, first + ROWS):
        Image.new("L", (64, 64), 5 * number).save(file := io.BytesIO(), "PNG")
        yield str(number), file.getvalue() + bytes(padding)


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name + ".png")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def noted_passes(monkeypatch):
    """A list that gets the number of files in each read of the source."""
    passes, thumbnails = [], Originals.thumbnails

    def noted(originals, hashes, *arguments, **options):
        passes.append(len(hashes))
        return thumbnails(originals, hashes, *arguments, **options)

    monkeypatch.setattr(Originals, "thumbnails", noted)
    return passes


@pytest.fixture(scope="module")
def index(client, tmp_path_factory):
    """`large.parquet` is one row group of 18 MB."""
    folder = tmp_path_factory.mktemp("streams")
    for name, found in {"large": files(0, 1_500_000), "small": files(ROWS)}.items():
        pq.write_table(pa.table([*zip(*found, strict=True)], ["id", "image"]), folder / f"{name}.parquet")
    for first in (2 * ROWS, 3 * ROWS):
        write_tar(folder / f"from{first}.tar.gz", files(first))
    twindex.build(sorted(folder.iterdir()), folder / "x.twx", client=client, hasher="lsh")
    return folder / "x.twx"


@pytest.mark.parametrize("query", [[], ["large.parquet/3"]])
def test_a_page_of_results_reads_each_stream_once(index, query, monkeypatch):
    passes = noted_passes(monkeypatch)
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


def test_changed_pictures_cost_one_pass_and_not_one_each(client, tmp_path, monkeypatch):
    write_tar(tmp_path / "in.tar.gz", files(0))
    twindex.build(tmp_path / "in.tar.gz", tmp_path / "x.twx", client=client, hasher="lsh")
    write_tar(tmp_path / "in.tar.gz", files(0, padding=1))
    passes = noted_passes(monkeypatch)
    with serving(tmp_path / "x.twx") as server:
        for each in server.get("/api/sample", k=50).json[0]["results"]:
            assert server.get("/api/thumbnail", key=each["key"]).refused(404, "Changed since")
    assert passes == [ROWS]


def test_requests_that_wait_for_a_stream_hold_up_no_others(index, monkeypatch):
    keys = twindex.open(index).keys()
    large, small = ([key for key in keys if key.startswith(name)] for name in ("large", "small"))
    resume, thumbnails, stream_of, asked = threading.Event(), Originals.thumbnails, Originals.stream_of, set()

    def slow(originals, hashes, *arguments, **options):
        if not hashes.keys().isdisjoint(large):
            resume.wait(60)
        return thumbnails(originals, hashes, *arguments, **options)

    monkeypatch.setattr(Originals, "thumbnails", slow)
    monkeypatch.setattr(Originals, "stream_of", lambda self, key: asked.add(key) or stream_of(self, key))
    with serving(index) as server, ThreadPoolExecutor(ROWS) as pool, ExitStack() as stack:
        stack.callback(resume.set)
        waiting = [pool.submit(server.get, "/api/thumbnail", key=key) for key in large]
        until(lambda: len(asked) == ROWS)
        assert server.get("/api/thumbnail", key=small[0]).status == 200
        assert not any(each.done() for each in waiting)
        resume.set()
        assert [each.result().status for each in waiting] == [200] * ROWS


def test_listing_a_compressed_tar_is_part_of_the_limited_wait(index, monkeypatch):
    resume, list_archive = threading.Event(), pictures.list_archive
    pictures._listed.cache_clear()
    monkeypatch.setattr(pictures, "list_archive", lambda *given: resume.wait(60) and list_archive(*given))
    with serving(index) as server, ExitStack() as stack:
        stack.callback(resume.set)
        with monkeypatch.context() as patch:
            patch.setattr(limits, "STREAM_SECONDS", 0.01)
            for number in range(2 * ROWS, 3 * ROWS):  # more than the threads for other thumbnails
                reply = server.get("/api/thumbnail", key=f"from24.tar.gz/{number}.png")
                assert reply.refused(503, "Still reading")
        assert server.get("/api/thumbnail", key=f"small.parquet/{ROWS}").status == 200
        resume.set()
        assert server.get("/api/thumbnail", key="from24.tar.gz/25.png").status == 200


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
