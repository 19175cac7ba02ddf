"""SURF-VLAD: local SURF descriptors (Bay et al., 2008), pooled around visual words (Jégou et al., 2010)."""

import math
import warnings
from collections.abc import Iterable

import numpy as np
from PIL import Image

from twindex.images import Picture
from twindex.numerics import Array, Floats

SIDE = 224  # pictures are scaled to the area of this square
WORDS = 16
POINT_WIDTH = 64
WIDTH = WORDS * POINT_WIDTH

_MAX_ASPECT = 3  # thinner pictures are squeezed, or no interest point would fit in them
_MAX_POINTS = 512
_KMEANS_STEPS = 25


def surf_points(picture: Picture) -> Floats:
    """The (points, 64) descriptors of a picture's interest points. A smooth picture has none."""
    from mahotas.features.surf import surf

    stretch = math.sqrt(min(max(picture.width / picture.height, 1 / _MAX_ASPECT), _MAX_ASPECT))
    size = round(SIDE * stretch), round(SIDE / stretch)
    grey = np.asarray(picture.image.convert("L").resize(size, Image.Resampling.BILINEAR))
    points = surf(grey, initial_step_size=2, max_points=_MAX_POINTS, descriptor_only=True)
    return np.asarray(points[np.isfinite(points).all(axis=1)], dtype=np.float32)


def fit_vocabulary(pictures: Iterable[Picture], seed: int) -> Floats:
    """(16, 64) visual words, by k-means over the pictures' interest points."""
    from scipy.cluster.vq import kmeans2

    rng = np.random.default_rng(seed)
    found = [np.empty((0, POINT_WIDTH), np.float32), *map(surf_points, pictures)]
    points = np.unique(np.concatenate(found), axis=0)
    if len(points) < 4 * WORDS:
        # Words would sit on the few points there are, and leave nothing but rounding in their differences.
        words = rng.standard_normal((WORDS, POINT_WIDTH)) / math.sqrt(POINT_WIDTH)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its last place
            words, _ = kmeans2(points.astype(np.float64), WORDS, _KMEANS_STEPS, minit="++", rng=rng)
    return np.asarray(words, dtype=np.float32)


def vlad(points: Floats, vocabulary: Floats) -> Floats:
    """(1024,): the points' summed differences from their nearest word, square-rooted, with length 1 or 0."""
    differences = points[:, None] - vocabulary
    nearest = np.square(differences).sum(axis=2).argmin(axis=1)
    sums = np.zeros_like(vocabulary)
    np.add.at(sums, nearest, differences[np.arange(len(points)), nearest])
    total = np.abs(sums).sum()
    pooled: Array = np.sign(sums) * np.sqrt(np.abs(sums) / (total or 1))
    return pooled.ravel()
