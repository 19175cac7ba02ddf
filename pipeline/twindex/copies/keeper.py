"""Which of two aligned pictures is the one to keep.

Each measure here is 1 if the first is ahead, -1 if the second is, and otherwise 0.
"""

import math

import cv2
import numpy as np

from twindex.copies.ancestry import Ancestry, Grey, ancestry
from twindex.copies.fit import CLEARLY_WORSE, Fit
from twindex.copies.grain import grainier
from twindex.copies.margins import Margin
from twindex.copies.marks import marking
from twindex.copies.pictures import DecodedFile
from twindex.copies.quality import Quality, compare_quality
from twindex.copies.verdicts import NEAR, Verdict, ahead
from twindex.numerics import Array

_COARSE_STEP, _POOR_STEP = 50, 80  # a JPEG's mean quantisation step at qualities 57 and 35
_CLEARLY_MARKED, _STRIPPED = 0.5, 1.5  # on the scale of `marking`; the second is for lacking a camera's tags
_SHARPER, _SHARPER_THAN_CONVERTED = 1.005, 1.15  # times the fine detail
_WHOLENESS = {Margin.PICTURE: 1, Margin.NONE: 0, Margin.BLANK: 0, Margin.BORDER: -1, Margin.ADDITION: -2}


def ranked(
    first: DecodedFile, second: DecodedFile, warp: Array, fit: Fit, margins: tuple[Margin, Margin]
) -> Verdict:
    """The verdict on two pictures that agree where they overlap: which covers, and which is better."""
    one, other = first.header, second.header
    quality = _quality(first, second, warp, fit)
    unseen = (
        ahead(bool(first.layer), bool(second.layer)),
        ahead(one.deep, other.deep),
        ahead(one.attached, other.attached),
    )
    has_tags = first.tags >= second.tags, second.tags >= first.tags
    camera = ahead(first.from_camera, second.from_camera)
    # Either of the two may be the original, so the crisper covers only what is grey or a crop.
    crisper = 0 if fit.colour else quality.crisper
    covers = [
        fit.excesses[at] <= CLEARLY_WORSE
        and margins[1 - at] is not Margin.PICTURE
        and Margin.ADDITION not in margins
        and (not crisper or (crisper == sign and margins[at] is Margin.PICTURE))
        and -sign not in (quality.detail, fit.colour, *unseen)
        for at, sign in enumerate((1, -1))
    ]
    area, cropped_both = abs(np.linalg.det(warp)), margins[0] is margins[1] is Margin.PICTURE
    in_order_of_weight = (
        ahead(*covers),
        more_whole(margins),
        ahead(1, area) if cropped_both else 0,
        fit.colour,
        (camera or -crisper) if crisper else quality.detail,
        # A camera's own file is no enlargement, however soft it is.
        camera if camera == ahead(math.prod(first.size), math.prod(second.size)) else 0,
        quality.clear,
        ahead(*has_tags),
        camera,
    )
    better = next(filter(None, in_order_of_weight), 0)
    # Tags alone never make the worse picture the keeper: if the better one lacks them, both stay.
    lacking = bool(better) and not has_tags[better < 0]
    in_all = covers[0] and has_tags[0] and not lacking, covers[1] and has_tags[1] and not lacking
    return Verdict(
        warp, NEAR * min(fit.excesses), in_all, better, _is_plain(warp, fit), quality.slight, any(covers)
    )


