"""A loopback proxy in front of moto's server, which breaks the requests that a test chooses."""

import http.client
import os
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`choose_fault(request)` returns None, a status to answer with, or one of these names:

    - "reset", "silence": the server never sees the request.
    - "reset after", "silence after", "503 after": the server acts, but its answer is lost.
    - "cut": only half of the answer's body is sent.
    - "slow upload", "slow download": the body takes about two seconds, without a long pause.
    """

    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.upstream, self.requests, self.closing = upstream, [], threading.Event()
        self.choose_fault = lambda request: None
        self.listening = False

    def listen(self):
        """Until this is called, connections are refused."""
        self.server_activate()
        self.listening = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def fail_next(self, *faults):
        """One fault for each of the next requests. Returns the list of those not yet used."""
        left = list(faults)
        self.choose_fault = lambda request: left.pop(0) if left else None
        return left


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        self.close_connection = True
        self.server.requests.append(self)
        fault = self.server.choose_fault(self)
        body = self.receive(slowly=fault == "slow upload")
        if isinstance(fault, int):
            error = b"<Error><Code>Injected</Code><Token>dummy-token</Token></Error>"
            return self.answer(fault, [("Content-Length", str(len(error)))], error)
        if fault not in ("reset", "silence"):
            connection = http.client.HTTPConnection(self.server.upstream)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, headers, data = response.status, response.getheaders(), response.read()
            connection.close()
        if fault in ("reset", "reset after"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault in ("silence", "silence after"):
            self.server.closing.wait()
        elif fault == "503 after":
            self.answer(503, [("Content-Length", "0")], b"")
        elif fault == "slow download":
            self.answer(status, headers, b"")
            for piece in range(20):
                time.sleep(0.1)
                self.wfile.write(data[piece * len(data) // 20 : (piece + 1) * len(data) // 20])
        else:
            self.answer(status, headers, data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = relay

    def receive(self, slowly):
        size, pieces = int(self.headers.get("Content-Length", 0)), []
        for _ in range(20 if slowly else 0):
            time.sleep(0.1)
            pieces.append(self.rfile.read(size // 20))
        return b"".join(pieces) + self.rfile.read(size - sum(map(len, pieces)))

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            self.send_header(name, value)
        with suppress(ConnectionError):  # the client has been stopped
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)


@contextmanager
def faulty_proxy(monkeypatch, listen=True):
    """Points `AWS_ENDPOINT_URL` at a new proxy for the server that it named."""
    with Proxy(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        if listen:
            proxy.listen()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            if proxy.listening:
                proxy.shutdown()
