"""Which of two pictures with the same framing was made from the other, by the traces of JPEG's rounding.

JPEG rounds each cosine coefficient of each 8 x 8 block to a multiple of a *step*. Predict one picture from
the other, resized if need be, and look at the errors in its coefficients:

- If it was made from the other, they are those of rounding: spread evenly, up to half a step.
- If the other was made from it, that has inherited the rounded values, and the errors are far smaller.
- Errors of over half a step show that something else came between the two.

A lossless file has only its pixels rounded. None of this needs a guess at what real detail looks like, so it
is not misled by a copy whose grain, ringing or extra pixels make it look the richer.
"""

from collections.abc import Iterator
from functools import cache
from io import BytesIO
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from twindex.copies.patches import (
    NOT_ZERO,
    Corners,
    block_spectra,
    busiest_patch,
    cut,
    faced_alike,
    on_grid,
    rounded,
)
from twindex.copies.thumbnails import WHOLE
from twindex.images.frames import header_of, opened
from twindex.numerics import Array

_LEAST_SIDE = 8  # one block
_MOST_SCALE = 4  # beyond which an enlargement is plainly empty
_CLEARLY_LARGER = 1.3
_FILTERS = [Image.Resampling[name] for name in ("BOX", "BILINEAR", "BICUBIC", "LANCZOS")]
# OpenCV's differ from Pillow's of the same names: in phase, in sharpness, or by not smoothing as they shrink.
_OPENCV_FILTERS = cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4
_FILTER_REACH = 5  # pixels
_LOSSLESS = (0.01,) * 64  # steps that leave coefficients as they are
_SLACK, _SLACK_OF_RESIZING = 0.5, 0.35  # levels, for the rounding of pixels
_LEAST_STEP = 4  # with finer steps, the rounding of pixels alone would spread the errors
# The most errors over half a step in a picture that was made from the other: by rounding alone, by resizing
# and rounding, in a like way from a common source, and with noise or an unknown filter.
_EXACTLY, _CLOSELY, _LOOSELY, _ROUGHLY = 0.01, 0.07, 0.15, 0.5
# Rounding spreads half of the errors over a quarter step, but fewer if it rounds what was rounded before.
_SPREAD, _SPREAD_OF_SIBLINGS, _SPREAD_OF_ROUNDED = 0.5, 0.42, 0.3
_SPREAD_OF_KEPT = 0.15  # below which the values were kept, and not rounded anew
_CLEARLY_FEWER = 0.6
_UNEXPLAINED = 0.4  # the share of the difference that an earlier compression may leave
_LEAST_SAMPLES, _MOST_SAMPLES = 16, 400


class Grey(NamedTuple):
    levels: Array  # (height, width) uint8, upright and at the file's own resolution
    steps: tuple[int, ...]  # see `Header`


class Ancestry(NamedTuple):
    parent: int = 0  # 1 if the second picture was made from the first, -1 if the reverse, or 0
    explained: bool = False  # by resizing and compression alone
    disturbed: bool = False  # both are JPEGs, and differ by more than their two roundings could


class _Errors(NamedTuple):
    """The errors in one picture's coefficients, when it is predicted from the other."""

    beyond: float  # the share over half a step
    beyond_both: float  # the share over that and half a step of the other picture
    step: float  # the mean of the picture's steps
    spread: float = 1  # the share over a quarter step
    chance: float = 0  # twice the standard error of `spread`

    @property
    def has_steps(self) -> bool:
        """Whether the picture was rounded coarsely enough for `spread` to be measured."""
        return self.chance > 0


class _Guess(NamedTuple):
    """That one picture is the parent, and the other its child. Each method is one kind of evidence."""

    parent: int  # see `Ancestry`
    in_parent: _Errors
    in_child: _Errors
    scale: float  # of the child

    def child_is_rounded_again(self) -> bool:
        """The parent is a JPEG, and the child is exactly that rounded, but not the reverse.

        The values may have moved little: if the steps are much the same, or the picture has had them before.
        """
        parent, child = self.in_parent, self.in_child
        if self.scale != 1 or not parent.has_steps or child.beyond > _EXACTLY / 2:
            return False
        if child.step < 2 * parent.step:
            return parent.beyond > 4 * child.beyond + _EXACTLY
        return parent.beyond > _ROUGHLY / 2 and child.spread > _SPREAD_OF_KEPT

    def child_inherits(self, spread: float) -> bool:
        """The child keeps the parent's rounded values, with less than that spread."""
        most = self.in_parent.spread + self.in_parent.chance
        possible = self.scale <= 1 or self.in_child.beyond <= _ROUGHLY
        return possible and most < min(spread, self.in_child.spread - 0.1)

    def child_is_rounded(self) -> bool:
        """The child's rounding explains the difference, and clearly better than the parent's does."""
        child = self.in_child
        if child.spread < _SPREAD:
            # A finer picture that has the child's rounded values all but exactly was made from them.
            inherited = child.spread < _SPREAD_OF_KEPT and child.step >= 2 * self.in_parent.step
            most = _EXACTLY if self.scale == 1 and not inherited else 0
        elif self.scale == 1:
            most = _ROUGHLY if self.in_parent.has_steps and child.has_steps else _LOOSELY
        else:  # what the smaller cannot predict of the larger may be real detail
            most = _LOOSELY if self.scale < 1 else _CLOSELY
        return child.beyond <= min(most, _CLEARLY_FEWER * self.in_parent.beyond - 0.01)

    def both_are_rounded(self) -> bool:
        """Both are JPEGs of one source, and the child is the coarser, so the other counts as its parent."""
        child = self.in_child
        within = child.beyond_both < _EXACTLY / 2 and child.spread > _SPREAD_OF_SIBLINGS
        return within and self.scale == 1 and child.beyond < _CLEARLY_FEWER * self.in_parent.beyond

    def survives_retoning(self) -> bool:
        """Whether the guess is still believable if the two differ in brightness or contrast.

        Such a change adds errors to the child. They must be few, unless it keeps the parent's rounded values.
        """
        return self.in_child.beyond <= _LOOSELY or self.child_inherits(_SPREAD_OF_KEPT)

    def child_is_empty(self) -> bool:
        """The child is larger and all but lossless, and yet the parent predicts it to the rounding."""
        child = self.in_child
        return self.scale > _CLEARLY_LARGER and not child.has_steps and child.beyond <= _CLOSELY


