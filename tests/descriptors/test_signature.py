import numpy as np
import pytest
from PIL import Image

from twindex.descriptors.signature import signatures
from twindex.images import Picture


def picture(pixels):
    image = Image.fromarray(np.asarray(pixels, np.uint8))
    return Picture(image, *image.size)


def test_a_signature_is_the_squeezed_luma():
    down, across = np.mgrid[0:1:64j, 0:1:96j]
    (found,) = signatures([picture(np.round(255 * np.dstack([across, down, 1 - across])))])
    centres = (np.arange(32) + 0.5) / 32
    down, across = (64 * centres[:, None] - 0.5) / 63, (96 * centres - 0.5) / 95
    expected = 255 * (0.299 * across + 0.587 * down + 0.114 * (1 - across))
    assert found.dtype == np.uint8
    assert np.abs(found - expected).max() < 1.5


def test_batches_change_nothing():
    rng = np.random.default_rng(0)
    pictures = [picture(rng.integers(256, size=(64 + n, 99 - n, 3))) for n in range(9)]
    assert np.array_equal(signatures(pictures), [signatures([each])[0] for each in pictures])
    assert signatures([]).shape == (0, 32, 32)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4096), (300, 2)])
def test_any_shape_has_a_signature(shape):
    assert np.array_equal(signatures([picture(np.full((*shape, 3), 77))]), np.full((1, 32, 32), 77))
