"""Which of two copies has more real detail, and which has lost less to compression.

A file's header can mislead: a small picture can be enlarged, and a poor JPEG saved again as a PNG. So this
looks at the same patch of both, at each file's own resolution.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.fft import dctn

from twindex.copies.overlay import in_pixels, shrunk
from twindex.copies.thumbnails import WHOLE, Box
from twindex.copies.verdicts import moved
from twindex.images.frames import Header
from twindex.numerics import Array

_PATCH = 128  # pixels each way, in the picture with the lower resolution
SAME_SCALE = 1.02
_CLEARLY_LARGER = 1.2
_MOST_SCALE = 3  # finer detail than that changes nothing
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
_NOT_ZERO = 2.5  # a block's coefficient that is more than rounding
_UNMOVED = 0.3  # the share of a JPEG that saving it again with finer steps leaves in place, at least
_LEAST_GRAIN = 1.2  # grey levels
_EVEN_GRAIN = 0.5  # its strength in the calmest quarter of a picture over that in the busiest
_WHITE = 1.55  # its strength at middle frequencies over that at the lowest
_WHITE_AT_TOP = 1.25  # the same at the highest, where more is detail that one of the two has lost
_FREQUENCIES = np.indices((8, 8)).sum(axis=0).ravel()[1:]  # of a block's coefficients after its mean
_GAINED = 0.6  # of the difference's power, by which the grainy picture's exceeds the other's
_UNEXPLAINED = 0.025  # the share of coefficients that have changed by more than compression could do
_BLOCK_COSINES = (
    dctn(np.eye(64).reshape(64, 8, 8), axes=(1, 2), norm="ortho").reshape(64, 64).astype(np.float32)
)


class Quality(NamedTuple):
    """Each is 1 if the first picture is ahead, -1 if the second is, and otherwise 0."""

    detail: int  # by so much that the other cannot stand in for it
    clear: int  # by some more pixels, or by far less compression
    slight: int = 0  # by a little less compression, or by pixels that may be empty
    crisper: int = 0  # by what may as well be its own sharpening as the other's softening


def compare_quality(first: Array, second: Array, warp: Array) -> Quality:
    """For two (height, width) grey pictures at their own resolutions, of which `warp` aligns the second."""
    scale = np.sqrt(abs(np.linalg.det(in_pixels(warp, first.shape, second.shape))))
    if scale < 1 / SAME_SCALE:
        return Quality(*(-each for each in compare_quality(second, first, np.linalg.inv(warp))))
    box = busiest_patch(second, moved(WHOLE, np.linalg.inv(warp)))
    small = _cut(second, box)
    if min(small.shape) < 12:
        return Quality(0, int(scale > SAME_SCALE))
    # Coefficient (i, j) of either patch is then that of one and the same wave.
    ours, theirs = _spectrum(_counterpart(first, warp, second.shape, box, scale)), _spectrum(small)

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
    blurred = int(their_damping[1:].max() > _BLURRED) - int(our_damping[1:].max() > _BLURRED)
    if scale <= SAME_SCALE:
        linear = in_pixels(warp, first.shape, second.shape)[:2, :2]
        if np.abs(linear - np.rint(linear)).max() < 0.004:  # so resampling has softened neither
            ahead, behind = (
                bool(gain[1] > _SHARPENED and shared[0] > _LEAST_UNBLURRED * own[0])
                for gain, own in ((their_damping, our_power), (our_damping, their_power))
            )
            if ahead != behind:
                return Quality(blurred, 0, crisper=ahead - behind)
        kept = kept_coefficients(first, moved(box, warp)), kept_coefficients(second, box)
        return Quality(blurred, *less_compressed(*kept))
    # Resampling damps the smaller picture's top frequencies, in whichever of the two was made from the other.
    # Sharpening the smaller looks the same, but only an enlargement has next to nothing above them.
    damped = bool((our_damping > _ENLARGED).any())
    finer = np.sqrt(abs(np.square(ours).sum() - np.square(ours[: small.shape[0], : small.shape[1]]).sum()))
    empty = (
        scale < 1.4 or power(ours, ours, _ABOVE) < _EMPTY * power(theirs, theirs, _BANDS[0]) or finer < 1.2
    )
    if (damped and empty) or _repeats_pixels(_cut(first, moved(box, warp)), scale):
        return Quality(min(blurred, 0), -1)
    if damped:  # enlarged and noisy, or the smaller was sharpened
        return Quality(0, 0, 1)
    # No filter that shrinks a picture damps its lowest band, but sharpening an enlargement raises that.
    if their_damping[2] > _SHARPENED_LOW and shared[0] > _LEAST_UNBLURRED * our_power[0]:
        return Quality(0, 0, crisper=1)
    real = finer > _NOISE and (not empty or their_damping[0] > 1)
    return Quality(int(real and scale > _CLEARLY_LARGER), 1)


def busiest_patch(image: Array, within: Box) -> Box:
    """The patch inside a box that has the most detail."""
    left, top, right, bottom = within
    height, width = image.shape
    across, down = min(_PATCH / width, 0.94 * (right - left)), min(_PATCH / height, 0.94 * (bottom - top))
    edges = cv2.convertScaleAbs(cv2.Laplacian(shrunk(image, 1 / max(1, min(image.shape) // 96)), cv2.CV_16S))
    boxes = [
        (x, y, x + across, y + down)
        for x in np.linspace(left + 0.03 * (right - left), right - 0.03 * (right - left) - across, 3).tolist()
        for y in np.linspace(top + 0.03 * (bottom - top), bottom - 0.03 * (bottom - top) - down, 3).tolist()
    ]
    return max(boxes, key=lambda box: int(_cut(edges, box).sum()))


def _pixel_box(shape: tuple[int, ...], box: Box) -> list[int]:
    return [round(at * side) for at, side in zip(box, shape[::-1] * 2, strict=True)]


def _cut(image: Array, box: Box) -> Array:
    left, top, right, bottom = _pixel_box(image.shape, box)
    return image[top:bottom, left:right]


def _counterpart(image: Array, warp: Array, shape: tuple[int, ...], box: Box, scale: float) -> Array:
    """What an image shows where `_cut` takes a box from another of that shape, `scale` times as large."""
    left, top, right, bottom = _pixel_box(shape, box)
    size = [round(min(scale, _MOST_SCALE) * side) for side in (right - left, bottom - top)]
    image = shrunk(image, _MOST_SCALE / scale)
    patch = np.diag([1 / shape[1], 1 / shape[0], 1]) @ [
        [right - left, 0, left],
        [0, bottom - top, top],
        [0, 0, 1],
    ]
    matrix = in_pixels(warp @ patch, image.shape, (size[1], size[0]))[:2]
    exact = np.abs(matrix - np.rint(matrix)).max() < 1e-4
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if exact else cv2.INTER_LANCZOS4)
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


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


def kept_coefficients(image: Array, box: Box) -> float:
    """The share of a patch's 8 x 8 cosine coefficients that are not 0, as JPEG leaves most of them."""
    kept = [np.abs(each) > _NOT_ZERO for each in _block_spectra(image, box)]
    return float(min((np.count_nonzero(each) + 1) / (each.size + 1) for each in kept))


