import errno
import io
import struct
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageFile

from twindex.errors import BadImageError
from twindex.images import SUFFIXES, colour, decode, decoding

pytestmark = pytest.mark.filterwarnings("error")

FORMATS = [
    "JPEG",
    "PNG",
    "WEBP",
    "GIF",
    "BMP",
    "TIFF",
    "HEIF",
    "AVIF",
    "PPM",
    "JPEG2000",
    "QOI",
    "PCX",
    "TGA",
]
# How a camera would have stored the upright picture under each EXIF orientation.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def scene():
    """96 x 64, smooth, with no symmetry, and from black to white."""
    y, x = np.mgrid[:64, :96]
    pixels = np.dstack([x * 255 // 95, y * 255 // 63, (x + y) * 255 // 158])
    return Image.fromarray(pixels.astype(np.uint8))


def encoded(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def read(content, side=64):
    return decode(io.BytesIO(content), side)


def gap(picture, image):
    """The mean difference in levels."""
    assert picture.image.mode == "RGB"
    return np.abs(np.asarray(picture.image, int) - np.asarray(image.convert("RGB"), int)).mean()


def png(width, height, row=b""):
    """An RGBA PNG of one repeated row, made without ever holding its pixels."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    packer, line, checksum = zlib.compressobj(wbits=-15), b"\0" + row, 1
    packed = packer.compress(line) + packer.flush(zlib.Z_FULL_FLUSH)  # stands alone, so it can be repeated
    for _ in range(height):
        checksum = zlib.adler32(line, checksum)
    pixels = b"\x78\x9c" + packed * height + packer.flush() + checksum.to_bytes(4)
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_read_by_content_and_refused_when_cut_short(kind, capfd):
    content = encoded(scene(), kind)
    capfd.readouterr()
    assert gap(read(content), scene()) < 5
    for length in 20, len(content) // 2, len(content) * 9 // 10:
        with pytest.raises(BadImageError):
            read(content[:length])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", FORMATS)
def test_damaged_bytes_give_a_picture_or_a_reason_and_no_noise(kind, capfd):
    content = encoded(scene(), kind, **({"compression": "tiff_lzw"} if kind == "TIFF" else {}))
    capfd.readouterr()
    rng = np.random.default_rng(0)
    for _ in range(10):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(40, len(content), 8)] = rng.integers(0, 256, 8)
        try:
            assert read(damaged.tobytes()).image.mode == "RGB"
        except BadImageError as error:
            assert str(error)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (encoded(scene(), "EPS"), "not an image"),
        (encoded(scene(), "JPEG")[:-100], "cut short"),
        (png(20_000, 15_001), "20000 x 15001 pixels is over the limit of 300 megapixels"),
        (b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2", "limit of 300 megapixels"),
    ],
    ids=["empty", "text", "eps", "cut", "huge", "huge frame"],
)
def test_the_reason_is_named(content, reason):
    with pytest.raises(BadImageError, match=reason):
        read(content)


def test_a_cut_heic_is_refused_though_its_thumbnail_survives():
    content = encoded(scene().resize((384, 256)), "HEIF", thumbnails=[96])
    picture = read(content)
    assert (picture.width, picture.height) == (384, 256)
    assert gap(picture, scene()) < 5
    with pytest.raises(BadImageError, match="cut short"):
        read(content[:-10])


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_the_first_frame_is_taken(kind):
    content = encoded(scene(), kind, save_all=True, append_images=[Image.new("RGB", (96, 64), "red")])
    assert gap(read(content), scene()) < 5


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "TIFF tiff_lzw", "AVIF", "HEIF"])
def test_rotation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(scene())))
    kind, _, compression = kind.partition(" ")
    options = {"compression": compression} if compression else {}
    picture = read(encoded(stored, kind, exif=exif.tobytes(), **options))
    assert (picture.width, picture.height) == (96, 64)
    assert gap(picture, scene()) < 5
    assert not picture.image.getexif()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("damage", ["header", "offset", "count"])
def test_broken_exif_is_not_fatal(kind, damage):
    exif = Image.Exif()
    exif[270] = "a description"
    exif.get_ifd(0x8769)[0x9003] = "2020:01:01 00:00:00"
    content = encoded(scene(), kind, exif=exif.tobytes())
    if kind == "TIFF":  # its own header is no EXIF, so point the EXIF directory at nonsense
        place = content.index(b"\x69\x87\x04\x00") + 8
        new = {"header": b"\1\0\0\0", "offset": b"\xff\xff\xff\x7f", "count": b"\0\0\0\0"}[damage]
    else:
        offset, new = {"header": (0, b"??"), "offset": (4, b"\x7f\xff"), "count": (8, b"\xff\xff")}[damage]
        place = content.index(b"MM\0*") + offset
    content = content[:place] + new + content[place + len(new) :]
    if kind == "PNG":
        start = content.index(b"eXIf")
        end = start + 4 + int.from_bytes(content[start - 4 : start])
        content = content[:end] + zlib.crc32(content[start:end]).to_bytes(4) + content[end + 4 :]
    assert gap(read(content), scene()) < 5


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("1", "PNG"), ("L", "JPEG"), ("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")],
)
def test_each_mode_matches_its_rgb_copy(mode, kind):
    image = scene().convert(mode)
    assert gap(read(encoded(image, kind)), scene() if mode in ("CMYK", "LAB") else image) < 2


def test_cmyk_with_an_unfitting_profile_is_converted_without_it():
    for profile in b"junk", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes():
        assert gap(read(encoded(scene().convert("CMYK"), "TIFF", icc_profile=profile)), scene()) < 1


@pytest.mark.parametrize(
    ("dtype", "white", "kind"),
    [
        ("<u2", 65535, "PNG"),
        ("<u2", 65535, "PPM"),
        (">u2", 65535, "TIFF"),
        ("<u2", 16383, "TIFF"),
        ("<u2", 4095, "PNG"),
        ("<u2", 255, "TIFF"),
        ("i4", 255, "TIFF"),
        ("i4", 65535, "TIFF"),
        ("i4", 2**31 - 1, "TIFF"),
        ("f4", 1, "TIFF"),
        ("f4", 1, "PPM"),
        ("f4", 255, "TIFF"),
        ("f4", 65535, "TIFF"),
    ],
)
@pytest.mark.parametrize("exposure", [1, 0.6])
def test_deep_grey_matches_its_8_bit_copy(dtype, white, kind, exposure):
    grey = scene().convert("L").point(lambda level: int(level * exposure))
    deep = (np.asarray(grey) * (white / 255)).astype(dtype)
    assert gap(read(encoded(Image.fromarray(deep), kind)), grey) < 0.5


def test_a_dark_picture_widened_to_16_bits_stays_dark():
    grey = scene().convert("L").point(lambda level: level // 20)
    assert gap(read(encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257), "PNG")), grey) == 0


def test_unsigned_32_bit_samples_do_not_wrap():
    grey = scene().convert("L")
    content = encoded(Image.fromarray((np.asarray(grey, np.uint32) * 0x01010101).view(np.int32)), "TIFF")
    signed, unsigned = (struct.pack("<HHII", 339, 3, 1, value) for value in (2, 1))
    assert gap(read(content.replace(signed, unsigned)), grey) == 0


def test_signed_floats_with_gaps_are_stretched():
    grey = scene().convert("L")
    values = np.asarray(grey, np.float32) * 7 - 1000
    values[5, 5:9] = np.nan, np.inf, -np.inf, -3.4e38
    assert gap(read(encoded(Image.fromarray(values), "TIFF")), grey) < 0.2


@pytest.mark.parametrize("ink", [0, 128, 255])
@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP")]
)
def test_line_art_stays_visible(ink, mode, kind):
    art = Image.new("RGBA", (256, 256), (ink, ink, ink, 0))
    ImageDraw.Draw(art).ellipse((30, 30, 220, 220), outline=(ink, ink, ink, 255), width=8)
    assert np.ptp(np.asarray(read(encoded(art.convert(mode), kind)).image)) > 100


@pytest.mark.parametrize(
    ("image", "clear"), [(Image.new("RGB", (9, 9)), (0, 0, 0)), (Image.new("I;16", (9, 9)), 0)]
)
def test_a_transparent_colour_becomes_white(image, clear):
    assert gap(read(encoded(image, "PNG", transparency=clear)), Image.new("L", (9, 9), 255)) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(1, 1), (60_000, 1), (3, 40_000), (63, 900), (127, 128), (1500, 1100)])
def test_reduction_stops_at_the_asked_side(kind, size):
    picture = read(encoded(Image.new("RGB", size, "teal"), kind))
    assert (picture.width, picture.height) == size
    assert min(64, *size) <= min(picture.image.size) < 128
    assert max(picture.image.size) < 10_000


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_strips_give_the_same_picture_as_the_whole(mode, monkeypatch):
    image = scene().resize((301, 203))
    content = encoded(image.convert("L").convert(mode) if mode == "I;16" else image.convert(mode), "PNG")
    whole = read(content)
    monkeypatch.setattr(colour, "_STRIP_PIXELS", 5000)
    assert gap(read(content), whole.image) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_200_megapixels_fit_in_a_workers_memory(tmp_path):
    (tmp_path / "a.png").write_bytes(png(16_384, 12_288, b"\x80" * 4 * 16_384))
    Image.new("L", (16_384, 12_288)).save(tmp_path / "a.jpg")
    script = (
        "import sys; from twindex.images import decode;"
        "assert all(decode(open(path, 'rb'), 64).width == 16384 for path in sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    run = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True, text=True)
    print(f"peak {run.stdout.strip()} kB")
    assert run.stderr == ""
    assert int(run.stdout) < 1_200_000


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), MemoryError()])
@pytest.mark.parametrize("whole_bytes", [16, 1 << 20])
def test_failures_of_the_machine_are_not_blamed_on_the_image(error, whole_bytes, monkeypatch):
    class Failing(io.BufferedReader):
        def read(self, size=-1):
            if size < 0 or self.tell() + size > 500:
                raise error
            return super().read(size)

    monkeypatch.setattr(decoding, "_WHOLE_BYTES", whole_bytes)
    with pytest.raises(type(error)):
        decode(Failing(io.BytesIO(encoded(scene(), "BMP"))), 64)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_large_file_is_streamed_and_left_open(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_WHOLE_BYTES", 16)
    (tmp_path / "a").write_bytes(encoded(scene(), kind))
    with (tmp_path / "a").open("rb") as file:
        assert gap(decode(file, 64), scene()) < 5
        assert not file.closed


def test_the_host_programs_settings_neither_matter_nor_change(monkeypatch):
    files = [encoded(scene(), kind) for kind in ("TIFF", "HEIF", "WEBP")] * 10
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    filters, threads = list(warnings.filters), pillow_heif.options.DECODE_THREADS
    with ThreadPoolExecutor(3) as pool:
        assert {picture.width for picture in pool.map(read, files)} == {96}
    with pytest.raises(BadImageError):
        read(encoded(scene(), "JPEG")[:-100])
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (10, True)
    assert (warnings.filters, pillow_heif.options.DECODE_THREADS) == (filters, threads)


def test_real_samples_have_known_suffixes(data):
    assert {path.suffix for path in data.glob("formats/*/*")} - SUFFIXES == set()


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("jpeg/pil_sample_cmyk.jpg", "jpeg/pil_sample_rgb.jpg"),
        ("tiff/tiff_strip_cmyk_jpeg.tif", "jpeg/pil_sample_rgb.jpg"),
        ("tiff/hopper.Lab.tif", "tiff/hopper.tif"),
        ("tiff/16bit.MM.cropped.tif", "tiff/16bit.cropped.tif"),
        ("webp/hopper_orientation_6.webp", "webp/hopper.webp"),
    ],
)
def test_real_samples_match_their_plain_copies(data, name, copy):
    picture, plain = (read((data / "formats" / path).read_bytes()) for path in (name, copy))
    assert gap(picture, plain.image) < 5


def test_10_bit_heif_matches_8_bit(data):
    deep, plain = (read((data / f"formats/heic/RGB_{bits}_128x128.heif").read_bytes()) for bits in (10, 8))
    # The two samples hold the same gradient along swapped axes.
    assert gap(deep, plain.image.transpose(Image.Transpose.TRANSPOSE)) < 5
