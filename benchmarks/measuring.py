"""What several benchmarks share: the data folder, timing a command, and printing a table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Outcome:
    seconds: float
    printed: dict | list
    driver_bytes: int  # peak resident memory, plus that of the scheduler where it has a process of its own
    worker_bytes: int  # of the largest


def data_folder() -> Path:
    if not os.environ.get("TWINDEX_DATA"):
        sys.exit("Set TWINDEX_DATA to the folder that holds corel1k/, photos/, mnist.npz and cifar10.tar.gz.")
    return Path(os.environ["TWINDEX_DATA"]).resolve()


def command(*arguments: object, memory: bool = False, package: Path | None = None) -> Outcome:
    """Run the real `twindex` command, which must print JSON. Peak memory is read from Linux's /proc.

    `package` is a folder that holds another release's `twindex` package, to be run instead.
    """
    environment = os.environ | ({"PYTHONPATH": str(package)} if package else {})
    peaks: dict[int, int] = {}
    schedulers: set[int] = set()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "twindex", *map(str, arguments)],
            stdout=output,
            stderr=log,
            env=environment,
        )
        while memory and process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
                    if "twindex.cluster.local_host" in psutil.Process(each.pid).cmdline():
                        schedulers.add(each.pid)
            time.sleep(0.25)
        failed = process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if failed:
            sys.exit(log.read().decode())
        driver = sum(peaks.pop(pid, 0) for pid in {process.pid, *schedulers})
        return Outcome(seconds, json.load(output), driver, max(peaks.values(), default=0))


def stage_seconds(report: dict) -> dict[str, float]:
    return {name: round(stage["seconds"], 1) for name, stage in report["stages"].items()}


def show(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table."""
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
