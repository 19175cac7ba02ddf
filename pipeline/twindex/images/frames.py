"""What `decode` leaves out: a file's later frames, its transparency, and how it was saved."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from PIL import Image
from PIL.ImageFile import ImageFile

from twindex.errors import BadImageError
from twindex.images.colour import reduced_rgb
from twindex.images.decoding import _TURNS, _orientation
from twindex.images.depth import DEEP_MODES
from twindex.images.formats import open_raster
from twindex.images.png import with_small_metadata
from twindex.images.settings import decoder_settings
from twindex.limits import MAX_PIXELS

_BITS_PER_SAMPLE = 258  # a TIFF tag
_LOSSY = ("WEBP", "AVIF", "HEIF", "GIF")
_MOTION_PHOTO = re.compile(rb"Camera:(MotionPhoto|MicroVideo)")  # in XMP
_FOR_WEB = ("WEBP", "AVIF")
_USUAL_STEP = 20.0  # a JPEG's at quality 83, for lossy formats that do not tell theirs


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # width and height as stored, before any turning
    frames: int
    transparent: bool  # it has an alpha channel or a transparent colour, which may be unused
    deep: bool  # it has more than 8 bits a sample
    step: float  # the mean quantisation step of a JPEG's brightness; 0 if the format is lossless
    steps: tuple[
        int, ...
    ]  # the 64 steps that `step` is the mean of, upright, row by row; empty unless a JPEG
    palette: bool  # it has 256 colours at most
    for_web: bool  # its format is one that pictures are converted to, and that no camera writes
    attached: bool  # it carries a second view, a gain map or a film clip, none of which is decoded


def header_of(image: ImageFile) -> Header:
    """Of an `opened` file. It reads no pixels."""
    tables = getattr(image, "quantization", None)
    steps = tuple(tables[min(tables)]) if tables else ()
    if steps and _orientation(image) >= 5:  # turned on its side
        steps = tuple(step for column in range(8) for step in steps[column::8])
    step = sum(steps) / 64 if steps else _USUAL_STEP * (image.format in _LOSSY)
    deep, palette, for_web = _is_deep(image), image.mode == "P", image.format in _FOR_WEB
    attached = "mp" in image.info or bool(_MOTION_PHOTO.search(image.info.get("xmp") or b""))
    frames = getattr(image, "n_frames", 1)
    return Header(
        image.size, frames, image.has_transparency_data, deep, step, steps, palette, for_web, attached
    )


def _is_deep(image: ImageFile) -> bool:
    """Pillow gives colour 8 bits whatever the file holds, so the mode alone does not tell."""
    if image.format == "PNG":
        return any(";16" in str(tile.args) for tile in image.tile)
    bits = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE) or (image.info.get("bit_depth", 8),)
    return image.mode in DEEP_MODES or max(bits) > 8


def decode_frame_by_frame(file: BinaryIO, side: int) -> Iterator[Image.Image]:
    """Every frame or page, upright and reduced as by `decode`: RGBA if it has transparency, or else RGB."""
    with opened(file) as image:
        for number in range(getattr(image, "n_frames", 1)):
            image.seek(number)
            if image.width * image.height > MAX_PIXELS:
                raise BadImageError(f"frame {number + 1} is over the limit of {MAX_PIXELS:,} pixels")
            image.load()
            factor = max(1, min(image.size) // side)
            if image.has_transparency_data and image.mode not in DEEP_MODES:
                small = image.convert("RGBA").reduce(factor)
            else:
                small = reduced_rgb(image, (factor, factor))
            turn = _TURNS.get(_orientation(image))
            yield small if turn is None else small.transpose(turn)


@contextmanager
def opened(file: BinaryIO) -> Iterator[ImageFile]:
    """The file in Pillow. Whatever goes wrong with its content meanwhile raises `BadImageError`."""
    try:
        with decoder_settings:
            file.seek(0)
            try:
                image = open_raster(file)
            except (ValueError, SyntaxError):
                if (repaired := with_small_metadata(file)) is None:
                    raise
                image = open_raster(repaired)
            with image:
                yield image
    except (BadImageError, MemoryError, ImportError):
        raise
    except Exception as error:  # decoders meet bad data with errors of every type
        raise BadImageError(f"the image is damaged or of an unsupported kind ({error})") from error
