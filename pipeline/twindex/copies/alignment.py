"""Finding the warp that lays one picture on another. All pictures here are (height, width) grey levels."""

from collections.abc import Iterator

import cv2
import numpy as np

from twindex.copies.overlay import blurred, correlation, in_pixels, overlay, relief, shrunk, to_pixels
from twindex.numerics import Array

_ROUGH_PIXELS = 40 * 40
_TRACKED_PIXELS = (160 * 160, 1024 * 1024)
_JUDGED_PIXELS = 64 * 64
# The side that a picture is scaled to, and how many keypoints are taken from it.
_KEYPOINTS, _PAGE_KEYPOINTS = (320, 500), (720, 1500)
_LEAST_INLIERS = 10
_SAME_SHAPE = 0.015


def agreement(first: Array, second: Array, warp: Array) -> float:
    """The correlation of the two pictures' detail under a warp: near 1 for copies, near 0 by chance."""
    if (both := overlay(first, second, warp, _JUDGED_PIXELS)) is None:
        return 0.0
    shared = both.shared > 0
    return correlation(relief(both.first)[shared], relief(both.second)[shared])


def fitted(first: Array, second: Array, warp: Array) -> Array | None:
    """Improve a guess that is right to a twentieth of a side, by Evangelidis and Psarakis's ECC method.

    None if that does not converge, as between unrelated pictures.
    """
    if (both := overlay(first, second, warp, _ROUGH_PIXELS)) is None:
        return None
    fixed, moving, step = relief(both.first, 2.5), relief(both.second, 2.5), np.eye(2, 3, dtype=np.float32)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3
    try:
        found = cv2.findTransformECC(fixed, moving, step, cv2.MOTION_AFFINE, stop, both.shared, 3)[1]
    except cv2.error:
        return None
    return _corrected(warp, both.to_first, found)


def tracked(first: Array, second: Array, warp: Array) -> Array:
    """Improve a warp to a small part of a pixel, by following corners from one picture into the other.

    RANSAC leaves out the corners of whatever was edited. Without enough corners, the warp stays as it is.
    """
    for pixels in _TRACKED_PIXELS:
        both = overlay(first, second, warp, pixels)
        if both is None or min(both.shared.shape) < 24:
            break
        fixed, moving = (cv2.convertScaleAbs(relief(each, 2.5), alpha=48, beta=128) for each in both[:2])
        corners = _corners(fixed, both.shared)
        if len(corners) < _LEAST_INLIERS:
            break
        found, ok, _ = cv2.calcOpticalFlowPyrLK(
            fixed, moving, corners, corners.copy(), winSize=(13, 13), maxLevel=1
        )
        if np.count_nonzero(ok) < _LEAST_INLIERS:
            break
        step, inliers = cv2.estimateAffine2D(
            corners[ok[:, 0] > 0], found[ok[:, 0] > 0], None, cv2.RANSAC, 0.7
        )
        if step is None or np.count_nonzero(inliers) < max(_LEAST_INLIERS, len(corners) / 3):
            break
        if (better := _corrected(warp, both.to_first, step)) is None:
            break
        warp = better
        if both.shared.size < 0.8 * pixels:  # that was the full resolution
            break
    return warp


def _corners(image: Array, shared: Array) -> Array:
    """(n, 2) float32 points that are spread over the picture: in each cell of a grid, its best corner."""
    factor = min(1, 128 / np.sqrt(image.size))
    small = shrunk(image, factor)
    inside = cv2.erode(shrunk(shared, factor), np.ones((5, 5)), borderType=cv2.BORDER_CONSTANT, borderValue=0)
    points = cv2.goodFeaturesToTrack(small, 80, 0.05, np.sqrt(small.size) / 14, mask=inside)
    if points is None:
        return np.empty((0, 2), np.float32)
    scale = np.divide(image.shape[::-1], small.shape[::-1])
    corners: Array = ((points.reshape(-1, 2) + 0.5) * scale - 0.5).astype(np.float32)
    return corners


def _corrected(warp: Array, to_first: Array, step: Array) -> Array | None:
    """The warp after a step from the first layer of its overlay to the second. None if it is too long."""
    if not np.abs(step[:, :2] - np.eye(2)).max() < 0.25:
        return None
    corrected: Array = to_first @ np.linalg.inv(to_first @ np.vstack([step, [0, 0, 1]])) @ warp
    return corrected


def keypoint_warps(first: Array, second: Array, page: bool = False) -> Iterator[Array]:
    """Warps from ORB keypoints, for any crop and any angle: without mirroring, and then with it.

    On a `page`, only the letters tell one place from another, so it is looked at more closely.
    """
    side, count = _PAGE_KEYPOINTS if page else _KEYPOINTS
    detector, matcher = (
        cv2.ORB.create(count, edgeThreshold=16, fastThreshold=10),
        cv2.BFMatcher(cv2.NORM_HAMMING, True),
    )
    first, second = (shrunk(each, side / np.sqrt(each.size)) for each in (first, second))
    if min(*first.shape, *second.shape) < 48:
        return
    fixed, fixed_bits = detector.detectAndCompute(blurred(first, 0.5), None)
    for mirror in (np.eye(3), np.array([[-1, 0, 1], [0, 1, 0], [0, 0, 1]])) if len(fixed) else ():
        image = second if mirror[0, 0] > 0 else cv2.flip(second, 1)
        moving, moving_bits = detector.detectAndCompute(blurred(image, 0.5), None)
        matches = matcher.match(moving_bits, fixed_bits) if len(moving) else []
        if len(matches) < _LEAST_INLIERS:
            return
        points = np.array([(moving[each.queryIdx].pt, fixed[each.trainIdx].pt) for each in matches])
        found, inliers = cv2.estimateAffinePartial2D(points[:, 0].copy(), points[:, 1].copy(), maxIters=500)
        if found is None or np.count_nonzero(inliers) < _LEAST_INLIERS:
            continue
        if 1 / 8 < np.hypot(*found[0, :2]) < 8:
            matrix = np.vstack([found, [0, 0, 1]])
            yield np.linalg.inv(to_pixels(first.shape)) @ matrix @ to_pixels(second.shape) @ mirror


def keeps_shape(warp: Array, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether a warp between arrays of those shapes leaves circles round, as far as rounding allows."""
    longer, shorter = np.linalg.svd(in_pixels(warp, first, second)[:2, :2], compute_uv=False)
    return bool(longer / shorter < 1 + _SAME_SHAPE + 1 / min(*first[:2], *second[:2]))
