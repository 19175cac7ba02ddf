"""Text queries beside plain transformers, and the work that they take. Needs the neural extra.

    python -m benchmarks.text DATA [--every 2] [--items 100000] [--cache FILE.npy]

DATA holds `corel1k/<class>/*.jpg`, `cifar10.tar.gz` and `mnist.npz`. SigLIP describes every second picture of
COREL twice, in twindex and in plain transformers, at about two a second each. `--cache` keeps plain
transformers' embeddings, and `--indexed` limits the pictures that twindex describes: 0 leaves that part out.

A large collection would take days, so a stand-in is drawn around the real embeddings: clusters that vary as
neighbouring pictures do. The phrases are real, and lie as far from it as from the real pictures. CIFAR-10 and
MNIST give real structure, with synthetic queries: see `with_a_gap`.

"Scanned" is list entries and "Measured" is vectors, as shares of the items, for the median phrase. Times are
mean CPU time on one thread, for one phrase a call, with the vectors in memory and without the text model.
"""

import argparse
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from threadpoolctl import threadpool_limits

import twindex
from twindex.numerics.scaling import unit_rows

MODEL = "google/siglip-base-patch16-224"
K = 10
SUBJECTS = (
    "a beach, a red bus, a dinosaur, an elephant, a rose, a horse, snowy mountains, a plate of food, "
    "ancient ruins, people in tribal dress, a child, a sunset, a boat, a foal, a yellow flower, "
    "a bowl of fruit, a church, a lake, a crowd, a drawing, a dog, a bicycle, a city street, palm trees, "
    "a glass of wine, a waterfall, something blue, a smiling woman, a statue, a laptop"
)
PHRASES = [start + subject for start in ("", "a photo of ") for subject in SUBJECTS.split(", ")]


def plain_embeddings(paths: list[Path], cache: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Of the pictures and of the phrases, at length 1, with no code of twindex."""
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    processor = transformers.AutoProcessor.from_pretrained(MODEL)

    def embed(tower: Callable, **inputs: object) -> np.ndarray:
        with torch.inference_mode():
            output = tower(**processor(**inputs, return_tensors="pt")).pooler_output
        return torch.nn.functional.normalize(output).numpy()

    if cache and cache.exists():
        pictures = np.load(cache)
    else:
        pictures = np.vstack([embed(model.get_image_features, images=Image.open(path)) for path in paths])
        if cache:
            np.save(cache, pictures)
    return pictures, embed(model.get_text_features, text=PHRASES, padding="max_length")


def stand_in(pictures: np.ndarray, items: int) -> np.ndarray:
    """(items, width) unit vectors, in clusters of about 20 around the real ones."""
    rng, (count, width) = np.random.default_rng(0), pictures.shape
    neighbours = np.argsort(-pictures @ pictures.T)[np.arange(count), rng.integers(1, 6, count)]
    steps = (pictures - pictures[neighbours]) / count**0.5

    def around(centres: np.ndarray, rows: int, spread: float) -> np.ndarray:
        drawn = centres[rng.integers(len(centres), size=rows)]
        drawn += spread * rng.standard_normal((rows, count), np.float32) @ steps
        drawn += 0.15 / width**0.5 * rng.standard_normal((rows, width), np.float32)
        return unit_rows(drawn).astype(np.float32)

    return around(around(pictures, items // 20, 0.6), items, 0.5)


def with_a_gap(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors of real structure, and 100 queries that lie as far from them as phrases do from pictures.

    Items are half-whitened pixels, which leaves much outside the first 256 axes, plus a common direction. A
    query is a held-out image, with as much noise, plus another direction.
    """
    rng, rows = np.random.default_rng(0), images.reshape(len(images), -1).astype(np.float32)
    rows = rows[rng.permutation(len(rows))] - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(rows[:10_000].T))
    rows = unit_rows(rows @ (axes / (variances + variances.mean() / 100) ** 0.25).astype(np.float32))
    directions = unit_rows(rng.standard_normal((102, rows.shape[1])))
    items, queries = rows[100:] + directions[100], rows[:100] + directions[:100] + 3 * directions[101]
    return unit_rows(items).astype(np.float32), unit_rows(queries).astype(np.float32)


