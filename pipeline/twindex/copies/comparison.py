"""Judging a pair of pictures: align them, compare them in colour, and see which holds more."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from twindex.copies.alignment import agreement, fitted, keeps_shape, keypoint_warps, tracked
from twindex.copies.ancestry import Grey, ancestry
from twindex.copies.differences import differences
from twindex.copies.grain import grainier
from twindex.copies.margins import Margin, margin_of
from twindex.copies.marks import marking, places_of
from twindex.copies.overlay import Overlay, in_pixels, overlay
from twindex.copies.pictures import DecodedFile, flattened
from twindex.copies.quality import Quality, compare_quality
from twindex.copies.subjects import is_product_of_one_hue, is_symbol
from twindex.copies.thumbnails import SYMMETRIES, inner_boxes, match_crop, match_whole, onto
from twindex.copies.tones import has_colour, has_few_tones, is_grey, is_mostly_paper, toned
from twindex.copies.verdicts import FARTHEST, NEAR, Verdict
from twindex.errors import BadImageError
from twindex.numerics import Array

cv2.setNumThreads(1)  # a worker has one core

_MOST_PIXELS, _MOST_PRINT_PIXELS = 2_100_000, 9_000_000
_LEAST_SCORE = 0.6  # of the thumbnails' best match, for it to be refined
_LIKELY_WHOLE = 0.95
_LEAST_AGREEMENT, _LEAST_CHANCE_AGREEMENT, _SURE_AGREEMENT = 0.6, 0.8, 0.95
# An excess. At 1, noise alone might leave the worse of two copies as the only one to cover the other.
_CLEARLY_WORSE = 1.5
_POOR_STEP = 80  # a JPEG's mean quantisation step at quality 35
_CLEARLY_MARKED, _STRIPPED = 0.5, 1.5  # on the scale of `marking`; the second is for lacking a camera's tags
_BORDER_CONTRAST = 25  # levels; more than JPEG's ringing beside a border
_SAME_MEAN = 1.5  # levels


class _Fit(NamedTuple):
    """How well each of two pictures explains the other, where they overlap."""

    excesses: tuple[float, float]  # over the tolerance, if the first is taken for the original, or the second
    retoned: bool
    both: Overlay
    excess: Array  # of each pixel of `both`, for the better of the two explanations
    colour: int = 0  # 1 if only the first is in colour, -1 if only the second is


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
    if (fit := _fit(one, other, warp)) is None:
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
        wholeness = _ahead(*(_WHOLENESS[margin] for margin in margins))
        better = wholeness or _less_edited(first, second, warp, fit)
        return Verdict(warp, distance, (False, False), better, places=places_of(fit.both, fit.excess))

    return _ranked(first, second, warp, fit._replace(excesses=tuple(excesses.tolist())), margins)


def _less_edited(first: DecodedFile, second: DecodedFile, warp: Array, fit: _Fit) -> int:
    """1 if the first of two pictures that differ is likelier the original, -1 if the second is, or 0."""
    if min(fit.excesses) <= _CLEARLY_WORSE:  # so slight an edit may be only greying, grain or compression
        colour = fit.colour or _ahead(
            second.header.palette, first.header.palette
        )  # 256 colours are fewer too
        quality = compare_quality(first.native, second.native, warp)
        if cleaner := colour or -grainier(first.native, second.native, warp) or quality.clear:
            return cleaner
    area = np.linalg.det(warp)
    marked = marking(fit.both, fit.excess) + _STRIPPED * _ahead(first.from_camera, second.from_camera)
    clearly = _ahead(marked, 0) if abs(marked) > _CLEARLY_MARKED else 0
    return clearly or _ahead(abs(area) < 0.9, abs(area) > 1.1) or _ahead(marked, 0)


def _may_be_another_thing(first: Array, second: Array, warp: Array) -> bool:
    """Whether two overlaid pictures differ in colour or direction, where little else tells things apart."""
    if is_grey(first) != is_grey(second) and is_product_of_one_hue(second if is_grey(first) else first):
        return True
    return _turns(warp) and is_symbol(first) and is_symbol(second)


def _turns(warp: Array) -> bool:
    """Whether a warp mirrors, or turns by more than about 14 degrees."""
    return bool(min(warp[0, 0], warp[1, 1]) < 4 * max(abs(warp[0, 1]), abs(warp[1, 0])))


def _ranked(
    first: DecodedFile, second: DecodedFile, warp: Array, fit: _Fit, margins: tuple[Margin, Margin]
) -> Verdict:
    """The verdict on two pictures that agree where they overlap: which covers, and which is better.

    Each measure here is 1 if the first is ahead, -1 if the second is, and otherwise 0.
    """
    one, other = first.header, second.header
    quality = _quality(first, second, warp, fit)
    unseen = (
        _ahead(bool(first.layer), bool(second.layer)),
        _ahead(one.deep, other.deep),
        _ahead(one.attached, other.attached),
    )
    has_tags = first.tags >= second.tags, second.tags >= first.tags
    camera = _ahead(first.from_camera, second.from_camera)
    # Either of the two may be the original, so the crisper covers only what is grey or a crop.
    crisper = 0 if fit.colour else quality.crisper
    covers = [
        fit.excesses[at] <= _CLEARLY_WORSE
        and margins[1 - at] is not Margin.PICTURE
        and Margin.ADDITION not in margins
        and (not crisper or (crisper == sign and margins[at] is Margin.PICTURE))
        and -sign not in (quality.detail, fit.colour, *unseen)
        for at, sign in enumerate((1, -1))
    ]
    area, cropped_both = abs(np.linalg.det(warp)), margins[0] is margins[1] is Margin.PICTURE
    in_order_of_weight = (
        _ahead(*covers),
        _ahead(*(_WHOLENESS[margin] for margin in margins)),
        _ahead(1, area) if cropped_both else 0,
        fit.colour,
        (camera or -crisper) if crisper else quality.detail,
        # A camera's own file is no enlargement, however soft it is.
        camera if camera == _ahead(math.prod(first.size), math.prod(second.size)) else 0,
        quality.clear,
        _ahead(*has_tags),
        camera,
    )
    better = next(filter(None, in_order_of_weight), 0)
    # Tags alone never make the worse picture the keeper: if the better one lacks them, both stay.
    lacking = bool(better) and not has_tags[better < 0]
    in_all = covers[0] and has_tags[0] and not lacking, covers[1] and has_tags[1] and not lacking
    return Verdict(
        warp, NEAR * min(fit.excesses), in_all, better, _is_plain(warp, fit), quality.slight, any(covers)
    )


def _quality(first: DecodedFile, second: DecodedFile, warp: Array, fit: _Fit) -> Quality:
    """`compare_quality`, but what a picture seems to have gained on its way from the other is no gain."""
    quality = compare_quality(first.native, second.native, warp)
    one, other = first.header, second.header
    origin = ancestry(Grey(first.native, one.steps), Grey(second.native, other.steps), warp, fit.retoned)
    larger = _ahead(first.native.size, second.native.size)
    clean = _ahead(first.is_clean_drawing, second.is_clean_drawing)
    # Dithering passes for detail. But a palette suits a drawing, of which the other may be a worse copy.
    if colours := _ahead(other.palette, one.palette):
        suits = (second if colours > 0 else first).is_clean_drawing and (clean or larger)
        if not suits and -colours not in (larger, origin.parent):
            return Quality(int(quality.detail == colours) * colours, colours)
    # WebP and AVIF leave noise of their own, and so do a tone curve and flattening.
    noisy = any(each.header.for_web or each.layer for each in (first, second))
    if not (noisy or fit.retoned or quality.detail or origin.explained) and (
        grain := grainier(first.native, second.native, warp)
    ):
        return Quality(0, 0, crisper=grain)
    if parent := origin.parent:
        detail, clear = (parent if each == parent else 0 for each in quality[:2])
        crisper = 0 if origin.explained else quality.crisper
        quality = Quality(detail, parent if larger else clear, parent, crisper)
    elif clean and not larger:  # ringing around a drawing's lines is clipped, which hides JPEG's traces
        return quality._replace(slight=clean)
    web = _ahead(one.for_web, other.for_web)
    if not web or (parent == web and origin.explained):
        return quality
    # The noise of converting a JPEG to WebP passes for detail that the JPEG lacks.
    if first.size == second.size and 0 < (other if web > 0 else one).step < _POOR_STEP:
        quality = quality._replace(clear=0)
    return quality._replace(slight=-web) if _is_plain(warp, fit) else quality


def _is_plain(warp: Array, fit: _Fit) -> bool:
    """See `Verdict.plain`."""
    return not fit.retoned and bool(np.abs(warp - np.eye(3)).max() < 0.01)


_WHOLENESS = {Margin.PICTURE: 1, Margin.NONE: 0, Margin.BLANK: 0, Margin.BORDER: -1, Margin.ADDITION: -2}


def _ahead(first: float, second: float) -> int:
    return int(first > second) - int(first < second)


def _fit(first: Array, second: Array, warp: Array, most_pixels: int = _MOST_PIXELS) -> _Fit | None:
    if (both := overlay(first, second, warp, most_pixels)) is None:
        return None
    # Most copies have their original's tones, and a curve that was fitted to them could only add errors.
    means = np.array([cv2.mean(each, both.shared)[:3] for each in both[:2]])
    greys = is_grey(both.first), is_grey(both.second)
    # Only another scale or angle counts. A slight shift may be the aligner's answer to an edit.
    linear = np.abs(in_pixels(warp, first.shape, second.shape)[:2, :2])
    resampled = bool(min(np.abs(linear - way).max() for way in (np.eye(2), 1 - np.eye(2))) > 0.04)
    found = []
    same_means = bool(np.ptp(means, axis=0).max() < _SAME_MEAN)
    if same_means and greys[0] == greys[1]:
        found.append(differences(both.first, both.second, both.shared, False, resampled))
        if found[0].worst <= 1:
            return _Fit((found[0].worst,) * 2, False, both, found[0].excess)
    forward, retoned = toned(both.first, both.second, both.shared)
    if retoned or not found:
        found = [differences(forward, both.second, both.shared, retoned, resampled)]
    if retoned or greys[0] != greys[1]:
        # Brightening clips, and making grey loses colour, so often only one of the two explains the other.
        backward, changed = toned(both.second, both.first, both.shared)
        found.append(differences(both.first, backward, both.shared, changed, resampled))
    best = min(found, key=lambda each: each.worst)
    colour = _ahead(greys[1], greys[0])
    if colour and not has_colour(both.first if colour > 0 else both.second):  # it is grey with speckles
        # They may be noise or may be marks, so neither picture can stand in for the other.
        worst = max(best.worst, _CLEARLY_WORSE)
        return _Fit((worst, worst), retoned and not same_means, both, best.excess)
    return _Fit((found[0].worst, found[-1].worst), retoned, both, best.excess, colour)


def _unseen_excess(first: DecodedFile, second: DecodedFile, warp: Array, drawn: bool) -> float:
    """The worst difference, over its tolerance, in what the first frames' reduced colours do not show.

    That is transparency, later frames, and in a large page or screenshot (`drawn`) its small print.
    """
    if first.header.frames != second.header.frames:
        return FARTHEST / NEAR
    worst = 0.0
    reduced = all(
        each.picture.image.size != each.size or math.prod(each.size) > _MOST_PIXELS
        for each in (first, second)
    )
    if drawn and reduced and bool(first.layer) == bool(second.layer):
        one, other = (cv2.cvtColor(each.native, cv2.COLOR_GRAY2RGB) for each in (first, second))
        fit = _fit(one, other, warp, _MOST_PRINT_PIXELS)
        worst = float(fit.excess.max()) if fit else 0
    if first.layer and second.layer:
        one, other = (
            np.asarray(layer.getchannel("A").convert("RGB")) for layer in (first.layer, second.layer)
        )
        if both := overlay(one, other, warp, _MOST_PIXELS):
            worst = max(worst, float(differences(*both[:3], False, True).excess.max()))
    try:
        for frames in (
            zip(first.later_frames(), second.later_frames(), strict=True) if first.header.frames > 1 else ()
        ):
            if not np.array_equal(*frames):
                fit = _fit(*frames, warp)
                worst = max(worst, min(fit.excesses) if fit else FARTHEST / NEAR)
            if worst > 1:
                break
    except BadImageError:
        return FARTHEST / NEAR
    return worst
