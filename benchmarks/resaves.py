"""Copies with the original's framing, of which most look richer than it: in pixels, bytes or noise.

Each is made from an RGB image, and returned as the content of a file.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.copies import Random, as_jpeg


def encoded(image: Image.Image, kind: str | int) -> bytes:
    """In a format, or as a JPEG of a quality."""
    file = io.BytesIO()
    image.save(file, kind) if isinstance(kind, str) else image.save(file, "JPEG", quality=kind)
    return file.getvalue()


def _rich(image: Image.Image, rng: Random) -> bytes:
    return encoded(image, (90, 95, 98, "PNG")[rng.integers(4)])


def _scaled(image: Image.Image, rng: Random, least: float, most: float) -> bytes:
    return _rich(ImageOps.scale(image, rng.uniform(least, most), Image.Resampling(rng.integers(4))), rng)


def _grainy(image: Image.Image, rng: Random) -> bytes:
    noise = rng.normal(0, rng.uniform(1, 4), (image.height, image.width, rng.choice([1, 3])))
    return _rich(Image.fromarray(np.rint(image + noise).clip(0, 255).astype(np.uint8)), rng)


RESAVES: dict[str, Callable[[Image.Image, Random], bytes]] = {
    "Enlarged 1.1 to 2.5 times": lambda image, rng: _scaled(image, rng, 1.1, 2.5),
    "Shrunk to 60% to 95%": lambda image, rng: _scaled(image, rng, 0.6, 0.95),
    "Saved again at quality 50 to 98": lambda image, rng: encoded(image, int(rng.integers(50, 99))),
    "Saved at quality 30 to 60, and then again": lambda image, rng: _rich(
        as_jpeg(image, int(rng.integers(30, 61))), rng
    ),
    "Brightened": lambda image, rng: _rich(ImageEnhance.Brightness(image).enhance(1.1), rng),
    "With grain of 1 to 4 levels": _grainy,
    "A WebP": lambda image, rng: encoded(image, "WEBP"),
    "A GIF": lambda image, rng: encoded(image.convert("P") if rng.random() < 0.5 else image, "GIF"),
}
