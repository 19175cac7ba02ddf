"""Descriptors that are pretrained networks: `dinov2`, and `hf:NAME_OR_FOLDER` for any other."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from twindex.descriptors.checkpoints import CONFIG, PREPROCESSOR, Checkpoint, pin, settings_in
from twindex.descriptors.reduction import FeatureSpace
from twindex.errors import InputError
from twindex.images import Picture
from twindex.numerics import Array, Floats
from twindex.numerics.scaling import unit_rows

if TYPE_CHECKING:
    from twindex.descriptors.backbone import Backbone

DINOV2 = "dinov2"
PREFIX = "hf:"
USUAL_SIDE = 224

_DINOV2_MODEL = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_DINOV2_SIDE = 112  # a quarter of the work of its usual 224, for one point of precision on COREL
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_DIMENSIONS = 128

_LOADING = threading.Lock()
_loaded: dict[Checkpoint, "Backbone"] = {}


@dataclass(frozen=True)
class Neural:
    """It holds only what names the weights. A process loads them when it first describes a picture."""

    name: str
    checkpoint: Checkpoint
    side: int
    mean: tuple[float, ...]  # of each channel, from 0 to 255
    deviation: tuple[float, ...]
    width: int

    @property
    def blocks(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def dimensions(self) -> int:
        return min(self.width, _DIMENSIONS)

    @property
    def space(self) -> FeatureSpace:
        return FeatureSpace(network=True)

    @classmethod
    def fit(cls, name: str) -> Self:
        """Pin the model as it is now, and try it on a picture."""
        require_extra(name)
        checkpoint = pin(*_DINOV2_MODEL) if name == DINOV2 else pin(name.removeprefix(PREFIX))
        side, mean, deviation = _inputs_of(checkpoint)
        draft = cls(name, checkpoint, _DINOV2_SIDE if name == DINOV2 else side, mean, deviation, 0)
        trial = [Picture(Image.radial_gradient("L").convert("RGB"), 256, 256)]
        first, second = draft.describe(trial), draft.describe(trial)
        if not np.allclose(first, second, atol=1e-3):
            raise InputError(
                f"the model {checkpoint.origin} gives the same picture different features each time, or "
                "features that are not finite; choose another model"
            )
        return replace(draft, width=first.shape[1])

    @classmethod
    def load(cls, name: str, arrays: Mapping[str, Array]) -> Self:
        """Restore the descriptor from its `arrays()`."""
        state = json.loads(arrays["state"].tobytes())
        checkpoint = Checkpoint(**state["checkpoint"] | {"files": tuple(state["checkpoint"]["files"])})
        mean, deviation = tuple(state["mean"]), tuple(state["deviation"])
        return cls(name, checkpoint, state["side"], mean, deviation, state["width"])

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, width) features of length 1."""
        if not pictures:
            return np.empty((0, self.width), np.float32)
        backbone = self._backbone()
        batches = (pictures[at : at + backbone.batch] for at in range(0, len(pictures), backbone.batch))
        embeddings = np.concatenate([backbone.embed(self._pixels(batch)) for batch in batches])
        return unit_rows(embeddings).astype(np.float32)

    def arrays(self) -> dict[str, Array]:
        """The fields, as the bytes of a JSON text."""
        return {"state": np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)}

    def _pixels(self, pictures: Sequence[Picture]) -> Floats:
        """(n, 3, side, side). Pictures are squeezed, not cropped, so that all of each one counts."""
        size = self.side, self.side
        squares = np.array([each.image.resize(size, Image.Resampling.BICUBIC) for each in pictures])
        pixels: Floats = ((squares - self.mean) / self.deviation).astype(np.float32)
        return pixels.transpose(0, 3, 1, 2)

    def _backbone(self) -> "Backbone":
        """The process keeps the last model that it used."""
        with _LOADING:
            if self.checkpoint not in _loaded:
                require_extra(self.name)
                from twindex.descriptors.backbone import Backbone

                _loaded.clear()
                _loaded[self.checkpoint] = Backbone(self.checkpoint)
            return _loaded[self.checkpoint]


def is_neural(name: str) -> bool:
    return name == DINOV2 or (name.startswith(PREFIX) and name != PREFIX)


def anchored(name: str) -> str:
    """The name with its folder, if it has one, made absolute. A folder wins over a model of the same name."""
    if not is_neural(name) or name == DINOV2:
        return name
    given = name.removeprefix(PREFIX)
    folder = Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)
    return f"{PREFIX}{folder.resolve()}" if given.startswith((".", "~", "/")) or folder.is_dir() else name


def require_extra(name: str) -> None:
    """Quick: it imports nothing."""
    if missing := [package for package in ("torch", "transformers") if not find_spec(package)]:
        raise InputError(
            f"the descriptor {name} needs {' and '.join(missing)}; in your clone of twindex, "
            'run: pip install ".[neural]"'
        )


def _inputs_of(checkpoint: Checkpoint) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """The side that the model was trained at, and the mean and deviation of its channels."""
    contents, origin = checkpoint.read(), checkpoint.origin
    config = settings_in(contents[CONFIG], origin, CONFIG)
    given = _IMAGENET | settings_in(contents.get(PREPROCESSOR, b"{}"), origin, PREPROCESSOR)
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    try:
        size = (
            (settings.get("do_center_crop", True) and settings.get("crop_size"))
            or settings.get("size")
            or config.get("vision_config", config).get("image_size", USUAL_SIDE)
        )
        if isinstance(size, dict):
            size = size.get("height") or size["shortest_edge"]
        unit = 1 / settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
        pair = (
            (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0, 1)
        )
        mean, deviation = (tuple(np.broadcast_to(np.multiply(unit, values), 3).tolist()) for values in pair)
        return int(size), mean, deviation
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"cannot tell from its {PREPROCESSOR} how the model {origin} wants its pictures; choose another"
        ) from None
