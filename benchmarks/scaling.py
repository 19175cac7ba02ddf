"""How a build and a small update grow with the collection: python -m benchmarks.scaling [--items N ...]

The source is a folder of HDF5 parts with text ids. Ten million rows need about 12 GB of disk.
"""

import argparse
import shutil
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.measuring import command, show, stage_seconds

WIDTH = 128
PART_ROWS = 100_000
ADDED_SHARE = 0.001


def write_part(folder: Path, number: int, rows: int) -> None:
    """Overlapping clusters whose spread falls off from one direction to the next, as in embeddings."""
    shared, rng = np.random.default_rng(0), np.random.default_rng([1, number])
    spread = (1 / np.sqrt(np.arange(1, WIDTH + 1)) ** 1.5).astype(np.float32)
    rotation = np.linalg.qr(shared.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32)
    centres = shared.standard_normal((1000, WIDTH), np.float32)
    points = centres[rng.integers(len(centres), size=rows)] + 0.7 * rng.standard_normal(
        (rows, WIDTH), np.float32
    )
    with h5py.File(folder / f"part-{number:05}.h5", "w") as file:
        file["features"] = (points * spread) @ rotation
        file["ids"] = np.array(
            [f"item-{value:016x}" for value in rng.integers(2**63, size=rows).tolist()], "S"
        )


def measure(items: int, out: Path, updates: int) -> dict:
    source, index = out / "parts", out / "parts.twx"
    shutil.rmtree(out, ignore_errors=True)
    source.mkdir(parents=True)
    parts = -(-items // PART_ROWS)
    for number in range(parts):
        write_part(source, number, min(PART_ROWS, items - number * PART_ROWS))
    time.sleep(0.05)  # a file that has only just been written has no stamp to trust
    build = command("index", source, index, "--json", memory=True)
    unchanged = command("index", source, index, "--json")
    tries = []
    for number in range(parts, parts + updates):
        write_part(source, number, round(ADDED_SHARE * items))
        time.sleep(0.05)
        tries.append(command("index", source, index, "--json", memory=True))
    update = sorted(tries, key=lambda run: run.seconds)[len(tries) // 2]
    print(f"{items:,} rows. Build: {stage_seconds(build.printed)}. Update: {stage_seconds(update.printed)}\n")
    manifest = max((index / "versions").glob("*.json")).stat().st_size
    shutil.rmtree(out)
    return {
        "Build, s": build.seconds,
        "Microseconds an item": 1e6 * build.seconds / items,
        "Driver and scheduler, MB": build.driver_bytes / 1e6,
        "Largest worker, MB": build.worker_bytes / 1e6,
        "Recall@10": build.printed["recall"],
        "Adding 0.1%, s": update.seconds,
        "Adding 0.1%, % of the build": 100 * update.seconds / build.seconds,
        "Driver and scheduler then, MB": max(run.driver_bytes for run in tries) / 1e6,
        "No change, s": unchanged.seconds,
        "Manifest, kB": manifest / 1e3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--updates", type=int, default=3, help="the median counts")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"), help="for a temporary subfolder")
    options = parser.parse_args()
    results = [measure(items, options.out.resolve() / "scaling", options.updates) for items in options.items]
    rows = [
        [
            name,
            *(f"{result[name]:,.3f}".rstrip("0").rstrip(".") for result in results),
            f"{results[-1][name] / first:.2f}",
        ]
        for name, first in results[0].items()
    ]
    show(["", *(f"{items:,} rows" for items in options.items), "Last against first"], rows)


if __name__ == "__main__":
    main()
