"""A quick verdict on plain copies, for a picture that has very many.

Most of such a flood is the same picture, made smaller or compressed again. So the picture is shrunk once to
each size that turns up, and a copy is only decoded and subtracted from that. Every pixel is still checked,
against the tightest tolerance that `comparison` could arrive at. Whatever fails goes to `comparison`.
"""

from functools import cached_property
from io import BytesIO

import cv2
import numpy as np
from PIL import Image

from twindex.copies.ancestry import Grey, ancestry_in_place, may_be_enlarged
from twindex.copies.differences import Expectation
from twindex.copies.patches import Corners, block_spectra, busiest_patch, cut, on_grid
from twindex.copies.pictures import COMPARED_SIDE, DecodedFile
from twindex.copies.quality import SAME_SCALE, far_less_compressed, kept_share
from twindex.copies.thumbnails import WHOLE
from twindex.copies.tones import is_grey
from twindex.copies.verdicts import NEAR, Verdict
from twindex.images.frames import header_of, opened
from twindex.images.tags import tags_of
from twindex.numerics import Array

_IN_PLACE = np.eye(3)
# How strongly a copy must show the picture's coarse detail, and may show its finest. Beyond these, the
# picture may be the one that was derived: by sharpening, or by enlarging.
_LEAST_COARSE_GAIN = 0.95
_MOST_FINE_GAIN = 1.005, 1.03  # for a smaller copy, and for one of the same size
_LEAST_FINE_GAIN = 0.9  # below which a copy is plainly the softer


class Flood:
    """The likeliest keeper of a flood. Give it copies in the order of their sizes."""

    def __init__(self, file: DecodedFile) -> None:
        self._file = file
        self._expected: Expectation | None = None

    def quick_verdict(self, content: bytes) -> Verdict | None:
        """The verdict on this picture and a file, if that is plainly a copy and no better. Otherwise None."""
        file, own = self._file, self._file.header
        if file.layer or own.frames > 1 or own.palette or own.for_web:
            return None
        with opened(BytesIO(content)) as image:
            header = header_of(image)
            holds_more = header.frames > 1 or header.transparent or header.deep or header.attached
            if holds_more or min(header.size) >= 2 * COMPARED_SIDE:
                return None
            tags = tags_of(image)
        if not tags <= file.tags:
            return None
        pixels = _decoded(content)
        size = pixels.shape[1], pixels.shape[0]
        scale = file.picture.image.width / size[0]
        same_size = size == file.size == file.picture.image.size
        # A picture that is only a little smaller may make up for that by being less compressed.
        smaller = scale > SAME_SCALE or (scale > 1 and header.step >= own.step)
        if not (same_size or smaller) or abs(file.picture.image.height / scale - size[1]) > 1:
            return None
        if min(size) < 32 or (self._grey and not is_grey(pixels)):
            return None
        if not self._expected or self._expected.size != size:
            self._expected = Expectation(
                np.asarray(file.picture.image.resize(size, Image.Resampling.LANCZOS))
            )
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        excess, coarse_gain, fine_gain = self._expected.check(pixels, grey)
        if excess > 1 or coarse_gain < _LEAST_COARSE_GAIN:
            return None
        crisper = fine_gain > _MOST_FINE_GAIN[scale <= SAME_SCALE]
        softer, (corners, ours) = fine_gain < _LEAST_FINE_GAIN, self._patch
        if smaller:
            # Compression hides how soft an enlargement is, so that its source seems no crisper.
            suspect = not softer or header.step < own.step
            if crisper or (suspect and may_be_enlarged(Grey(file.native, own.steps), corners, ours, grey)):
                return None
            return Verdict(_IN_PLACE, NEAR * excess, (True, False), 1, True, copied=True)
        theirs = block_spectra(cut(grey, corners))
        origin = ancestry_in_place((ours, theirs), (own.steps, header.steps))
        clear = far_less_compressed(kept_share(ours), kept_share(theirs))
        if min(origin.parent, clear) < 0 or header.palette or header.for_web:
            return None
        if not origin.explained and (crisper or self._expected.differs_evenly(grey)):
            return None
        if not (origin.parent or clear) and (softer or file.is_clean_drawing):
            return None
        equal = tags == file.tags and not (own.deep or own.attached)
        better = int(bool(clear) or not equal)
        return Verdict(_IN_PLACE, NEAR * excess, (True, equal), better, True, origin.parent, True)

    @cached_property
    def _grey(self) -> bool:
        return is_grey(self._file.pixels)

    @cached_property
    def _patch(self) -> tuple[Corners, Array]:
        levels = self._file.native
        corners = on_grid(levels, busiest_patch(levels, WHOLE), self._file.header.steps)
        return corners, block_spectra(cut(levels, corners))


def _decoded(content: bytes) -> Array:
    """(height, width, 3) RGB. OpenCV takes half of Pillow's time for a small JPEG."""
    is_jpeg = content.startswith(b"\xff\xd8")
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) if is_jpeg else None
    return DecodedFile(content).pixels if pixels is None else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
