"""Where one of two aligned pictures was edited, and which of the two that is."""

import cv2
import numpy as np

from twindex.copies.overlay import Overlay, blurred, shrunk
from twindex.copies.thumbnails import Box
from twindex.copies.verdicts import moved
from twindex.numerics import Array

_MOST_PLACES = 12
_PIXELS = 512 * 512
_SURROUNDINGS = 15, 15  # pixels


def places_of(both: Overlay, excess: Array) -> tuple[Box, ...]:
    """Boxes in the first picture around the largest patches whose `excess` is over 1."""
    reach = max(3, round(np.sqrt(excess.size) / 40))
    patches = cv2.dilate((excess > 1).astype(np.uint8), np.ones((reach, reach), np.uint8))
    stats = cv2.connectedComponentsWithStats(patches)[2][1:].tolist()
    stats.sort(key=lambda patch: -patch[cv2.CC_STAT_AREA])
    return tuple(
        moved((x - 0.5, y - 0.5, x + width - 0.5, y + height - 0.5), both.to_first)
        for x, y, width, height, _ in stats[:_MOST_PLACES]
    )


def marking(both: Overlay, excess: Array) -> float:
    """Evidence that the second picture is the one with a caption or a watermark; negative for the first.

    The marked picture has edges along the outline of what changed. Inside it, that picture stands out from
    its surroundings, and has the one colour of the ink. Each of the three adds the logarithm of a ratio, and
    a clear mark scores 1 or more.
    """
    factor = min(1, np.sqrt(_PIXELS / excess.size))
    near = cv2.dilate((shrunk(excess, factor) > 1).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    if not near.any():
        return 0
    layers = [blurred(shrunk(layer, factor).astype(np.float32), 0.5) for layer in both[:2]]
    gap = np.linalg.norm(layers[0] - layers[1], axis=2)
    boldest = np.quantile(gap[near], 0.9)
    changed, core = near & (gap > 0.3 * boldest), near & (gap > 0.5 * boldest)
    outline = near & (cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0)
    calm = (~changed).astype(np.float32)
    calm_share = cv2.blur(calm, _SURROUNDINGS)
    surrounded = core & (calm_share > 0.1)
    if not (outline.any() and surrounded.any()):
        return 0

    def score(layer: Array) -> float:
        slopes = np.hstack([cv2.Sobel(layer, -1, *way)[outline] for way in ((1, 0), (0, 1))])
        around = cv2.blur(layer * calm[..., None], _SURROUNDINGS)[surrounded] / calm_share[surrounded, None]
        edges, standing_out = np.linalg.norm(slopes, axis=1).mean(), np.abs(layer[surrounded] - around).mean()
        return float(np.log((edges + 1) * (standing_out + 0.1) / (layer[core].std(axis=0).mean() + 1)))

    return score(layers[1]) - score(layers[0])
