"""One local worker process. It reads its scheduler's address and credentials from standard input.

Workers are plain subprocesses: `multiprocessing` would run the user's script again in each of them.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from typing import Any


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    import dask
    import distributed

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if not (line := sys.stdin.readline()):
        return
    invitation = json.loads(line)
    threading.Thread(target=_leave_with_driver, daemon=True).start()

    async def serve(security: Any) -> None:
        async with distributed.Worker(
            invitation["scheduler"],
            security=security,
            host="127.0.0.1",
            protocol="tls",
            nthreads=1,
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            local_directory=invitation["folder"],
        ) as worker:
            await worker.finished()

    with dask.config.set(invitation["config"]):
        asyncio.run(serve(distributed.Security(require_encryption=True, **invitation["credentials"])))


def _leave_with_driver() -> None:
    """The pipe closes however the driver ends, SIGKILL included."""
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
