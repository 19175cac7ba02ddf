import io

import numpy as np
import pytest
from PIL import Image

from twindex.descriptors.signature import signatures
from twindex.images import decode


@pytest.fixture(scope="session")
def signed():
    """The signature of an image, by way of a JPEG file."""

    def sign(image, side=64):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return signatures([decode(file, side)])[0].copy()

    return sign


@pytest.fixture(scope="session")
def textures():
    """Any number of different signatures that are rich in detail."""

    def draw(count, seed=0):
        coarse = np.random.default_rng(seed).integers(30, 226, size=(count, 10, 10), dtype=np.uint8)
        return np.array([np.asarray(Image.fromarray(each).resize((32, 32))) for each in coarse])

    return draw
