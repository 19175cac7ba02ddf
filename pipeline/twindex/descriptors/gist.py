"""GIST (Oliva and Torralba, 2001): Gabor energy by scale and orientation, averaged over a grid.

Each filter passes only a small window of the spectrum, so its response is computed from that window alone,
on a grid just fine enough for it. At these sizes a Fourier transform is fastest as two matrix products.
Every product takes one image, so an image's result cannot depend on the rest of its batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from twindex.descriptors.pixels import SIDE, batches, grey_levels, squares
from twindex.images import Picture
from twindex.numerics import Array, Floats

ORIENTATIONS = (8, 8, 8, 8)  # per scale, finest first
GRID = 4
WIDTH = sum(ORIENTATIONS) * GRID**2

_FINEST = 0.3  # cycles per pixel
_SCALE_STEP = 1.85
_CUTOFF = 4  # of the prefilter, in cycles per image
_BLUR_CYCLES = 15  # past which the prefilter's Gaussian is under 2e-5
_MARGIN = 5  # pixels mirrored around the image for the prefilter
_LIFT = 8  # levels added before the logarithm, which would turn noise in black areas into strong texture
_WINDOW = 1.3  # the least width of a filter's window, in multiples of its centre frequency


def grey_gist(pictures: Sequence[Picture]) -> Floats:
    """The (n, 512) GIST of pictures at 64 x 64 pixels, ordered by scale, orientation, row and column."""
    parts = [gist(grey_levels(squares(batch, SIDE))) for batch in batches(pictures)]
    return np.concatenate(parts) if parts else np.empty((0, WIDTH), np.float32)


def gist(grey: Floats) -> Floats:
    """(n, side, side) levels from 0 to 255, to (n, 512)."""
    return band_energies(prefilter(grey[:, None] + _LIFT)[:, 0])


def prefilter(images: Floats) -> Floats:
    """Whiten (n, channels, side, side) levels and even out their local contrast, jointly over channels."""
    side = images.shape[-1]
    up, down = _blur_factors(side + 2 * _MARGIN)
    inner = slice(_MARGIN, _MARGIN + side)
    detail = np.pad(np.log(images + 1), [(0, 0)] * 2 + [(_MARGIN, _MARGIN)] * 2, mode="symmetric")
    detail -= up @ (down @ detail @ up) @ down
    shared = detail if images.shape[1] == 1 else detail.mean(axis=1, keepdims=True)
    contrast = up[inner] @ (down @ np.square(shared) @ up) @ down[:, inner]
    np.sqrt(np.abs(contrast, out=contrast), out=contrast)
    contrast += 0.2
    even: Array = detail[..., inner, inner] / contrast
    return even


def band_energies(images: Floats, orientations: tuple[int, ...] = ORIENTATIONS, grid: int = GRID) -> Floats:
    """Each filter's mean magnitude in each cell: (n, side, side) to (n, filters * grid * grid)."""
    count, side, _ = images.shape
    forward, bands = _filter_bank(side, orientations, grid)
    rows = (images @ forward[:, : side // 2 + 1].view(np.float32)).view(np.complex64)
    spectra = (forward @ rows).reshape(count, -1)
    spectra = np.concatenate([spectra, spectra.conj()], axis=1)  # a real image's other half
    energies = []
    for band in bands:
        samples, size = band.down.shape
        windows = spectra.take(band.places, axis=1, mode="wrap")
        windows *= band.gains
        halfway = (band.down @ windows).reshape(count, -1, size)
        responses = (halfway.view(np.float32) @ band.across).view(np.complex64)
        strips = band.pool @ np.abs(responses).reshape(count, samples, -1)
        cells = strips.reshape(count, -1, samples) @ band.pool.T
        energies.append(cells.reshape(count, grid, -1, grid).transpose(0, 2, 1, 3).reshape(count, -1))
    return np.concatenate(energies, axis=1)


def gabor_gains(shape: tuple[int, int], scale: int, orientations: int) -> Array:
    """One scale's (orientations, height, width) transfer functions, with frequencies in FFT order."""
    fy, fx = np.meshgrid(np.fft.fftfreq(shape[0]), np.fft.fftfreq(shape[1]), indexing="ij")
    radial = np.hypot(fx, fy) / (_FINEST / _SCALE_STEP**scale) - 1
    turns = np.pi * np.arange(orientations)[:, None, None] / orientations
    angular = (np.arctan2(fy, fx) + turns + np.pi) % (2 * np.pi) - np.pi
    gains: Array = np.exp(-3.5 * radial**2 - np.pi * orientations**2 / 32 * angular**2)
    return gains


@dataclass(frozen=True)
class _Band:
    """The filters of one scale, each cut to a window of size x size frequencies."""

    places: Array  # (size, filters * size) positions in the flattened half spectrum and its conjugate
    gains: Array  # (size, filters * size)
    down: Array  # (samples, size) inverse transform, evaluated at the centres of equal cells
    across: Floats  # (2 * size, 2 * samples) its transpose, for real and imaginary parts side by side
    pool: Floats  # (grid, samples) means over the samples of each grid cell


@cache
def _filter_bank(side: int, orientations: tuple[int, ...], grid: int) -> tuple[Array, list[_Band]]:
    steps = np.arange(side)
    forward = np.exp(-2j * np.pi * np.outer(steps, steps) / side).astype(np.complex64)
    return forward, [_band(side, scale, count, grid) for scale, count in enumerate(orientations)]


def _band(side: int, scale: int, orientations: int, grid: int) -> _Band:
    # Fewer orientations make wider filters.
    wanted = _WINDOW * side * _FINEST / _SCALE_STEP**scale * max(1, 8 / orientations)
    size = min(side, 4 * int(np.ceil(wanted / 4)))
    samples = grid * max(3, int(np.ceil(size / grid)))
    steps, half = np.arange(size), side // 2 + 1
    places, gains = [], []
    for gain in gabor_gains((side, side), scale, orientations):
        y, x = np.ix_(*(_strongest_run(np.square(gain).sum(axis=axis), size) for axis in (1, 0)))
        places.append(np.where(x < half, y * half + x, (side + -y % side) * half + side - x))
        gains.append(np.where(gain[y, x] > 1e-9, gain[y, x], 0))  # tinier ones give slow subnormal products
    centres = (np.arange(samples) + 0.5) * side / samples - 0.5
    # Moving a window to frequency 0 changes the response's phase, not its magnitude.
    inverse = np.exp(2j * np.pi * np.outer(centres, steps) / side) / side
    # BLAS is much faster on small real matrices than on complex ones.
    across = np.kron(inverse.real.T, np.eye(2)) + np.kron(inverse.imag.T, [[0, 1], [-1, 0]])
    pool = np.repeat(np.eye(grid), samples // grid, axis=1) * grid / samples
    return _Band(
        np.hstack(places),
        np.hstack(gains).astype(np.complex64),
        inverse.astype(np.complex64),
        across.astype(np.float32, order="C"),
        pool.astype(np.float32),
    )


def _strongest_run(energy: Array, size: int) -> Array:
    """The `size` neighbouring frequencies, as positions in FFT order, that hold the most energy."""
    ascending = np.fft.fftshift(np.arange(len(energy)))
    # Rounded, so that a tie between symmetric windows is settled the same way on every machine.
    start = int(np.convolve(energy[ascending], np.ones(size), "valid").round(6).argmax())
    return ascending[start : start + size]


@cache
def _blur_factors(side: int) -> tuple[Floats, Floats]:
    """(side, waves) cosines and sines and their transpose, whose product is the blur along one axis."""
    cycles = np.arange(min(_BLUR_CYCLES, (side - 1) // 2) + 1)
    weights = np.sqrt(0.5 ** (cycles / _CUTOFF) ** 2 * np.where(cycles, 2, 1) / side)
    waves = weights * np.exp(2j * np.pi * np.outer(np.arange(side), cycles) / side)
    factor = np.hstack([waves.real, waves.imag]).astype(np.float32)
    return factor, factor.T.copy()
