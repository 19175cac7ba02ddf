"""What a picture has beyond the edges of another that lies on it."""

from enum import Enum, auto

import cv2
import numpy as np

from twindex.copies.overlay import blurred, in_pixels, shrunk
from twindex.numerics import Array

_PIXELS = 400 * 400
_SLIVER = 2  # pixels
_RINGING, _COLOUR_RINGING = 11, 18  # pixels from an edge over which JPEG spreads its errors
_FAINT, _FAINT_COLOUR = 6, 12  # levels by which a mark differs from a border, beyond that ringing
_PHONE_SHAPES = 1.7, 2.4  # height over width
_PHONE_BARS = 0.07  # of the height, at the top and at the bottom


class Margin(Enum):
    NONE = auto()
    BLANK = auto()  # more of the same plain background
    BORDER = auto()  # one colour, beyond a sharp edge: padding, a frame or a phone's screen
    ADDITION = auto()  # something apart from the picture: a caption, or the rest of a collage
    PICTURE = auto()  # the picture goes on, so the other is a crop of it


def margin_of(outer: Array, warp: Array) -> Margin:
    """Judge the part of a (height, width, 3) picture that another, laid on it by `warp`, leaves uncovered."""
    corners = warp[:2] @ [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]]
    reach = np.linalg.inv(warp)[:2] @ [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]]
    if np.abs(reach - 0.5).max() < 0.502:
        return Margin.NONE
    image = shrunk(outer, np.sqrt(3 * _PIXELS / outer.size))
    size, matrix = image.shape[1::-1], in_pixels(warp, image.shape, (1024, 1024))[:2]
    covered = cv2.warpAffine(np.ones((1024, 1024), np.uint8), matrix, size, flags=cv2.INTER_NEAREST)
    sliver = _SLIVER if min(size) >= 64 else 1
    outside = _grown(covered, sliver) == 0
    if not outside.any():
        return Margin.NONE
    smooth = blurred(image, 0.8)
    samples = smooth[outside]
    colour = np.median(samples[:: max(1, len(samples) // 1000)], axis=0)
    gaps = cv2.absdiff(smooth, np.append(colour, 0))
    gap = cv2.cvtColor(gaps, cv2.COLOR_RGB2GRAY)
    faint = (gap > _FAINT) & (_grown(covered, _RINGING) == 0)
    faint |= (gaps.max(axis=2) > _FAINT_COLOUR) & (_grown(covered, _COLOUR_RINGING) == 0)
    if not _is_framed(image, corners.T * size - 0.5, sliver):
        if np.mean(gap[outside] > 3) < 0.02 and gap[outside].max() < 16 and not faint.any():
            return Margin.BLANK
        # If only plain background crosses the edge, what lies beyond may as well have been added as cut off.
        seam = outside & (_grown(covered, sliver + 2) > 0)
        apart = np.median(gap[outside]) <= 2 and np.mean(gap[seam] > 6) < 0.02 and faint.any()
        return Margin.ADDITION if apart else Margin.PICTURE
    marks = faint | (gap > 32) & outside
    if _PHONE_SHAPES[0] < size[1] / size[0] < _PHONE_SHAPES[1]:  # its clock and buttons are no loss
        bar = round(_PHONE_BARS * size[1])
        for end in (slice(None), slice(None, None, -1)):
            marks[end][:bar] &= covered[end][: bar + bar // 6].any()
    return Margin.ADDITION if marks.any() else Margin.BORDER


def _grown(mask: Array, pixels: int) -> Array:
    return cv2.dilate(mask, np.ones((2 * pixels + 1,) * 2, np.uint8))


def _is_framed(image: Array, corners: Array, reach: int) -> bool:
    """Whether a picture changes far more across the sides of a (4, 2) quadrangle than just outside them."""
    sides = np.roll(corners, -1, axis=0) - corners
    outward = sides[:, ::-1] * [1, -1] / np.linalg.norm(sides, axis=1, keepdims=True)
    outward *= np.sign(((corners - corners.mean(axis=0)) * outward).sum(axis=1, keepdims=True))
    points = corners[:, None] + np.linspace(0.02, 0.98, 48)[:, None] * sides[:, None]
    steps = np.multiply([-1, 1, 3], reach)
    lines: Array = np.rint([points + step * outward[:, None] for step in steps]).astype(int).reshape(3, -1, 2)
    last = np.subtract(image.shape[1::-1], 1)
    within: Array = np.all((lines >= 0) & (lines <= last), axis=2)
    if not within[1].any():
        return False
    lines, within = lines[:, within[1]].clip(0, last), within[:, within[1]]
    changes = np.abs(np.diff(image[lines[..., 1], lines[..., 0]].astype(np.float32), axis=0)).mean(axis=2)
    # Where the margin is too thin to show how calm it is, it may be a border only if it is of one colour.
    outside = image[lines[1, :, 1], lines[1, :, 0]]
    unlike = np.abs(outside - np.median(outside, axis=0)).mean(axis=1)
    calm = np.where(within[2], changes[1], unlike)
    if np.median(changes[0]) > 4 * np.median(calm) + 8:
        return True
    return bool(changes[0].mean() > 2.5 * calm.mean() + 4 * np.median(calm) + 1.5)
