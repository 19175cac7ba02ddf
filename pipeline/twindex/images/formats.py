"""Recognise a raster format by its first bytes, and open it with that format's reader alone.

`Image.open` is avoided: it would also try whatever else is registered, such as the EPS reader, which runs
Ghostscript, and it imports every plugin as soon as one file is not a common format.
"""

import importlib
import io
import re
from typing import BinaryIO

from PIL.ImageFile import ImageFile

from twindex.errors import BadImageError
from twindex.images.settings import decoder_settings

SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".jfi", ".jif", ".pjpeg", ".pjp", ".mpo"),
        *(".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".btf"),
        *(".heic", ".heics", ".heif", ".heifs", ".hif", ".avif", ".avifs"),
        *(".pnm", ".pbm", ".pgm", ".ppm", ".pfm"),
        *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".qoi", ".pcx", ".tga"),
    }
)

# Each group is named after a Pillow plugin. The last two formats have no signature, only a regular header.
_SIGNATURES = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)"
    rb"|(?P<Png>\x89PNG\r\n\x1a\n)"
    rb"|(?P<WebP>RIFF....WEBP)"
    rb"|(?P<Gif>GIF8[79]a)"
    rb"|(?P<Bmp>BM)"
    rb"|(?P<Tiff>II[*+]\x00|MM\x00[*+])"
    rb"|(?P<Avif>....ftyp(?:avi[fs]|(?:mif1|msf1|miaf)(?:....){1,8}?avi[fs]))"
    rb"|(?P<Heif>....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1))"
    rb"|(?P<Ppm>P[1-6f][\s#])"
    rb"|(?P<Jpeg2K>\xff\x4f\xff\x51|\x00\x00\x00\x0cjP  )"
    rb"|(?P<Qoi>qoif)"
    rb"|(?P<Pcx>\x0a[\x00\x02\x03\x05]\x01[\x01\x02\x04\x08])"
    rb"|(?P<Tga>.[\x00\x01][\x01-\x03\x09-\x0b].{13}[\x01\x08\x10\x18\x20])",
    re.DOTALL,
)


def open_raster(file: BinaryIO) -> ImageFile:
    """Read the header of a seekable file that stands at its start. Call this inside `decoder_settings`."""
    head = file.read(64)
    if not head:
        raise BadImageError("the file is empty")
    match = _SIGNATURES.match(head)
    if match is None:
        raise BadImageError("not an image in a supported format")
    file.seek(0)
    if match.lastgroup == "Heif":
        return _open_heif(file.read())
    if match.lastgroup == "Avif":
        return _open_avif(file.read())
    if match.lastgroup == "Tiff":
        from twindex.images.tiff import UnturnedTiff

        decoder_settings.silence_libtiff()
        return UnturnedTiff(file)
    plugin = importlib.import_module(f"PIL.{match.lastgroup}ImagePlugin")
    image: ImageFile = getattr(plugin, f"{match.lastgroup}ImageFile")(file)
    return image


def _open_heif(data: bytes) -> ImageFile:
    import pillow_heif

    # Decoding may stop at the embedded thumbnail, which survives the loss of the file's end.
    _check_boxes(data)
    decoder_settings.hold(pillow_heif.options, "DECODE_THREADS", 1)
    decoder_settings.hold(pillow_heif.options, "THUMBNAILS", True)
    return pillow_heif.HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]


def _open_avif(data: bytes) -> ImageFile:
    from PIL import AvifImagePlugin

    _check_boxes(data)
    decoder_settings.hold(AvifImagePlugin, "DEFAULT_MAX_THREADS", 1)
    try:
        return AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    except (SyntaxError, ValueError, RuntimeError):
        # The reader gives up on broken EXIF, but passes over an item of unknown type. Rotation is not lost:
        # AVIF keeps it in boxes of its own.
        return AvifImagePlugin.AvifImageFile(io.BytesIO(data.replace(b"Exif", b"none", 1)))


def _check_boxes(data: bytes) -> None:
    """Refuse an ISO media file whose header or pixel data runs past its end."""
    start = 0
    while start + 8 <= len(data):
        length = int.from_bytes(data[start : start + 4])
        if length == 1:
            length = int.from_bytes(data[start + 8 : start + 16])
        if length < 8:
            return
        if start + length > len(data) and data[start + 4 : start + 8] in (b"meta", b"mdat"):
            raise BadImageError("the file is cut short")
        start += length
