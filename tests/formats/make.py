"""Makes the index that stands for a stored format: python -m tests.formats.make FOLDER

Run it once, when a format is first released. Never make a released format's folder again.
"""

import datetime as dt
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import twindex
from tests.support import clustered, noise_picture


def write_sources(folder):
    """What the newest versions hold."""
    for number in [*range(1, 12), 20]:
        noise_picture(folder / f"pictures/{'ab'[number % 2]}/{number}.png", number)
    np.save(folder / "features.npy", clustered(420, width=8).astype(np.float16))


def table(version):
    """A Parquet source with metadata of each type. From version 1 to 2, only `year` changes."""
    rows = range(40)
    return pa.table(
        {
            "id": [f"{row:03}" for row in rows],
            "embedding": list(clustered(40, width=8)),
            "year": [2000 + row * version if row % 5 else None for row in rows],
            "note": [f'"é" {row}\n' for row in rows],
            "even": [row % 2 == 0 for row in rows],
            "hash": pa.array([2**64 - 1 - row for row in rows], pa.uint64()),
            "score": pa.array([row / 7 for row in rows], pa.float32()),
            "price": [row / 3 for row in rows],
            "day": [dt.date(2020, 1, 1 + row % 28) for row in rows],
            "taken": pa.array(rows, pa.timestamp("us")),
            "sent": pa.array(rows, pa.timestamp("us", "UTC")),
        }
    )


def queries(folder, name):
    return folder / "pictures" if name == "pictures" else clustered(20, width=8, seed=1)


def answers(index, asked):
    ways = {"distance": {"rank": "distance"}, "exact": {"exact": True}, "hamming": {"rank": "hamming"}}
    found = {way: index.search(asked, 3, **options) for way, options in ways.items()}
    return {way: [hits.keys.tolist(), hits.distances.round(6).tolist()] for way, hits in found.items()}


def main(target):
    expected = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sources(folder)
        (folder / "pictures/a/20.png").unlink()
        noise_picture(folder / "pictures/a/0.png", 0)
        (folder / "pictures/bad.png").write_bytes(b"")
        np.save(folder / "features.npy", np.load(folder / "features.npy")[:400])
        for version in (1, 2):
            pq.write_table(table(version), folder / "table.parquet")
            twindex.build(folder / "table.parquet", target / "table.twx", bits=8, hasher="lsh")
            twindex.build(
                folder / "pictures", target / "pictures.twx", descriptor="classic", bits=32, labels="folders"
            )
            twindex.build(folder / "features.npy", target / "features.twx", bits=12, metric="cosine")
            shutil.rmtree(folder / "pictures")
            write_sources(folder)
        shutil.rmtree(target / "table.twx/hints", ignore_errors=True)
        for name in ("pictures", "features"):
            shutil.rmtree(target / f"{name}.twx/hints", ignore_errors=True)
            for version in (1, 2):
                index = twindex.open(target / f"{name}.twx", version)
                expected[f"{name} {version}"] = {
                    "keys": index.keys().tolist(),
                    "labels": index.labels().tolist(),
                    "codes": index.codes().tobytes().hex(),
                    "answers": answers(index, queries(folder, name)),
                }
    (target / "expected.json").write_text(json.dumps(expected) + os.linesep)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
