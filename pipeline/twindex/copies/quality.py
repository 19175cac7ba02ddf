"""Which of two copies has more real detail, and which has lost less to compression.

A file's header can mislead: a small picture can be enlarged, and a poor JPEG saved again as a PNG. So this
looks at the same patch of both, at each file's own resolution.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.fft import dctn

from twindex.copies.overlay import in_pixels
from twindex.copies.patches import (
    NOT_ZERO,
    block_spectra,
    busiest_patch,
    corners_of,
    counterpart,
    cut,
    on_grid,
)
from twindex.copies.thumbnails import WHOLE
from twindex.copies.verdicts import ahead, moved
from twindex.numerics import Array

SAME_SCALE = 1.02
_CLEARLY_LARGER = 1.2
# Bands of frequencies, in shares of the highest that the picture with the lower resolution can hold.
_LOW, _ABOVE = (0.03, 0.13), (1.25, 1.8)
_BANDS = (0.6, 0.92), (0.3, 0.6), (0.15, 0.3)
_ENLARGED = 1.06, 1.1, 1.1  # damping of each band that only enlarging explains; shrinking never raises one
_BLURRED = 1.4
_SHARPENED, _SHARPENED_LOW = 1.15, 1.12  # gains in the middle band, and in the lowest
_LEAST_UNBLURRED = 0.2  # of the top band; a blur leaves less, while sharpening seldom raises it fivefold
_NOISE = 2.0  # grey levels
_EMPTY = 0.03  # of the top band's power
_ROUNDING = 0.05  # the power of the noise in 8 bits
_FAR_LESS_COMPRESSED = 1.6  # times as many coefficients kept


class Quality(NamedTuple):
    """Each is 1 if the first picture is ahead, -1 if the second is, and otherwise 0."""

    detail: int  # by so much that the other cannot stand in for it
    clear: int  # by some more pixels, or by far less compression
    slight: int = 0  # by pixels that may be empty, by its finest detail, or as the other's source
    crisper: int = 0  # by what may as well be its own sharpening as the other's softening


def compare_quality(first: Array, second: Array, warp: Array) -> Quality:
    """For two (height, width) grey pictures at their own resolutions, of which `warp` aligns the second."""
    scale = np.sqrt(abs(np.linalg.det(in_pixels(warp, first.shape, second.shape))))
    if scale < 1 / SAME_SCALE:
        return Quality(*(-each for each in compare_quality(second, first, np.linalg.inv(warp))))
    box = busiest_patch(second, moved(WHOLE, np.linalg.inv(warp)))
    corners = corners_of(second.shape, box)
    small = cut(second, corners)
    if min(small.shape) < 12:
        return Quality(0, int(scale > SAME_SCALE))
    # Coefficient (i, j) of either patch is then that of one and the same wave.
    ours, theirs = _spectrum(counterpart(first, warp, second.shape, corners, scale)), _spectrum(small)

    def power(one: Array, other: Array, band: tuple[float, float]) -> float:
        return _band_mean(one, other, band, small.shape) + (one is other) * _ROUNDING / small.size

    contrast = np.sqrt(power(ours, ours, _LOW) / power(theirs, theirs, _LOW))
    ours = ours / contrast
    shared, our_power, their_power = (
        np.array([power(one, other, band) for band in _BANDS])
        for one, other in ((ours, theirs), (ours, ours), (theirs, theirs))
    )
    # By band: how many times more strongly the other picture shows what this one has, less its uncertainty.
    unexplained = (our_power * their_power - shared**2).clip(0)
    error = np.sqrt(unexplained / [small.size * (high**2 - low**2) for low, high in _BANDS])
    our_damping, their_damping = (shared - 2 * error) / our_power, (shared - 2 * error) / their_power
    blurred = ahead(their_damping[1:].max() > _BLURRED, our_damping[1:].max() > _BLURRED)
    if scale <= SAME_SCALE:
        linear = in_pixels(warp, first.shape, second.shape)[:2, :2]
        if np.abs(linear - np.rint(linear)).max() < 0.004:  # so resampling has softened neither
            crisper, softer = (
                bool(gain[1] > _SHARPENED and shared[0] > _LEAST_UNBLURRED * own[0])
                for gain, own in ((their_damping, our_power), (our_damping, their_power))
            )
            if crisper != softer:
                return Quality(blurred, 0, crisper=ahead(crisper, softer))
        patches = cut(first, on_grid(first, moved(box, warp))), cut(second, on_grid(second, box))
        clear = far_less_compressed(*(kept_share(block_spectra(each)) for each in patches))
        # Shrinking a little and enlarging again damps the top band alone.
        return Quality(blurred, clear, ahead(their_damping[0] > _BLURRED, our_damping[0] > _BLURRED))
    # Resampling damps the smaller picture's top frequencies, in whichever of the two was made from the other.
    # Sharpening the smaller looks the same, but only an enlargement has next to nothing above them.
    damped = bool((our_damping > _ENLARGED).any())
    finer = np.sqrt(abs(np.square(ours).sum() - np.square(ours[: small.shape[0], : small.shape[1]]).sum()))
    empty = (
        scale < 1.4 or power(ours, ours, _ABOVE) < _EMPTY * power(theirs, theirs, _BANDS[0]) or finer < 1.2
    )
    if (damped and empty) or _repeats_pixels(cut(first, corners_of(first.shape, moved(box, warp))), scale):
        return Quality(min(blurred, 0), -1)
    if damped:  # enlarged and noisy, or the smaller was sharpened
        return Quality(0, 0, 1)
    # No filter that shrinks a picture damps its lowest band, but sharpening an enlargement raises that.
    if their_damping[2] > _SHARPENED_LOW and shared[0] > _LEAST_UNBLURRED * our_power[0]:
        return Quality(0, 0, crisper=1)
    real = finer > _NOISE and (not empty or their_damping[0] > 1)
    return Quality(int(real and scale > _CLEARLY_LARGER), 1)


def _spectrum(patch: Array) -> Array:
    """Cosine coefficients, at a scale that does not depend on the number of pixels."""
    coefficients: Array = dctn(patch.astype(np.float32), norm="ortho") / patch.size**0.5
    coefficients[0, 0] = 0
    return coefficients


def _band_mean(one: Array, other: Array, band: tuple[float, float], shape: tuple[int, ...]) -> float:
    """The mean product of two spectra in a band, given in shares of the top frequency of a patch's shape."""
    sums, counts = [], []
    for share in band:
        corner = slice(round(share * shape[0])), slice(round(share * shape[1]))
        sums.append(float((one[corner] * other[corner]).sum(dtype=np.float64)))
        counts.append(one[corner].size)
    return (sums[1] - sums[0]) / max(1, counts[1] - counts[0])


