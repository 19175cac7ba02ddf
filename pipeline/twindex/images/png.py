"""Accept a PNG whose text or colour profile is too large for Pillow, or is damaged."""

import io
import zlib
from typing import BinaryIO

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_ROTATION_KEYWORDS = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")  # texts that may hold one
_TEXT_BYTES = 16 << 20  # read from each of those; Pillow allows 64 MiB in all
_PROFILE_BYTES = 128  # its header: a PNG's profile is never applied, but `depth` asks whether there is one


def with_small_metadata(file: BinaryIO) -> BinaryIO | None:
    """A copy of a PNG with only the metadata that decoding uses. None if it has none, or is no PNG.

    Other texts are skipped without being decompressed, so they can be of any size.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        return None
    copy, changed, wanted = io.BytesIO(), False, {*_ROTATION_KEYWORDS, b"iCCP"}
    copy.write(_SIGNATURE)
    while header := file.read(8):
        kind, length = header[4:], int.from_bytes(header[:4])
        end = min(file.tell() + length + 4, size)  # after the chunk's checksum
        if kind not in _METADATA:
            copy.write(header)
            copy.write(file.read(end - file.tell()))
            continue
        keyword, _, body = file.read(min(length, _TEXT_BYTES)).partition(b"\0")
        if (name := kind if kind == b"iCCP" else keyword) in wanted:
            wanted.remove(name)
            copy.write(_shortened(kind, keyword, body))
        changed = True
        file.seek(end)
    copy.seek(0)
    return copy if changed else None


def _shortened(kind: bytes, keyword: bytes, body: bytes) -> bytes:
    """A whole chunk with the start of this one's content. `body` is what follows the keyword."""
    if kind == b"iCCP":
        return _chunk(kind, keyword + b"\0\0" + zlib.compress(_inflated(body[1:], _PROFILE_BYTES)))
    if kind == b"zTXt":
        body = _inflated(body[1:], _TEXT_BYTES)
    elif kind == b"iTXt":
        text = body[2:].split(b"\0", 2)[-1]  # after two flags, a language and a translated keyword
        body = text if body.startswith(b"\0") else _inflated(text, _TEXT_BYTES)
    return _chunk(b"tEXt", keyword + b"\0" + body)


def _inflated(data: bytes, limit: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, limit)
    except zlib.error:
        return b""


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)
