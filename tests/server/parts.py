"""A real server on loopback, in a thread of the test's process, and a client for it."""

import http.client
import json
import socket
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from twindex.server.running import open_server

TOKEN = "a-token-for-tests-0123456789"
JSON = {"Content-Type": "application/json"}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def refused(self, status, words):
        assert self.status == status and words in self.json["detail"], (self.status, self.body)
        return True


class Client:
    """Each request has a connection of its own, so threads may share it."""

    def __init__(self, url):
        self.url, self.address = url, (urlsplit(url).hostname, urlsplit(url).port)

    def request(self, method, path, body=None, headers=None, **parameters):
        with closing(http.client.HTTPConnection(*self.address, timeout=120)) as connection:
            query = "?" + urlencode(parameters, doseq=True) if parameters else ""
            connection.request(method, path + query, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, headers=None, **parameters):
        return self.request("GET", path, None, headers, **parameters)

    def search(self, body=None, headers=None, **parameters):
        """By key or text, or with a body of vectors or of an image file."""
        if isinstance(body, list):
            body, headers = json.dumps({"vectors": body}), JSON | (headers or {})
        return self.request("GET" if body is None else "POST", "/api/search", body, headers, **parameters)

    def health(self):
        return self.get("/api/health").json

    def begin(self, text):
        """A connection on which just that much of a request has been sent."""
        connection = socket.create_connection(self.address, timeout=120)
        connection.sendall(text.replace("\n", "\r\n").encode())
        return connection


@contextmanager
def serving(index, **options):
    """Yields a `Client`, which also has the server's `follower` and the lines that it has `told`."""
    opened, told = Future(), []

    def run():
        try:
            with open_server(index, "127.0.0.1", 0, told.append, **options) as server:
                opened.set_result(server)
                server.run()
        except BaseException as error:
            opened.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    server = opened.result()
    client = Client(server.url)
    client.follower, client.told = server.follower, told
    try:
        yield client
    finally:
        server.stop()
        thread.join()


def answers(hits, columns=()):
    """What the server should say for these results of the Python API."""
    return [record | {"version": hits.version} for record in hits.records(columns)]