def ancestry(first: Grey, second: Grey, warp: Array, retoned: bool = False) -> Ancestry:
    """Which picture was made from the other, if their coefficients show it.

    `warp` lays the second on the first. `retoned` says that their contrast may differ.
    """
    faced = faced_alike(first.levels, second.levels, warp)
    shorter, longer = sorted(min(each.levels.shape) for each in (first, second))
    if faced is None or shorter < _LEAST_SIDE or longer > _MOST_SCALE * shorter:
        return Ancestry()
    errors = (
        _errors_in(first, Grey(faced[1], second.steps), retoned),
        _errors_in(second, Grey(faced[0], first.steps), retoned),
    )
    return _weighed(*errors, (second.levels.size / first.levels.size) ** 0.5, retoned)


def ancestry_in_place(spectra: tuple[Array, Array], steps: tuple[tuple[int, ...], ...]) -> Ancestry:
    """For the `block_spectra` and the steps of two pictures that share their size, tones and grid."""
    ours, theirs = map(_as_array, steps)
    return _weighed(
        _errors(*spectra, ours, theirs, _SLACK), _errors(*spectra[::-1], theirs, ours, _SLACK), 1, False
    )


def may_be_enlarged(picture: Grey, corners: Corners, spectra: Array, smaller: Array) -> bool:
    """A quick test of whether a JPEG was made by enlarging the grey picture `smaller`.

    `spectra` are the `block_spectra` at those corners of it. Only a sharp filter is tried: the others leave
    an enlargement plainly softer than its source.
    """
    left, top, right, bottom = corners
    box = _box_in(smaller, picture.levels.shape, corners)
    patch = Image.fromarray(smaller).resize((right - left, bottom - top), Image.Resampling.LANCZOS, box)
    steps = _as_array(picture.steps)
    return _errors(spectra, block_spectra(np.asarray(patch)), steps, steps, _SLACK).beyond <= _LOOSELY


def _weighed(first: _Errors, second: _Errors, scale: float, retoned: bool) -> Ancestry:
    """The guess with the strongest evidence. `scale` is that of the second picture."""
    guesses = [_Guess(1, first, second, scale), _Guess(-1, second, first, 1 / scale)]
    if retoned:  # another contrast can bring the one's steps close to the other's by chance
        unlike = max(first.step, second.step) > 2 * min(first.step, second.step)
        guesses = [guess for guess in guesses if unlike and guess.survives_retoning()]
    for guess in guesses:
        if guess.both_are_rounded() or guess.child_is_rounded_again():
            return Ancestry(guess.parent, guess.in_child.spread > _SPREAD_OF_ROUNDED * 2 / 3)
    spread = _SPREAD_OF_ROUNDED if scale == 1 else _SPREAD
    supported = (
        [guess for guess in guesses if guess.child_inherits(spread)]
        or [guess for guess in guesses if guess.child_is_empty()]
        or [guess for guess in guesses if guess.child_is_rounded()]
        or [guess for guess in guesses if not guess.in_child.has_steps and guess.child_inherits(_SPREAD)]
    )
    disturbed = all(each.has_steps and each.beyond_both > _CLOSELY for each in (first, second))
    if not supported:
        return Ancestry(disturbed=disturbed)
    return Ancestry(supported[0].parent, supported[0].in_child.beyond <= _CLOSELY, disturbed)


