"""Text queries beside plain transformers, and the work that they take. Needs the neural extra.

    python -m benchmarks.text DATA [--every 2] [--indexed 500] [--cache FOLDER]

DATA holds `corel1k/<class>/*.jpg` and `cifar10.tar.gz`. SigLIP describes every second picture of COREL twice,
in twindex and in plain transformers, at about two a second each. `--indexed` limits the pictures that twindex
describes: 0 leaves that part out. `--cache` keeps plain transformers' embeddings.

So few pictures are scanned exactly. To test the IVF lists, plain transformers also describes a quarter of
CIFAR-10, at 96 pixels and in bfloat16, which is 15 times as fast. Those embeddings are indexed as features.

"Scanned" is list entries and "Measured" is vectors, as shares of the items, for the median phrase. Times are
mean CPU time on one thread, for one phrase a call, with the vectors in memory and without the text model.
"""

import argparse
import copy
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

MODEL = "google/siglip-base-patch16-224"
K = 10
SUBJECTS = (
    "a beach, a red bus, a dinosaur, an elephant, a rose, a horse, snowy mountains, a plate of food, "
    "ancient ruins, people in tribal dress, a child, a sunset, a boat, a foal, a yellow flower, "
    "a bowl of fruit, a church, a lake, a crowd, a drawing, a dog, a bicycle, a city street, palm trees, "
    "a glass of wine, a waterfall, something blue, a smiling woman, a statue, a laptop"
)
PHRASES = [start + subject for start in ("", "a photo of ") for subject in SUBJECTS.split(", ")]


class PlainSiglip:
    """Embeddings at length 1, with no code of twindex."""

    def __init__(self) -> None:
        self.model = transformers.AutoModel.from_pretrained(MODEL).eval()
        self.processor = transformers.AutoProcessor.from_pretrained(MODEL)

    def phrases(self) -> np.ndarray:
        inputs = self.processor(text=PHRASES, padding="max_length", return_tensors="pt")
        return _embed(self.model.get_text_features, **inputs)

    def photos(self, paths: list[Path]) -> np.ndarray:
        inputs = (self.processor(images=Image.open(path), return_tensors="pt") for path in paths)
        return np.vstack([_embed(self.model.get_image_features, **each) for each in inputs])

    def tiny_pictures(self, archive: Path) -> np.ndarray:
        """Of every fourth picture in a tar."""
        with tarfile.open(archive) as members:
            images = [Image.open(members.extractfile(member)).convert("RGB") for member in members][::4]
        tower, parts = copy.deepcopy(self.model.vision_model).bfloat16(), []
        for start in range(0, len(images), 50):
            pixels = self.processor.image_processor(
                images[start : start + 50], size={"height": 96, "width": 96}, return_tensors="pt"
            ).pixel_values
            parts.append(_embed(tower, pixel_values=pixels.bfloat16(), interpolate_pos_encoding=True))
        return np.vstack(parts)


def _embed(tower: Callable, **inputs: object) -> np.ndarray:
    with torch.inference_mode():
        return torch.nn.functional.normalize(tower(**inputs).pooler_output.float()).numpy()


def cached(path: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, make())
    return np.load(path)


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
    parser.add_argument("--cache", type=Path, default=Path("benchmarks/out/text"))
    options = parser.parse_args()
    paths, plain = sorted((options.data / "corel1k").rglob("*.jpg"))[:: options.every], PlainSiglip()
    phrases = plain.phrases()
    photos = cached(options.cache / f"corel-{options.every}.npy", partial(plain.photos, paths))
    tiny = cached(options.cache / "cifar.npy", partial(plain.tiny_pictures, options.data / "cifar10.tar.gz"))
    print("| Collection | Search | Found | Worst phrase | Scanned | Measured | ms |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        if options.indexed:
            some = slice(None, None, max(1, len(paths) // options.indexed))
            end_to_end(Path(name), paths[some], photos[some], phrases)
        by_vectors(Path(name), "embeddings", tiny, phrases)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
