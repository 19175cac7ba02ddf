"""uvicorn's HTTP connection, with limits on how a request arrives and with one write for an answer.

By itself it would wait for a request for ever, and hold a head of any size. The class that this extends is no
stable API, so pyproject.toml allows only the release of uvicorn that it is tested with.
"""

import asyncio
import re
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from twindex.server import limits

_UPGRADE = re.compile(rb"\nupgrade:", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """Closes when a request's head (its URL and headers) is too long, or its head or body is too slow.

    A request that arrives in one piece, as most do, costs no timer.
    """

    _head_bytes: int | None = 0  # received so far; None from the end of a head to the end of its body
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._writer = _JoiningWriter(transport)
        self.transport = cast(asyncio.Transport, self._writer)
        self._set_deadline(limits.HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if self._head_bytes is None:
                part, data = data, b""
            elif room := limits.MAX_HEAD_BYTES - self._head_bytes:
                part, data = data[:room], data[room:]
                self._head_bytes += len(part)
                part = _without_upgrade(part)
            else:
                self.send_400_response(f"The URL and the headers are over {limits.MAX_HEAD_BYTES:,} bytes.")
                return
            super().data_received(part)
        if self._head_bytes is None:
            # The rest of a refused body is read and dropped too, or the client might not see the refusal.
            self._set_deadline(limits.BODY_SECONDS)
        elif self._head_bytes:
            self._set_deadline(limits.HEAD_SECONDS)
        elif self.cycle and self.cycle.response_complete:  # those bytes stopped uvicorn's own timer
            self._set_deadline(limits.IDLE_SECONDS)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_bytes = None
        self._clear_deadline()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0
        self._clear_deadline()

    def on_response_complete(self) -> None:
        self._writer.flush()
        super().on_response_complete()

    def _set_deadline(self, seconds: float) -> None:
        """Close after so long, unless a deadline is set already."""
        self._deadline = self._deadline or self.loop.call_later(seconds, self.transport.close)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None


def _without_upgrade(data: bytes) -> bytes:
    """Hide a head's offer of HTTP/2, which Java's client makes. The parser would skip that request's body."""
    head, end, body = data.partition(b"\r\n\r\n")
    return _UPGRADE.sub(b"\nignored-upgrade:", head) + end + body


class _JoiningWriter:
    """A transport that sends the head of a success with its body. That saves a system call and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        """Send a head that no body has followed, as in an answer to HEAD."""
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
