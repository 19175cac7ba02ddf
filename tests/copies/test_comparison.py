from itertools import permutations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.copies import EDITS, LOOK_ALIKES, scene, screenshot, text_page
from twindex.copies.comparison import FARTHEST, THRESHOLD, distance


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_near_either_way_round(signed, edit):
    rng = np.random.default_rng(1)
    for _ in range(6):
        image = scene(rng)
        copy = EDITS[edit](image, rng)
        for first, second in permutations([signed(image), signed(copy)]):
            assert distance(first, second, image.size == copy.size) <= THRESHOLD


def test_the_side_at_which_a_picture_is_decoded_hardly_matters(signed):
    image = scene(np.random.default_rng(2), (1001, 750))
    assert distance(signed(image, 64), signed(image, 224), True) < THRESHOLD / 4


def test_different_pictures_are_far(textures):
    assert min(distance(*pair, True) for pair in permutations(textures(12), 2)) > 5 * THRESHOLD


def test_sharing_half_of_a_picture_is_not_enough(textures):
    first, second = textures(2)
    second[:16] = first[:16]
    assert distance(first, second, True) > 2 * THRESHOLD


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_pictures_that_share_only_a_layout_are_no_copies(signed, kind):
    rng = np.random.default_rng(3)
    found = [signed(LOOK_ALIKES[kind](rng)) for _ in range(6)]
    assert min(distance(*pair, True) for pair in permutations(found, 2)) > THRESHOLD


def test_two_colours_of_one_grey_are_no_copies(signed):
    red, green = (signed(Image.new("RGB", (80, 60), colour)) for colour in [(255, 0, 0), (0, 130, 0)])
    assert np.array_equal(red, green)
    assert distance(red, green, True) == FARTHEST


@pytest.mark.parametrize("draw", [screenshot, text_page])
def test_one_more_word_parts_plain_pictures_but_halving_does_not(signed, draw):
    image = draw(np.random.default_rng(4))
    changed = image.copy()
    ImageDraw.Draw(changed).text(
        (400, 88 if draw is text_page else 470), "cancelled", "grey", ImageFont.load_default(14)
    )
    assert distance(signed(image), signed(changed), True) > THRESHOLD
    assert distance(signed(image), signed(image.reduce(2)), False) <= THRESHOLD
