"""Where two aligned pictures differ by more than resampling and compression explain.

Both leave errors all over a picture, larger where it has more contrast, while an edit is confined to some
place. So each pixel's tolerance is a floor plus a share of the contrast around it, and both are estimated
from the pair's own differences. Fixed upper bounds keep a picture that differs everywhere from passing as
noisy. Brightness is judged at two scales, for print and for faint objects, and colour at the coarser one, as
files store it less exactly.
"""

import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from twindex.copies.overlay import blurred, correlation
from twindex.numerics import Array


class _Bounds(NamedTuple):
    floor: tuple[float, float]  # the least and the most, in levels of 255
    share: tuple[float, float]  # of the local contrast


_FINE = _Bounds((10, 28), (0.11, 0.46))
_COARSE = _Bounds((5, 11), (0.10, 0.24))
_COLOUR = _Bounds((8, 16), (0.25, 0.55))
_MARGIN = 3.5  # how many times the upper quartile of the differences is tolerated
_RESAMPLED = 1.35  # times the tolerance
_MOST_USUAL = 0.145  # of the contrast at edges; two pages of other words differ by more, if nowhere by much
_FLAT = 4  # levels of contrast, below which a pixel says nothing of the noise
_BLURS = (0.6, 0.85, 1.15, 1.5, 1.9, 2.4, 3.0)  # pixels
_SAMPLES = 2500
_WINDOW, _BLOCK = np.ones((5, 5), np.uint8), np.ones((7, 7), np.uint8)
# On one grid of pixels, the worst error of compression is within this many times its usual one at 32 x 32,
# and grows with this power of the number of pixels.
_OUTLIER, _OUTLIER_GROWTH = 3.6, 0.16
_NO_GRAIN = 0.02  # levels
_TINY = 100 * 100  # pixels
_RINGING = 0.05  # of an edge's contrast, which JPEG spreads over the rest of its block


class Differences(NamedTuple):
    excess: Array  # (height, width) each pixel's difference over its tolerance
    worst: float  # the greatest of those, or of the tests on the whole picture


def differences(first: Array, second: Array, shared: Array, retoned: bool, resampled: bool) -> Differences:
    """Compare two (height, width, 3) RGB pictures where `shared` is 1. One may be blurrier than the other.

    `retoned` says that one was given the tones of the other, so that agreeing in them proves nothing.
    `resampled` says that they differ in scale or angle, which leaves larger errors along edges.
    """
    pair = [cv2.cvtColor(each, cv2.COLOR_RGB2YCrCb) for each in (first, second)]
    sharp = [cv2.extractChannel(each, 0).astype(np.float32) for each in pair]
    fine = [blurred(each, 1) for each in sharp]
    if blur := _blur_between(fine[0], fine[1], shared):
        sharper = int(blur < 0)
        fine[sharper], pair[sharper] = blurred(fine[sharper], abs(blur)), blurred(pair[sharper], abs(blur))
    if abs(blur) > 0.7:  # the softer one has no finer detail to compare, only what resampling left
        fine = [blurred(each, 0.8 * abs(blur)) for each in fine]
    if (reach := round(1 + abs(blur))) > 1 or len(shared) >= 64:  # blurring draws in what lies beyond
        shared = cv2.erode(shared, np.ones((2 * reach + 1,) * 2, np.uint8))
    fine[0] = cv2.copyTo(fine[0], shared, fine[1].copy())
    excess, contrast, usual = _excess(fine[0], fine[1], _FINE)

    small = [cv2.copyTo(pair[0], shared, pair[1].copy()), pair[1]]
    for _ in range(2 if min(shared.shape) >= 48 else 1):
        small = [cv2.pyrDown(each) for each in small]
    small = [each.astype(np.float32) for each in small]
    (light, *colour), (other_light, *other_colour) = map(cv2.split, small)
    coarse = _excess(light, other_light, _COARSE)[0]
    for planes in zip(colour, other_colour, strict=True):
        coarse = np.maximum(coarse, _excess(*planes, _COLOUR)[0])
    excess = np.maximum(excess, cv2.resize(coarse, shared.shape[::-1], interpolation=cv2.INTER_NEAREST))

    gap = cv2.absdiff(fine[0], fine[1])
    noise = _noise(gap, contrast)
    if resampled:
        excess /= _RESAMPLED
    elif not blur:
        excess = cv2.max(excess, gap / np.float32(_outlier(gap.size, noise)))
    worst = max(float(excess.max()), usual / _MOST_USUAL, _overall(small[0], small[1], retoned, noise))
    if worst <= 1 and not _same_exposure(sharp, fine, contrast, shared, retoned, blur):
        worst = 1.5
    return Differences(excess, worst)


