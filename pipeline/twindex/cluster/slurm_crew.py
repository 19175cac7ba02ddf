"""What a Slurm job runs: the parent of its workers. It leaves when the scheduler has gone."""

import argparse
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

from twindex.cluster.credentials import credentials_path
from twindex.cluster.crew import Crew, preload

_POLL_SECONDS = 0.25
_CONNECT_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("scheduler")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--module", action="append", default=[])
    given, _ = parser.parse_known_args()  # dask-jobqueue adds options that are meant for `dask worker`

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the scratch folder is removed
    _check_scheduler(given.scheduler, given.folder)
    preload(given.module)
    with (
        tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True) as scratch,
        Crew(given.scheduler, given.count, given.folder, Path(scratch)) as crew,
    ):
        while True:
            if crew.is_short():
                _check_scheduler(given.scheduler, given.folder)
                crew.fill()
            time.sleep(_POLL_SECONDS)


def _check_scheduler(address: str, folder: Path) -> None:
    host, _, port = address.removeprefix("tls://").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        if isinstance(error, ConnectionRefusedError):  # the driver was killed, and cannot tidy up
            credentials_path(folder).unlink(missing_ok=True)
        sys.exit(f"{socket.gethostname()} cannot reach the scheduler at {address}: {error.strerror or error}")


if __name__ == "__main__":
    main()
