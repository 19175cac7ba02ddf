"""What a Slurm job runs: `dask worker`, with twindex's configuration.

A killed driver cannot delete the credentials, so a job does that when it finds the scheduler gone. On its
own, `dask worker` would leave them, and hold the allocation for a minute while it tries to connect.
"""

import argparse
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from twindex.cluster.config import dask_config
from twindex.cluster.credentials import credentials_path
from twindex.cluster.devices import GPU, VISIBLE_DEVICES, first_gpus
from twindex.cluster.fork_server import start_fork_server

_CONNECT_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("scheduler")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--gpus", type=int, default=0)
    given, worker_options = parser.parse_known_args()

    _check_scheduler(given.scheduler, given.folder)
    with (
        _gpu_workers(given.gpus),
        tempfile.TemporaryDirectory(prefix="twindex-", ignore_cleanup_errors=True) as scratch,
    ):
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


@contextmanager
def _gpu_workers(count: int) -> Iterator[None]:
    """Run this same command once more for each of the job's GPUs, as one worker that sees only that GPU."""
    if len(devices := first_gpus(count)) < count:
        sys.exit(f"the job asked for {count} GPUs, but {VISIBLE_DEVICES} names {len(devices)}")
    with ExitStack() as stack:
        for number, device in enumerate(devices):
            # Of an option that is given twice, the last counts.
            name = f"gpu-{os.environ.get('SLURM_JOB_ID')}-{number}"
            own = ["--gpus=0", "--nworkers=1", "--memory-limit=0", f"--resources={GPU}=1", f"--name={name}"]
            command = [sys.executable, "-P", "-m", "twindex.cluster.slurm_job", *sys.argv[1:], *own]
            child = stack.enter_context(
                subprocess.Popen(command, env={**os.environ, VISIBLE_DEVICES: device})
            )
            stack.callback(child.terminate)
        yield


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
