"""Resampling two pictures onto one grid of pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from twindex.numerics import Array


class Overlay(NamedTuple):
    """The part that two pictures share, as two arrays of one shape."""

    first: Array
    second: Array
    shared: Array  # (height, width) uint8: 1 where both have a pixel, and not only just
    to_first: Array  # (3, 3) from this grid's pixels to the first picture's unit coordinates


def to_pixels(shape: tuple[int, ...]) -> Array:
    """(3, 3) from unit coordinates to those of OpenCV, in which a pixel's centre is a whole number."""
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def in_pixels(warp: Array, first: tuple[int, ...], second: tuple[int, ...]) -> Array:
    """A warp from the second picture to the first, for arrays of those shapes."""
    matrix: Array = to_pixels(first) @ warp @ np.linalg.inv(to_pixels(second))
    return matrix


def shrunk(image: Array, across: float, down: float | None = None) -> Array:
    """Scale down by averaging. A factor of about 1 or more leaves its axis alone."""
    factors = [1.0 if factor > 0.97 else factor for factor in (across, across if down is None else down)]
    width, height = (
        max(2, round(side * each)) for side, each in zip(image.shape[1::-1], factors, strict=True)
    )
    if factors == [1, 1]:
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def overlay(first: Array, second: Array, warp: Array, most_pixels: int) -> Overlay | None:
    """Both on the grid of the one with the lower resolution, made coarser still if it is too large.

    None if they share too little to compare.
    """
    matrix = in_pixels(warp, first.shape, second.shape)
    swapped = abs(np.linalg.det(matrix)) < 1
    fine, coarse, onto = (second, first, np.linalg.inv(warp)) if swapped else (first, second, warp)

    corners = np.linalg.inv(onto)[:2] @ [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]]
    low, high = corners.min(axis=1).clip(0, 1), corners.max(axis=1).clip(0, 1)
    pixels = np.prod((high - low) * coarse.shape[1::-1])
    coarse = shrunk(coarse, np.sqrt(most_pixels / max(pixels, 1)))
    (left, top), (right, bottom) = np.rint(np.array([low, high]) * coarse.shape[1::-1]).astype(int).tolist()
    if min(right - left, bottom - top) < 6:
        return None
    fine = shrunk(fine, *1 / np.linalg.norm(in_pixels(onto, fine.shape, coarse.shape)[:2, :2], axis=1))

    to_coarse = np.linalg.inv(to_pixels(coarse.shape)) @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
    matrix, size = (to_pixels(fine.shape) @ onto @ to_coarse)[:2], (right - left, bottom - top)
    exact = (np.abs(matrix - np.rint(matrix)) @ [*size, 1]).max() < 0.02
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if exact else cv2.INTER_CUBIC)
    shared: Array
    if exact and fine.shape[1::-1] == size and np.array_equal(np.rint(matrix), np.eye(2, 3)):
        warped, shared = fine, np.ones(fine.shape[:2], np.uint8)
    else:
        warped = cv2.warpAffine(fine, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        ones = np.ones(fine.shape[:2], np.uint8)
        shared = cv2.warpAffine(ones, matrix, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST)
    # Along an edge, resampling mixes in a border's colour or whatever was cropped away.
    # Two tiny pictures on one grid have nothing mixed in, and their rim is a good part of them.
    one_grid = exact and first.size == second.size == coarse[top:bottom, left:right].size
    rim = 2 if min(size) >= 64 else 0 if one_grid else 1
    shared = cv2.erode(shared, np.ones((2 * rim + 1,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=0)
    if cv2.countNonZero(shared) < 16:
        return None
    part = coarse[top:bottom, left:right]
    if swapped:
        return Overlay(part, warped, shared, to_coarse)
    return Overlay(warped, part, shared, warp @ to_coarse)


def blurred(image: Array, sigma: float) -> Array:
    """Under a Gaussian with that deviation in pixels."""
    side = 2 * round(2.4 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma, borderType=cv2.BORDER_REPLICATE)


def relief(grey: Array, sigma: float = 1.5) -> Array:
    """float32 detail at even contrast, so that neither brightness nor a bold caption dominates."""
    plane = grey.astype(np.float32)
    detail = plane - blurred(plane, sigma)
    even: Array = detail / np.sqrt(blurred(detail * detail, sigma) + 2.0**2)
    return even


def correlation(first: Array, second: Array) -> float:
    """Of two flat arrays that vary about 0. It is 0 if either does not vary."""
    return float(first @ second / np.sqrt(float(first @ first) * float(second @ second) + 1e-6))
