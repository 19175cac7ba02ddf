import io
import json

import numpy as np
import pytest
from PIL import Image

from twindex.descriptors import gist, grey_gist
from twindex.descriptors.pixels import grey_levels, squares
from twindex.images import Picture, decode


def plain_prefilter(grey, extra_rows=0):
    padded = np.pad(np.log(grey + 1.0), 5, mode="symmetric")
    padded = np.pad(padded, ((0, extra_rows), (0, 0)), mode="symmetric")
    fy, fx = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in padded.shape), indexing="ij")
    lowpass = np.exp(-(fx**2 + fy**2) * np.log(2) / 16)
    detail = padded - np.fft.ifft2(np.fft.fft2(padded) * lowpass).real
    contrast = np.sqrt(np.abs(np.fft.ifft2(np.fft.fft2(detail**2) * lowpass)))
    return (detail / (0.2 + contrast))[5 : -5 - extra_rows, 5:-5]


def plain_energies(image, orientations=(8, 8, 8, 8), grid=4, margin=0):
    """Every filter over the whole spectrum, and its response at every pixel."""
    height, width = image.shape
    spectrum = np.fft.fft2(np.pad(image, margin, mode="symmetric"))
    cells = []
    for scale, count in enumerate(orientations):
        for gain in gist.gabor_gains(spectrum.shape, scale, count):
            response = np.abs(np.fft.ifft2(spectrum * gain))[margin:, margin:][:height, :width]
            cells.append(response.reshape(grid, height // grid, grid, width // grid).mean(axis=(1, 3)))
    return np.ravel(cells)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_fast_gist_agrees_with_the_plain_one_on_noise():
    grey = np.random.default_rng(0).uniform(0, 255, (2, 64, 64)).astype(np.float32)
    for image, fast in zip(grey, gist.gist(grey), strict=True):
        assert error(fast, plain_energies(plain_prefilter(image + 8.0))) < 0.05


def test_fast_gist_agrees_with_the_plain_one_on_photographs(data):
    pictures = [decode(io.BytesIO(path.read_bytes()), 64) for path in sorted(data.glob("corel1k/*/*"))[::25]]
    plain = [plain_energies(plain_prefilter(grey + 8.0)) for grey in grey_levels(squares(pictures, 64))]
    errors = [error(*pair) for pair in zip(grey_gist(pictures), plain, strict=True)]
    print(f"mean {np.mean(errors):.2%}, worst {max(errors):.2%}")
    assert max(errors) < 0.04


def test_stripes_excite_their_own_scale_orientation_and_cells():
    pixels = np.full((64, 64), 128.0)
    pixels[:16] += 100 * np.sin(2 * np.pi * 10 * np.arange(64) / 64)
    picture = Picture(Image.fromarray(pixels.astype(np.uint8)).convert("RGB"), 64, 64)
    energies = grey_gist([picture]).reshape(4, 8, 4, 4)
    assert np.unravel_index(energies.argmax(), energies.shape)[:3] == (1, 0, 0)


@pytest.mark.parametrize(
    ("name", "orientations", "grid"),
    [
        ("no_arg", (8, 8, 4), 4),
        ("nblocks4", (8, 8, 4), 4),
        ("nblocks2", (8, 8, 4), 2),
        ("ops_4_4_4", (4, 4, 4), 4),
        ("ops_8_8_8", (8, 8, 8), 4),
    ],
)
def test_colour_gist_matches_lear(data, name, orientations, grid):
    with Image.open(data / "gist_reference/lear/scene.ppm") as scene:
        channels = gist.prefilter(np.asarray(scene, np.float32).transpose(2, 0, 1)[None])[0]
    printed = np.loadtxt(data / f"gist_reference/lear/scene.{name}.result")
    expected = printed.reshape(-1, grid, grid).transpose(0, 2, 1).ravel()  # LEAR lists cells by column
    plain = np.concatenate([plain_energies(channel, orientations, grid) for channel in channels])
    fast = gist.band_energies(channels, orientations, grid).ravel()
    print(f"plain {np.abs(plain - expected).max():.1e}, fast {error(fast, expected):.2%}")
    assert np.abs(plain - expected).max() < 6e-5  # it prints four decimals
    assert error(fast, expected) < 0.03


def lmgist_input(path):
    with Image.open(path) as image:
        grey = np.asarray(image, np.float64).mean(axis=2)
    return (grey - grey.min()) * 255 / np.ptp(grey)


def test_grey_gist_matches_the_norms_of_lmgist(data, monkeypatch):
    folder = data / "gist_reference/lmgist"
    norms = json.loads((folder / "norms.json").read_text())
    even = gist.prefilter(lmgist_input(folder / "demo1.jpg").astype(np.float32)[None, None])[0, 0]
    square = plain_energies(even, margin=32)
    # LMgist mirrors 32 pixels around the image: one more cell on each side of an 8 x 8 grid.
    cells = gist.band_energies(np.pad(even, 32, mode="symmetric")[None], grid=10).reshape(32, 10, 10)
    fast = cells[:, 1:-1, 1:-1].reshape(32, 4, 2, 4, 2).mean(axis=(2, 4)).ravel()

    # Its figures for a wide image follow from mirroring it to a square for the prefilter, and from
    # dividing both axes' cycles per image by the width.
    grey = lmgist_input(folder / "demo2.jpg")
    height, width = grey.shape
    even = plain_prefilter(grey, extra_rows=width - height)
    monkeypatch.setattr(np.fft, "fftfreq", lambda n, plain=np.fft.fftfreq: plain(n) * n / (width + 64))
    wide = plain_energies(even, margin=32)

    found = [np.linalg.norm(vector) for vector in (square, wide, square - wide)]
    print(f"plain {found}, fast {np.linalg.norm(fast)}")
    expected = [norms["demo1.jpg"]["norm"], norms["demo2.jpg"]["norm"], norms["norm_of_difference"]]
    assert found == pytest.approx(expected, abs=1e-4)
    assert error(fast, square) < 0.03
