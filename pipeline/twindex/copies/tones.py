"""Giving one picture the tones of another, as far as brightening it or making it grey explains them."""

import cv2
import numpy as np

from twindex.numerics import Array

_SAMPLED_PIXELS = 56 * 56
_CLIPPED = 250
_LEVELS = np.arange(256)
_CURVES = np.stack([(_LEVELS / 255) ** power for power in (0, 0.5, 1, 2)], axis=1)
_STIFFNESS = np.diag([1e-7, 2e-5, 1e-6, 2e-5])  # where the samples leave it open, the curve is straight
# The usual ways to make a picture grey: Rec. 601, Rec. 709 and the plain mean.
_GREYS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3, 1 / 3, 1 / 3]])
_GREY_SPREAD = 3  # levels between the channels of a pixel that still counts as grey
_SPECKLES = 16  # pixels each way, over which coloured noise averages out
_UNCHANGED = 2.5  # levels
_BACKDROP_SPREAD, _SUBJECT_CONTRAST = 6, 20  # levels from a plain backdrop's colour
_SHARP_EDGE, _WIDE_EDGE = 24, 7  # in levels, and in pixels
_PAPER_LEVELS = 12
_ONE_HUE = 12  # levels by which a colour may lie off the shades of another


def has_few_tones(colours: Array) -> bool:
    """Whether (..., 3) colours are like a drawing's or a page's, where a likeness proves less."""
    green = colours[..., 1].ravel()
    return bool(np.sort(np.bincount(green // 16))[-3:].sum() > 0.85 * len(green))


def is_mostly_paper(grey: Array) -> bool:
    """Whether over half of (height, width) grey levels are all but the same, as on a page or a screen."""
    counts = np.bincount(grey[::4, ::4].ravel(), minlength=256)
    return bool(np.convolve(counts, np.ones(_PAPER_LEVELS)).max() > 0.5 * counts.sum())


def is_flat_colour(grey: Array) -> bool:
    """Whether (height, width) grey levels are mostly even, with edges that are thin and sharp.

    So is a drawing or a screenshot until lossy compression, dithering or enlarging spreads its edges.
    """
    steps = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    uneven = np.count_nonzero(steps)
    if uneven > steps.size / 3 or np.count_nonzero(steps > _SHARP_EDGE) <= uneven / 2:
        return False
    return bool(np.count_nonzero(cv2.erode(steps, np.ones((_WIDE_EDGE,) * 2, np.uint8))) < uneven / 10)


def is_grey(image: Array) -> bool:
    """Whether a (height, width, 3) picture has no colour anywhere."""
    if abs(int(image[0, 0, 0]) - int(image[0, 0, 2])) > _GREY_SPREAD:
        return False
    red, green, blue = cv2.split(image)
    return max(cv2.norm(red, green, cv2.NORM_INF), cv2.norm(blue, green, cv2.NORM_INF)) <= _GREY_SPREAD


def has_colour(image: Array) -> bool:
    """Whether a (height, width, 3) picture has more colour than the speckles of noise or dithering."""
    height, width = (max(1, side // _SPECKLES) for side in image.shape[:2])
    return not is_grey(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


def toned(source: Array, target: Array, shared: Array) -> tuple[Array, bool]:
    """Fit one smooth curve from the levels of `source` to those of `target`, where `shared` is 1.

    The curve is the same for red, green and blue, so it cannot explain another colour. If only the target is
    grey, the source is made grey first. A curve is not applied if it goes further than brightening would, or
    if it would only give a plain product another shade.
    Returns the source with its new tones, and whether they differ noticeably from the old.
    """
    before, after = _samples(source, target, shared)
    greyed = is_grey(target) and not is_grey(source)
    few_tones = has_few_tones(after)
    if greyed:
        mixes = np.rint(before @ _GREYS.T).astype(np.uint8).T
        guesses = mixes if few_tones else [_curve(mix, after[:, 0])[mix] for mix in mixes]
        best = int(np.argmin([np.abs(guess - after[:, 0].astype(float)).mean() for guess in guesses]))
        source, before = cv2.transform(source, np.tile(_GREYS[best], (3, 1))), mixes[[best] * 3].T
    curve = _curve(before.ravel(), after.ravel())
    levels = np.flatnonzero(np.bincount(before.ravel(), minlength=256) > before.size / 1000)
    change = curve[levels] - levels
    # With few tones, any curve fits: it would turn a black shirt into a grey one, or a red one into either.
    limit = np.maximum(60, 0.6 * levels) if not few_tones else 12 if greyed else np.maximum(42, 0.3 * levels)
    if (np.abs(change) > limit).any() or _is_another_shade(source, target):
        return source, greyed
    changed = greyed or bool(np.abs(change).mean() > _UNCHANGED)
    return cv2.LUT(source, np.rint(curve).astype(np.uint8)), changed


def _is_another_shade(source: Array, target: Array) -> bool:
    """Whether a subject of one hue is lighter or darker in one picture, while its backdrop is the same.

    Brightening leaves a white or black backdrop alone too, but only a subject of several hues can prove it.
    """
    step = max(1, round(np.sqrt(source.size / 3 / _SAMPLED_PIXELS)))
    pair = np.array([each[step // 2 :: step, step // 2 :: step] for each in (source, target)], np.float32)
    rims = np.concatenate([pair[:, 0], pair[:, -1], pair[:, :, 0], pair[:, :, -1]], axis=1)
    backdrop = np.median(rims[0], axis=0)
    if np.mean(np.abs(rims - backdrop).max(axis=(0, 2)) <= _BACKDROP_SPREAD) < 0.7:
        return False
    if np.abs(np.median(rims[1], axis=0) - backdrop).max() > _UNCHANGED:
        return False
    standing_out = np.abs(pair - backdrop).max(axis=(0, 3)) > _SUBJECT_CONTRAST
    before, after = pair[:, cv2.erode(standing_out.view(np.uint8), np.ones((3, 3), np.uint8)) > 0]
    if len(before) < 16 or abs(np.median((after - before).mean(axis=1))) <= _UNCHANGED:
        return False
    hue = before.mean(axis=0) + 1
    off_hue = np.linalg.norm(before - np.outer(before @ hue, hue) / (hue @ hue), axis=1)
    return bool(np.mean(off_hue > _ONE_HUE) < 0.15)


def _samples(source: Array, target: Array, shared: Array) -> tuple[Array, Array]:
    """(n, 3) colours of both at the same places.

    Averaging takes out noise and any difference in sharpness. But an average of clipped pixels lies off the
    curve, so next to those, as all over a page of text, single pixels are taken.
    """
    step = max(1, round(np.sqrt(shared.size / _SAMPLED_PIXELS)))
    grid, window = (slice(step // 2, None, step),) * 2, (3, 3) if step < 3 else (5, 5)
    inside = shared[grid] > 0
    inside |= not inside.any()
    clipped = cv2.dilate(target, np.ones(window, np.uint8))[grid][inside] >= _CLIPPED
    before, after = (
        np.where(clipped, each[grid][inside], cv2.blur(each, window)[grid][inside])
        for each in (source, target)
    )
    return before, after


def _curve(before: Array, after: Array) -> Array:
    """(256,) the level that each becomes. Clipped samples are left out, and outliers count for little."""
    usable = (after > 2) & (after < _CLIPPED)
    levels = before[usable].astype(np.intp)
    if len(levels) < 16:
        return _LEVELS.astype(float)
    changes, weights = after[usable] - before[usable].astype(float), np.ones(len(levels))
    for _ in range(3):
        mass, pull = (np.bincount(levels, each, 256) / weights.sum() for each in (weights, weights * changes))
        change = _CURVES @ np.linalg.solve(_CURVES.T * mass @ _CURVES + _STIFFNESS, _CURVES.T @ pull)
        weights = 1 / (1 + ((changes - change[levels]) / 3) ** 2)
    curve: Array = np.maximum.accumulate(_LEVELS + change).clip(0, 255)
    return curve
