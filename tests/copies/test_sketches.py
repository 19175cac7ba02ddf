import numpy as np
from scipy import ndimage

from twindex.copies.planes import relief, smoothed
from twindex.copies.sketches import sketch


def test_the_first_view_matches_a_plain_reference(textures):
    signatures = textures(8)
    points = 15.5 + np.linspace(-0.5, 0.5, 16) * 0.78 * 32
    for signature, views in zip(signatures, sketch(signatures), strict=True):
        shapes = smoothed(relief(smoothed(signature.astype(np.float32))))
        values = ndimage.map_coordinates(shapes, np.meshgrid(points, points, indexing="ij"), order=1)
        assert np.array_equal(
            np.unpackbits(views[0].view(np.uint8), bitorder="little"), values.ravel() > 0.04
        )


def test_the_second_view_is_the_first_of_a_cropped_copy(textures):
    signatures = textures(8)
    cropped = [ndimage.affine_transform(each, [0.9, 0.9], 1.55, output=float) for each in signatures]
    copies = sketch(np.clip(cropped, 0, 255).astype(np.uint8))
    gaps = np.bitwise_count(sketch(signatures) ^ copies[:, :1]).sum(axis=2)
    assert (gaps.argmin(axis=1) == 1).all() and gaps[:, 1].max() < 20


def test_a_featureless_picture_has_no_bit_set():
    levels = np.add.outer(np.arange(32), np.arange(32)) * 3
    levels[14:17, 14:17] = 255
    assert not sketch(levels.astype(np.uint8)[None]).any()
