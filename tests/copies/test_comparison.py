import io
from itertools import pairwise

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.copies import (
    COPIES,
    DISTINCT,
    LOOK_ALIKES,
    as_jpeg,
    captioned,
    grainy,
    hue_turned,
    scene,
    watermarked,
)
from twindex.copies.comparison import compare
from twindex.copies.pictures import DecodedFile
from twindex.copies.verdicts import NEAR


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return DecodedFile(file.getvalue())


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="module")
def image():
    return scene(np.random.default_rng(6))


@pytest.mark.parametrize("kind", COPIES)
def test_the_original_covers_every_kind_of_copy_in_either_order(image, rng, kind):
    original, copy = saved(image, quality=95), saved(COPIES[kind](image, rng))
    verdict, reverse = compare(original, copy), compare(copy, original)
    assert verdict.distance <= NEAR and verdict.covers[0] and verdict.better >= 0
    assert (reverse.distance, reverse.covers[::-1], -reverse.better) == (
        verdict.distance,
        verdict.covers,
        verdict.better,
    )
    assert verdict.covers[1] is False or kind not in ("grey", "cropped", "squared")


@pytest.mark.parametrize("kind", DISTINCT)
def test_pictures_that_differ_somewhere_align_but_cover_nothing(image, rng, kind):
    verdict = compare(*map(saved, DISTINCT[kind](image, rng)))
    assert verdict.covers == (False, False)


def test_one_figure_on_a_form_shows_and_is_located():
    first, second = (LOOK_ALIKES["invoice"](np.random.default_rng(1), total) for total in (1234.50, 1284.50))
    verdict = compare(saved(first), saved(second))
    ((left, top, right, bottom),) = verdict.places
    assert verdict.distance > NEAR and left < 518 / 620 < right and top < 668 / 877 < bottom


@pytest.mark.parametrize("kind", ["sky", "blank_page", "dark_frame", "text_page", "slide"])
def test_pictures_with_little_texture_match_their_copies_and_no_others(rng, kind):
    first, second = (LOOK_ALIKES[kind](rng) for _ in range(2))
    assert compare(saved(first, quality=90), saved(first.reduce(2), quality=90)).covers[0]
    for other in (second, second.reduce(2), ImageOps.scale(second, 0.5, Image.Resampling.NEAREST)):
        verdict = compare(saved(first, quality=90), saved(other, quality=90))
        assert verdict is None or verdict.covers == (False, False)


def shirt(colour, backdrop="white"):
    image = Image.new("RGB", (240, 240), backdrop)
    ImageDraw.Draw(image).polygon([(40, 60), (200, 40), (170, 210), (80, 190)], colour)
    return image


@pytest.mark.parametrize("backdrop", ["white", "#f0f0f0"])
@pytest.mark.parametrize(
    "colours",
    [
        *(("#141414", "#808080"), ("#c81e1e", "#202020"), ("#c81e1e", "#1e6e1e")),
        *(("#c81e1e", "#a01818"), ("#141e5a", "#1c2a7d"), ("#5a5a5a", "#6e6e6e")),
    ],
)
def test_a_plain_product_in_another_colour_or_shade_is_no_copy(colours, backdrop):
    assert compare(*(saved(shirt(colour, backdrop)) for colour in colours)).covers == (False, False)


def test_a_product_is_a_brightened_copy_if_its_backdrop_or_several_hues_show_it():
    striped = shirt("#a01818")
    ImageDraw.Draw(striped).rectangle((85, 70, 160, 130), "#2050a0")
    for original in (shirt("#a01818", "#d0d0d0"), striped):
        brightened = ImageEnhance.Brightness(original).enhance(1.15)
        assert compare(saved(original, quality=90), saved(brightened, quality=90)).covers[0]


def test_a_caption_on_more_of_a_plain_backdrop_is_an_edit_but_a_cut_subject_is_a_crop():
    original = shirt("#2050a0")
    captioned = ImageOps.expand(original, (0, 0, 0, 40), "white")
    ImageDraw.Draw(captioned).text((20, 250), "Now at half the price", "black")
    verdict = compare(saved(original), saved(captioned))
    assert (verdict.covers, verdict.better) == ((False, False), 1)
    assert compare(saved(original), saved(original.crop((0, 0, 240, 192)))).covers == (True, False)


@pytest.mark.parametrize("sharpening", [ImageFilter.SHARPEN, ImageFilter.UnsharpMask(1, 60, 0)])
def test_a_sharpened_copy_does_not_replace_its_original(image, sharpening):
    verdict = compare(saved(image, quality=92), saved(image.filter(sharpening), quality=92))
    assert not verdict.covers[1] and verdict.better == 1


def test_a_sharpened_enlargement_does_not_replace_its_original(image):
    enlarged = ImageOps.scale(image, 2, Image.Resampling.LANCZOS).filter(ImageFilter.UnsharpMask(2, 120, 0))
    verdict = compare(saved(image, quality=92), saved(enlarged, quality=92))
    assert not verdict.covers[1] and verdict.better == 1


