"""The benchmark's data, made once from CIFAR-10. Queries come from the test images alone."""

import io
import tarfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

QUERIES = 5000
SHARD = 10_000


def moved(images: np.ndarray, variant: int) -> np.ndarray:
    """One of 18 variants of (n, height, width, ...) images: nine shifts, each also mirrored."""
    down, right = divmod(variant % 9, 3)
    step, (height, width) = 1 if images.ndim == 3 else 2, images.shape[1:3]
    edges = [(0, 0), (step, step), (step, step), (0, 0)][: images.ndim]
    shifted = np.pad(images, edges, "reflect")[:, down * step :][:, :height, right * step :][:, :, :width]
    return shifted[:, :, ::-1] if variant % 18 >= 9 else shifted


def jpegs(data: Path, out: Path, items: int) -> tuple[list[Path], Path]:
    """Tar shards of moved and re-lit CIFAR-10 training images, and one of test images for queries."""
    folder, query_path = out / "jpegs", out / "jpeg-queries.tar"
    shards = [folder / f"{number:04}.tar" for number in range(items // SHARD)]
    if not (query_path.exists() and all(shard.exists() for shard in shards)):
        folder.mkdir(exist_ok=True)
        train, test = cifar(data)
        parts = len(train) // SHARD
        with ProcessPoolExecutor() as pool:
            jobs = [pool.submit(_write, query_path, test[:: len(test) // QUERIES], 4)] + [
                pool.submit(_write, shard, train[number % parts :: parts], number // parts)
                for number, shard in enumerate(shards)
            ]
            for job in jobs:
                job.result()
    return shards, query_path


def cifar(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The (50,000, 32, 32, 3) training images and the 10,000 test images, each sorted by class."""
    sets: dict[bool, list[np.ndarray]] = {False: [], True: []}
    with tarfile.open(data / "cifar10.tar.gz", "r|gz") as archive:
        for member in archive:
            if member.isfile():
                image = Image.open(io.BytesIO(archive.extractfile(member).read())).convert("RGB")
                sets["/test_" in member.name].append(np.asarray(image))
    return np.array(sets[False]), np.array(sets[True])


def _write(path: Path, images: np.ndarray, variant: int) -> None:
    if path.exists():
        return
    gains = np.random.default_rng(variant).uniform(0.85, 1.15, (len(images), 1, 1, 3)).astype(np.float32)
    partial = path.with_name(f".{path.name}")
    with tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, pixels in enumerate((moved(images, variant) * gains).clip(0, 255).astype(np.uint8)):
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
            entry = tarfile.TarInfo(f"{number:05}.jpg")
            entry.size = buffer.tell()
            archive.addfile(entry, io.BytesIO(buffer.getvalue()))
    partial.rename(path)
