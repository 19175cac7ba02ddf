"""No one request can take the server from the others."""

import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import twindex
from tests.cluster.parts import until
from tests.server.parts import JSON, answers, serving
from twindex.search.index import Index
from twindex.server import dispatch, limits
from twindex.store.local import LocalFiles

POST = "POST /api/search HTTP/1.1\nHost: localhost\n"
# In the decoders' processes, one file ends the process and another never returns.
FAULTY_DECODER = """
import os, signal, time
from twindex.images import decoding
real = decoding.open_raster
def open_raster(file):
    if file.getvalue() == b"crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if file.getvalue() == b"stall":
        time.sleep(600)
    return real(file)
decoding.open_raster = open_raster
"""


def test_a_body_that_declares_too_much_is_refused_unread(album_server):
    with album_server.begin(f"{POST}Content-Length: {limits.MAX_UPLOAD_BYTES + 1}\n\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert album_server.search(bytes(limits.MAX_UPLOAD_BYTES + 1)).refused(413, "limit of 32 MiB")
    assert album_server.search(bytes(limits.MAX_UPLOAD_BYTES)).refused(400, "not an image")


def test_a_chunked_body_is_counted(album_server, pictures):
    assert album_server.search(iter([bytes(1 << 20)] * 33)).refused(413, "limit of 32 MiB")
    assert album_server.search(iter([b" " * (1 << 20)] * 3), JSON).refused(413, "limit of 2 MiB")
    picture = (pictures / "reef/03.jpg").read_bytes()
    assert album_server.search(iter([picture[:99], picture[99:]])).json == album_server.search(picture).json


def test_slow_and_long_requests_are_ended(album_server, monkeypatch):
    with album_server.begin(f"GET /?{'x' * limits.MAX_HEAD_BYTES}") as connection:
        assert connection.makefile("rb").read().endswith(b"over 60,000 bytes.")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "BODY_SECONDS", 0.05)
        with album_server.begin(f"{POST}Content-Length: 9\n\nhalf") as connection:
            assert connection.recv(1) == b""
    monkeypatch.setattr(limits, "HEAD_SECONDS", 0.05)
    for start in ("", POST):
        with album_server.begin(start) as connection:
            assert connection.recv(1) == b""


def test_one_connection_carries_many_requests(album_server):
    ask = "{} /api/health HTTP/1.1\nHost: localhost\n{}\n".format
    with album_server.begin(
        ask("HEAD", "") + ask("GET", "") + ask("HEAD", "Connection: close\n")
    ) as connection:
        received = connection.makefile("rb").read()
    assert (received.count(b"HTTP/1.1 200 OK"), received.count(b'{"status":"ok"')) == (3, 1)


def test_a_pixel_bomb_is_refused_by_its_header(album_server):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 10_001, 10_000, 8, 2, 0, 0, 0))
    bomb = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99)))
    assert album_server.search(bomb).refused(400, "over the limit of 100 megapixels")


def test_a_decoder_that_crashes_or_stalls_costs_only_that_request(album, pictures, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER)
    monkeypatch.syspath_prepend(tmp_path)
    with serving(album) as server:
        assert server.search(b"crash").refused(400, "crashes the decoder")
        assert server.search((pictures / "reef/03.jpg").read_bytes()).status == 200
    monkeypatch.setattr(limits, "DECODING_SECONDS", 0.5)
    with serving(album) as server:
        assert server.search(b"stall").refused(400, "over 0.5 seconds")


def test_sixteen_clients_are_never_refused(album_server, pictures):
    """Each uploads a picture, and asks for thumbnails on six connections as a browser does."""
    keys = [f"{kind}/{number:02}.jpg" for kind in ("city", "reef") for number in range(8)]
    with ThreadPoolExecutor(16 * 7) as pool:
        replies = [pool.submit(album_server.search, (pictures / key).read_bytes()) for key in keys]
        replies += [pool.submit(album_server.get, "/api/thumbnail", key=key) for key in keys * 6]
    assert {reply.result().status for reply in replies} == {200}


def test_stalled_uploads_hold_up_only_other_uploads(album_server):
    with ExitStack() as stack:
        for _ in range(limits.MAX_UPLOADS):
            head = f"{POST}Content-Length: 9\nExpect: 100-continue\n\n"
            assert b"100 Continue" in stack.enter_context(album_server.begin(head)).recv(99)
        assert album_server.search(b"x").refused(503, "busy with 32 uploads")
        assert album_server.search(key="reef/03.jpg").status == 200
    until(lambda: album_server.search(b"x").status == 400)


@pytest.fixture
def stalled_store(monkeypatch):
    """While `stall` is set, each new read of an index waits for `resume`. `waiting` lists those reads."""
    stall, resume, waiting, read = threading.Event(), threading.Event(), [], LocalFiles.read_ranges

    def read_ranges(files, path, ranges):
        if stall.is_set():
            waiting.append(path)
            resume.wait()
        return read(files, path, ranges)

    monkeypatch.setattr(LocalFiles, "read_ranges", read_ranges)
    yield stall, resume, waiting
    resume.set()


def test_searches_that_wait_for_the_store_hold_up_no_other_and_are_limited(rows, stalled_store, monkeypatch):
    stall, resume, waiting = stalled_store
    monkeypatch.setattr(limits, "MAX_SEARCHES", 2)
    warm, *cold = twindex.open(rows).keys()[[0, 9_000, 19_000]]
    too_small = 2_000_000  # for the whole index, so the cache starts empty
    with serving(rows, cache_bytes=too_small) as server, ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(resume.set)
        expected = server.search(key=warm).json
        stall.set()
        slow = [pool.submit(server.search, key=cold[0])]
        until(lambda: len(waiting) == 1)
        assert server.search(key=warm).json == expected
        slow.append(pool.submit(server.search, key=cold[1]))
        until(lambda: len(waiting) == 2)
        busy = server.search(key=warm)
        assert busy.refused(503, "busy with 2 searches") and busy.headers["Retry-After"] == "1"
        assert server.health()["status"] == "ok"
        resume.set()
        assert [each.result().status for each in slow] == [200, 200]


def test_an_index_that_fits_in_the_cache_is_read_before_it_is_asked(rows, monkeypatch):
    index = twindex.open(rows)
    expected = {key: answers(index.search_keys(key)) for key in index.keys()[::1000].tolist()}
    with serving(rows) as server:
        server.follower.loader.join()
        monkeypatch.delattr(LocalFiles, "read_ranges")
        assert {key: server.search(key=key).json for key in expected} == expected


def test_only_a_quick_plain_query_stays_on_the_event_loop(rows, monkeypatch):
    threads, search_keys, cpu_seconds, cost = [], Index.search_keys, [0], [0]
    key = twindex.open(rows).keys()[0]

    def noted(*arguments, **options):
        threads.append(threading.current_thread().name)
        cpu_seconds[0] += cost[0]
        return search_keys(*arguments, **options)

    def on_the_loop(**parameters):
        server.search(**parameters)
        return not threads[-1].startswith("searches")

    monkeypatch.setattr(Index, "search_keys", noted)
    monkeypatch.setattr(dispatch, "thread_time", lambda: cpu_seconds[0])
    with serving(rows) as server:
        server.follower.loader.join()
        for more in ({"key": "unknown"}, {"key": [key, key]}, {"where": "key=*"}, {"k": 101}):
            assert not any(on_the_loop(**{"key": key} | more) for _ in range(2))
        assert on_the_loop(key=key)
        cost[0] = 10
        assert on_the_loop(key=key) and not on_the_loop(key=key)
