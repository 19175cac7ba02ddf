"""Filters for small square pictures, (side, side) float32."""

import numpy as np

from twindex.numerics import Floats, kernel

_QUIET = np.float32(2.0**2)  # grey levels squared; fainter detail fades out instead of being amplified


@kernel()
def smoothed(plane: Floats) -> Floats:
    """Under the filter 1 2 1 along both axes, with the edges repeated."""
    side = len(plane)
    tall, out = np.empty_like(plane), np.empty_like(plane)
    for y in range(side):
        up, here, down, sums = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, side - 1)], tall[y]
        for x in range(side):
            sums[x] = np.float32(1 / 16) * (up[x] + here[x] + here[x] + down[x])
    # One run over all rows is much faster than a short one for each. It spoils only their ends.
    line, result = tall.reshape(-1), out.reshape(-1)
    for at in range(len(line) - 2):
        result[at + 1] = line[at] + line[at + 1] + line[at + 1] + line[at + 2]
    for y in range(side):
        out[y, 0] = np.float32(3) * tall[y, 0] + tall[y, 1]
        out[y, side - 1] = np.float32(3) * tall[y, side - 1] + tall[y, side - 2]
    return out


@kernel()
def blurred(plane: Floats) -> Floats:
    """Smoothed twice, which is near a Gaussian with a deviation of one pixel."""
    return smoothed(smoothed(plane))


@kernel()
def relief(plane: Floats) -> Floats:
    """Detail at even contrast, so that a caption or a black corner weighs no more than any other part."""
    detail = plane - blurred(plane)
    even: Floats = detail / np.sqrt(blurred(detail * detail) + _QUIET)
    return even


@kernel()
def slopes(plane: Floats) -> tuple[Floats, Floats]:
    """The rise across and the rise down each 2 x 2 block, both (side - 1, side - 1)."""
    side = len(plane) - 1
    across, down = np.empty((side, side), np.float32), np.empty((side, side), np.float32)
    for y in range(side):
        for x in range(side):
            falling, rising = plane[y + 1, x + 1] - plane[y, x], plane[y, x + 1] - plane[y + 1, x]
            across[y, x], down[y, x] = (
                np.float32(0.5) * (falling + rising),
                np.float32(0.5) * (falling - rising),
            )
    return across, down


@kernel(inline="always")
def between(plane: Floats, x: float, y: float) -> float:
    """Linear interpolation at a point that is inside the picture."""
    left, top = np.uint32(x), np.uint32(y)
    right, low = np.uint32(left + 1), np.uint32(top + 1)
    upper = plane[top, left] + (x - left) * (plane[top, right] - plane[top, left])
    lower = plane[low, left] + (x - left) * (plane[low, right] - plane[low, left])
    value: float = upper + (y - top) * (lower - upper)
    return value
