"""Bring a loaded image of any mode to reduced 8-bit RGB, without a second full-size copy."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from twindex.images.depth import DEEP_MODES, to_8_bits

_STRIP_PIXELS = 1 << 22
_PALE = 224  # a level from which a colour hardly shows on white
_PALE_SHARE = 0.25


def reduced_rgb(image: Image.Image, factor: tuple[int, int]) -> Image.Image:
    """Average boxes of `factor` = (across, down) pixels into one, and give a new RGB image."""
    if image.mode in ("RGB", "L", "CMYK") and "transparency" not in image.info:
        small = image.reduce(factor)
    else:
        small = _reduce_in_strips(image, factor, to_8_bits(image) if image.mode in DEEP_MODES else _direct)
    if small.mode == "CMYK":
        small = _from_inks(small, image.info.get("icc_profile"))
    elif small.mode in ("RGBA", "LA"):
        small = _flatten(small.convert("RGBA"))
    elif small.mode != "RGB":
        small = small.convert("RGB")
    small.info = {}  # or a saved thumbnail would carry the original's rotation and profile
    return small


def _direct(strip: Image.Image) -> Image.Image:
    """The strip in a mode whose values can be averaged."""
    if strip.mode == "La":
        return strip.convert("LA")
    if strip.has_transparency_data:
        return strip.convert("RGBA")
    return strip.convert("L" if strip.mode == "1" else "RGB")


def _reduce_in_strips(
    image: Image.Image, factor: tuple[int, int], convert: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    width, height = image.size
    down = factor[1]
    rows = down * max(1, _STRIP_PIXELS // (width * down))
    if rows >= height:
        return convert(image).reduce(factor)
    parts = [
        convert(image.crop((0, top, width, min(top + rows, height)))).reduce(factor)
        for top in range(0, height, rows)
    ]
    small = Image.new(parts[0].mode, (parts[0].width, sum(part.height for part in parts)))
    for number, part in enumerate(parts):
        small.paste(part, (0, number * rows // down))
    return small


def _flatten(image: Image.Image) -> Image.Image:
    """Composite on white, as most flattened copies are, or on grey if much of the picture would vanish."""
    pixels = np.asarray(image)
    alpha = pixels[..., 3]
    pale = np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]) >= _PALE
    level = 128 if alpha[pale].sum() > _PALE_SHARE * alpha.sum() else 255
    flat = Image.new("RGB", image.size, (level, level, level))
    flat.paste(image, mask=image)
    return flat


def _from_inks(image: Image.Image, profile: object) -> Image.Image:
    """Printing inks are far from ideal, so CMYK goes through its own profile where it has a usable one."""
    transform = _ink_transform(profile) if isinstance(profile, bytes) else None
    return transform(image) if transform else image.convert("RGB")


@lru_cache(maxsize=4)
def _ink_transform(profile: bytes) -> Callable[[Image.Image], Image.Image] | None:
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB"
        ).point
    except ImageCms.PyCMSError:
        return None
