import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from benchmarks.copies import as_jpeg, scene
from tests.copies.test_comparison import saved
from twindex.copies.comparison import compare
from twindex.copies.floods import Flood
from twindex.copies.pictures import DecodedFile


@pytest.fixture(scope="module", params=[3, 4])
def image(request):
    """As soft as a camera's pixels, so that it has next to no detail at the finest scale."""
    rng = np.random.default_rng(request.param)
    soft = scene(rng, (150, 101)).filter(ImageFilter.GaussianBlur(1.2))
    return with_grain(soft, 1.5, rng)


def with_grain(image, levels, rng):
    noisy = np.asarray(image) + rng.normal(0, levels, (image.height, image.width, 1))
    return Image.fromarray(np.rint(noisy).clip(0, 255).astype(np.uint8))


def leads(original, copy):
    verdict = compare(original, copy)
    return (verdict.better or verdict.finer) == 1


@pytest.mark.parametrize("kind", [{"quality": 75}, {"quality": 92}, {"kind": "PNG"}], ids=str)
@pytest.mark.parametrize("scale", [0.8, 0.9, 1.15, 1.5, 2])
def test_an_original_leads_what_was_resized_from_it_in_either_direction(image, kind, scale):
    original = saved(image, **kind)
    copy = saved(ImageOps.scale(original.picture.image, scale, Image.Resampling.LANCZOS), quality=90)
    assert leads(original, copy) and compare(original, copy).covers[0]


@pytest.mark.parametrize("kind", [{"quality": 97}, {"kind": "PNG"}], ids=str)
@pytest.mark.parametrize("levels", [1, 2, 3])
def test_faint_grain_does_not_pass_for_less_compression(image, kind, levels):
    original = saved(image, quality=80)
    assert leads(
        original, saved(with_grain(original.picture.image, levels, np.random.default_rng(0)), **kind)
    )


@pytest.mark.parametrize("levels", [6, 10])
def test_grain_shows_through_coarser_compression_than_the_original_s(levels):
    original = saved(scene(np.random.default_rng(3)), quality=90)
    assert leads(
        original, saved(with_grain(original.picture.image, levels, np.random.default_rng(0)), quality=70)
    )


def test_real_grain_that_compression_took_away_is_no_edit(image):
    grainy = with_grain(image, 4, np.random.default_rng(0))
    original, copy = saved(grainy, "PNG"), saved(grainy, quality=75)
    assert leads(original, copy) and compare(original, copy).covers[0]


@pytest.mark.parametrize("kind", [{"quality": 92}, {"kind": "PNG"}], ids=str)
def test_a_coarser_saving_in_between_shows(image, kind):
    original = saved(image, quality=75)
    assert leads(original, saved(as_jpeg(original.picture.image, 60), **kind))


def test_saving_with_steps_that_a_picture_had_before_is_no_gain(data):
    original = DecodedFile(next((data / "corel1k").rglob("800.jpg")).read_bytes())
    assert leads(original, saved(original.picture.image, quality=75))


@pytest.mark.parametrize(("finer", "coarser"), [(85, 60), (88, 70), (90, 75), (92, 80)])
def test_of_two_savings_the_coarser_is_a_copy_of_the_finer(finer, coarser):
    source = scene(np.random.default_rng(3), (192, 128))
    original = saved(source, quality=finer)
    for copy in (saved(each, quality=coarser) for each in (source, original.picture.image)):
        assert leads(original, copy) and compare(original, copy).covers[0]


def test_saving_again_with_slightly_coarser_steps_shows():
    original = saved(scene(np.random.default_rng(3), (192, 128)), quality=84)
    assert leads(original, saved(original.picture.image, quality=80))


@pytest.mark.parametrize(("gain", "quality"), [(0.8, 90), (1.05, 75), (1.15, 75)])
def test_a_brightened_copy_does_not_lead_because_its_steps_happen_to_fit(data, gain, quality):
    for name in ("0.jpg", "175.jpg", "800.jpg"):
        original = DecodedFile(next((data / "corel1k").rglob(name)).read_bytes())
        verdict = compare(
            original, saved(ImageEnhance.Brightness(original.picture.image).enhance(gain), quality=quality)
        )
        assert (verdict.better or verdict.finer) >= 0


@pytest.mark.parametrize(
    ("side", "gain", "kind", "least"),
    [(32, 0.8, {"quality": 95}, 0), (32, 1.08, {"quality": 50}, 0), (64, 1.45, {"kind": "PNG"}, 1)],
)
def test_a_copy_with_another_brightness_never_leads(side, gain, kind, least):
    """A lossless one keeps the original's rounded values, which shows even where much of it is clipped."""
    for rng in map(np.random.default_rng, range(8)):
        soft = scene(rng, (side, side)).filter(ImageFilter.GaussianBlur(0.8))
        original = saved(with_grain(soft, 3, rng), quality=75)
        verdict = compare(
            original, saved(ImageEnhance.Brightness(original.picture.image).enhance(gain), **kind)
        )
        assert (verdict.better or verdict.finer) >= least