class Expectation:
    """A (height, width, 3) RGB picture, prepared for checking many copies of its size and tones."""

    def __init__(self, image: Array) -> None:
        self.size = image.shape[1], image.shape[0]
        self._grey, self._coarse = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), _coarse(image)
        contrast = _contrast(blurred(self._grey, 1))
        self._flat = np.mean(contrast < 2 * _FLAT) >= 0.8  # then only its grain tells it from another
        self._weights = 1 / _tolerance(contrast, _FINE.floor[0], _FINE.share[0])
        planes = zip(cv2.split(self._coarse), (_COARSE, _COLOUR, _COLOUR), strict=True)
        self._coarse_weights = 1 / cv2.merge(
            [_tolerance(_contrast(plane), bounds.floor[0], bounds.share[0]) for plane, bounds in planes]
        )
        busy = np.flatnonzero(contrast > 2 * _FLAT)
        self._samples = busy[:: max(1, len(busy) // 512)]
        self._contrast = contrast
        self._gains = _gain_weights(cv2.extractChannel(self._coarse, 0)), _gain_weights(self._grey)

    def check(self, image: Array, grey: Array) -> tuple[float, float, float]:
        """For a copy, also given in `grey` levels: `Differences.worst` under the least tolerance, and how
        many times as strongly it shows this picture's coarse detail, and its finest.
        """
        if self._flat:
            return np.inf, 1, 1
        error, coarse = cv2.subtract(grey, self._grey, dtype=cv2.CV_32F), _coarse(image)
        gap, coarse_error = blurred(error, 1), coarse - self._coarse
        noise = _upper_decile(np.abs(gap.take(self._samples)))
        worst = max(
            cv2.norm(gap, cv2.NORM_INF) / _outlier(gap.size, noise),
            cv2.norm(gap * self._weights, cv2.NORM_INF),
            cv2.norm(coarse_error * self._coarse_weights, cv2.NORM_INF),
            _overall(self._coarse, coarse, False, noise),
        )
        coarse_gain = 1 + float(coarse_error[..., 0].ravel() @ self._gains[0])
        return worst, coarse_gain, 1 + float(error.ravel() @ self._gains[1])

    def differs_evenly(self, grey: Array) -> bool:
        """Whether a copy differs nearly as much in the calm parts as in the busy ones, as by grain."""
        gap = cv2.absdiff(grey, self._grey)
        in_calm, in_busy = (cv2.mean(gap, quarter)[0] for quarter in self._quarters)
        return in_calm > max(1, 0.45 * in_busy)

    @cached_property
    def _quarters(self) -> tuple[Array, Array]:
        """Masks of the calmest quarter of the picture, and of the busiest."""
        low, high = np.quantile(self._contrast[::4, ::4], [0.25, 0.75])
        return (self._contrast <= low).view(np.uint8), (self._contrast >= high).view(np.uint8)


def _coarse(image: Array) -> Array:
    """float32 YCrCb at the scale at which `differences` compares colours."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    if min(height, width) >= 24:
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(cv2.pyrDown(image), cv2.COLOR_RGB2YCrCb).astype(np.float32)


def _gain_weights(grey: Array) -> Array:
    """Flat weights whose product with a copy's error is the share by which it strengthens this detail.

    Detail is the Laplacian. That is symmetric, so taking it twice here spares taking it of each copy.
    """
    detail = cv2.Laplacian(grey, cv2.CV_32F, borderType=cv2.BORDER_REPLICATE)
    twice = cv2.Laplacian(detail, cv2.CV_32F, borderType=cv2.BORDER_REPLICATE)
    return twice.ravel() / np.float32(cv2.norm(detail, cv2.NORM_L2SQR) + 1)


def _blur_between(first: Array, second: Array, shared: Array) -> float:
    """The blur, in pixels, that makes the first most like the second. If negative, the second needs it."""
    detail = [cv2.norm(cv2.Laplacian(each, -1), cv2.NORM_L1, shared) for each in (first, second)]
    if max(detail) <= 1.08 * min(detail):
        return 0
    sign, sharper, softer = (1, first, second) if detail[0] > detail[1] else (-1, second, first)
    best, least = 0.0, cv2.norm(sharper, softer, cv2.NORM_L1, shared)
    for blur in _BLURS:
        if (
            blur > min(shared.shape) / 24
            or (miss := cv2.norm(blurred(sharper, blur), softer, cv2.NORM_L1, shared)) >= least
        ):
            break
        best, least = blur, miss
    return sign * best


def _excess(first: Array, second: Array, bounds: _Bounds) -> tuple[Array, Array, float]:
    """For two float32 planes: each pixel's difference over its tolerance, the contrast around it, and the
    share of the contrast by which they usually differ at edges.

    The contrast is that of the calmer picture, so that a caption does not raise its own tolerance.
    """
    gap = cv2.absdiff(first, second)
    contrast = cv2.min(_contrast(first), _contrast(second))
    step = max(1, round(np.sqrt(gap.size / _SAMPLES)))
    gaps, contrasts = gap[::step, ::step].ravel(), contrast[::step, ::step].ravel()
    floor = share = usual = 0.0
    if len(busy := np.flatnonzero(contrasts > _FLAT)) >= 16:
        calm, bold = np.array_split(busy[np.argsort(contrasts[busy], kind="stable")], 2)
        floor, share = _upper_quartile(gaps[calm]), _upper_quartile(gaps[bold] / contrasts[bold])
        usual = _upper_quartile((gaps[bold] - _FLAT / 2) / contrasts[bold])  # faint edges are mostly noise
    floor = min(max(_MARGIN * floor, bounds.floor[0]), bounds.floor[1])
    share = min(max(_MARGIN * share, bounds.share[0]), bounds.share[1])
    return cv2.divide(gap, _tolerance(contrast, floor, share)), contrast, usual


def _contrast(plane: Array) -> Array:
    return cv2.morphologyEx(cv2.convertScaleAbs(plane), cv2.MORPH_GRADIENT, _WINDOW)


def _tolerance(contrast: Array, floor: float, share: float) -> Array:
    tolerance = cv2.LUT(contrast, floor + share * np.arange(256, dtype=np.float32))
    return cv2.scaleAdd(cv2.dilate(contrast, _BLOCK).astype(np.float32), _RINGING, tolerance)


def _outlier(pixels: int, noise: float) -> float:
    """The level from which a difference is no error of compression, between pictures on one grid.

    A tiny picture has contrast everywhere, so a tolerance that follows it would hide a small subject.
    """
    return _OUTLIER * math.pow(pixels / 32**2, _OUTLIER_GROWTH) * (noise + 1) if pixels <= _TINY else math.inf


def _upper_quartile(values: Array) -> float:
    at = 3 * len(values) // 4
    return float(np.partition(values, at)[at])


def _noise(gap: Array, contrast: Array) -> float:
    """The level that nine tenths of the differences stay under, where there is any detail to get wrong."""
    step = max(1, round(np.sqrt(gap.size / _SAMPLES)))
    gaps, busy = gap[::step, ::step].ravel(), contrast[::step, ::step].ravel() > 2 * _FLAT
    return _upper_decile(gaps[busy] if np.count_nonzero(busy) >= 16 else gaps)


def _upper_decile(values: Array) -> float:
    at = 9 * len(values) // 10
    return float(np.partition(values, at)[at])


def _overall(first: Array, second: Array, retoned: bool, noise: float) -> float:
    """The difference in light or colour over the whole of two YCrCb pictures, over its tolerance.

    Compression keeps the mean of a block of pixels well, so this shows a faint cast or a double exposure. And
    it errs in all directions, so a turn of every hue in one direction shows even in a pale picture.
    """
    size = max(1, first.shape[1] // 4), max(1, first.shape[0] // 4)
    blocks = [cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (first, second)]
    one, other = (each.reshape(-1, 3) - 128 for each in blocks)
    gaps = one - other
    light, colour = cv2.meanStdDev(gaps[:, 0])[1].item(), cv2.norm(gaps[:, 1:]) / math.sqrt(2 * len(gaps))
    vividness = cv2.norm(one[:, 1:]) / math.sqrt(2 * len(gaps))
    products = one[:, 1:].T @ other[:, 1:] / len(gaps)
    sideways = abs(float(products[0, 1] - products[1, 0])) / (math.sqrt(2) * vividness + 0.1)  # in levels
    return max(
        light / (3.2 if retoned else 2.2),
        colour / (2.6 + 0.1 * vividness),
        sideways / (0.3 + 0.07 * vividness + 0.25 * noise),
    )


def _same_exposure(
    sharp: list[Array], fine: list[Array], contrast: Array, shared: Array, retoned: bool, blur: float
) -> bool:
    """Whether the grain in their flat parts is the same. It alone tells two skies or blank scans apart.

    A sky may have lost its grain, but then it needs very nearly the same shading to count as a copy.
    """
    featureless = np.count_nonzero(contrast > 4 * _FLAT) < 8
    flat = cv2.bitwise_and((contrast < 2 * _FLAT).view(np.uint8), shared)
    if not featureless and cv2.countNonZero(flat) < 0.8 * cv2.countNonZero(shared):
        return True
    if not featureless:
        flat = cv2.erode(flat, np.ones((9, 9), np.uint8))  # away from the ringing at edges
    if cv2.countNonZero(flat) < 256:
        return not featureless
    grains = [(blurred(each, 0.8) - blurred(each, 2))[flat > 0] for each in sharp]
    if not featureless and max(np.median(np.abs(grain[::7])) for grain in grains) < _NO_GRAIN:
        return True  # drawn, with some ringing
    alike, (weaker, stronger) = correlation(*grains), sorted(float(grain.std()) for grain in grains)
    if weaker > max(0.2, stronger / 1.5) and abs(blur) < 1:
        return alike > 0.2
    if not featureless and stronger > 0.3:
        return alike > 0.2
    if not featureless or alike > 0.4:
        return True
    return (
        not retoned and float(cv2.absdiff(fine[0], fine[1]).mean()) < 2 and float(np.ptp(fine[0])) > 4 * _FLAT
    )