def test_a_blurred_copy_is_not_taken_for_the_original_of_a_sharpened_one(image):
    blurred = image.filter(ImageFilter.GaussianBlur(1.2))
    assert compare(saved(image, quality=92), saved(blurred, quality=92)).covers == (True, False)


@pytest.mark.parametrize("kind", ["WEBP", "GIF"])
def test_a_jpeg_is_better_than_its_conversion(image, kind):
    original = saved(image)
    verdict = compare(original, saved(original.picture.image, kind))
    assert (verdict.better or verdict.finer) == 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_colour_in_16_bits_is_not_covered_by_8(image, suffix):
    levels = np.asarray(image)[..., ::-1].astype(np.uint16) * 256 + 100
    deep = DecodedFile(cv2.imencode(suffix, levels)[1].tobytes())
    assert compare(deep, saved(image, "PNG")).covers == (True, False)


def test_a_still_does_not_cover_a_stereo_or_motion_photo(image):
    stereo = saved(image, "MPO", save_all=True, append_images=[ImageOps.mirror(image)])
    motion = saved(image, xmp=b'<rdf:Description GCamera:MotionPhoto="1"/>')
    for photo in (stereo, motion):
        assert compare(photo, saved(image, quality=95)).covers == (True, False)


@pytest.mark.parametrize("background", ["black", "white", "teal"])
def test_a_transparent_picture_covers_its_flattened_copy(image, background):
    alpha = Image.new("L", image.size)
    ImageDraw.Draw(alpha).ellipse((60, 30, 320, 230), 255)
    flat = Image.composite(image, Image.new("RGB", image.size, background), alpha)
    assert compare(saved(Image.merge("RGBA", [*image.split(), alpha]), "PNG"), saved(flat)).covers == (
        True,
        False,
    )


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP"])
def test_later_frames_must_agree(rng, kind):
    first, second, third = (scene(rng, (96, 64)) for _ in range(3))

    def frames(*images):
        return saved(images[0], kind, save_all=True, append_images=images[1:])

    assert compare(frames(first, second), frames(*map(ImageOps.mirror, (first, second)))).covers[0]
    assert compare(frames(first, second), frames(first, third)).covers == (False, False)
    assert compare(frames(first, second), frames(first)).covers == (False, False)


def test_neither_of_two_that_each_hold_something_covers_the_other(image):
    whole = saved(image.reduce(3), "PNG")
    for sharper in (ImageOps.crop(image, 30), image.convert("L")):
        assert compare(whole, saved(sharper, "PNG")).covers == (False, False)


def test_a_poor_jpeg_saved_losslessly_is_still_the_worse(image):
    assert compare(saved(image, quality=90), saved(as_jpeg(image, 20), "PNG")).better == 1


def test_metadata_decides_between_equal_pixels(image):
    exif = Image.Exif()
    exif[271], exif[306] = "Some camera maker", "2020:01:02 03:04:05"
    assert compare(saved(image), saved(image, exif=exif)).better == -1


def test_a_caption_on_an_added_band_does_not_make_the_original_a_crop(image):
    meme = ImageOps.expand(image, (0, 40, 0, 0), "white")
    ImageDraw.Draw(meme).text((20, 12), "Some words above the picture", "black")
    verdict = compare(saved(image), saved(meme))
    assert (verdict.covers, verdict.better) == ((False, False), 1)


def test_any_angle_is_found_by_keypoints_and_unrelated_pictures_do_not_align(image, rng):
    tilted = saved(image.rotate(30, Image.Resampling.BICUBIC, expand=True))
    assert compare(saved(image), tilted).covers[0]
    assert compare(saved(image), tilted, keypoints=False) is None
    assert compare(saved(image), saved(scene(rng))) is None
    for size in ((1, 1), (300, 2), (7, 7)):
        assert (
            compare(saved(image), saved(image.resize(size).rotate(180).point(lambda level: 255 - level)))
            is None
        )


def test_a_faint_subject_shows_in_a_tiny_picture_even_at_its_edge(image):
    tiny = as_jpeg(ImageOps.autocontrast(image).resize((32, 32)), 75).convert("RGB")
    assert compare(saved(tiny, "PNG"), saved(tiny, quality=60)).covers[0]
    for corner in ((14, 14), (0, 0)):
        levels = np.array(tiny, int)
        levels[corner[0] :, corner[1] :][:3, :3] += 16
        marked = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
        assert compare(saved(tiny, "PNG"), saved(marked, quality=90)).covers == (False, False)


def test_turned_hues_show_in_a_pale_picture(image, rng):
    pale = ImageEnhance.Color(image).enhance(0.7)
    assert compare(saved(pale, quality=90), saved(hue_turned(pale, rng), quality=90)).covers == (False, False)


