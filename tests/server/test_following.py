"""The server changes to each new version, and drops no request."""

import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import twindex
from tests.cluster.parts import until
from tests.server.parts import answers, serving
from tests.support import clustered, noise_picture, saved
from twindex.server import following
from twindex.server.warming import Loader
from twindex.store.backends import open_files
from twindex.store.local import LocalFiles

VECTORS = clustered(40, seed=5).astype(float)


@pytest.fixture(scope="module")
def history(client, tmp_path_factory):
    """An index's folder at version 1, and at a version 2 that has none of its rows."""
    folder = tmp_path_factory.mktemp("history")
    for version in (1, 2):
        source = saved(folder / "rows.npy", clustered(3000, seed=version))
        twindex.build(source, folder / "x.twx", client=client, hasher="lsh", allow_removals=True)
        shutil.copytree(folder / "x.twx", folder / str(version))
    return folder


@pytest.fixture
def index(history, tmp_path):
    return shutil.copytree(history / "1", tmp_path / "x.twx")


def publish_version_2(history, index, without=()):
    """As a run does: the data, and then the manifest in one step."""
    for path in sorted((history / "2").glob("data/**/*")):
        if path.is_file() and path not in without:
            LocalFiles(str(index)).create(str(path.relative_to(history / "2")), path.read_bytes())
    manifest = "versions/000000002.json"
    LocalFiles(str(index)).create(manifest, (history / "2" / manifest).read_bytes())


def test_sixteen_clients_across_an_update_a_rollback_and_gc(history, index):
    first, second = (twindex.open(history / name) for name in "12")
    by_version, keys = {1: first, 2: second, 3: first}, first.keys()[::75].tolist()
    done, replies = threading.Event(), []

    def ask(number):
        while not done.is_set():
            at = (number := number + 17) % 40
            body, parameters = ([VECTORS[at].tolist()], {}) if number % 3 else (None, {"key": keys[at]})
            replies.append((at, body, server.search(body, **parameters)))
            done.wait(0.01)

    def answered_by(version):
        start = len(replies)
        until(lambda: sum(f'"version":{version}'.encode() in each[2].body for each in replies[start:]) > 30)

    # Without a cache, every search reads the store.
    with serving(index, cache_bytes=0) as server, ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(ask, number) for number in range(16)]
        try:
            answered_by(1)
            publish_version_2(history, index)
            answered_by(2)
            twindex.rollback(index, 1)
            assert twindex.gc(index, keep=1, grace_hours=0).versions == [1, 2]
            answered_by(3)
        finally:
            done.set()
    assert [each.result() for each in clients] == [None] * 16
    assert server.told == ["Now serving version 2", "Now serving version 3"]
    for at, body, reply in replies:
        assert reply.status == 200, reply.body
        opened = by_version[version := reply.json[0]["version"]]
        (expected,) = answers(opened.search(VECTORS[at]) if body else opened.search_keys(keys[at]))
        assert reply.json == [expected | {"version": version}]


def test_a_request_on_a_removed_version_is_answered_from_the_next(history, index, monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 3600)
    with serving(index, cache_bytes=0) as server:
        publish_version_2(history, index)
        twindex.gc(index, keep=1, grace_hours=0)
        assert server.health()["version"] == 1
        assert server.search(VECTORS.tolist()).json == answers(twindex.open(index).search(VECTORS))


def test_a_change_does_not_wait_long_for_the_keys(history, index, monkeypatch):
    """Only searches by key do. A search reads the keys of its results too, but not on that thread."""
    resume, read_ranges, second = threading.Event(), LocalFiles.read_ranges, twindex.open(history / "2")

    def slow_for_all_keys(files, path, ranges):
        if threading.current_thread().name == "loader":
            resume.wait()
        return read_ranges(files, path, ranges)

    monkeypatch.setattr(following, "LOADING_SECONDS", 0)
    with serving(index) as server, ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(resume.set)
        monkeypatch.setattr(LocalFiles, "read_ranges", slow_for_all_keys)
        publish_version_2(history, index)
        until(lambda: server.health()["version"] == 2)
        by_key = pool.submit(server.search, key=second.keys()[0])
        assert server.search(VECTORS[:1].tolist()).json == answers(second.search(VECTORS[0]))
        assert not by_key.done()
        resume.set()
        assert by_key.result().json == answers(second.search_keys(second.keys()[0]))


def test_a_version_with_damaged_keys_is_not_served(history, index):
    keys = twindex.open(history / "2").snapshot.manifest.segments[-1].array("keys").shard_path(0)
    damaged = bytearray((history / "2" / keys).read_bytes())
    damaged[20] ^= 1
    LocalFiles(str(index)).create(keys, damaged)
    with serving(index) as server:
        publish_version_2(history, index)
        until(lambda: server.health()["status"] == "stale")
        assert server.health()["version"] == 1 and "fails its checksum" in server.health()["problem"]


def test_damage_that_only_filling_the_cache_finds_keeps_the_old_version(rows, index, tmp_path, monkeypatch):
    """The trial search reads a part of the vectors, so here it is left out."""
    new = shutil.copytree(rows, tmp_path / "new")
    shard = new / twindex.open(new).snapshot.vector_readers[0].array.shard_path(0)
    damaged = bytearray(shard.read_bytes())
    damaged[20] ^= 1
    shard.write_bytes(damaged)
    with serving(index) as server:
        monkeypatch.setattr(following, "try_searches", lambda _: None)
        monkeypatch.setattr(following, "LOADING_SECONDS", 60)
        index.rename(tmp_path / "away")
        new.rename(index)
        until(lambda: "fails its checksum" in (server.health()["problem"] or ""))
        assert server.get("/api/info").json["items"] == 3000