def _quality(first: DecodedFile, second: DecodedFile, warp: Array, fit: Fit) -> Quality:
    """`compare_quality`, but what a picture seems to have gained on its way from the other is no gain."""
    quality = compare_quality(first.native, second.native, warp)
    one, other = first.header, second.header
    origin = ancestry(Grey(first.native, one.steps), Grey(second.native, other.steps), warp, fit.retoned)
    larger = ahead(first.native.size, second.native.size)
    clean = ahead(first.is_clean_drawing, second.is_clean_drawing)
    # Dithering passes for detail. But a palette suits a drawing, of which the other may be a worse copy.
    if colours := ahead(other.palette, one.palette):
        palette_suits = (second if colours > 0 else first).is_clean_drawing and (clean or larger)
        if not palette_suits and -colours not in (larger, origin.parent):
            return Quality(int(quality.detail == colours) * colours, colours)
    # A tone curve and flattening leave noise of their own, and so do WebP and AVIF. But those two also take
    # a camera's noise away.
    if not (first.layer or second.layer or fit.retoned or quality.detail or origin.explained):
        grain = grainier(first.native, second.native, warp, origin.disturbed)
        grainy, other_file = (first, second) if grain > 0 else (second, first)
        if grain and not (grainy.header.for_web or (other_file.header.for_web and grainy.from_camera)):
            return Quality(0, 0, crisper=grain)
    if parent := origin.parent:
        detail, clear = (parent if each == parent else 0 for each in quality[:2])
        crisper = 0 if origin.explained else quality.crisper
        quality = Quality(detail, parent if larger else clear, parent, crisper)
    elif clean and not larger:  # ringing around a drawing's lines is clipped, which hides JPEG's traces
        return quality._replace(slight=clean)
    elif fit.retoned and max(one.step, other.step) > _COARSE_STEP and not larger:
        quality = quality._replace(slight=0)  # the rounding passes for fine detail
    if one.for_web or other.for_web:
        return _with_web_format(quality, first, second, origin, _is_plain(warp, fit))
    return quality


def _with_web_format(
    quality: Quality, first: DecodedFile, second: DecodedFile, origin: Ancestry, plain: bool
) -> Quality:
    """Correct the `quality` of two pictures of which one or both are a WebP or AVIF."""
    one, other = first.header, second.header
    web, larger = ahead(one.for_web, other.for_web), ahead(first.native.size, second.native.size)
    if web and origin.parent == web and origin.explained:
        return quality
    # The noise of converting a JPEG to WebP passes for detail that the JPEG lacks.
    if web and not larger and 0 < (other if web > 0 else one).step < _POOR_STEP:
        quality = quality._replace(clear=0)
    if not plain:
        return quality
    return quality._replace(slight=(-web or quality.slight) if larger else _less_lossy(first, second, web))


def _less_lossy(first: DecodedFile, second: DecodedFile, web: int) -> int:
    """Of two pictures of one size, of which one (`web`) or both are a WebP or AVIF.

    Those formats leave no trace of their steps, but they smooth. Beside another format, they count as the
    conversion unless that is clearly softer, or holds just the same pixels.
    """
    if web and np.array_equal(first.pixels, second.pixels):
        return web
    one, other = (cv2.norm(cv2.Laplacian(each.native, cv2.CV_16S), cv2.NORM_L1) for each in (first, second))
    times = _SHARPER_THAN_CONVERTED if web else _SHARPER
    return ahead(one > times * other, other > times * one) or -web


def less_edited(first: DecodedFile, second: DecodedFile, warp: Array, fit: Fit) -> int:
    """1 if the first of two pictures that differ is likelier the original, -1 if the second is, or 0."""
    if min(fit.excesses) <= CLEARLY_WORSE:  # so slight an edit may be only greying, grain or compression
        # A palette has fewer colours too.
        cleaner = (
            fit.colour
            or ahead(second.header.palette, first.header.palette)
            or -grainier(first.native, second.native, warp)
            or compare_quality(first.native, second.native, warp).clear
        )
        if cleaner:
            return cleaner
    area = np.linalg.det(warp)
    marked = marking(fit.both, fit.excess) + _STRIPPED * ahead(first.from_camera, second.from_camera)
    clearly = ahead(marked, 0) if abs(marked) > _CLEARLY_MARKED else 0
    return clearly or ahead(abs(area) < 0.9, abs(area) > 1.1) or ahead(marked, 0)


def more_whole(margins: tuple[Margin, Margin]) -> int:
    """By what each has beyond the other's edges: more picture is best, and an addition worst."""
    return ahead(*(_WHOLENESS[margin] for margin in margins))


def _is_plain(warp: Array, fit: Fit) -> bool:
    """See `Verdict.plain`."""
    return not fit.retoned and bool(np.abs(warp - np.eye(3)).max() < 0.01)
