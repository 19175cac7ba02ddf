"""Judging a pair of pictures: align them, see whether they agree, and then which is the one to keep."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from twindex.copies.alignment import agreement, fitted, keeps_shape, keypoint_warps, tracked
from twindex.copies.differences import differences
from twindex.copies.fit import MOST_PIXELS, fit_of
from twindex.copies.keeper import less_edited, more_whole, ranked
from twindex.copies.margins import margin_of
from twindex.copies.marks import places_of
from twindex.copies.overlay import overlay
from twindex.copies.pictures import DecodedFile, flattened
from twindex.copies.subjects import is_product_of_one_hue, is_symbol
from twindex.copies.thumbnails import SYMMETRIES, inner_boxes, match_crop, match_whole, onto
from twindex.copies.tones import has_few_tones, is_grey, is_mostly_paper
from twindex.copies.verdicts import FARTHEST, NEAR, Verdict
from twindex.errors import BadImageError
from twindex.numerics import Array

cv2.setNumThreads(1)  # a worker has one core

_MOST_PRINT_PIXELS = 9_000_000
_LEAST_SCORE = 0.6  # of the thumbnails' best match, for it to be refined
_LIKELY_WHOLE = 0.95
_LEAST_AGREEMENT, _LEAST_CHANCE_AGREEMENT, _SURE_AGREEMENT = 0.6, 0.8, 0.95
_BORDER_CONTRAST = 25  # levels; more than JPEG's ringing beside a border


def compare(first: DecodedFile, second: DecodedFile, keypoints: bool = True) -> Verdict | None:
    """None if the two do not align. `keypoints` allows the slowest way to align them, if the others fail."""
    if first.content > second.content:  # so that the order of the two cannot change the verdict
        found = compare(second, first, keypoints)
        return found.reversed() if found else None
    best = None
    for warp in _warps(first, second, keypoints):
        if best and _moves(best.warp, warp, first, second) < 0.1:
            continue
        verdict = _judge(first, second, warp)
        if verdict and (not best or verdict.distance < best.distance):
            best = verdict
        if best and best.distance <= NEAR:
            break
    return best


def _warps(first: DecodedFile, second: DecodedFile, keypoints: bool) -> Iterator[Array]:
    """Whole on whole if that is likely, as it is for most copies, and then the best that can be found."""
    whole = match_whole(first.views[0], second.views[0])
    if whole.score >= _LIKELY_WHOLE:
        # A symmetrical picture fits in several ways, of which the one without a turn counts.
        if (
            _turns(whole.warp)
            and match_whole(first.views[0], second.views[0], False).score > whole.score - 0.01
        ):
            yield SYMMETRIES[0]
        yield whole.warp
        guess = whole
    else:
        inside, around = match_crop(first.views, second.views), match_crop(second.views, first.views)
        guess = inside if inside.score >= around.score else around._replace(warp=np.linalg.inv(around.warp))
    greys = _greys(*_flat_alike(first, second, guess.warp))

    def guesses() -> Iterator[Array]:
        # A page's thumbnail matches its crop, but says little about where that lies.
        reshaped = not keeps_shape(whole.warp, greys[0].shape, greys[1].shape)
        cropped = reshaped or (whole.score < _LIKELY_WHOLE and first.size != second.size)
        if cropped and all(map(is_mostly_paper, greys)):
            yield from keypoint_warps(*greys, page=True)
        if guess.score >= _LEAST_SCORE and (warp := fitted(*greys, guess.warp)) is not None:
            yield warp
        if keypoints:
            yield from keypoint_warps(*greys)

    for warp in guesses():
        if agreement(*greys, warp) >= _LEAST_AGREEMENT - 0.15:
            warp = tracked(*greys, warp)
            if agreement(*greys, warp) >= _LEAST_AGREEMENT:
                if whole.score < _LIKELY_WHOLE and _moves(whole.warp, warp, first, second) < 1:
                    yield whole.warp
                yield warp
                if whole.score >= _LIKELY_WHOLE or agreement(*greys, warp) > _SURE_AGREEMENT:
                    return
    # A bold caption can outweigh all else in a thumbnail.
    if whole.score < _LIKELY_WHOLE and agreement(*greys, SYMMETRIES[0]) >= _LEAST_AGREEMENT:
        yield SYMMETRIES[0]
    if guess.score >= _LIKELY_WHOLE > whole.score:  # a sky has nothing to align by, but its border is sharp
        yield from _inside_border(first, second, greys[0])
        yield from map(np.linalg.inv, _inside_border(second, first, greys[1]))


def _inside_border(outer: DecodedFile, inner: DecodedFile, grey: Array) -> Iterator[Array]:
    """The warp that makes one picture fill the other's border, if it may. `grey` is the outer in full."""
    for view in outer.views[1:2]:
        if (match := match_whole(view, inner.views[0])).score >= _LIKELY_WHOLE:
            yield from (onto(box) @ match.warp for box in inner_boxes(grey, _BORDER_CONTRAST)[-1:])


def _greys(first: Array, second: Array) -> tuple[Array, Array]:
    return cv2.cvtColor(first, cv2.COLOR_RGB2GRAY), cv2.cvtColor(second, cv2.COLOR_RGB2GRAY)


