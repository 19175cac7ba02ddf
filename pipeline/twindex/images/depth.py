"""Map grey samples of more than 8 bits to 8, where Pillow would clip them to white.

Files seldom say how much of their sample type they use: a 12-bit camera writes 16-bit files. So the depth is
judged from the values, leaving out hot and dead pixels, rows and columns.
"""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from twindex.numerics import Array

DEEP_MODES = frozenset({"I", "F", "I;16", "I;16L", "I;16B", "I;16N"})

_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)
_BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE_VALUE, _SAMPLE_FORMAT = 258, 262, 281, 339  # TIFF tags
_SAMPLE_SIDE = 1024
_STRIP_PIXELS = 1 << 22
_OVERSHOOT = 0.1  # filters push float pictures a little outside their range
_OUTLIER_SHARE = 0.05  # at most this share of the pixels, at either end, can be a sensor's defects
_NO_DATA = 1e30  # floats beyond this mark a missing value


def to_8_bits(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """A function that turns any strip of `image` into mode L, or LA, on one scale for the whole picture."""
    tags = getattr(image, "tag_v2", {})
    unsigned = image.mode == "I" and image.format == "TIFF" and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1
    clear = image.info.get("transparency")

    def samples(part: Image.Image) -> Array:
        return np.asarray(part).view(np.uint32) if unsigned else np.asarray(part)

    if declared := _declared_white(image):
        black, white = 0.0, declared
    else:
        size = min(image.width, _SAMPLE_SIDE), min(image.height, _SAMPLE_SIDE)
        with np.errstate(invalid="ignore"):
            black, white = _black_and_white(
                samples(image.resize(size, Image.Resampling.NEAREST)), map(samples, _strips(image))
            )
    if tags.get(_PHOTOMETRIC) == 0:
        black, white = white, black

    def convert(strip: Image.Image) -> Image.Image:
        values = samples(strip)
        with np.errstate(invalid="ignore"):
            levels = (values.astype(np.float64) - black) * (255 / (white - black))
        grey = np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)).astype(np.uint8)
        if clear is None:
            return Image.fromarray(grey)
        return Image.fromarray(np.dstack([grey, np.where(values == clear, 0, 255).astype(np.uint8)]))

    return convert


def _declared_white(image: Image.Image) -> float | None:
    """The value of white, where a 16-bit file tells it."""
    if not image.mode.startswith("I;16"):
        return None
    tags = getattr(image, "tag_v2", {})
    if tags.get(_BITS_PER_SAMPLE) == (12,):
        return 4095.0
    if tags.get(_MAX_SAMPLE_VALUE) in ((1023,), (4095,), (16383,)):  # 65535 is written whatever the data
        return float(tags[_MAX_SAMPLE_VALUE][0])
    # Photo editors and scanners embed a colour profile, which describes the full range.
    return 65535.0 if image.info.get("icc_profile") else None


def _strips(image: Image.Image) -> Iterator[Image.Image]:
    """Strips that overlap by two rows, so that every 3 x 3 patch lies within one of them."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height - 2, rows):
        yield image.crop((0, top, image.width, min(top + rows + 2, image.height)))


def _black_and_white(sample: Array, strips: Iterator[Array]) -> tuple[float, float]:
    """The values of black and white, judged from a sample of the pixels and from the picture in strips."""
    real = sample.dtype.kind == "f"
    values = sample[np.abs(sample) < _NO_DATA] if real else sample.ravel()
    if not values.any():
        return 0.0, 1.0
    low, high = _range_without_outliers(values, strips)
    if low == high == 0:  # nothing but thin lines or dots on black, so those are the picture
        low, high = _range_without_outliers(values[values != 0], iter(()))
        low, high = min(low, 0.0), max(high, 0.0)
    if low < -_OVERSHOOT * high or high <= 0:
        return _with_tails(values, low, high) if low < high else (low, 0.0)
    if real and high < 16:
        return 0.0, 1.0 if 1 / 64 <= high <= 1 + _OVERSHOOT else _with_tails(values, low, high)[1]
    if not real and high < 1 << 16 and _widened_from_8_bits(values[(values > 0) & (values <= high)]):
        return 0.0, 65535.0
    if not real and high == 1:
        return 0.0, 1.0  # a mask
    room = 1 + _OVERSHOOT if real else 1
    return 0.0, next((2.0**bits - 1 for bits in _DEPTHS if high <= (2**bits - 1) * room), high)


def _range_without_outliers(values: Array, strips: Iterator[Array]) -> tuple[float, float]:
    """The lowest and highest levels that many pixels reach, or that a whole patch of 3 x 3 pixels does.

    A percentile alone would also drop a small lamp in a dark scene, which is what shows the true depth.
    """
    low = float(np.quantile(values, _OUTLIER_SHARE, method="lower"))
    high = float(np.quantile(values, 1 - _OUTLIER_SHARE, method="higher"))
    for strip in strips:
        if strip.dtype.kind == "f":
            strip = np.where(np.abs(strip) < _NO_DATA, strip, np.nan)
        if strip.shape[1] >= 3:  # fmin and fmax pass over NaN
            low = float(np.fmin(low, np.fmin.reduce(_over_patches(np.maximum, strip), axis=None).item()))
            high = float(np.fmax(high, np.fmax.reduce(_over_patches(np.minimum, strip), axis=None).item()))
    return low, high


def _over_patches(pick: np.ufunc, values: Array) -> Array:
    """The minimum or maximum of every 3 x 3 patch: (rows, columns) to (rows - 2, columns - 2)."""
    down = pick(pick(values[:-2], values[1:-1]), values[2:])
    return np.asarray(pick(pick(down[:, :-2], down[:, 1:-1]), down[:, 2:]))


def _with_tails(values: Array, low: float, high: float) -> tuple[float, float]:
    """The range, extended to the values just outside it, which belong to the picture and are no defects."""
    margin = _OVERSHOOT * (high - low)
    near = values[(values >= low - margin) & (values <= high + margin)]
    return min(low, float(near.min())), max(high, float(near.max()))


def _widened_from_8_bits(values: Array) -> bool:
    """Whether nearly all are 8-bit values times 257, or times 256. Such a picture stays as dark as it is."""
    return len(values) > 0 and any(
        np.count_nonzero(values % factor) <= _OUTLIER_SHARE * len(values) for factor in (257, 256)
    )
