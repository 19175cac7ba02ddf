"""The distance between two signatures, which depends on nothing else in the collection."""

import numpy as np

from twindex.copies.alignment import align, place, warped
from twindex.copies.detail import FEATURELESS, RICH, RIM, SOFT, grade
from twindex.copies.planes import slopes, smoothed
from twindex.numerics import Array, Codes, Floats, kernel

THRESHOLD = 0.1
FARTHEST = 1.0

_NOISE = 2 * 4.0**2  # slopes of less than about 4 grey levels a pixel count for little
_SPOT_NOISE = 2 * 2.0**2
_RESIZED_SPOT = 0.4  # resampling alone moves the worst spot of a plain picture by up to a quarter
_SOFT_COST = 3.0  # with little detail, agreement is weaker evidence
_MOST_GAIN = 1.4
_LEAST_OVERLAP = 0.5
_BAND_ROWS = 10  # a caption a fifth of the height, and the blur on either side of it
_BAND_COST = 3.0  # or a moved subject would pass for a caption


def distance(keeper: Codes, other: Codes, same_size: bool) -> float:
    """From 0, for signatures that agree everywhere once aligned, to 1. Unrelated ones are near 0.8.

    `same_size` says that the two pictures have the same size in pixels.
    """
    # This stays Python: as one kernel it would take twice as long to compile, and run hardly faster.
    fixed, moving = keeper.astype(np.float32), other.astype(np.float32)
    grades = grade(fixed), grade(moving)
    if FEATURELESS in grades:
        return FARTHEST
    warp = align(fixed, moving)
    shared = _overlap(warp, len(fixed))
    if np.count_nonzero(shared) < _LEAST_OVERLAP * (len(shared) - 2 * RIM) ** 2:
        return FARTHEST
    misses, energies = _differences(smoothed(fixed), smoothed(warped(moving, warp)), shared)
    overall = _overall(misses, energies)
    if RICH in grades:
        return overall
    if SOFT in grades:
        return min(FARTHEST, _SOFT_COST * overall)
    # Two pages or screenshots can be all layout, and differ in one word. So the worst spot decides.
    worst = float(np.sqrt((misses / (energies + _SPOT_NOISE)).max()))
    return min(FARTHEST, max(overall, worst if same_size else _RESIZED_SPOT * worst))


@kernel()
def _overlap(warp: Array, side: int) -> Array:
    """(side - 1, side - 1) whether each 2 x 2 block is off the rim of both pictures."""
    shared = np.zeros((side - 1, side - 1), np.bool_)
    low, high = RIM + 0.2, side - 1 - RIM - 0.2
    for y in range(RIM, side - 1 - RIM):
        for x in range(RIM, side - 1 - RIM):
            to_x, to_y = place(warp, side, x + 0.5, y + 0.5)
            shared[y, x] = low < to_x < high and low < to_y < high
    return shared


@kernel(fastmath=True)
def _differences(first: Floats, second: Floats, shared: Array) -> tuple[Floats, Floats]:
    """At each block and at equal contrast: the two slopes' squared difference, and their summed squares."""
    (ax, ay), (bx, by) = slopes(first), slopes(second)
    side = len(shared)
    own = theirs = 1e-6
    for y in range(side):
        for x in range(side):
            a, b = ax[y, x] ** 2 + ay[y, x] ** 2, bx[y, x] ** 2 + by[y, x] ** 2
            # Only blocks whose slopes agree say anything about contrast.
            agreement = max(ax[y, x] * bx[y, x] + ay[y, x] * by[y, x], 0) * shared[y, x]
            weight = agreement / (a + b + _NOISE) ** 2
            own += weight * a
            theirs += weight * b
    gain = min(max(np.sqrt(own / theirs), 1 / _MOST_GAIN), _MOST_GAIN)
    misses, energies = np.empty_like(ax), np.empty_like(ax)
    for y in range(side):
        for x in range(side):
            across, down = gain * bx[y, x], gain * by[y, x]
            misses[y, x] = shared[y, x] * ((ax[y, x] - across) ** 2 + (ay[y, x] - down) ** 2)
            energies[y, x] = shared[y, x] * (ax[y, x] ** 2 + ay[y, x] ** 2 + across**2 + down**2)
    return misses, energies


@kernel(fastmath=True)
def _overall(misses: Floats, energies: Floats) -> float:
    """The root mean square of the relative misses where there is detail, without a band if that pays.

    Squaring makes little of the slight differences that any edit leaves everywhere.
    """
    side = len(misses)
    wrong, detail = np.zeros(side + 1), np.zeros(side + 1)  # sums over the rows above each
    for y in range(side):
        row_wrong = row_detail = 0.0
        for x in range(side):
            scale = 1 / (energies[y, x] + _NOISE)
            row_wrong += min(misses[y, x] * scale, 1) ** 2
            row_detail += energies[y, x] * scale
        wrong[y + 1], detail[y + 1] = wrong[y] + row_wrong, detail[y] + row_detail
    least = wrong[side] / detail[side] if detail[side] > 0 else FARTHEST
    for top in range(side - _BAND_ROWS + 1):
        left = detail[side] - detail[top + _BAND_ROWS] + detail[top]
        if left > detail[side] / 3:
            least = min(least, _BAND_COST * (wrong[side] - wrong[top + _BAND_ROWS] + wrong[top]) / left)
    return min(FARTHEST, float(np.sqrt(max(least, 0))))
