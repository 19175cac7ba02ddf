"""Matching pictures by grey 32 x 32 thumbnails, through cropping, mirroring, quarter turns and borders.

A *view* is a picture, or the part of it inside its border. A view's *template* is its 8 x 8 lowest cosine
coefficients, weighted so that a photograph has about as much in each, and scaled to length 1. The product of
two templates is then a correlation that brightness and contrast do not change. Mirroring and turning only
move the coefficients and flip their signs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from twindex.images import Picture
from twindex.numerics import Array, Floats

SIDE = 32
DECODED_SIDE = 64  # enough to find a border
WHOLE = (0.0, 0.0, 1.0, 1.0)

_TERMS = 8
_PLAIN = 10  # grey levels by which a border may vary
_LEAST_CONTENT = 8  # pixels each way
_LEAST_BORDER = 0.02  # of a side

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in unit coordinates."""


class View(NamedTuple):
    box: Box
    thumbnail: Array  # (SIDE, SIDE) uint8


class Match(NamedTuple):
    score: float  # a correlation: copies have 0.8 or more, and unrelated pictures about 0.55
    warp: Array


def views_of(picture: Picture) -> list[View]:
    """The whole picture, and then what lies inside a plain border or on a plain screen, if anything does."""
    grey = picture.image.convert("L")
    if min(grey.size) >= 2 * DECODED_SIDE:
        grey = grey.reduce(min(grey.size) // DECODED_SIDE)
    width, height = _filled(picture.width, grey.width), _filled(picture.height, grey.height)
    views, levels = [View(WHOLE, _squeezed(grey, (0, 0, width, height)))], np.asarray(grey)
    for box in inner_boxes(levels):
        if any(np.abs(np.subtract(box, view.box)).max() < _LEAST_BORDER for view in views):
            continue
        left, top, right, bottom = (round(at * side) for at, side in zip(box, grey.size * 2, strict=True))
        # The outermost pixels are partly border, which would outweigh all that a sky has.
        inside = Image.fromarray(np.pad(levels[top + 1 : bottom - 1, left + 1 : right - 1], 1, "edge"))
        box = left / width, top / height, min(right / width, 1), min(bottom / height, 1)
        views.append(View(box, _squeezed(inside, (0, 0, *inside.size))))
    return views


def _squeezed(grey: Image.Image, corners: tuple[float, float, float, float]) -> Array:
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC, corners))


