"""What `evaluate` costs on a million items, and a gallery on 10,000 groups.

    python benchmarks/reports.py evaluate FOLDER
    python benchmarks/reports.py gallery FOLDER DATA

Each makes its collection and index in FOLDER, unless they are there already, and then measures in a new
process. The gallery's pictures are 20,000 different crops of `DATA/corel1k`; it needs Chromium.
"""

import argparse
import multiprocessing
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import twindex
from twindex.deduplication.results import Group
from twindex.reports.galleries import write_duplicates

ITEMS, WIDTH, CLUSTERS, LABELS = 1_000_000, 128, 1000, 10
CROPS = 20
QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def make_features(path: Path) -> None:
    rng = np.random.default_rng(0)
    centres, clusters = rng.normal(size=(CLUSTERS, 24)), rng.integers(CLUSTERS, size=ITEMS)
    hidden = (centres[clusters] + 0.7 * rng.normal(size=(ITEMS, 24))).astype(np.float32)
    with h5py.File(path, "w") as file:
        file["features"] = hidden @ rng.normal(size=(24, WIDTH)).astype(np.float32)
        file["labels"] = clusters % LABELS


def make_crops(folder: Path, data: Path) -> None:
    folder.mkdir()
    for number, path in enumerate(sorted((data / "corel1k").rglob("*.jpg"))):
        with Image.open(path) as image:
            for cut in range(CROPS):
                image.crop((cut, cut, *image.size)).save(folder / f"{number:04}-{cut:02}.jpg")


def evaluate(folder: Path) -> None:
    twindex.evaluate(folder / "features.twx", html=folder / "evaluation.html")


def write_gallery(folder: Path) -> None:
    index = twindex.open(folder / "crops.twx")
    pairs = zip(index.keys().reshape(-1, 2), index.snapshot.columns.rows.reshape(-1, 2), strict=True)
    plain = dict.fromkeys(
        ("drop", "identical", "links", "sizes", "file_sizes", "labels", "verdicts"), (None,) * 2
    )
    groups = [Group(keys, rows, ["keep", "near"], [0.0, 0.0], **plain) for keys, rows in pairs]
    write_duplicates(folder / "gallery.html", index.snapshot, groups)


def cost(work: Callable[[Path], None], folder: Path) -> str:
    start = time.process_time()
    work(folder)
    # Not getrusage, whose peak starts at that of the parent process.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return f"{work.__name__}: {time.process_time() - start:.0f} CPU seconds, {peak * 1024e-9:.2f} GB at most"


def browse(page: Path) -> str:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        ).new_page()
        tab.goto(page.as_uri())
        loaded = tab.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
        turned = tab.evaluate(
            """() => {
                const start = performance.now();
                document.getElementById("next").click();
                document.body.offsetHeight;
                return performance.now() - start;
            }"""
        )
    return f"{page.stat().st_size / 1e6:.0f} MB; opens in {loaded / 1000:.1f} s; next page in {turned:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["evaluate", "gallery"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path, nargs="?")
    options = parser.parse_args()
    folder, gallery = options.folder.absolute(), options.what == "gallery"
    if gallery and not options.data:
        parser.error("the gallery needs DATA")
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / ("crops" if gallery else "features.h5")
    if not source.exists():
        make_crops(source, options.data) if gallery else make_features(source)
    if not source.with_suffix(".twx").exists():
        twindex.build(source, source.with_suffix(".twx"), descriptor="classic", hasher="lsh")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(cost, write_gallery if gallery else evaluate, folder).result())
    if gallery:
        print(browse(folder / "gallery.html"))


if __name__ == "__main__":
    main()