def small_cifar(data: Path) -> np.ndarray:
    """(60,000, 16, 16, 3) pixels."""
    with tarfile.open(data / "cifar10.tar.gz") as archive:
        return np.array([Image.open(archive.extractfile(member)).reduce(2) for member in archive])


def agreement(found: np.ndarray, phrases: np.ndarray, items: np.ndarray) -> str:
    """Two cells: the share of the true top k that was found, on average and for the worst phrase."""
    true = np.argsort(-phrases @ items.T)[:, : found.shape[1]]
    shares = [len(set(a) & set(b)) / len(b) for a, b in zip(found.tolist(), true.tolist(), strict=True)]
    return f"{np.mean(shares):.3f} | {min(shares):.2f}"


def end_to_end(folder: Path, paths: list[Path], pictures: np.ndarray, phrases: np.ndarray) -> None:
    (folder / "pictures").mkdir()
    for number, path in enumerate(paths):
        shutil.copy(path, folder / f"pictures/{number}.jpg")
    twindex.build(folder / "pictures", folder / "pictures.twx", descriptor="siglip", workers=1)
    index = twindex.open(folder / "pictures.twx")
    found = np.char.partition(index.search_text(PHRASES, K).keys.astype(str), ".")[..., 0].astype(int)
    print(f"| {len(paths):,} photos | `search_text` | {agreement(found, phrases, pictures)} | | | |")
    start = time.process_time()
    index.search_text(PHRASES[:10], K)
    milliseconds = 100 * (time.process_time() - start)
    print(f"| {len(paths):,} photos | The same, with the text model | | | | | {milliseconds:.0f} |")


def by_vectors(folder: Path, name: str, items: np.ndarray, phrases: np.ndarray) -> None:
    np.save(folder / f"{name}.npy", items)
    twindex.build(folder / f"{name}.npy", folder / f"{name}.twx", metric="cosine", hasher="lsh", workers=1)
    rankings = twindex.open(folder / f"{name}.twx").rankings
    ways = {f"k = {k}": partial(rankings.with_work, k=k, threads=1) for k in (K, 1, 100)}
    ways["Exact scan"] = partial(rankings.exact, k=K)
    for title, search in ways.items():
        search(phrases)
        start = time.process_time()
        answers = [search(phrase[None]) for phrase in phrases]
        milliseconds = 1000 * (time.process_time() - start) / len(phrases)
        _, found, *work = (np.vstack(field) for field in zip(*answers, strict=True))
        cost = "|"
        if work:
            _, scanned, measured = work[0].T / len(items)
            cost = f"{np.median(scanned):.1%} | {np.median(measured):.1%}"
        cells = f"{agreement(found, phrases, items)} | {cost} | {milliseconds:.1f}"
        print(f"| {len(items):,} {name} | {title} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=2, help="take every Nth picture")
    parser.add_argument("--indexed", type=int, default=500, help="about how many of those twindex describes")
    parser.add_argument("--items", type=int, default=100_000, help="size of the stand-in")
    parser.add_argument("--cache", type=Path, help="an .npy file, for one value of --every")
    options = parser.parse_args()
    paths = sorted((options.data / "corel1k").rglob("*.jpg"))[:: options.every]
    pictures, phrases = plain_embeddings(paths, options.cache)
    print("| Collection | Search | Found | Worst phrase | Scanned | Measured | ms |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        if options.indexed:
            some = slice(None, None, max(1, len(paths) // options.indexed))
            end_to_end(Path(name), paths[some], pictures[some], phrases)
        by_vectors(Path(name), "embeddings", pictures, phrases)
        by_vectors(Path(name), "stand-ins", stand_in(pictures, options.items), phrases)
        by_vectors(Path(name), "CIFAR-10", *with_a_gap(small_cifar(options.data)))
        by_vectors(Path(name), "MNIST", *with_a_gap(np.load(options.data / "mnist.npz")["images"]))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
