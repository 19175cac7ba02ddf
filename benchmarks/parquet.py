"""A build from Parquet against one from .npy, with its peak memory: python -m benchmarks.parquet"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measuring import command, show, stage_seconds

ROW_GROUPS = {"default": None, "small": 1000, "huge": 64 << 20}  # the last is the most that pyarrow writes


def write_sources(folder: Path, rows: int, width: int, kinds: list[str]) -> dict[str, Path]:
    """The same clustered float32 rows in each file. Parquet also gets ids and three columns of metadata."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((1000, width), np.float32)
    features = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (rows, width))
    for start in range(0, rows, 65_536):
        some = features[start : start + 65_536]
        some[:] = centres[rng.integers(len(centres), size=len(some))]
        some += 0.6 * rng.standard_normal(some.shape, np.float32)
    features.flush()
    table = pa.table(
        {
            "id": [f"item-{row:09}" for row in range(rows)],
            "embedding": pa.FixedSizeListArray.from_arrays(features.reshape(-1), width),
            "split": pa.array(["train", "val", "test"]).take(rng.integers(3, size=rows)),
            "year": rng.integers(2000, 2026, rows),
            "score": rng.random(rows, np.float32),
        }
    )
    sources = {".npy": folder / "rows.npy"}
    for kind in kinds:
        path = folder / f"{kind}.parquet"
        pq.write_table(table, path, row_group_size=ROW_GROUPS[kind])
        sources[f"Parquet, {pq.read_metadata(path).row_group(0).num_rows:,} rows a group"] = path
    return sources


def measure(folder: Path, rows: int, options: argparse.Namespace) -> list[list[object]]:
    """The builds take turns, so that a slow spell of the machine hits all. Each one's fastest counts."""
    sources, index = write_sources(folder, rows, options.width, options.row_groups), folder / "rows.twx"
    runs: dict[str, list] = {title: [] for title in sources}
    for _ in range(options.repeats):
        for title, source in sources.items():
            runs[title].append(command("index", source, index, "--json", *options.index_options, memory=True))
            assert runs[title][-1].printed["items"] == rows
            shutil.rmtree(index)
    best = {title: min(tries, key=lambda run: run.seconds) for title, tries in runs.items()}
    return [
        [
            f"{rows:,}",
            title,
            f"{run.seconds:.1f}",
            f"{run.seconds / best['.npy'].seconds:.2f}",
            f"{run.driver_bytes / 1e6:,.0f}",
            f"{run.worker_bytes / 1e6:,.0f}",
            stage_seconds(run.printed),
        ]
        for title, run in best.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000])
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--row-groups", nargs="+", choices=ROW_GROUPS, default=["default", "small"])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("index_options", nargs="*", help="for `twindex index`, after `--`")
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:  # so that no timed build compiles the search kernels
        source = write_sources(Path(folder), 5000, options.width, [])[".npy"]
        command("index", source, Path(folder, "warm.twx"), "--json", *options.index_options)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            lines += measure(Path(folder), rows, options)
    show(
        ["Rows", "Source", "Seconds", "Against .npy", "Driver, MB", "Worker, MB", "Stages, s"],
        lines,
    )


if __name__ == "__main__":
    main()
