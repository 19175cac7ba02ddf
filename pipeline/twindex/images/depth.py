"""Map grey samples of more than 8 bits to 8, where Pillow would clip them to white.

Files seldom say how much of their sample type they use, so that is judged from the values.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

from twindex.numerics import Array

DEEP_MODES = frozenset({"I", "F", "I;16", "I;16L", "I;16B", "I;16N"})

_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)
_PHOTOMETRIC, _SAMPLE_FORMAT = 262, 339  # TIFF tags
_SAMPLE_SIDE = 1024
_OVERSHOOT = 0.1  # filters push float pictures a little outside their range


def narrowing(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """A function that turns any strip of `image` into mode L, or LA, on one scale for the whole picture."""
    tags = getattr(image, "tag_v2", None)
    unsigned = tags is not None and image.mode == "I" and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1
    inverted = tags is not None and tags.get(_PHOTOMETRIC) == 0
    clear = image.info.get("transparency")

    def samples(part: Image.Image) -> Array:
        return np.asarray(part).view(np.uint32) if unsigned else np.asarray(part)

    size = min(image.width, _SAMPLE_SIDE), min(image.height, _SAMPLE_SIDE)
    black, white = _range(samples(image.resize(size, Image.Resampling.NEAREST)))
    if inverted:
        black, white = white, black

    def narrow(strip: Image.Image) -> Image.Image:
        values = samples(strip)
        with np.errstate(invalid="ignore"):
            levels = (values.astype(np.float64) - black) * (255 / (white - black))
        grey = np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)).astype(np.uint8)
        if clear is None:
            return Image.fromarray(grey)
        return Image.fromarray(np.dstack([grey, np.where(values == clear, 0, 255).astype(np.uint8)]))

    return narrow


def _range(values: Array) -> tuple[float, float]:
    """The values that stand for black and for white."""
    real = values.dtype.kind == "f"
    if real:
        values = values[np.abs(values) < 1e30]  # without NaN, infinities and the usual no-data marks
    if not values.any():
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    if low < -_OVERSHOOT * high or high <= 0:
        return (low, high) if low < high else (low, 0.0)
    if real and high < 16:
        return 0.0, 1.0 if 1 / 64 <= high <= 1 + _OVERSHOOT else high
    if not real and high < 1 << 16 and not (values.astype(np.uint16) % 257).any():
        return 0.0, 65535.0  # widened from 8 bits, however dark it is
    if not real and high == 1:
        return 0.0, 1.0  # a mask
    room = 1 + _OVERSHOOT if real else 1
    return 0.0, next((2.0**bits - 1 for bits in _DEPTHS if high <= (2**bits - 1) * room), high)