def _moves(warp: Array, other: Array, first: DecodedFile, second: DecodedFile) -> float:
    """How far apart two warps put any corner, in pixels of the smaller picture."""
    side = min(max(each.picture.image.size) for each in (first, second))
    return side * float(np.abs((warp - other) @ [[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]]).max())


def _flat_alike(first: DecodedFile, second: DecodedFile, warp: Array) -> tuple[Array, Array]:
    """The pixels of both. If only one is transparent, it is put on the colour that the other shows there."""
    if first.layer and second.layer:
        return np.asarray(flattened(first.layer, (96,) * 3)), np.asarray(flattened(second.layer, (96,) * 3))
    if second.layer:
        return _flat_alike(second, first, np.linalg.inv(warp))[::-1]
    if first.layer and (both := overlay(np.asarray(first.layer), second.pixels, warp, 128 * 128)):
        alpha = both.first[..., 3]
        clear = alpha <= alpha.min() + 2
        share = alpha[clear][:, None] / 255
        behind = (both.second[clear] - share * both.first[clear][:, :3]) / (1 - share).clip(0.02)
        colour = np.rint(np.median(behind, axis=0)).clip(0, 255).astype(int).tolist()
        return np.asarray(flattened(first.layer, tuple(colour))), second.pixels
    return first.pixels, second.pixels


def _judge(first: DecodedFile, second: DecodedFile, warp: Array) -> Verdict | None:
    one, other = _flat_alike(first, second, warp)
    if (fit := fit_of(one, other, warp)) is None:
        return None
    whole = any(np.array_equal(warp, symmetry) for symmetry in SYMMETRIES)
    excesses, drawn = np.array(fit.excesses), has_few_tones(fit.both.first[::4, ::4])
    if drawn and not whole and not keeps_shape(warp, one.shape, other.shape):
        return None  # stretched, one plain shape passes for another
    if excesses.min() <= 1:
        doubtful = _may_be_another_thing(*fit.both[:2], warp)
        excesses = np.maximum(excesses, 1.5 if doubtful else _unseen_excess(first, second, warp, drawn))
    distance = min(FARTHEST, NEAR * float(excesses.min()))
    # Some warp makes almost any two tiny or simple pictures agree a little, and they are no edits.
    by_chance = fit.both.shared.size < 48 * 48 or _turns(warp)
    least = _LEAST_CHANCE_AGREEMENT if by_chance else _LEAST_AGREEMENT
    if distance > NEAR and drawn and not whole and is_symbol(fit.both.first):
        least = _SURE_AGREEMENT
    if distance > NEAR and agreement(*_greys(one, other), warp) < least:
        return None
    margins = margin_of(one, warp), margin_of(other, np.linalg.inv(warp))
    if distance > NEAR:
        better = more_whole(margins) or less_edited(first, second, warp, fit)
        return Verdict(warp, distance, (False, False), better, places=places_of(fit.both, fit.excess))

    return ranked(first, second, warp, fit._replace(excesses=tuple(excesses.tolist())), margins)


def _may_be_another_thing(first: Array, second: Array, warp: Array) -> bool:
    """Whether two overlaid pictures differ in colour or direction, where little else tells things apart."""
    if is_grey(first) != is_grey(second) and is_product_of_one_hue(second if is_grey(first) else first):
        return True
    return _turns(warp) and is_symbol(first) and is_symbol(second)


def _turns(warp: Array) -> bool:
    """Whether a warp mirrors, or turns by more than about 14 degrees."""
    return bool(min(warp[0, 0], warp[1, 1]) < 4 * max(abs(warp[0, 1]), abs(warp[1, 0])))


def _unseen_excess(first: DecodedFile, second: DecodedFile, warp: Array, drawn: bool) -> float:
    """The worst difference, over its tolerance, in what the first frames' reduced colours do not show.

    That is transparency, later frames, and in a large page or screenshot (`drawn`) its small print.
    """
    if first.header.frames != second.header.frames:
        return FARTHEST / NEAR
    worst = 0.0
    reduced = all(
        each.picture.image.size != each.size or math.prod(each.size) > MOST_PIXELS for each in (first, second)
    )
    if drawn and reduced and bool(first.layer) == bool(second.layer):
        one, other = (cv2.cvtColor(each.native, cv2.COLOR_GRAY2RGB) for each in (first, second))
        fit = fit_of(one, other, warp, _MOST_PRINT_PIXELS)
        worst = float(fit.excess.max()) if fit else 0
    if first.layer and second.layer:
        one, other = (
            np.asarray(layer.getchannel("A").convert("RGB")) for layer in (first.layer, second.layer)
        )
        if both := overlay(one, other, warp, MOST_PIXELS):
            worst = max(worst, float(differences(*both[:3], False, True).excess.max()))
    try:
        for frames in (
            zip(first.later_frames(), second.later_frames(), strict=True) if first.header.frames > 1 else ()
        ):
            if not np.array_equal(*frames):
                fit = fit_of(*frames, warp)
                worst = max(worst, min(fit.excesses) if fit else FARTHEST / NEAR)
            if worst > 1:
                break
    except BadImageError:
        return FARTHEST / NEAR
    return worst
