"""Grey pictures of more than 8 bits look like their 8-bit twins, whatever the sensor's defects."""

import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from twindex.images import decode, depth

pytestmark = pytest.mark.filterwarnings("error")

Y, X = np.mgrid[:64, :96]
GREY = (X + Y) * 255 // 158
DEFECTS = {
    "pixel": np.s_[5, 5],
    "scattered": np.s_[3::11, 2::13],
    "cluster": np.s_[20:22, 30:32],
    "two columns": np.s_[:, 40:42],
    "edge row": np.s_[0, :],
}


def levels(values, kind="TIFF", **options):
    Image.fromarray(values).save(file := io.BytesIO(), kind, **options)
    return np.asarray(decode(file, 64).image, int)[..., 0]


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize(
    ("dtype", "white", "stuck"),
    [
        ("u2", 255, 65535),
        ("u2", 1023, 4095),
        ("u2", 4095, 65535),
        ("u2", 4095, 5000),
        ("u2", 16383, 65535),
        ("u2", 65535, 0),
        ("i4", 4095, 2**31 - 1),
        ("i4", 4095, -32768),
        ("f4", 1, 1e6),
        ("f4", 1, -9999),
        ("f4", 1, np.nan),
        ("f4", 255, 65535),
    ],
)
def test_hot_and_dead_pixels_change_no_other_pixel(dtype, white, stuck, defect):
    values = (GREY * 0.8 * white / 255).astype(dtype)
    expected = levels(values)
    assert np.abs(expected - GREY * 0.8).max() <= 1
    values[DEFECTS[defect]] = stuck
    expected[DEFECTS[defect]] = 255 if stuck > 0 else 0
    assert np.array_equal(levels(values), expected)


@pytest.mark.parametrize("values", [GREY * 7 - 1000, GREY / 50, GREY / 1e5], ids=["signed", "five", "tiny"])
def test_a_stretched_range_leaves_out_defects(values):
    values = values.astype("f4")
    values[5, 5], values[9, 9] = 1e6, -1e6
    assert np.count_nonzero(levels(values) != GREY) == 2


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_widened_picture_stays_dark_with_a_hot_pixel(factor):
    values = (GREY // 20 * factor).astype("u2")
    values[5, 5] = 60001
    assert np.count_nonzero(levels(values) != GREY // 20) == 1


@pytest.mark.parametrize("top", range(20, 24))
def test_a_small_lamp_shows_that_a_dark_picture_has_16_bits(top, monkeypatch):
    monkeypatch.setattr(depth, "_STRIP_PIXELS", 96 * 4)
    values = (GREY * 13).astype("u2")
    values[top : top + 3, 30:33] = 60001
    assert np.array_equal(levels(values), np.rint(values / 257))


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_a_dark_picture_with_a_colour_profile_stays_dark(kind):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    values = (GREY * 13).astype("u2")
    assert np.array_equal(levels(values, kind, icc_profile=profile), np.rint(values / 257))


def test_a_tiff_that_declares_12_bits_stays_dark():
    values = GREY.astype("u2")
    assert np.array_equal(levels(values, tiffinfo={281: 4095}), np.rint(GREY * 255 / 4095))


@pytest.mark.parametrize("ink", [1, 255, 4095, 65535])
def test_a_thin_line_on_black_is_no_defect(ink):
    assert np.array_equal(levels((ink * (X == Y)).astype("u2")), 255 * (X == Y))


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (50, 2), (3, 3)])
@pytest.mark.parametrize(("value", "level"), [(0, 0), (4095, 255), (np.nan, 0)])
def test_tiny_and_flat_pictures(shape, value, level):
    assert (levels(np.full(shape, value, "f4")) == level).all()
