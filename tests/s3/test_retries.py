"""Requests outlast a server that fails for a while, and end when it fails for good."""

import itertools
import os
import signal
import sys
import time
from collections import Counter
from subprocess import PIPE

import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

import twindex
from tests.cluster.parts import assert_same_codes, driver, running, until
from tests.s3.proxy import faulty_proxy
from tests.support import noise_picture
from twindex.errors import StoreError
from twindex.s3 import client, connect, retries
from twindex.store.backends import open_files

OUTAGE_SECONDS = float(os.environ.get("TWINDEX_TEST_OUTAGE_SECONDS", 6))
"""How long the server fails in the middle of a build. Set the variable to 60 for a full trial."""


@pytest.fixture
def pauses(monkeypatch):
    """Replaces the clock of the retries by one that only their pauses advance. Returns those pauses."""
    taken = []
    monkeypatch.setattr(retries, "sleep", taken.append)
    monkeypatch.setattr(retries, "monotonic", lambda: sum(taken))
    return taken


@pytest.fixture
def files(bucket, proxy, pauses):
    return open_files(f"{bucket}/index")


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1.0)


def test_a_build_outlasts_an_outage_resets_and_conflicts(bucket, proxy, build, tmp_path):
    for number in range(20):
        connect(bucket).put(
            f"in/{number}.png", noise_picture(tmp_path / f"in/{number}.png", number).read_bytes()
        )
    outage_faults, put_faults = itertools.cycle([503, "reset", 429, 500]), ["reset", 409, "reset after"]
    outage_end, puts, injected = None, Counter(), Counter()

    def choose(request):
        nonlocal outage_end
        if outage_end is None and request.path.endswith("/7.png"):  # once the workers are reading
            outage_end = time.monotonic() + OUTAGE_SECONDS
        if outage_end and time.monotonic() < outage_end:
            injected["outage"] += 1
            return next(outage_faults)
        if request.command != "PUT":
            return None
        puts[request.path] += 1
        # Every manifest meets all three faults in turn, and so does every fifth other object.
        if ("/versions/" in request.path or list(puts).index(request.path) % 5 == 0) and puts[
            request.path
        ] <= 3:
            injected[fault := put_faults[puts[request.path] - 1]] += 1
            return fault

    proxy.choose_fault = choose
    report = twindex.build(f"{bucket}/in", f"{bucket}/index", workers=2, hasher="lsh")
    assert (report.items, report.skipped) == (20, [])
    assert all(injected[fault] >= 3 for fault in ["outage", *put_faults]), injected
    assert twindex.verify(f"{bucket}/index").whole == [1]
    build(tmp_path / "in", tmp_path / "local")
    assert_same_codes(f"{bucket}/index", tmp_path / "local")


@pytest.mark.parametrize("fault", [500, 503, 429, 408, "reset", "reset after", "503 after", "cut"])
def test_every_kind_of_request_is_retried(files, proxy, fault):
    for request, expected in [
        (lambda: files.create("a/b", b"first"), True),
        (lambda: files.replace("a/b", b"0123456789"), None),
        (lambda: files.read("a/b"), b"0123456789"),
        (lambda: files.read_ranges("a/b", [(1, 5)]), [b"1234"]),
        (lambda: files.size("a/b"), 10),
        (lambda: files.names("a"), ["b"]),
        (lambda: [entry.path for entry in files.walk("a")], ["a/b"]),
        (lambda: files.delete(["a/b"]), None),
        (lambda: files.names("a"), []),
    ]:
        left = proxy.fail_next(fault, fault)
        assert request() == expected
        assert not left or fault == "cut"  # an answer without a body cannot be cut


def test_a_listing_goes_on_where_it_broke_off(bucket, proxy, pauses):
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]  # a thousand requests would take seconds
    names = [f"{number:04}" for number in range(1003)]
    for name in [*names[:999], names[999] + "/", *names[1000:]]:  # the first page ends in a folder's marker
        backend.put_object(bucket[5:], f"a#/{name}", b"" if name.endswith("/") else b"x")
    left = proxy.fail_next(None, "cut", 503)
    assert [entry["path"] for entry in connect(f"{bucket}/a#").list(chunk_size=1000).collect()] == names
    assert not left


