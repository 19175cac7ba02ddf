"""An image file, decoded for comparison."""

from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from itertools import islice

import numpy as np
from PIL import Image

from twindex.copies.thumbnails import View, views_of
from twindex.copies.tones import is_flat_colour
from twindex.images import Picture, decode
from twindex.images.frames import Header, decode_frame_by_frame, header_of, opened
from twindex.images.tags import Tag, names_a_camera, tags_of
from twindex.numerics import Array

COMPARED_SIDE = 720
"""Pixels that the shorter side keeps. At that size, the figures on a scanned page can still be read."""

_NATIVE_SIDE = 3000
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)


class DecodedFile:
    """The first frame of a file, reduced while both sides keep `side` pixels. The rest is decoded on demand.

    Raises `BadImageError` if the content is at fault.
    """

    def __init__(self, content: bytes, side: int = COMPARED_SIDE) -> None:
        self.content, self._side = content, side
        self.picture = decode(BytesIO(content), side)
        self.size = self.picture.width, self.picture.height  # of the original, upright

    @cached_property
    def header(self) -> Header:
        with opened(BytesIO(self.content)) as image:
            return header_of(image)

    @cached_property
    def tags(self) -> frozenset[Tag]:
        with opened(BytesIO(self.content)) as image:
            return tags_of(image)

    @property
    def from_camera(self) -> bool:
        return names_a_camera(self.tags)

    @cached_property
    def pixels(self) -> Array:
        """(height, width, 3) uint8, with any transparency flattened as for indexing."""
        return np.asarray(self.picture.image)

    @cached_property
    def layer(self) -> Image.Image | None:
        """The first frame in RGBA, if any of it is transparent."""
        if self.content.startswith(b"\xff\xd8") or not self.header.transparent:  # a JPEG never is
            return None
        (first,) = islice(decode_frame_by_frame(BytesIO(self.content), self._side), 1)
        return first if first.mode == "RGBA" and np.asarray(first.getchannel("A")).min() < 250 else None

    @cached_property
    def views(self) -> list[View]:
        """The whole picture comes first. A transparent one is also seen on black and on white."""
        flat = [flattened(self.layer, colour) for colour in (_BLACK, _WHITE)] if self.layer else []
        pictures = [self.picture, *(Picture(image, *self.size) for image in flat)]
        return [view for picture in pictures for view in views_of(picture)]

    @cached_property
    def native(self) -> Array:
        """(height, width) grey levels at the file's own resolution, unless that is huge."""
        whole = self.picture.image.size == self.size
        picture = self.picture if whole else decode(BytesIO(self.content), _NATIVE_SIDE)
        return np.asarray(picture.image.convert("L"))

    @cached_property
    def is_clean_drawing(self) -> bool:
        """Whether it is in flat colour, with no trace of lossy compression."""
        return not self.header.steps and is_flat_colour(self.native)

    def later_frames(self) -> Iterator[Array]:
        """Each as `pixels`, but flattened on grey, against which both light and dark things show."""
        for frame in islice(decode_frame_by_frame(BytesIO(self.content), self._side), 1, None):
            yield np.asarray(flattened(frame, (128, 128, 128)) if frame.mode == "RGBA" else frame)


def flattened(layer: Image.Image, colour: tuple[int, ...]) -> Image.Image:
    """An RGBA image on a background of one colour."""
    flat = Image.new("RGB", layer.size, colour)
    flat.paste(layer, mask=layer)
    return flat