@pytest.mark.parametrize(("spare_bytes", "has_every_key"), [(0, False), (5_000_000, True)])
def test_keys_are_read_ahead_only_into_spare_cache(rows, spare_bytes, has_every_key):
    index = twindex.open(rows)
    searcher = index.rankings.searcher
    loader = Loader(index, searcher.lists.pages.nbytes + searcher.vectors.nbytes + spare_bytes)
    loader.run()
    assert loader.has_filled_cache and index.table.keys._loaded.any() == has_every_key


def test_a_change_reads_the_keys_of_new_segments_only(build, tmp_path, monkeypatch):
    """Row 5 changes, so its key is in the old segment, with a tombstone, and in the new one."""
    features, read, read_ranges = clustered(3000), [], LocalFiles.read_ranges
    build(saved(tmp_path / "rows.npy", features), tmp_path / "x.twx")

    def noted(files, path, ranges):
        if threading.current_thread().name == "loader":
            read.append(path)
        return read_ranges(files, path, ranges)

    with serving(tmp_path / "x.twx", cache_bytes=0) as server:
        monkeypatch.setattr(LocalFiles, "read_ranges", noted)
        features[5] = features[77]
        build(saved(tmp_path / "rows.npy", features), tmp_path / "x.twx")
        until(lambda: server.health()["version"] == 2)
        assert server.search(key="5", k=1).json[0]["results"] == [{"key": "77", "distance": 0}]
    _, new = twindex.open(tmp_path / "x.twx").snapshot.manifest.segments
    assert set(read) == {new.array("keys").shard_path(0)}


def test_a_version_that_cannot_be_opened_leaves_the_old_one_serving(history, index):
    lost = twindex.open(history / "2").snapshot.manifest.segments[-1].array("features").shard_path(0)
    with serving(index) as server:
        publish_version_2(history, index, without=[history / "2" / lost])
        until(lambda: server.health()["status"] == "stale")
        assert server.get("/api/health").status == 200 and f"{lost} is missing" in server.health()["problem"]
        assert server.search(VECTORS.tolist()).json == answers(twindex.open(history / "1").search(VECTORS))
        publish_version_2(history, index)
        until(lambda: server.health() == {"status": "ok", "version": 2, "problem": None})
    assert [line.split()[0] for line in server.told] == ["Warning:", "Now"]


@pytest.mark.parametrize("cure", ["time", "version"])
def test_health_tells_of_damage_in_the_version_that_is_served(history, index, cure, monkeypatch):
    shard = index / twindex.open(index).snapshot.vector_readers[0].array.shard_path(0)
    with serving(index, cache_bytes=0) as server:
        shard.rename(index / "away")
        for _ in range(2):
            assert server.search(VECTORS.tolist()).refused(503, "is missing")
        assert server.health()["status"] == "failing" and "is missing" in server.health()["problem"]
        assert server.told == ["Warning: " + server.health()["problem"]]
        if cure == "time":
            monkeypatch.setattr(following, "monotonic", lambda: time.monotonic() + following.FAILING_SECONDS)
        else:
            publish_version_2(history, index)
        until(lambda: server.health()["status"] == "ok")


def test_an_index_that_is_removed_and_built_again_is_followed(index, rows, tmp_path):
    with serving(index, cache_bytes=0) as server:
        index.rename(tmp_path / "away")
        assert server.search(VECTORS.tolist()).refused(503, "is missing")
        assert "there is no index" in server.health()["problem"]
        shutil.copytree(rows, tmp_path / "new").rename(index)
        until(lambda: server.get("/api/info").json["items"] == 20_000)


def test_a_change_reads_no_unchanged_model_and_frees_the_old_version(build, mobilenet, tmp_path, monkeypatch):
    paths = [noise_picture(tmp_path / f"in/{seed}.png", seed) for seed in range(30)]
    build(tmp_path / "in", tmp_path / "x.twx")
    with serving(tmp_path / "x.twx") as server:
        old, read, read_ranges = server.follower.index, [], LocalFiles.read_ranges
        model = old.snapshot.manifest.model
        groups = [old.snapshot.manifest.descriptor, model.hasher, model.table, model.network, model.reduction]
        freed, old = [weakref.ref(old), weakref.ref(old.snapshot), weakref.ref(old.rankings)], None
        assert server.search(paths[0].read_bytes(), where="key=1*").status == 200
        assert server.search(key="unknown").status == 404

        def noted(files, path, ranges):
            if threading.current_thread() is not threading.main_thread():
                read.append(path)
            return read_ranges(files, path, ranges)

        monkeypatch.setattr(LocalFiles, "read_ranges", noted)
        added = noise_picture(tmp_path / "in/new.png", 99).read_bytes()
        build(tmp_path / "in", tmp_path / "x.twx")
        until(lambda: server.health()["version"] == 2)
        assert server.search(added).json == answers(twindex.open(tmp_path / "x.twx").search(added))
        assert read and not any(path.startswith(f"{each.path}/") for path in read for each in groups if each)
        until(lambda: not any(each() for each in freed))


def test_an_index_in_s3_is_followed(history, s3):
    bucket = open_files(url := f"{s3()}/x.twx")
    for path in (history / "2").rglob("*"):
        if path.is_file():
            bucket.create(str(path.relative_to(history / "2")), path.read_bytes())
    with serving(url) as server:
        assert server.search(VECTORS[:1].tolist()).json == answers(
            twindex.open(history / "2").search(VECTORS[0])
        )
        twindex.rollback(url, 1)
        until(lambda: server.health()["version"] == 3)
        (found,) = server.search(VECTORS[:1].tolist()).json
    distances = twindex.open(history / "1").search(VECTORS[0]).distances[0]
    assert np.array_equal([each["distance"] for each in found["results"]], distances)
