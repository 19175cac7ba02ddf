"""Laying one signature over another, by Lucas and Kanade's method.

A warp is six numbers. It takes the point (u, v) of one picture, measured from the centre in half sides,
to (u + w0 + w1 u + w2 v, v + w3 + w4 u + w5 v) in the other.
"""

import numpy as np

from twindex.copies.planes import between, blurred, relief
from twindex.numerics import Array, Floats, kernel

_SETTLED = 0.03  # pixels
_DAMPING = 0.2


def _starts() -> Array:
    """Warps near those of the usual edits, either way round: cropping, turning and adding a band."""
    warps = [
        [0, zoom, turn, 0, -turn, zoom] for zoom in (0, -0.09, 0.1, -0.17, 0.2) for turn in (0, -0.055, 0.055)
    ]
    warps += [
        [0, zoom, 0, edge * stretch, 0, (1 + zoom) * (1 + stretch) - 1]
        for zoom in (0, -0.08, 0.1)
        for stretch in (-0.12, 0.14)
        for edge in (-1, 1)
    ]
    return np.array(warps, np.float64)


_STARTS = _starts()


def align(fixed: Floats, moving: Floats) -> Array:
    """The warp through which `moving` is most like `fixed`. Both are (side, side) grey levels."""
    fine, fine_moving = relief(fixed), relief(moving)
    coarse, coarse_moving = blurred(fine), blurred(fine_moving)
    warp: Array = _STARTS[_best_start(coarse, coarse_moving)].copy()
    _refine(coarse, coarse_moving, warp, 2, 8)
    _refine(fine, fine_moving, warp, 1, 4)
    return warp


@kernel(fastmath=True)
def _best_start(fixed: Floats, moving: Floats) -> int:
    """Which of `_STARTS` makes the two agree best, on a sparse grid."""
    side = len(fixed)
    best, highest = 0, 0.0
    for number in range(len(_STARTS)):
        start, product, energy = _STARTS[number], 0.0, 1e-6
        for y in range(4, side - 3, 2):
            for x in range(4 + y % 4, side - 3, 4):
                to_x, to_y = place(start, side, x, y)
                if 0 <= to_x < side - 1 and 0 <= to_y < side - 1:
                    value = between(moving, to_x, to_y)
                    product += fixed[y, x] * value
                    energy += fixed[y, x] ** 2 + value**2
        if product / energy > highest:
            best, highest = number, product / energy
    return best


@kernel(fastmath=True)
def _refine(fixed: Floats, moving: Floats, warp: Array, stride: int, steps: int) -> None:
    """Improve `warp` in place by Gauss-Newton steps, judged at every `stride`-th pixel off the rim."""
    side = len(fixed)
    half, centre = side / 2, (side - 1) / 2
    grid = np.arange(2, side - 2, stride)
    count = len(grid) ** 2
    normal, step, line_misses = np.empty((6, 6)), np.empty(6), np.empty(len(grid))
    terms = np.zeros((7, count), np.float32)  # how each pixel changes with the six numbers, and its miss
    weights, weighted = np.empty(count, np.float32), np.empty(count, np.float32)
    at = 0
    for y in grid:
        for x in grid:
            u, v = (x - centre) / half, (y - centre) / half
            across, down = (
                0.5 * (fixed[y, x + 1] - fixed[y, x - 1]),
                0.5 * (fixed[y + 1, x] - fixed[y - 1, x]),
            )
            terms[0, at], terms[1, at], terms[2, at] = across, across * u, across * v
            terms[3, at], terms[4, at], terms[5, at] = down, down * u, down * v
            at += 1
    for _ in range(steps):
        at = 0
        for line, y in enumerate(grid):
            squares = 0.0
            for x in grid:
                to_x, to_y = place(warp, side, float(x), float(y))
                weights[at] = 0
                if 1 <= to_x < side - 2 and 1 <= to_y < side - 2:
                    miss = fixed[y, x] - between(moving, to_x, to_y)
                    terms[6, at], weights[at] = miss, 1 / (1 + miss * miss)
                    squares += miss * miss
                at += 1
            line_misses[line] = squares
        # Lines that fit far worse than most hold a caption, which must not pull.
        usual = 2 * np.minimum(line_misses, line_misses.mean()).mean() + 1e-6
        for line in range(len(grid)):
            trust = 1 / (1 + (line_misses[line] / usual) ** 2)
            for at in range(line * len(grid), (line + 1) * len(grid)):
                weights[at] *= trust
        for row in range(6):
            for at in range(count):
                weighted[at] = weights[at] * terms[row, at]
            for column in range(row, 7):
                total = np.float32(0)
                for at in range(count):
                    total += weighted[at] * terms[column, at]
                if column == 6:
                    step[row] = total
                else:
                    normal[row, column] = normal[column, row] = total + _DAMPING * (row == column)
        _solve(normal, step)
        moved = 0.0
        for row in range(6):
            warp[row] += step[row] / half
            moved = max(moved, abs(step[row]))
        if moved < _SETTLED:
            return


@kernel(inline="always")
def place(warp: Array, side: int, x: float, y: float) -> tuple[float, float]:
    """Where a point, in pixels, falls in the other picture."""
    centre = (side - 1) / 2
    return (
        x + warp[0] * side / 2 + warp[1] * (x - centre) + warp[2] * (y - centre),
        y + warp[3] * side / 2 + warp[4] * (x - centre) + warp[5] * (y - centre),
    )


@kernel(fastmath=True)
def warped(plane: Floats, warp: Array) -> Floats:
    """The picture seen through `warp`, by cubic interpolation, with its edges repeated."""
    side = len(plane)
    out = np.empty_like(plane)
    padded = np.empty((side + 4, side + 4), np.float32)
    for y in range(side + 4):
        for x in range(side + 4):
            padded[y, x] = plane[min(max(y - 2, 0), side - 1), min(max(x - 2, 0), side - 1)]
    for y in range(side):
        for x in range(side):
            to_x, to_y = place(warp, side, x, y)
            to_x, to_y = min(max(to_x, 0), side - 1) + 1, min(max(to_y, 0), side - 1) + 1
            left, top = np.uint32(to_x), np.uint32(to_y)
            across, down = _cubic(to_x - left), _cubic(to_y - top)
            total = 0.0
            for row in range(4):
                for column in range(4):
                    total += (
                        down[row] * across[column] * padded[np.uint32(top + row), np.uint32(left + column)]
                    )
            out[y, x] = total
    return out


@kernel(inline="always")
def _cubic(t: float) -> tuple[float, float, float, float]:
    """Keys's weights with a = -0.75, which keeps fine detail better than -0.5 does."""
    s = 1 - t
    return -0.75 * t * s * s, (1.25 * t - 2.25) * t * t + 1, (1.25 * s - 2.25) * s * s + 1, -0.75 * s * t * t


@kernel()
def _solve(matrix: Array, values: Array) -> None:
    """Gauss-Jordan elimination in place. The matrix is positive definite, so it needs no pivoting."""
    size = len(values)
    for pivot in range(size):
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot] / matrix[pivot, pivot]
                for column in range(pivot, size):
                    matrix[row, column] -= factor * matrix[pivot, column]
                values[row] -= factor * values[pivot]
    for row in range(size):
        values[row] /= matrix[row, row]
