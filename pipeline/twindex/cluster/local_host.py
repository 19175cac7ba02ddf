"""The process that holds a `LocalCluster`: `python -m twindex.cluster.local_host FOLDER OPTIONS`.

In the driver, a `LocalCluster` would run the user's script again in every worker, and a killed driver would
leave the credentials behind. This process prints the cluster's addresses, and ends with all its workers
when its standard input closes, as it does however the driver ends.
"""

import gc
import json
import logging
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

from twindex.cluster.config import dask_config, free_port
from twindex.cluster.credentials import new_credentials, security_from, write_credentials
from twindex.cluster.devices import GPU, VISIBLE_DEVICES, usable_gpus
from twindex.cluster.fork_server import start_fork_server


def _serve(
    folder: Path, driver: TextIO, workers: int | None, dashboard: bool, profile: bool, gpus: bool
) -> None:
    gc.disable()  # imports make little garbage, and searching them for it would delay the start
    with driver:
        port = free_port() if dashboard else 0
        config = dask_config(port, profile) | start_fork_server(str(folder))
        import dask
        from distributed import LocalCluster
        from distributed.system import MEMORY_LIMIT

        from twindex.cluster.local import default_workers

        dask.config.set(config)
        write_credentials(folder, new_credentials())
        workers = workers or default_workers()
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT // workers,
            local_directory=str(folder),
            host="127.0.0.1",
            security=security_from(folder),
            dashboard_address=f"127.0.0.1:{port}",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
        )
        if gpus:
            _add_gpu_workers(cluster)
        gc.freeze()
        gc.enable()
        print(cluster.scheduler_address, port, file=driver)
    threading.Event().wait()


def _add_gpu_workers(cluster: Any) -> None:
    for device in usable_gpus():
        # Without a memory limit, batches that wait for the GPU never spill to disk.
        own = {"resources": {GPU: 1}, "env": {VISIBLE_DEVICES: device}, "memory_limit": 0}
        cluster.worker_spec[f"gpu-{device}"] = cluster.new_spec | {
            "options": cluster.new_spec["options"] | own
        }

    async def start() -> None:
        await cluster

    cluster.sync(start)


def main(folder: Path, options: str) -> None:
    logging.disable()
    threading.excepthook = lambda failure: print(f"Dask says: {failure.exc_value}", file=sys.stderr)
    driver = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # for whatever tasks print
    threading.Thread(target=_serve, args=(folder, driver), kwargs=json.loads(options), daemon=True).start()
    os.read(0, 1)
    # An orderly close would wait for tasks whose results nobody wants.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