def test_dithering_is_no_detail_but_a_drawing_s_palette_is_no_loss(image):
    original = saved(image, quality=90)
    assert leads(original, saved(original.picture.image.convert("P"), "GIF"))
    drawing = saved(scene(np.random.default_rng(3)).quantize(32), "PNG")
    assert leads(drawing, saved(drawing.picture.image, quality=90))


@pytest.mark.parametrize("edit", [ImageOps.mirror, lambda image: ImageEnhance.Brightness(image).enhance(0.9)])
def test_the_original_shows_through_mirroring_and_another_brightness(image, edit):
    original = saved(image, quality=75)
    assert leads(original, saved(edit(original.picture.image), quality=96))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_jpeg_that_is_turned_by_its_tag_leads_its_upright_enlargement(image, orientation):
    (exif := Image.Exif())[274] = orientation
    original = saved(image, quality=75, exif=exif)
    assert leads(
        original, saved(ImageOps.scale(original.picture.image, 1.2, Image.Resampling.LANCZOS), "PNG")
    )


@pytest.mark.parametrize("way", [cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_LANCZOS4])
@pytest.mark.parametrize("size", [(32, 32), (150, 12), (150, 101)], ids=str)
@pytest.mark.parametrize("scale", [1.15, 1.3])
def test_an_original_leads_what_opencv_enlarged_from_it(way, size, scale):
    original = saved(scene(np.random.default_rng(3)).resize((150, 101)).crop((0, 0, *size)), "PNG")
    larger = cv2.resize(original.pixels, [round(scale * side) for side in size], interpolation=way)
    assert leads(original, saved(Image.fromarray(larger), "PNG"))


@pytest.fixture(scope="module")
def drawing():
    rng, pixels = np.random.default_rng(0), np.full((160, 200, 3), 255, np.uint8)
    for _ in range(10):
        centre, axes, colour = rng.integers(30, 140, 2), rng.integers(8, 50, 2), rng.integers(0, 256, 3)
        cv2.ellipse(pixels, centre.tolist(), axes.tolist(), 30, 0, 360, colour.tolist(), 3, cv2.LINE_AA)
    return Image.fromarray(pixels)


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
@pytest.mark.parametrize(("scale", "quality"), [(1, 20), (1, 68), (1, 88), (1.4, 80), (2, 95)])
def test_a_clean_drawing_leads_its_lossy_and_enlarged_copies(drawing, kind, scale, quality):
    original = saved(drawing, kind)
    assert leads(original, saved(ImageOps.scale(original.picture.image, scale), quality=quality))


def test_a_drawing_leads_its_gif(drawing):
    assert leads(saved(drawing, "PNG"), saved(drawing, "GIF"))


@pytest.mark.parametrize("kind", [{"quality": 45}, {"quality": 80}, {"kind": "GIF"}], ids=str)
def test_a_webp_leads_what_was_made_from_it(kind):
    original = saved(scene(np.random.default_rng(3), (192, 128)), "WEBP", quality=90)
    assert leads(original, saved(original.picture.image, **kind))


def test_speckles_of_colour_do_not_improve_a_grey_picture(image):
    original = saved(image.convert("L"), quality=85)
    noisy = original.pixels + np.random.default_rng(0).normal(0, 3, original.pixels.shape)
    assert leads(original, saved(Image.fromarray(np.rint(noisy).clip(0, 255).astype(np.uint8)), "PNG"))


def test_a_copy_that_was_shrunk_and_enlarged_again_is_no_equal(data):
    original = DecodedFile(next((data / "corel1k").rglob("690.jpg")).read_bytes())
    smaller = cv2.resize(original.pixels, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
    again = cv2.resize(smaller, original.size, interpolation=cv2.INTER_CUBIC)
    copy = saved(Image.fromarray(again), quality=95)
    assert leads(original, copy)
    quick = Flood(original).quick_verdict(copy.content)
    assert quick is None or (quick.better or quick.finer) == 1


def test_a_dithered_grey_photograph_is_no_drawing(image):
    original = saved(image.convert("L"), quality=85)
    assert leads(original, saved(original.picture.image.convert("P"), "GIF"))


def test_a_speck_of_colour_in_a_grey_picture_may_be_a_mark_so_both_stay(image):
    original = saved(image.convert("L"), quality=85)
    speckled = original.pixels.astype(int)
    speckled[40:43, 60:63] += [40, -20, 0]  # as light as before
    verdict = compare(original, saved(Image.fromarray(speckled.clip(0, 255).astype(np.uint8)), "PNG"))
    assert verdict.covers == (False, False)


def test_a_webp_leads_its_poorer_grainy_and_lossless_copies(image):
    original = saved(image, "WEBP", quality=90)
    pixels = original.picture.image
    grainy = with_grain(pixels, 3, np.random.default_rng(0))
    for copy in saved(pixels, "WEBP", quality=50), saved(grainy, quality=95), saved(pixels, "PNG"):
        assert leads(original, copy)