def _repeats_pixels(patch: Array, scale: float) -> bool:
    """Whether about as many columns equal their neighbours as nearest-neighbour enlargement would leave."""
    steps = np.square(np.diff(patch.astype(np.float32), axis=1)).mean(axis=0)
    around = cv2.dilate(steps[None], np.ones((1, 2 * int(np.ceil(scale)) - 1), np.uint8))[0]
    busy = around > around.mean() / 4
    share = ((steps < 0.25 * around) & busy).sum() / max(1, int(busy.sum()))
    # In a drawing that is truly sharp, columns repeat too, but not all the way across and not so evenly.
    return bool(
        busy.mean() > 0.7
        and scale > _CLEARLY_LARGER
        and share * len(steps) >= 12
        and 0.7 < share / (1 - 1 / scale) < 1.2
    )


def kept_share(spectra: Array) -> float:
    """The share of `block_spectra` that are not 0, as JPEG leaves most of them."""
    return (np.count_nonzero(np.abs(spectra) > NOT_ZERO) + 1) / (spectra.size + 1)


def far_less_compressed(first: float, second: float) -> int:
    """1, -1 or 0 for two pictures of one size, from their `kept_share`."""
    return ahead(first > _FAR_LESS_COMPRESSED * second, second > _FAR_LESS_COMPRESSED * first)
