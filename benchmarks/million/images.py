"""A real build of a million JPEGs: time by stage, growth, memory, workers, and a search from a cold start."""

import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import twindex
from benchmarks.measuring import Outcome, command, show, stage_seconds
from benchmarks.million.data import SHARD
from twindex.store.local import LocalFiles

_FIXED_STAGES = ("start", "reduce", "network", "fitness")  # start-up and training


def build(shards: list[Path], path: Path, workers: int, package: Path | None = None) -> Outcome:
    listing = path.with_suffix(".txt")
    listing.write_text("".join(f"{shard}\n" for shard in shards))
    shutil.rmtree(path, ignore_errors=True)
    options = "--json", f"--workers={workers}", "--descriptor=classic"
    return command("index", listing, path, *options, memory=True, package=package)


def scaling(shards: list[Path], out: Path, cores: int) -> dict:
    tenth = shards[: max(1, len(shards) // 10)]
    runs = {
        "a tenth, 1 worker": build(tenth, out / "tenth.twx", 1),
        f"a tenth, {cores} workers": build(tenth, out / "tenth.twx", cores),
        f"all, {cores} workers": build(shards, out / "jpegs.twx", cores),
    }
    results = {}
    for title, run in runs.items():
        stages = {name: stage["seconds"] for name, stage in run.printed["stages"].items()}
        growing = sum(seconds for name, seconds in stages.items() if name not in _FIXED_STAGES)
        results[title] = {
            "Images": run.printed["items"],
            "Seconds": round(run.seconds, 1),
            "Extraction, s": round(stages["extract"], 2),
            "Microseconds an image": round(1e6 * growing / run.printed["items"], 1),
            "Driver, MB": run.driver_bytes // 10**6,
            "Worker, MB": run.worker_bytes // 10**6,
            "Recall": run.printed["recall"],
            "Stages, s": stage_seconds(run.printed),
        }
    one, small, large = results.values()
    show(["Run", *one], [[title, *result.values()] for title, result in results.items()])
    growth = large["Microseconds an image"] / small["Microseconds an image"]
    show(
        [f"Extraction, {cores} workers against 1", "Time an image, all against a tenth"],
        [[f"{one['Extraction, s'] / small['Extraction, s']:.2f}x", f"{growth:.2f}x"]],
    )
    return results


def against_release(shards: list[Path], out: Path, cores: int, package: Path) -> dict:
    """The whole build, first by the `twindex` package in that folder and then by this one."""
    for each in (package, None):  # so that both have compiled their kernels
        build(shards[:1], out / "tenth.twx", cores, each)
    other, own = (build(shards, out / "jpegs.twx", cores, each) for each in (package, None))
    results = {
        title: {
            "Seconds": round(run.seconds, 1),
            "Driver and scheduler, MB": run.driver_bytes // 10**6,
            "Worker, MB": run.worker_bytes // 10**6,
            "Recall": run.printed["recall"],
            "Stages, s": stage_seconds(run.printed),
        }
        for title, run in {"The other release": other, "This one": own}.items()
    }
    show(["Run", *results["This one"]], [[title, *result.values()] for title, result in results.items()])
    print(f"This one takes {own.seconds / other.seconds:.2f} times as long.")
    return results


def cold_search(shard: Path, query_archive: Path, out: Path, rounds: int = 7) -> dict:
    """A new process for each search. The operating system's file cache is warm."""
    with tarfile.open(query_archive) as archive:
        (query := out / "query.jpg").write_bytes(archive.extractfile(archive.next()).read())
    with tarfile.open(shard) as archive, tarfile.open(out / "thousand.tar", "w") as small:
        for member in archive.getmembers()[:: SHARD // 1000]:
            small.addfile(member, archive.extractfile(member))
    build([out / "thousand.tar"], out / "thousand.twx", 1)
    paths = out / "jpegs.twx", out / "thousand.twx"
    times = [
        [command("search", path, query, "--format=json").seconds for path in paths] for _ in range(rounds)
    ]
    large, small = np.median(times, axis=0)
    read, size = bytes_read(paths[0], query), twindex.info(paths[0])["bytes"]
    show(
        ["Cold search, all, s", "On 1,000, s", "Ratio", "Read, MB", "Index, MB", "Share"],
        [
            [
                f"{large:.2f}",
                f"{small:.2f}",
                f"{large / small:.2f}",
                f"{read / 1e6:.1f}",
                size // 10**6,
                f"{read / size:.2%}",
            ]
        ],
    )
    return {"seconds": [large, small], "read": read, "size": size}


def bytes_read(index: Path, query: Path) -> int:
    sizes: list[int] = []
    read, read_ranges = LocalFiles.read, LocalFiles.read_ranges

    def counted_read(files: LocalFiles, path: str) -> bytes:
        sizes.append(len(data := read(files, path)))
        return data

    def counted_ranges(files: LocalFiles, path: str, ranges: list[tuple[int, int]]) -> list:
        sizes.extend(end - start for start, end in ranges)
        return read_ranges(files, path, ranges)

    with patch.multiple(LocalFiles, read=counted_read, read_ranges=counted_ranges):
        twindex.open(index).search(query)
    return sum(sizes)