def less_compressed(first: float, second: float) -> tuple[int, int]:
    """`Quality.clear` and `Quality.slight` for two pictures of one size, from their `kept_coefficients`."""
    clear, slight = (int(first > ratio * second) - int(second > ratio * first) for ratio in (1.6, 1.15))
    return clear, slight


def less_quantised(first: Array, second: Array, one: Header, other: Header) -> int:
    """Of two grey pictures with the same framing and their headers: 1 if the first lost less in saving, -1 if
    the second did, or 0.

    Finer steps count for nothing if the file is only the coarser JPEG saved again. That shows in the cosine
    coefficients: rounding to coarse steps would have moved many of them by more than half a fine step.
    """
    if one.step > other.step:
        return -less_quantised(second, first, other, one)
    if one.step == other.step or not other.steps or first.shape != second.shape:
        return int(one.step < other.step)
    box = busiest_patch(second, WHOLE)
    grids = zip(_block_spectra(first, box), _block_spectra(second, box), strict=True)
    fine, coarse = min(grids, key=lambda grid: np.count_nonzero(np.abs(grid[1]) > _NOT_ZERO))
    kept = np.abs(coarse) > _NOT_ZERO
    reach = np.divide(one.steps or 0, 2) + 1  # and a level for rounding the pixels
    # By block, how many would have moved, and whether none has. Clipped colours move them either way.
    expected = (kept * (1 - 2 * reach / np.maximum(other.steps, 1)).clip(0)).sum(axis=1)
    unmoved = ~(kept & (np.abs(fine - coarse) > reach)).any(axis=1)
    if expected.mean() < 2 and not one.steps:  # too little was lost to tell, and a lossless file is no worse
        return 1
    return int(expected[unmoved].sum() < _UNMOVED * expected.sum())


