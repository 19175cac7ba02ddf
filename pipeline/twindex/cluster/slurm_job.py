"""What a Slurm job runs: `dask worker`, with twindex's configuration.

A killed driver cannot delete the credentials, so a job does that when it finds the scheduler gone. On its
own, `dask worker` would leave them, and hold the allocation for a minute while it tries to connect.
"""

import argparse
import logging
import socket
import sys
import tempfile
from pathlib import Path

from twindex.cluster.config import dask_config
from twindex.cluster.credentials import credentials_path
from twindex.cluster.fork_server import start_fork_server

_CONNECT_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("scheduler")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--profile", action="store_true")
    given, worker_options = parser.parse_known_args()

    _check_scheduler(given.scheduler, given.folder)
    with tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True) as scratch:
        config = dask_config(profile=given.profile) | start_fork_server(scratch)
        import dask
        from distributed.cli import dask_worker
        from distributed.comm.addressing import get_address_host
        from distributed.utils import get_ip

        dask.config.set(config)
        logging.disable(logging.INFO)
        key = str(credentials_path(given.folder))
        worker_options += [f"--tls-{part}={key}" for part in ("ca-file", "cert", "key")]
        # Only on the network that leads to the scheduler. By default a worker listens on all of them.
        worker_options += [f"--host={get_ip(get_address_host(given.scheduler))}"]
        try:
            dask_worker.main([given.scheduler, *worker_options], standalone_mode=False)
        finally:
            _check_scheduler(given.scheduler, given.folder)


def _check_scheduler(address: str, folder: Path) -> None:
    host, _, port = address.removeprefix("tls://").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        if isinstance(error, ConnectionRefusedError):
            credentials_path(folder).unlink(missing_ok=True)
        sys.exit(f"{socket.gethostname()} cannot reach the scheduler at {address}: {error.strerror or error}")


if __name__ == "__main__":
    main()