@pytest.mark.parametrize("turn", [ImageOps.mirror, lambda image: image.rotate(90)])
def test_a_symbol_that_faces_another_way_is_no_copy_but_a_page_is(rng, turn):
    arrow, letter = (Image.new("RGB", (128, 128), "white") for _ in range(2))
    ImageDraw.Draw(arrow).polygon(
        [(15, 64), (60, 25), (60, 50), (110, 50), (110, 78), (60, 78), (60, 103)], "red"
    )
    ImageDraw.Draw(letter).text((40, 10), "b", "black", font_size=90)
    for symbol in (arrow, letter):
        assert compare(saved(symbol), saved(turn(symbol))).covers == (False, False)
        for copy in (symbol.reduce(2), as_jpeg(symbol, 90), symbol.resize((100, 100))):
            assert compare(saved(symbol), saved(copy)).covers[0]
    page = LOOK_ALIKES["invoice"](rng).crop((0, 0, 620, 620))
    assert compare(saved(page), saved(turn(page))).covers[0]


@pytest.mark.parametrize("kind", ["text_page", "invoice"])
def test_a_crop_through_the_print_of_a_page_is_found(rng, kind):
    page = LOOK_ALIKES[kind](rng)
    crop = saved(page.crop((101, 77, 533, 709)), quality=85)
    assert compare(saved(page, quality=90), crop, keypoints=False).covers == (True, False)
    other = compare(saved(LOOK_ALIKES[kind](rng), quality=90), crop, keypoints=False)
    assert other is None or other.covers == (False, False)


def test_unrelated_triangles_are_not_even_edits(rng):
    triangles = []
    for _ in range(8):
        triangle = Image.new("RGB", (128, 128), "white")
        corners = np.add([(64, 20), (20, 108), (108, 108)], rng.integers(-19, 20, (3, 2)))
        ImageDraw.Draw(triangle).polygon(corners.ravel().tolist(), "navy")
        triangles.append(saved(triangle))
    assert [compare(*pair) for pair in pairwise(triangles)] == [None] * 7


@pytest.mark.parametrize("mark", [watermarked, captioned])
def test_the_original_leads_its_marked_copies(image, rng, mark):
    assert [compare(saved(image), saved(mark(image, rng))).better for _ in range(6)] == [1] * 6


def test_a_coloured_mark_does_not_put_a_copy_ahead_of_a_grey_original(image):
    marked = image.convert("L").convert("RGB")
    ImageDraw.Draw(marked).text((100, 100), "Sample", "red", font_size=30)
    assert compare(saved(image.convert("L")), saved(marked)).better == 1


def test_a_grainy_copy_does_not_replace_its_original(image, rng):
    verdict = compare(saved(image, quality=90), saved(grainy(image, rng), quality=95))
    assert (verdict.covers, verdict.better) == ((False, False), 1)


@pytest.mark.parametrize("ink", ["#101010", "#000050"])
def test_dark_words_on_a_dark_added_band_show(image, ink):
    meme = ImageOps.expand(image, (0, 0, 0, 44), "black")
    ImageDraw.Draw(meme).text((20, image.height + 8), "Hard to see", ink, font_size=28)
    verdict = compare(saved(image), saved(meme, quality=90))
    assert (verdict.covers, verdict.better) == ((False, False), 1)


def test_small_print_shows_in_a_large_screenshot():
    def screen(figure):
        image = Image.new("RGB", (2200, 2160), "white")
        for top in range(100, 2100, 200):
            words = f"The sum is 12{figure if top == 900 else 0}4.50 in all, and is due by Friday. " * 4
            ImageDraw.Draw(image).text((top // 4, top), words, "black", font_size=14)
        return image

    assert compare(saved(screen(6), quality=90), saved(screen(8), quality=90)).covers == (False, False)
    assert compare(saved(screen(6), quality=90), saved(screen(6), quality=70)).covers[0]


@pytest.mark.parametrize("seed", range(6))
def test_grain_shows_in_a_tiny_picture_and_compression_does_not_pass_for_it(seed):
    rng = np.random.default_rng(seed)
    original = saved(scene(rng).resize((32, 32)))
    noisy = (original.pixels + rng.normal(0, 4, (32, 32, 1))).clip(0, 255).astype(np.uint8)
    verdict = compare(original, saved(Image.fromarray(noisy), quality=90))
    assert (verdict.covers, verdict.better) == ((False, False), 1)
    assert compare(original, saved(original.picture.image, quality=50)).covers[0]


@pytest.mark.parametrize("quality", [85, 92, 98])
def test_saving_again_with_finer_steps_is_no_gain(image, quality):
    coarse = saved(image, quality=75)
    again = compare(coarse, saved(coarse.picture.image, quality=quality))
    assert (again.covers, again.better, again.finer) == ((True, True), 0, 1)
    truly_finer = compare(coarse, saved(image, quality=quality))
    assert (truly_finer.better or truly_finer.finer) == -1


def test_a_jpeg_is_kept_over_a_png_of_its_pixels(image):
    original = saved(image, quality=95)
    assert compare(original, saved(original.picture.image, "PNG")).finer == 1
