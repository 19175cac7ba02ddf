"""Where two aligned pictures differ by more than resampling and compression explain.

Both leave errors all over a picture, larger where it has more contrast, while an edit is confined to some
place. So each pixel's tolerance is a floor plus a share of the contrast around it, and both are estimated
from the pair's own differences. Fixed upper bounds keep a picture that differs everywhere from passing as
noisy. Brightness is judged at two scales, for print and for faint objects, and colour at the coarser one, as
files store it less exactly.
"""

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

    excess /= _RESAMPLED if resampled else 1
    worst = max(float(excess.max()), usual / _MOST_USUAL, _overall(small[0], small[1], retoned))
    if worst <= 1 and not _same_exposure(sharp, fine, contrast, shared, retoned, blur):
        worst = 1.5
    return Differences(excess, worst)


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
    contrast = cv2.min(
        *(
            cv2.morphologyEx(cv2.convertScaleAbs(each), cv2.MORPH_GRADIENT, _WINDOW)
            for each in (first, second)
        )
    )
    step = max(1, round(np.sqrt(gap.size / _SAMPLES)))
    gaps, contrasts = gap[::step, ::step].ravel(), contrast[::step, ::step].ravel()
    floor = share = usual = 0.0
    if len(busy := np.flatnonzero(contrasts > _FLAT)) >= 16:
        calm, bold = np.array_split(busy[np.argsort(contrasts[busy], kind="stable")], 2)
        floor, share = _upper_quartile(gaps[calm]), _upper_quartile(gaps[bold] / contrasts[bold])
        usual = _upper_quartile((gaps[bold] - _FLAT / 2) / contrasts[bold])  # faint edges are mostly noise
    floor = min(max(_MARGIN * floor, bounds.floor[0]), bounds.floor[1])
    share = min(max(_MARGIN * share, bounds.share[0]), bounds.share[1])
    tolerance = cv2.LUT(contrast, floor + share * np.arange(256, dtype=np.float32))
    tolerance = cv2.scaleAdd(cv2.dilate(contrast, _BLOCK).astype(np.float32), _RINGING, tolerance)
    return cv2.divide(gap, tolerance), contrast, usual


def _upper_quartile(values: Array) -> float:
    at = 3 * len(values) // 4
    return float(np.partition(values, at)[at])


def _overall(first: Array, second: Array, retoned: bool) -> float:
    """The difference in light or colour over the whole of two YCrCb pictures, over its tolerance.

    Compression keeps the mean of a block of pixels well, so this shows a faint cast or a double exposure.
    """
    size = max(1, first.shape[1] // 4), max(1, first.shape[0] // 4)
    one, other = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) - 128 for each in (first, second))
    gaps = one - other
    light, colour = gaps[..., 0].std(), np.sqrt((gaps[..., 1:] ** 2).mean())
    vividness = np.sqrt((one[..., 1:] ** 2).mean())
    return float(max(light / (3.2 if retoned else 2.2), colour / (2.6 + 0.1 * vividness)))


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
