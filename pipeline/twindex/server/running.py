"""Putting the server together, and running it."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import uvicorn

from twindex.errors import InputError
from twindex.limits import MAX_PIXELS
from twindex.locations import Location
from twindex.search.rankings import default_cache_bytes
from twindex.server import limits
from twindex.server.access import ON_EVERY_ANSWER, Access
from twindex.server.connections import Connection
from twindex.server.decoders import Decoders
from twindex.server.dispatch import Dispatcher
from twindex.server.following import Follower
from twindex.server.routes import create_app
from twindex.server.thumbnails import Thumbnails

_STOPPING_SECONDS = 20  # for the requests in progress


class Server(NamedTuple):
    url: str
    follower: Follower
    http: uvicorn.Server
    listener: socket.socket

    def run(self) -> None:
        """Answer requests until `stop` is called."""
        self.http.run([self.listener])

    def stop(self) -> None:
        """Let the requests in progress finish, and take no more. Any thread or signal handler may call it."""
        self.http.should_exit = True


@contextmanager
def open_server(
    index: Location,
    host: str,
    port: int,
    tell: Callable[[str], None],
    token: str | None = None,
    names: Iterable[str] = (),
    cache_bytes: int | None = None,
) -> Iterator[Server]:
    """A server that listens, and follows the index. `token` and `names` are as for `Access`."""
    with ExitStack() as stack:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            access = Access(str(address[0]), token, names)
            listener = stack.enter_context(socket.create_server(address, family=family))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {host}:{port}: {reason}; change --host or --port") from None

        # Uploads have decoders of their own, so that they never wait behind a page of thumbnails.
        for_uploads = stack.enter_context(closing(Decoders(limits.MAX_UPLOAD_PIXELS)))
        for_originals = stack.enter_context(closing(Decoders(MAX_PIXELS)))
        if cache_bytes is None:
            cache_bytes = default_cache_bytes() // 2  # two versions are open for a moment
        follower = Follower(index, cache_bytes, for_uploads.decode, tell)
        threading.Thread(target=follower.follow, name="follower", daemon=True).start()
        stack.callback(follower.stop)

        # Each search has a thread, so that none waits for a slow one.
        searches = Dispatcher(follower, limits.MAX_SEARCHES, "searches", threads=limits.MAX_SEARCHES)
        stack.callback(searches.close)
        thumbnails = stack.enter_context(closing(Thumbnails(follower, for_originals.decode)))
        config = uvicorn.Config(
            create_app(follower, access, searches, thumbnails),
            headers=ON_EVERY_ANSWER,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=limits.MAX_CONNECTIONS,
            timeout_keep_alive=limits.IDLE_SECONDS,
            timeout_graceful_shutdown=_STOPPING_SECONDS,
        )
        bound, port = listener.getsockname()[:2]
        url = f"http://[{bound}]:{port}" if family == socket.AF_INET6 else f"http://{bound}:{port}"
        yield Server(url, follower, uvicorn.Server(config), listener)
