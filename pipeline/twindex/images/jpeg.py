"""Accept a JPEG that lacks only its end marker, as some phones write panoramas."""

import io
import re
from hashlib import shake_128
from typing import BinaryIO

from xxhash import xxh3_64_intdigest

from twindex.images.formats import open_raster

_START, _END = b"\xff\xd8\xff", b"\xff\xd9"
_SEQUENTIAL, _PROGRESSIVE, _SCAN = (0xC0, 0xC1), 0xC2, 0xDA  # markers of the frame header, and of a scan
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any but a restart marker, which lies within a scan
_CHECK_SIDE = 1024  # pixels; at the smallest scale libjpeg would ignore most scans of a progressive file
_NOISES = 4  # one alone may happen to begin with the code for "end of block", and so change nothing


def with_end_marker(file: BinaryIO) -> BinaryIO | None:
    """A copy of a JPEG that ends properly after its last scan. None if it lacks pixels, or is no JPEG.

    Once libjpeg meets an end marker it makes up whatever is missing, and Pillow hides the warning. So the
    file is decoded with and without noise before the marker: only a complete scan ignores the noise.
    """
    file.seek(0)
    if file.read(len(_START)) != _START:
        return None
    file.seek(0)
    data = _up_to_last_scan(file.read())
    if data is None:
        return None
    expected = _pixel_hash(data + _END)
    if any(_pixel_hash(data + _noise(number) + _END) != expected for number in range(_NOISES)):
        return None
    return io.BytesIO(data + _END)


def _noise(number: int) -> bytes:
    """Arbitrary scan data, with restart markers in case the file was cut just before one.

    Each `number` starts with other bits and with another of the eight markers.
    """
    return bytes([0x2B + 0x40 * number]) + b"".join(
        shake_128(bytes([number, part])).digest(256).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + part % 8])
        for part in range(2 * number, 2 * number + 16)
    )


def _up_to_last_scan(data: bytes) -> bytes | None:
    """The file without what follows its last scan. None if that scan does not even begin.

    The last scan is the one that brings every coefficient of every colour component to full precision.
    """
    missing: set[tuple[int, int]] = set()  # pairs of a component and a coefficient
    progressive, position = False, 2
    while marker := _MARKER.search(data, position):
        kind, start = marker[0][1], marker.end()
        position = start + int.from_bytes(data[start : start + 2])
        header = data[start + 2 : position]
        if position > len(data) or marker[0] == _END:
            return None
        if kind in _SEQUENTIAL or kind == _PROGRESSIVE:
            progressive = kind == _PROGRESSIVE
            missing = {(component, coefficient) for component in header[6::3] for coefficient in range(64)}
        elif kind == _SCAN and missing and len(header) > 3:
            first, last, precision = header[-3:] if progressive else (0, 63, 0)
            if precision & 0xF == 0:  # no low bits are left for a later scan
                missing -= {(part, each) for part in header[1:-3:2] for each in range(first, last + 1)}
            if not missing:
                following = _MARKER.search(data, position)
                data = data[: following.start() if following else None].rstrip(b"\xff")
                # An unfinished download can end in zeros, which would pass for the rest of the scan.
                return data[: len(data.rstrip(b"\0")) + 8] if progressive else data
    return None


def _pixel_hash(data: bytes) -> int:
    with open_raster(io.BytesIO(data)) as image:
        image.draft(None, (_CHECK_SIDE, _CHECK_SIDE))
        return xxh3_64_intdigest(image.tobytes())