def _errors_in(picture: Grey, source: Grey, retoned: bool) -> _Errors:
    """The errors of predicting a picture from the source, with the filter and the steps that fit best."""
    corners = on_grid(picture.levels, busiest_patch(picture.levels, WHOLE), picture.steps)
    own, steps = block_spectra(cut(picture.levels, corners)), _as_array(picture.steps)
    patches = _resized(source.levels, picture.levels.shape, corners)
    predictions = (block_spectra(patch.clip(0, 255)) for patch in patches)
    predicted = min(predictions, key=lambda each: np.abs(rounded(each, steps) - own).sum())
    if retoned:
        bold = np.abs(own) >= np.quantile(np.abs(own), 0.97)
        predicted = predicted * np.median(np.abs(own[bold]) / np.abs(predicted[bold]).clip(0.01))
    # Resizing rounds the pixels again, and enlarging gathers the source's rounding in the low frequencies.
    scale = len(picture.levels) / len(source.levels)
    slack = _SLACK if scale == 1 else _SLACK_OF_RESIZING * (1 + scale)
    found = _errors(own, predicted, steps, _as_array(source.steps), slack)
    if found.beyond > _LOOSELY and (earlier := _earlier_steps(own, predicted)) is not None:
        return min(found, _errors(own, predicted, earlier, _as_array(()), slack)._replace(spread=1))
    return found


def _as_array(steps: tuple[int, ...]) -> Array:
    """(63,) the steps of the coefficients that `block_spectra` gives."""
    return np.array((steps or _LOSSLESS)[1:], np.float32)


def _errors(own: Array, predicted: Array, steps: Array, other_steps: Array, slack: float) -> _Errors:
    """Only coefficients that are or should be other than 0 count, and those with coarser steps weigh more."""
    own = rounded(own, steps)
    errors, kept = np.abs(predicted - own), np.abs(own) > NOT_ZERO
    telling = kept | (np.abs(predicted) > steps / 2 + NOT_ZERO)
    excess, count = (errors - np.maximum(steps, 1) / 2 - slack) * telling, np.count_nonzero(telling)
    beyond, beyond_both = (
        (np.count_nonzero(excess > most) + 0.5) / (count + 1) for most in (0, other_steps / 2)
    )
    weights = kept * np.where(steps >= _LEAST_STEP, steps, 0)
    step = float(steps.mean())
    total, length = float(weights.sum()), float(np.linalg.norm(weights))
    if length >= total / 4:  # too few to tell
        return _Errors(beyond, beyond_both, step)
    return _Errors(
        beyond, beyond_both, step, float(np.vdot(weights, errors > steps / 4)) / total, length / total
    )


def _resized(source: Array, shape: tuple[int, ...], corners: Corners) -> Iterator[Array]:
    """Those corners of the source at another shape, as each of the usual filters would give them."""
    if source.shape == shape:
        yield cut(source, corners)
        return
    levels, (left, top, right, bottom) = source.astype(np.float32, order="C"), corners
    image = Image.fromarray(levels)
    x, y, x_end, y_end = _box_in(source, shape, corners)
    yield cut(np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.NEAREST)), corners)
    for each in _FILTERS:
        yield np.asarray(image.resize((right - left, bottom - top), each, (x, y, x_end, y_end)))
    # OpenCV cannot resize just a box. One axis at a time, it need only do the columns and rows that cross it.
    columns = slice(max(0, int(x) - _FILTER_REACH), int(x_end) + _FILTER_REACH)
    crossing, rows = levels[:, columns], np.zeros((bottom - top, image.width), np.float32)
    for way in _OPENCV_FILTERS:
        rows[:, columns] = cv2.resize(crossing, (crossing.shape[1], shape[0]), interpolation=way)[top:bottom]
        yield cv2.resize(rows, (shape[1], len(rows)), interpolation=way)[:, left:right]


def _box_in(source: Array, shape: tuple[int, ...], corners: Corners) -> tuple[float, float, float, float]:
    """Where the corners of a picture of that shape lie in the source, in its pixels."""
    left, top, right, bottom = np.multiply(corners, source.shape[::-1] * 2) / (shape[::-1] * 2)
    return left, top, right, bottom


def _earlier_steps(own: Array, predicted: Array) -> Array | None:
    """The steps of a JPEG that a picture was before it was saved again, if rounding to them explains it."""
    at, tables = np.flatnonzero(np.abs(own) > 2 * NOT_ZERO), _usual_steps()
    if len(at) < _LEAST_SAMPLES:
        return None
    at = at[:: len(at) // _MOST_SAMPLES + 1]
    own, predicted = own.take(at), predicted.take(at)
    misses = np.abs(rounded(predicted, tables[:, at % 63]) - own).sum(axis=1)
    return tables[misses.argmin()] if misses.min() < _UNEXPLAINED * np.abs(predicted - own).sum() else None


@cache
def _usual_steps() -> Array:
    """(tables, 63) those of libjpeg at each quality, which most programs use, upright and turned."""
    tables = []
    for quality in range(5, 96):
        Image.new("L", (8, 8)).save(file := BytesIO(), "JPEG", quality=quality)
        with opened(file) as image:
            tables.append(header_of(image).steps)
    square = np.array(tables, np.float32).reshape(-1, 8, 8)
    return np.concatenate([square, square.swapaxes(1, 2)]).reshape(-1, 64)[:, 1:]