def _block_spectra(image: Array, box: Box, most_blocks: int = 1024) -> Iterator[Array]:
    """(blocks, 64) cosine coefficients of a patch's blocks, or of a regular sample of them.

    Mirroring and turning move JPEG's grid of blocks, so there is one for a grid from each corner.
    """
    height, width = image.shape
    left, top, right, bottom = _pixel_box(image.shape, box)
    for down in {-top % 8, (height - top) % 8}:
        for across in {-left % 8, (width - left) % 8}:
            rows, columns = (bottom - top - down) // 8, (right - left - across) // 8
            patch = image[top + down :, left + across :][: 8 * rows, : 8 * columns]
            step = int(np.sqrt(rows * columns / most_blocks)) + 1
            blocks = patch.reshape(rows, 8, columns, 8)[::step, :, ::step].swapaxes(1, 2).reshape(-1, 64)
            yield blocks.astype(np.float32) @ _BLOCK_COSINES


def grainier(first: Array, second: Array, warp: Array) -> int:
    """1 if the first of two whole pictures of one size is the second plus noise, -1 if the reverse, or 0.

    Compression also takes noise away. But it takes most where there is most detail, it errs more at higher
    frequencies, and it never changes a coefficient by more than what it leaves of it. Grain is as strong
    everywhere and at every frequency, and ignores the picture.
    """
    shift = np.abs(warp - np.rint(warp)).max() * max(second.shape)  # in pixels; noise misleads the aligner
    if first.size != second.size or min(second.shape) < 24 or shift > 1.5:
        return 0
    pair = _counterpart(first, np.rint(warp), second.shape, WHOLE, 1), second
    grids = zip(*(_block_spectra(each, WHOLE) for each in pair), strict=True)
    return min(_grain_on_grid(one[:, 1:], other[:, 1:]) for one, other in grids)[1]


def _grain_on_grid(one: Array, other: Array) -> tuple[float, int]:
    """For the (blocks, 63) coefficients of both, without the means: the share that compression cannot
    explain, which is least on JPEG's own grid, and the answer of `grainier`.
    """
    sign = 1 if np.sum(np.abs(one) > _NOT_ZERO) > np.sum(np.abs(other) > _NOT_ZERO) else -1
    clean, added = np.abs(other if sign > 0 else one), np.abs(one - other)
    kept = clean > _NOT_ZERO
    unexplained = float(np.sum(kept & (added > clean)) / (kept.sum() + 8))
    calm, *_, busy = np.array_split(added[np.argsort(clean.sum(axis=1))], 4)
    if _rms(calm) <= _LEAST_GRAIN or _rms(calm) <= _EVEN_GRAIN * _rms(busy):
        return unexplained, 0
    gained = sign * (np.square(one).sum() - np.square(other).sum()) / np.square(added).sum()
    low, middle = _rms(added[:, _FREQUENCIES <= 2]), added[kept & (_FREQUENCIES >= 4)]
    white = len(middle) >= 16 and _rms(middle) < _WHITE * low
    white = white and _rms(added[:, _FREQUENCIES >= 10]) < _WHITE_AT_TOP * low
    if len(added) < 64:  # too few coefficients to measure what was gained
        return unexplained, sign * white
    faint = white and 0 < gained < 2  # grain adds its own power, and no more
    return unexplained, sign * bool(faint or (gained > _GAINED and unexplained > _UNEXPLAINED))


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).sum() / max(1, values.size))
