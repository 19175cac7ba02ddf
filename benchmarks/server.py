"""The server under load, and its delay beside that of an empty request.

python -m benchmarks.server load [--items N] [--requests N]
python -m benchmarks.server delay INDEX QUERIES.npy
"""

import argparse
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count, product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import numpy as np
import psutil

import twindex
from benchmarks.measuring import show
from twindex.store.versions import manifest_path

CLIENTS = 16
_LENGTH = re.compile(rb"content-length: (\d+)")


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None
    headers: dict[str, str]
    whole: bytes  # all of that, ready for a socket


def request(path: str, body: bytes | None = None) -> Request:
    method = "POST" if body else "GET"
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))} if body else {}
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", *map(": ".join, headers.items()), "", ""]
    return Request(method, path, body, headers, "\r\n".join(lines).encode() + (body or b""))


def by_key(key: str) -> Request:
    return request(f"/api/search?key={quote(key)}&k=10")


def by_vector(vector: np.ndarray) -> Request:
    return request("/api/search?k=10", json.dumps({"vectors": [vector.tolist()]}).encode())


class BareClient:
    """As little of a client as will do, so that nearly all of a round trip is the server's."""

    def __init__(self, url: str) -> None:
        self._socket = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def ask(self, request: Request) -> bytes:
        """The body of the answer, which must be a success."""
        self._socket.sendall(request.whole)
        head, _, body = self._socket.recv(65536).partition(b"\r\n\r\n")
        length = int(match[1]) if (match := _LENGTH.search(head)) else 0
        if len(body) < length:
            body += self._socket.recv(length - len(body), socket.MSG_WAITALL)
        if not head.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"a request failed: {head} {body}")
        return body


class StandardClient:
    """The same with Python's `http.client`, on one connection."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc)

    def ask(self, request: Request) -> bytes:
        self._connection.request(request.method, request.path, request.body, request.headers)
        body = (response := self._connection.getresponse()).read()
        if response.status >= 300:
            raise RuntimeError(f"a request failed: {response.status} {body}")
        return body


@contextmanager
def served(index: Path) -> Iterator[tuple[str, psutil.Process]]:
    """The URL and the process of the real command, on loopback."""
    command = [sys.executable, "-m", "twindex", "serve", str(index), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stderr.readline()).startswith("Serving"):
                sys.exit(line + process.stderr.read())
            yield line.split()[-1], psutil.Process(process.pid)
        finally:
            process.terminate()


def delay(index: Path, queries: Path) -> None:
    """Each client gets half of the queries. None is repeated, and the server has just started."""
    vectors, keys = np.load(queries), np.random.default_rng(0).permutation(twindex.open(index).keys())
    empty, rows = (request("/api/ping"), request("/api/health")), []
    turns = [(*empty, by_key(key), by_vector(vector)) for key, vector in zip(keys, vectors, strict=False)]
    start = time.perf_counter()
    with served(index) as (url, _):
        print(f"{len(keys):,} items; the server started in {time.perf_counter() - start:.1f} s")
        clients = {"Bare socket": BareClient(url), "http.client": StandardClient(url)}
        for number, (name, client) in enumerate(clients.items()):
            figures = 1e6 * np.percentile(round_trips(client.ask, turns[number::2]), [50, 99], axis=0).T
            for kind, own in zip(("Ping", "Health", "By key", "By vector"), figures, strict=True):
                cells = zip(own, own / figures[0], own / figures[1], strict=True)
                median, tail = ([f"{us:.0f}", f"{pings:.2f}", f"{checks:.2f}"] for us, pings, checks in cells)
                rows.append([name, kind, *median, *tail])
    ratios = ["Times ping", "Times health"]
    show(["Client", "Request", "Median, µs", *ratios, "99th percentile, µs", *ratios], rows)


def round_trips(ask: Callable[[Request], bytes], turns: list[tuple[Request, ...]]) -> np.ndarray:
    """(turns, kinds) seconds. Each kind goes in runs of 100, as an empty request is slower after a search."""
    seconds = np.empty((len(turns), len(turns[0])))
    for first, kind in product(range(0, len(turns), 100), range(len(turns[0]))):
        for at, turn in enumerate(turns[first : first + 100], first):
            start = time.perf_counter()
            ask(turn[kind])
            seconds[at, kind] = time.perf_counter() - start
    return seconds


def load(items: int, requests: int) -> None:
    """An update comes after a fifth of the requests, and replaces every row. Then `gc` runs."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(1000, 64))

    def drawn(rows: int) -> np.ndarray:
        return (centres[rng.integers(1000, size=rows)] + 0.5 * rng.normal(size=(rows, 64))).astype(np.float32)

    with tempfile.TemporaryDirectory() as folder:
        source, index = Path(folder, "rows.npy"), Path(folder, "rows.twx")

        def build() -> None:
            np.save(source, drawn(items))
            twindex.build(source, index, hasher="lsh", workers=1, allow_removals=True)

        def expected() -> list[dict]:
            opened = twindex.open(index)
            found = [opened.search_keys(key) for key in keys] + [opened.search(each) for each in vectors]
            return [hits.records()[0] | {"version": opened.version} for hits in found]

        build()
        keys, vectors = rng.permutation(twindex.open(index).keys())[:1000], drawn(1000).astype(float)
        asked, truth = [*map(by_key, keys), *map(by_vector, vectors)], {1: expected()}
        numbers, replies, memory = count(), Counter(), {}
        stop_at, first_answers = [sys.maxsize], {}

        def client(url: str, process: psutil.Process) -> None:
            connection = BareClient(url)
            while (number := next(numbers)) < stop_at[0]:
                at = 997 * number % len(asked)
                body = connection.ask(asked[at])
                replies[at, body] += 1
                first_answers.setdefault(body[body.rfind(b":") + 1 : -2], time.time())
                if number % (requests // 10) == 0:
                    memory[number] = process.memory_info().rss

        def wait_until(condition: Callable[[], bool]) -> None:
            while not (condition() or any(each.done() for each in clients)):
                time.sleep(0.1)

        with served(index) as server, ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client, *server) for _ in range(CLIENTS)]
            try:
                wait_until(lambda: len(memory) > 2)
                build()
                removed = twindex.gc(index, keep=1, grace_hours=0)
                wait_until(lambda: b"2" in first_answers)
                stop_at[0] = max(requests, max(memory) + requests // 5) + 1
            except BaseException:
                stop_at[0] = 0
                raise
            for each in clients:
                each.result()
        truth[2] = expected()
        published = (index / manifest_path(2)).stat().st_mtime

    answered = Counter()
    for (at, body), times in replies.items():
        (answer,) = json.loads(body)
        if answer != truth[answer["version"]][at]:
            sys.exit(f"The answer {answer} differs from the Python API's")
        answered[answer["version"]] += times
    print(f"{CLIENTS} clients, {items:,} items. No request failed, and every answer equals the Python API's.")
    print(f"Answers by version: {dict(answered)}. gc removed {removed.files} files of {removed.versions}.")
    print(f"Version 2 first answered {first_answers[b'2'] - published:.1f} s after it was published.\n")
    show(
        ["Requests", "Resident memory, MB"], ([f"{at:,}", f"{size / 1e6:.0f}"] for at, size in memory.items())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    (of_load := commands.add_parser("load")).set_defaults(run=load)
    of_load.add_argument("--items", type=int, default=100_000)
    of_load.add_argument("--requests", type=int, default=100_000)
    (of_delay := commands.add_parser("delay")).set_defaults(run=delay)
    of_delay.add_argument("index", type=Path)
    of_delay.add_argument("queries", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
