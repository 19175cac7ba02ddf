import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from benchmarks.copies import DISTINCT, grainy, scene
from tests.copies.test_comparison import saved
from twindex.copies.comparison import compare
from twindex.copies.floods import Flood

IMAGE = scene(np.random.default_rng(6), (192, 128))
ORIGINAL = saved(IMAGE, quality=92)


@pytest.mark.parametrize(("scale", "quality"), [(0.5, 90), (0.8, 60), (1, 80), (1, 50)])
def test_a_plain_copy_gets_the_same_keeper_as_from_the_full_comparison(scale, quality):
    copy = saved(ImageOps.scale(IMAGE, scale), quality=quality)
    quick, full = Flood(ORIGINAL).quick_verdict(copy.content), compare(ORIGINAL, copy)
    assert quick.covers[0] and full.covers[0]
    assert (quick.better, quick.better or quick.finer) == (full.better, 1)


@pytest.mark.parametrize("kind", DISTINCT)
@pytest.mark.parametrize("scale", [1, 0.75])
def test_no_edit_passes(kind, scale):
    first, second = DISTINCT[kind](IMAGE, np.random.default_rng(7))
    assert not Flood(saved(first, quality=95)).quick_verdict(saved(ImageOps.scale(second, scale)).content)


def test_no_file_passes_that_holds_more_than_shows():
    half = IMAGE.reduce(2)
    for file in saved(half, comment="Day 1"), saved(half, "TIFF", save_all=True, append_images=[half]):
        assert not Flood(ORIGINAL).quick_verdict(file.content)


def test_an_original_does_not_pass_for_a_copy_of_what_was_made_from_it():
    source = ORIGINAL.picture.image
    larger = ImageOps.scale(source, 1.5, Image.Resampling.LANCZOS)
    sharpened = (each.filter(ImageFilter.UnsharpMask(2, 120, 0)) for each in (source, larger))
    for made in (larger, *sharpened, grainy(source, np.random.default_rng(7))):
        assert not Flood(saved(made, quality=95)).quick_verdict(ORIGINAL.content)


@pytest.mark.parametrize("quality", [35, 50, 75])
@pytest.mark.parametrize("scale", [1.1, 1.5])
def test_an_original_does_not_pass_for_a_copy_of_its_compressed_enlargement(scale, quality):
    larger = cv2.resize(
        ORIGINAL.pixels, [round(scale * side) for side in IMAGE.size], interpolation=cv2.INTER_LANCZOS4
    )
    assert not Flood(saved(Image.fromarray(larger), quality=quality)).quick_verdict(ORIGINAL.content)
