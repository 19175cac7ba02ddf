"""Decode one file, or say why it cannot be used."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from PIL import Image

from twindex.errors import BadImageError
from twindex.images.colour import reduced_rgb
from twindex.images.formats import open_raster
from twindex.images.jpeg import with_end_marker
from twindex.images.png import with_small_metadata
from twindex.images.settings import decoder_settings
from twindex.limits import MAX_PIXELS

_WHOLE_BYTES = 1 << 25
_MAX_ASPECT = 64  # a thinner picture is squeezed lengthwise, or it would stay at its full size
_ORIENTATION = 274  # the EXIF and TIFF tag
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Picture:
    """An upright RGB image, possibly reduced, with the upright size of its original in pixels."""

    image: Image.Image
    width: int
    height: int


Decode = Callable[[BinaryIO, int], Picture]
"""`decode`, or what does the same in another process."""


def decode(file: BinaryIO, side: int, max_pixels: int = MAX_PIXELS) -> Picture:
    """Decode the first frame, reduced as far as is cheap while both sides keep at least `side` pixels.

    Raises `BadImageError` when the content is at fault, or its header gives more than `max_pixels`. Errors of
    the disk and of memory pass through.
    """
    stream = _buffered(file)
    with _decoding(max_pixels):
        return _decode_or_repair(stream, side, max_pixels)


def picture_of(image: Image.Image, side: int) -> Picture:
    """As `decode`, for the current frame of a caller's own image, whose pixels stay as they are."""
    waiting = bool(getattr(image, "tile", None))  # its pixels are still in its file
    file = getattr(image, "fp", None)
    if waiting and (file is None or getattr(file, "closed", False)):
        raise BadImageError("its file was closed before its pixels were read; call its load() before that")
    as_opened = waiting and not (image.tell() or getattr(image, "decoderconfig", None))
    if as_opened and file and image.format in ("JPEG", "MPO"):
        return decode(file, side)  # which decodes a JPEG at a smaller scale, to slightly different pixels
    with _decoding(MAX_PIXELS):
        if not (image.width and image.height):
            raise BadImageError("it has no pixels")
        _check_size(image, MAX_PIXELS)
        image.load()
        return _reduced(image, image.size, side)


@contextmanager
def _decoding(max_pixels: int) -> Iterator[None]:
    """Hold the decoders' settings, and raise `BadImageError` for any failure that the content causes."""
    try:
        with decoder_settings:
            yield
    except (BadImageError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise BadImageError(_too_large(max_pixels)) from error
    except Exception as error:  # decoders meet bad data with errors of every type
        # EINVAL is a seek to an impossible offset that the content asked for.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        detail = " ".join(str(error).split()) or type(error).__name__
        if "truncated" in detail.lower():
            raise BadImageError("the file is cut short") from error
        raise BadImageError(f"the image is damaged or of an unsupported kind ({detail})") from error


def _too_large(max_pixels: int) -> str:
    return f"over the limit of {max_pixels // 1_000_000} megapixels"


def _buffered(file: BinaryIO) -> BinaryIO:
    """Read all but the largest files at once, so that no decoder can mistake a disk error for damage."""
    if isinstance(file, io.BytesIO):
        file.seek(0)
        return file
    if not file.seekable():
        return io.BytesIO(file.read())
    file.seek(0)
    data = file.read(_WHOLE_BYTES)
    if len(data) < _WHOLE_BYTES:
        return io.BytesIO(data)
    file.seek(0)
    return file


def _decode_or_repair(file: BinaryIO, side: int, max_pixels: int) -> Picture:
    """Try a second time, on a repaired copy, where Pillow refuses a file whose pixels are all there."""
    try:
        return _decode(file, side, max_pixels)
    except (OSError, ValueError, SyntaxError) as error:
        if isinstance(error, BadImageError) or getattr(error, "errno", None):
            raise
        repaired = with_end_marker(file) if isinstance(error, OSError) else with_small_metadata(file)
        if repaired is None:
            raise
    return _decode(repaired, side, max_pixels)  # out here, the first attempt's pixels have been freed


def _decode(file: BinaryIO, side: int, max_pixels: int) -> Picture:
    with open_raster(file) as image:
        _check_size(image, max_pixels)
        size = image.size
        image.draft(None, (side, side))
        image.load()
        return _reduced(image, size, side)


def _check_size(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels:
        raise BadImageError(f"{image.width} x {image.height} pixels is {_too_large(max_pixels)}")


def _reduced(image: Image.Image, size: tuple[int, int], side: int) -> Picture:
    """A loaded image, small and upright. `size` is that of the original, before any turn."""
    width, height = size
    orientation = _orientation(image)
    factor = max(1, min(image.size) // side)
    across, down = (max(factor, length // (_MAX_ASPECT * side)) for length in image.size)
    small = reduced_rgb(image, (across, down))
    if orientation in _TURNS:
        small = small.transpose(_TURNS[orientation])
        if orientation >= 5:
            width, height = height, width
    return Picture(small, width, height)


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied; 1 if there is none or it cannot be read."""
    if image.format == "HEIF":  # libheif has turned the pixels already
        return 1
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1  # looking takes a fifth of the time of decoding a tiny JPEG
    try:
        tags = getattr(image, "tag_v2", None) or image.getexif()
        return int(tags.get(_ORIENTATION, 1))
    except MemoryError:
        raise
    except Exception:
        return 1