def _filled(original: int, reduced: int) -> float:
    """How much of a reduced side the picture fills. Reducing by a whole factor rounds the length up."""
    exact = original / -(-original // reduced)
    return exact if exact > reduced - 1 else reduced


def inner_boxes(grey: Array, contrast: int = _PLAIN) -> list[Box]:
    """The box of all that differs from a plain border, if there is one, and the largest solid block in it."""
    edges = grey[0], grey[-1], grey[:, 0], grey[:, -1]
    plainest = min(edges, key=lambda edge: int(edge.max()) - int(edge.min()))
    if plainest.max() - plainest.min() > 2 * _PLAIN:
        return []
    marked = np.abs(grey - np.float32(plainest.mean())) > contrast
    rows, columns = np.flatnonzero(marked.any(axis=1)), np.flatnonzero(marked.any(axis=0))
    if min(len(rows), len(columns)) < _LEAST_CONTENT:
        return []
    boxes = [(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)]
    top, bottom = _longest_run(marked.mean(axis=1) > 0.3)
    if bottom - top >= _LEAST_CONTENT:
        left, right = _longest_run(marked[top:bottom].mean(axis=0) > 0.3)
        if right - left >= _LEAST_CONTENT and marked[top:bottom, left:right].mean() > 0.8:
            boxes.append((left, top, right, bottom))
    height, width = grey.shape
    return [
        (left / width, top / height, right / width, bottom / height) for left, top, right, bottom in boxes
    ]


def _longest_run(flags: Array) -> tuple[int, int]:
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    start, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
    return start, end


def _cosines(start: float, end: float) -> Array:
    """(_TERMS, SIDE) what each pixel of a line gives to the cosine coefficients of a stretch of that line."""
    borders = ((np.arange(SIDE + 1) / SIDE - start) / (end - start)).clip(0, 1)
    terms = np.arange(_TERMS)[:, None]
    weights: Array = np.diff(borders * np.sinc(terms * borders)) * np.where(terms, np.sqrt(2), 1)
    return weights


# What a crop may leave of a side: up to a quarter is cut at each end, or up to half at one.
_SPANS = [(start / 20, 1 - end / 20) for start in range(6) for end in range(6)]
_SPANS += [span for cut in (0.31, 0.37, 0.44, 0.5) for span in ((cut, 1), (0, 1 - cut))]
_BASES = np.concatenate([_cosines(*span) for span in _SPANS]).astype(np.float32)
_WEIGHTS = (np.hypot(*np.indices((_TERMS, _TERMS))).ravel() ** 1.5).astype(np.float32)
_NOISE = np.float32(0.25)  # grey levels taken off each coefficient, or a sky's template would be all grain
_FAINT = 1.0  # added to a template's length, so that a plain picture's stays near 0


def _symmetries() -> tuple[Array, Array, Array]:
    """The 8 ways to mirror and turn: each one's warp, and the order and signs that it gives a template."""
    warps, orders, signs = [], [], []
    down, across = np.indices((_TERMS, _TERMS))
    for swap in (False, True):
        for flip_y, flip_x in ((0, 0), (0, 1), (1, 0), (1, 1)):
            flip = np.array([[1 - 2 * flip_x, 0, flip_x], [0, 1 - 2 * flip_y, flip_y], [0, 0, 1]], float)
            warps.append(flip[:, [1, 0, 2]] if swap else flip)
            orders.append(across * _TERMS + down if swap else down * _TERMS + across)
            signs.append((-1) ** (flip_x * across + flip_y * down))
    return np.array(warps), np.reshape(orders, (8, -1)), np.reshape(signs, (8, -1)).astype(np.float32)


SYMMETRIES, _ORDERS, _SIGNS = _symmetries()


def templates_of(thumbnails: Array) -> Floats:
    """(n, SIDE, SIDE) thumbnails to (n, 64) templates."""
    basis = _BASES[:_TERMS]
    terms = (basis @ thumbnails.astype(np.float32) @ basis.T).reshape(-1, _TERMS**2)
    terms = (terms - terms.clip(-_NOISE, _NOISE)) * _WEIGHTS
    templates: Floats = terms / np.sqrt((terms**2).sum(axis=1, keepdims=True) + _FAINT**2)
    return templates


def turned(templates: Array) -> Floats:
    """(n, 64) templates to (n, 8, 64): those of the views under each of `SYMMETRIES`."""
    every: Floats = templates[:, _ORDERS] * _SIGNS
    return every


def crop_scores(thumbnail: Array, templates: Array) -> Floats:
    """(n, 8, crops) how well each of (n, 64) templates, turned each way, matches each crop of a thumbnail.

    Crop 0 is the whole.
    """
    spans = len(_SPANS)
    terms = (_BASES @ thumbnail.astype(np.float32) @ _BASES.T).reshape(spans, _TERMS, spans, _TERMS)
    crops = terms.transpose(1, 3, 0, 2).reshape(_TERMS**2, -1)
    crops -= crops.clip(-_NOISE, _NOISE)
    crops *= _WEIGHTS[:, None]
    crops /= np.sqrt(np.einsum("ij,ij->j", crops, crops) + _FAINT**2)
    scores: Floats = (turned(templates).reshape(-1, _TERMS**2) @ crops).reshape(len(templates), 8, -1)
    return scores


def match_whole(first: View, second: View, turning: bool = True) -> Match:
    """The best way to lay the whole of `second` on the whole of `first`, with or without `turning` it."""
    ours, theirs = templates_of(np.array([first.thumbnail, second.thumbnail]))
    scores = turned(theirs[None])[0, : None if turning else 1] @ ours
    return Match(float(scores.max()), SYMMETRIES[scores.argmax()])


def match_crop(outer: Sequence[View], inner: Sequence[View]) -> Match:
    """The best way to lay one of the `inner` views on a crop of one of the `outer` ones."""
    templates, matches = templates_of(np.array([view.thumbnail for view in inner])), []
    for view in outer:
        scores = crop_scores(view.thumbnail, templates)
        which, symmetry, crop = np.unravel_index(scores.argmax(), scores.shape)
        (top, bottom), (left, right) = (_SPANS[span] for span in divmod(int(crop), len(_SPANS)))
        warp = onto(view.box) @ onto((left, top, right, bottom)) @ SYMMETRIES[symmetry]
        matches.append(Match(float(scores.max()), warp @ np.linalg.inv(onto(inner[int(which)].box))))
    return max(matches, key=lambda match: match.score)


def onto(box: Box) -> Array:
    """The warp that lays a whole picture on a box."""
    left, top, right, bottom = box
    return np.array([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]])
