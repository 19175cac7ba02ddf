"""Cutting the same small part out of two grey pictures, at each file's own resolution."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.fft import dctn

from twindex.copies.overlay import in_pixels, shrunk
from twindex.copies.thumbnails import Box
from twindex.numerics import Array

NOT_ZERO = 2.5
"""A block's cosine coefficient that is more than the rounding of its pixels."""

Corners = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

_PATCH = 128  # pixels each way
_MOST_SCALE = 3  # finer detail than that changes nothing
_BLOCK_COSINES = (
    dctn(np.eye(64).reshape(64, 8, 8), axes=(1, 2), norm="ortho").reshape(64, 64)[:, 1:].astype(np.float32)
)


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
    return max(boxes, key=lambda box: int(cut(edges, corners_of(edges.shape, box)).sum()))


def corners_of(shape: tuple[int, ...], box: Box) -> Corners:
    left, top, right, bottom = (round(at * side) for at, side in zip(box, shape[::-1] * 2, strict=True))
    return left, top, right, bottom


def cut(image: Array, corners: Corners) -> Array:
    left, top, right, bottom = corners
    return image[top:bottom, left:right]


def counterpart(image: Array, warp: Array, shape: tuple[int, ...], corners: Corners, scale: float) -> Array:
    """What an image shows at those corners of another of that shape, which is `scale` times smaller."""
    left, top, right, bottom = corners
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


def faced_alike(first: Array, second: Array, warp: Array) -> tuple[Array, Array] | None:
    """The first picture as the second faces, and the second as the first does. None unless the warp lays
    whole on whole, to within the pixel or so by which noise misleads the aligner.
    """
    whole = np.rint(warp)
    off = np.abs(warp - whole).max() * min(max(first.shape), max(second.shape))
    if off > 1.5 or not np.array_equal(whole[:2, :2] @ whole[:2, :2].T, np.eye(2)):
        return None

    def faced(image: Array, turn: Array) -> Array:
        across, down = turn.sum(axis=1).astype(int)
        return (image if turn[0, 0] else image.T)[::down, ::across]

    return faced(first, whole[:2, :2].T), faced(second, whole[:2, :2])


def on_grid(image: Array, box: Box, steps: tuple[int, ...] = ()) -> Corners:
    """The box, widened to whole blocks of the picture's JPEG grid.

    Mirroring and turning move the grid to start from another corner. It is where the coefficients are
    nearest to multiples of the 64 `steps`, or without those, where most are 0.
    """

    def misfit(corners: Corners) -> float:
        spectra = block_spectra(cut(image, corners))
        if steps:
            return float(np.abs(spectra - rounded(spectra, np.array(steps[1:], np.float32))).mean())
        return float(np.mean(np.abs(spectra) > NOT_ZERO))

    grids = list(_grids(image.shape, box))
    return min(grids, key=misfit) if len(grids) > 1 else grids[0]


def rounded(coefficients: Array, steps: Array) -> Array:
    """To the nearest multiples of the steps."""
    multiples: Array = np.rint(coefficients / steps) * steps
    return multiples


def _grids(shape: tuple[int, ...], box: Box) -> Iterator[Corners]:
    left, top, right, bottom = corners_of(shape, box)

    def spans(start: int, end: int, length: int) -> Iterator[tuple[int, int]]:
        for origin in sorted({0, length % 8}):
            first = origin + max(0, start - origin) // 8 * 8
            yield first, first + min(end - first + 7, length - first) // 8 * 8

    for y, y_end in spans(top, bottom, shape[0]):
        for x, x_end in spans(left, right, shape[1]):
            yield x, y, x_end, y_end


def block_spectra(patch: Array) -> Array:
    """(blocks, 63) cosine coefficients of a patch of whole 8 x 8 blocks, without the blocks' means."""
    blocks = patch.reshape(len(patch) // 8, 8, -1, 8).swapaxes(1, 2).reshape(-1, 64)
    spectra: Array = blocks.astype(np.float32) @ _BLOCK_COSINES
    return spectra
