"""Makes the index that stands for a stored format: python -m tests.formats.make FOLDER

Run it once, when a format is first released. Never make a released format's folder again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import twindex
from tests.support import clustered, noise_picture


def write_sources(folder):
    """What the newest versions hold."""
    for number in [*range(1, 12), 20]:
        noise_picture(folder / f"pictures/{'ab'[number % 2]}/{number}.png", number)
    np.save(folder / "features.npy", clustered(420, width=8).astype(np.float16))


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
        for _ in range(2):
            twindex.build(
                folder / "pictures", target / "pictures.twx", descriptor="classic", bits=32, labels="folders"
            )
            twindex.build(folder / "features.npy", target / "features.twx", bits=12, metric="cosine")
            shutil.rmtree(folder / "pictures")
            write_sources(folder)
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
