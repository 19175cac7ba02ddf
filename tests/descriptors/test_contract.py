"""What every descriptor promises."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from twindex import descriptors
from twindex.descriptors import vlad
from twindex.descriptors.mobilenet import MobileNet
from twindex.descriptors.reduction import fit_reduction
from twindex.drawing import draw_collection
from twindex.errors import InputError
from twindex.images import Picture, decode


def read(paths, side=64):
    return [decode(io.BytesIO(path.read_bytes()), side) for path in paths]


def flat(colour, size=(40, 30)):
    return Picture(Image.new("RGB", size, colour), *size)


def nearest(descriptor, pictures, k):
    features = descriptor.describe(pictures)
    reduction = fit_reduction(features, descriptor.blocks, descriptor.dimensions, descriptor.space.normalised)
    vectors = reduction.apply(features)
    ranks = np.square(vectors).sum(axis=1) - 2 * vectors @ vectors.T
    np.fill_diagonal(ranks, np.inf)
    return ranks.argsort(axis=1)[:, :k]


def precision(descriptor, paths, k):
    kinds = np.array([path.parent.name for path in paths])
    return (kinds[nearest(descriptor, read(paths, descriptor.side), k)] == kinds[:, None]).mean()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return draw_collection(tmp_path_factory.mktemp("scenes"), per_kind=5)


@pytest.fixture(scope="module", params=["mobilenet", "classic", "paper"])
def descriptor(request, paths):
    if request.param == "mobilenet":
        return MobileNet.from_weights(request.getfixturevalue("weights").read_bytes())
    return descriptors.fit(request.param, iter(read(paths[::3], descriptors.side_of(request.param))), 0)


def test_features_do_not_depend_on_the_batch(descriptor, paths):
    pictures = read(paths[::2], descriptor.side)
    together = descriptor.describe(pictures)
    assert together.dtype == np.float32
    assert together.shape == (20, sum(descriptor.blocks))
    assert np.array_equal(together, np.vstack([descriptor.describe([picture]) for picture in pictures]))
    assert np.array_equal(together[:2:-1], descriptor.describe(pictures[:2:-1]))
    assert descriptor.describe([]).shape == (0, sum(descriptor.blocks))


def test_a_stored_or_pickled_descriptor_gives_the_same_features(descriptor, paths):
    pictures = read(paths[:3], descriptor.side)
    for copy in (
        descriptors.load(descriptor.name, descriptor.arrays()),
        pickle.loads(pickle.dumps(descriptor)),
    ):
        assert np.array_equal(copy.describe(pictures), descriptor.describe(pictures))
    assert descriptor.side == descriptors.side_of(descriptor.name)
    assert bool(descriptor.arrays()) == (descriptor.name != "classic")


@pytest.mark.filterwarnings("error")
def test_flat_tiny_and_thin_pictures_have_finite_distinct_features(descriptor):
    pictures = [flat("black"), flat("white", (1, 1)), flat("red", (9000, 1)), flat("blue", (2, 5000))]
    features = descriptor.describe(pictures)
    assert np.isfinite(features).all()
    assert len(np.unique(features, axis=0)) == len(pictures)


def test_scenes_of_a_kind_find_each_other(descriptor, paths):
    assert precision(descriptor, paths, 4) > 0.95


def test_the_vocabulary_follows_its_seed(paths):
    first, again, other = (vlad.fit_vocabulary(read(paths[::5], vlad.SIDE), seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("sample", [[], [flat("grey")] * 3])
def test_a_sample_without_interest_points_still_gives_a_vocabulary(sample, paths):
    features = descriptors.fit("paper", sample, 0).describe([flat("red"), *read(paths[5:6], vlad.SIDE)])
    assert np.linalg.norm(features[:, -vlad.WIDTH :], axis=1) == pytest.approx([0, 1], abs=1e-5)


def test_vlad_sums_differences_from_the_nearest_word():
    words = np.array([[0, 0], [10, 10], [-50, 0]], np.float32)
    points = np.array([[1, 0], [3, -1], [10, 6]], np.float32)
    assert vlad.vlad(points, words) == pytest.approx([2 / 3, -1 / 3, 0, -2 / 3, 0, 0])


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"'sift'.*classic, paper"):
        descriptors.side_of("sift")


def test_describing_a_jpeg_imports_nothing_heavy(paths):
    script = (
        "import sys; from twindex import descriptors, images; import twindex.descriptors.reduction;"
        "descriptors.load('classic', {}).describe([images.decode(open(sys.argv[1], 'rb'), 64)]);"
        "print(sorted({'scipy', 'numba', 'mahotas', 'pillow_heif', 'onnxruntime'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, paths[0]], text=True) == "[]\n"


def test_precision_on_corel(data):
    assert precision(descriptors.load("classic", {}), sorted(data.glob("corel1k/*/*.jpg")), 20) >= 0.70


@pytest.mark.filterwarnings("error")
def test_every_sample_format_is_described_and_the_orientations_find_each_other(data, capfd):
    paths = sorted(data.glob("formats/*/*"))
    assert len(paths) == 231
    turned = {row for row, path in enumerate(paths) if path.parent.name == "exif_orientation"}
    neighbours = nearest(descriptors.load("classic", {}), read(paths), 7)
    assert [{row, *neighbours[row]} for row in turned] == [turned] * 8
    assert capfd.readouterr().err == ""
