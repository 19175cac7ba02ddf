"""`twindex serve`"""

import gc
import logging
import os
import signal
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from twindex.cli.options import IndexPath
from twindex.cli.signals import Stopped
from twindex.cli.text import counted, tell
from twindex.errors import InputError

_EXTRA = ("cachetools", "fastapi", "uvicorn", "httptools")


def serve(
    index: IndexPath,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Listen here. Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free port.")] = 8000,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Require the token in FILE.  [default: TWINDEX_TOKEN]")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer to this host name; needs a token. Repeatable."),
    ] = None,
    cache_mb: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Memory for lists and vectors.  [default: a quarter of all]"),
    ] = None,
) -> None:
    """Serve a JSON API and a page for searching the index, and follow its updates."""
    if missing := [package for package in _EXTRA if not find_spec(package)]:
        raise InputError(
            f'the server needs {", ".join(missing)}; in your clone of twindex, run: pip install ".[serve]"'
        )
    token = _token(token_file)
    from twindex.server.running import open_server

    gc.freeze()  # a full collection holds up every request, so spare it the libraries' objects
    logging.disable(logging.WARNING)  # uvicorn logs the traceback of a request that failed unexpectedly
    cache_bytes = None if cache_mb is None else cache_mb * 10**6
    with (
        suppress(Stopped),  # while it starts
        open_server(index, host, port, tell, token, allow_host or (), cache_bytes) as server,
    ):
        # An exception from a signal handler would end only the request that it interrupted.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
                signal.signal(number, lambda *_: server.stop())
        version, items = server.follower.index.version, counted(len(server.follower.index), "item")
        guarded = ", with a token" if token else ""
        tell(f"Serving version {version} of {index}, {items}{guarded}, at {server.url}")
        server.run()


def _token(file: Path | None) -> str | None:
    """It leaves the environment, which the decoders' processes would inherit."""
    token = os.environ.pop("TWINDEX_TOKEN", None)
    try:
        token = file.read_text("ascii", "replace") if file else token
    except OSError as error:
        # Without the name, which is the token itself if the option was misunderstood.
        raise InputError(f"cannot read the file that --token-file names: {error.strerror}") from None
    return token and token.strip()