def test_refused_connections_are_retried_and_mentioned(bucket, monkeypatch, pauses, capsys):
    with faulty_proxy(monkeypatch, listen=False) as proxy:

        def pause(seconds):
            pauses.append(seconds)
            if sum(pauses) > 110 and not proxy.listening:
                proxy.listen()

        monkeypatch.setattr(retries, "sleep", pause)
        assert open_files(bucket).create("a", b"x")
    (notice,) = capsys.readouterr().err.splitlines()
    assert (
        f"127.0.0.1:{proxy.server_port} failed (Connection refused)" in notice
        and "AWS_ENDPOINT_URL" in notice
    )


@pytest.mark.parametrize("status", [503, 409])
def test_retries_end_after_two_minutes_which_the_next_request_does_not_wait_again(
    files, proxy, pauses, status
):
    proxy.choose_fault = lambda request: status
    for _ in range(2):
        with pytest.raises(StoreError, match=f"cannot write .*/index/a: .* answered {status}"):
            files.create("a", b"x")
        assert 120 <= sum(pauses) < 125
    proxy.fail_next(None, status, status)
    assert files.create("a", b"x") and files.create("b", b"x")


@pytest.mark.parametrize("fault", [409, "reset", "reset after", "silence", "silence after"])
def test_a_retried_put_tells_its_own_object_from_that_of_another(short_timeout, files, proxy, fault):
    left = proxy.fail_next(fault)
    assert files.create("a", b"mine") and not left
    left = proxy.fail_next(fault)
    assert not files.create("a", b"late") and not left
    assert files.read("a") == b"mine"


def test_a_silent_read_is_retried(short_timeout, files, proxy):
    files.create("a", b"x")
    left = proxy.fail_next("silence")
    assert files.read("a") == b"x" and not left


def test_a_slow_transfer_is_not_cut_off(short_timeout, files, proxy):
    data = os.urandom(8 << 20)
    proxy.fail_next("slow upload")
    assert files.create("a", data) and len(proxy.requests) == 1
    proxy.choose_fault = lambda request: "slow download"
    assert files.read("a") == data


def test_a_large_put_on_a_dead_connection_ends(short_timeout, files, proxy):
    left = proxy.fail_next("silence")
    assert files.create("a", bytes(1 << 20)) and not left


@pytest.mark.parametrize(
    ("status", "advice"), [(403, "Check the credentials"), (301, "AWS_REGION"), (501, "conditional puts")]
)
def test_a_refusal_is_reported_at_once(files, proxy, status, advice):
    proxy.choose_fault = lambda request: status
    for request in (files.names, lambda: files.create("a", b"x")):
        with pytest.raises(StoreError, match=advice) as caught:
            request()
        assert "dummy-token" not in str(caught.value)
    assert len(proxy.requests) == 2


@pytest.mark.parametrize(("fault", "number"), [(503, signal.SIGTERM), ("silence", signal.SIGINT)])
def test_a_signal_stops_a_command_that_is_retrying(bucket, proxy, monkeypatch, fault, number):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1h")
    proxy.choose_fault = lambda request: fault
    with driver("info", f"{bucket}/index") as process:
        until(lambda: proxy.requests)
        process.send_signal(number)
        assert f"Stopped by {number.name}" in process.communicate(timeout=100)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("fault", [503, "silence"])
def test_ctrl_c_ends_the_retries_of_a_thread_pool(bucket, proxy, monkeypatch, fault):
    script = f"""
import signal
from concurrent.futures import ThreadPoolExecutor
from twindex.s3 import connect, retries
signal.signal(signal.SIGINT, signal.default_int_handler)
retries.RETRY_SECONDS = 3600
with ThreadPoolExecutor() as pool:
    future = pool.submit(connect("{bucket}").head, "a")
    print(flush=True)
    future.result()
"""
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1h")
    proxy.choose_fault = lambda request: fault
    with running([sys.executable, "-c", script], stdout=PIPE, stderr=PIPE, text=True) as process:
        process.stdout.readline()
        until(lambda: proxy.requests)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=100)[1].endswith("KeyboardInterrupt\n")
