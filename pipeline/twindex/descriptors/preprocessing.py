"""From a picture to a network's input. This needs none of the model's files, and no weights.

Pixels stay uint8 wherever the last step is a shift and a scale for each channel. That step, the
`Normalisation`, is left to whoever runs the network, so a quarter as many bytes travel to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from PIL import Image

from twindex.descriptors.checkpoints import CONFIG, PROCESSOR_FILES, settings_in
from twindex.numerics import Array

PIXELS = "pixel_values"

Inputs = dict[str, Array]
"""One picture as the model's arguments, by name. Usually only `PIXELS`: (3, height, width) uint8."""

Normalisation = tuple[tuple[float, ...], tuple[float, ...]] | None
"""The mean to subtract from each channel, and the deviation to divide it by. None if that has been done."""

IMAGENET: Normalisation = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

_MAX_ASPECT = 64  # a thinner picture would take gigabytes once its short side had been enlarged
_LEAST_SIDE = 448
_GEOMETRY_ONLY = {"do_rescale": False, "do_normalize": False, "include_top": False}


@dataclass(frozen=True)
class Squeeze:
    """Resizes to a square without cropping, so that all of each picture counts."""

    side: int
    normalisation: Normalisation

    def __call__(self, image: Image.Image) -> Inputs:
        square = image.resize((self.side, self.side), Image.Resampling.BICUBIC)
        return {PIXELS: np.asarray(square).transpose(2, 0, 1)}


@dataclass(frozen=True)
class OwnProcessor:
    """The image processor that the model was saved with, run by transformers."""

    origin: str
    files: tuple[tuple[str, str], ...]  # the name and the text of config.json and the processor's settings
    side: int = _LEAST_SIDE  # at which to decode
    normalisation: Normalisation = None

    @classmethod
    def fit(cls, origin: str, contents: Mapping[str, bytes]) -> Self:
        """Try the processor on a picture, to learn its size and whether its normalisation can be put off."""
        names = [name for name in (CONFIG, *PROCESSOR_FILES) if name in contents]
        for name in names:
            settings_in(contents[name], origin, name)
        whole = cls(origin, tuple((name, contents[name].decode()) for name in names))
        trial = trial_image(320, 256)
        finished = whole(trial)[PIXELS]
        # Decoding reduces more crudely than a processor does. At twice the model's size that hardly shows.
        side = max(_LEAST_SIDE, 2 * min(finished.shape[1:]) if finished.ndim == 3 else 0)
        raw = whole._process(trial, geometry_only=True)[PIXELS]
        return replace(whole, side=side, normalisation=_normalisation_between(raw, finished))

    def __call__(self, image: Image.Image) -> Inputs:
        longest = _MAX_ASPECT * min(image.size)
        if max(image.size) > longest:
            image = image.resize((min(image.width, longest), min(image.height, longest)))
        return self._process(image, geometry_only=self.normalisation is not None)

    def _process(self, image: Image.Image, geometry_only: bool) -> Inputs:
        from twindex.descriptors.loading import plain_errors

        with plain_errors(f"cannot prepare a picture for the model {self.origin}"):
            processor = _loaded_processor(self.origin, self.files)
            options = {
                name: off
                for name, off in _GEOMETRY_ONLY.items()
                if geometry_only and hasattr(processor, name)
            }
            batch = processor(images=[image], return_tensors="np", **options)
            return {name: batch[name][0] for name in {PIXELS, *batch} if isinstance(batch[name], np.ndarray)}


def trial_image(width: int, height: int) -> Image.Image:
    """A picture whose three channels differ, each with a wide range of levels."""
    ramp = Image.linear_gradient("L")
    return Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L"))).resize((width, height))


@lru_cache(maxsize=1)
def _loaded_processor(origin: str, files: tuple[tuple[str, str], ...]) -> Any:
    from twindex.descriptors.loading import load_config, load_processor

    contents = {name: text.encode() for name, text in files}
    return load_processor(load_config(origin, contents.pop(CONFIG)), contents)


def _normalisation_between(raw: Array, finished: Array) -> Normalisation:
    """The one that turns (3, height, width) uint8 `raw` into `finished`, or None if there is none."""
    if raw.dtype != np.uint8 or raw.shape != finished.shape or raw.ndim != 3:
        return None
    levels, values = (each.reshape(len(raw), -1).astype(np.float64) for each in (raw, finished))
    with np.errstate(all="ignore"):
        deviation = np.ptp(levels, axis=1) / np.ptp(values, axis=1)
        mean = levels.min(axis=1) - deviation * values.min(axis=1)
        fits = np.allclose((levels - mean[:, None]) / deviation[:, None], values, atol=1e-5)
    return (tuple(mean.tolist()), tuple(deviation.tolist())) if fits else None
