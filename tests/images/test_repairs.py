"""Files that viewers show, and that Pillow alone refuses."""

import io
import re
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from twindex.errors import BadImageError
from twindex.images import decode

pytestmark = pytest.mark.filterwarnings("error")

XMP = b"XML:com.adobe.xmp"
JPEG_OPTIONS = [
    {},
    {"optimize": True, "subsampling": 0},
    {"restart_marker_blocks": 7},
    {"progressive": True},
    {"progressive": True, "restart_marker_rows": 1},
]


def saved(kind, mode="RGB", seed=0, **options):
    pixels = np.random.default_rng(seed).integers(256, size=(40, 60, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((200, 136)).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(content):
    return decode(io.BytesIO(content), 16)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("tail", [b"", b"\xff", bytes(100), b"\0\0\1\2trailer\xff\xd8\xff\xc0\0\2" * 9])
def test_a_jpeg_without_its_end_marker_gives_the_same_picture(options, mode, tail):
    for seed in range(4):
        content = saved("JPEG", mode, seed, **options)
        assert read(content[:-2] + tail) == read(content)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_a_jpeg_that_lacks_rows_or_scans_is_refused(options):
    content = saved("JPEG", **options)
    markers = [match.start() for match in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", content)]
    for length in [*range(700, len(content) - 10, 211), len(content) - 6, *markers[-25:], markers[-1] + 2]:
        with pytest.raises(BadImageError):
            read(content[:length])


def test_zeros_do_not_pass_for_the_rest_of_a_progressive_jpeg():
    with pytest.raises(BadImageError, match="cut short"):
        read(saved("JPEG", progressive=True)[:-300] + bytes(50_000))


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png_with(chunks, place=33):
    """The chunks go after the header, or at -12 after the pixels."""
    content = saved("PNG")
    return content[:place] + chunks + content[place:]


@pytest.mark.parametrize("place", [33, -12])
@pytest.mark.parametrize(
    ("kind", "start"),
    [(b"zTXt", b"workflow\0\0"), (b"iTXt", XMP + b"\0\1\0\0\0"), (b"iCCP", b"printer\0\0")],
)
def test_large_png_metadata_changes_no_pixel(kind, start, place):
    content = png_with(chunk(kind, start + zlib.compress(b"x" * 2_000_000)), place)
    assert read(content) == read(saved("PNG"))
    with pytest.raises(BadImageError):
        read(content[: content.index(b"IDAT") + 500])


def test_damaged_png_text_changes_no_pixel():
    assert read(png_with(chunk(b"tEXt", b"Title\0a")[:-4] + bytes(4))) == read(saved("PNG"))


def test_rotation_is_found_in_large_xmp():
    text = b"<li>history</li>" * 100_000 + b"<tiff:Orientation>6</tiff:Orientation>"
    picture = read(png_with(chunk(b"iTXt", XMP + b"\0\1\0en\0\0" + zlib.compress(text))))
    assert picture.image == read(saved("PNG")).image.transpose(Image.Transpose.ROTATE_270)


def test_gigabytes_of_png_text_take_little_memory():
    packer = zlib.compressobj()
    start, repeatable = (packer.compress(b"x" * 2**20) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    content = png_with(chunk(b"zTXt", XMP + b"\0\0" + start + repeatable * 1024) * 4)
    tracemalloc.start()
    try:
        assert read(content) == read(saved("PNG"))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
