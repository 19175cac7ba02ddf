"""Descriptors that run in PyTorch: `dinov2`, `siglip`, and `hf:NAME_OR_FOLDER` for any other model."""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from twindex.descriptors.checkpoints import CONFIG, PROCESSOR_FILES, Checkpoint, pin, settings_in
from twindex.descriptors.preprocessing import IMAGENET, PIXELS, Inputs, OwnProcessor, Squeeze, trial_image
from twindex.descriptors.reduction import FeatureSpace
from twindex.errors import InputError
from twindex.images import Picture
from twindex.numerics import Array, Floats
from twindex.numerics.scaling import unit_rows

if TYPE_CHECKING:
    from twindex.descriptors.backbone import Backbone

DINOV2 = "dinov2"
SIGLIP = "siglip"
PREFIX = "hf:"
USUAL_SIDE = 224

# The model on the Hub, its commit, and the files that are needed beside its settings and weights.
_NAMED_MODELS = {
    DINOV2: ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", ()),
    SIGLIP: (
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        ("preprocessor_config.json", "tokenizer_config.json", "special_tokens_map.json", "spiece.model"),
    ),
}
_DINOV2_SIDE = 112  # a quarter of the work of its usual 224, for one point of precision on COREL
_DIMENSIONS = 128
# On a CPU, batches pay only for small inputs: they save `dinov2` a quarter of its time, and nothing at 224.
_CPU_BATCH, _SMALL_INPUT = 8, 3 * 128 * 128

_LOADING = threading.Lock()
_loaded: dict[tuple[Checkpoint, bool, bool], "Backbone"] = {}


@dataclass(frozen=True)
class Neural:
    """It holds only what names the weights. A process loads them when it first embeds something.

    `describe` is `prepare` and then `embed`, on a CPU. Only `embed_on_gpu` ever touches a GPU.
    """

    name: str
    checkpoint: Checkpoint
    preprocess: Squeeze | OwnProcessor
    width: int = 0
    reads_text: bool = False
    first_token: bool = False  # built by release 0.1, whose choice of the model's output it keeps
    singly: bool = field(default=False, compare=False)  # see `for_queries`

    @property
    def side(self) -> int:
        return self.preprocess.side

    @property
    def blocks(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def dimensions(self) -> int:
        return min(self.width, _DIMENSIONS)

    @property
    def space(self) -> FeatureSpace:
        return FeatureSpace(network=True, text=self.reads_text)

    @classmethod
    def fit(cls, name: str) -> Self:
        """Pin the model as it is now, and try it on pictures and a phrase."""
        require_extra(name)
        checkpoint = pin(*_NAMED_MODELS[name]) if name in _NAMED_MODELS else pin(name.removeprefix(PREFIX))
        draft = cls(name, checkpoint, Squeeze(_DINOV2_SIDE, IMAGENET), singly=True)
        reads_text = draft._backbone().reads_text
        if name != DINOV2:
            draft = replace(draft, preprocess=_preprocessing_of(checkpoint))
        wide, tall = (Picture(trial_image(*size), *size) for size in ((320, 256), (200, 300)))
        first, second, _ = features = draft.describe([wide, wide, tall])
        if not (np.isfinite(features).all() and np.allclose(first, second, atol=1e-3)):
            raise InputError(
                f"the model {checkpoint.origin} gives the same picture different features each time, or "
                "features that are not finite; choose another model"
            )
        reads_text = reads_text and draft.describe_text(["a photo"]).shape[1] == len(first)
        return replace(draft, width=len(first), reads_text=reads_text, singly=False)

    @classmethod
    def load(cls, name: str, arrays: Mapping[str, Array]) -> Self:
        """Restore the descriptor from its `arrays()`."""
        state = _frozen(json.loads(arrays["state"].tobytes()))
        checkpoint = Checkpoint(**state["checkpoint"])
        if "preprocess" not in state:  # format 1
            squeeze = Squeeze(state["side"], (state["mean"], state["deviation"]))
            return cls(name, checkpoint, squeeze, state["width"], first_token=name != DINOV2)
        kind = OwnProcessor if "files" in state["preprocess"] else Squeeze
        preprocess = kind(**state["preprocess"])
        return cls(name, checkpoint, preprocess, state["width"], state["reads_text"], state["first_token"])

    def arrays(self) -> dict[str, Array]:
        """The fields, as the bytes of a JSON text."""
        state = {name: value for name, value in asdict(self).items() if name != "singly"}
        return {"state": np.frombuffer(json.dumps(state).encode(), np.uint8)}

    def for_queries(self) -> Self:
        """The same descriptor, but a CPU runs each picture alone, and so never pays for padding.

        Features still do not depend on the batch. They may differ from the stored ones in the last digit.
        """
        return replace(self, singly=True)

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, width) features of length 1."""
        return self.embed(self.prepare(pictures))

    def prepare(self, pictures: Sequence[Picture]) -> list[Inputs]:
        """Each picture as the network takes it: 150 KB at 224 pixels. No file of the model is read."""
        require_extra(self.name)
        return [self.preprocess(each.image) for each in pictures]

    def embed(self, prepared: Sequence[Inputs]) -> Floats:
        """Prepared pictures to (n, width) features of length 1. Those of several calls may be joined."""
        if not prepared:
            return np.empty((0, self.width), np.float32)
        backbone, parts = self._backbone(), []
        for batch, size in self._batches(prepared):
            padded = [*batch, *[batch[0]] * (size - len(batch))]
            parts.append(backbone.embed(_stacked(padded), self.preprocess.normalisation)[: len(batch)])
        return unit_rows(np.concatenate(parts)).astype(np.float32)

    def stack(self, prepared: Sequence[Inputs]) -> list[Inputs]:
        """Prepared pictures as batches, each of one shape. Doing this apart saves a GPU worker the time."""
        return [_stacked(alike) for alike in _runs_of_one_shape(prepared)]

    def embed_on_gpu(self, stacks: Sequence[Inputs]) -> Floats:
        """As `embed`, for what `stack` gave, in half precision. The last digits depend on the batch."""
        backbone = self._backbone(gpu=True)
        parts = [backbone.embed_in_half(each, self.preprocess.normalisation) for each in stacks]
        return unit_rows(np.concatenate(parts)).astype(np.float32)

    def describe_text(self, phrases: Sequence[str]) -> Floats:
        """(n, width) features of length 1, in the pictures' space, for n >= 1 phrases. Needs `reads_text`."""
        backbone = self._backbone()
        return unit_rows(np.concatenate([backbone.embed_phrase(each) for each in phrases])).astype(np.float32)

    def _batches(self, prepared: Sequence[Inputs]) -> Iterator[tuple[list[Inputs], int]]:
        """Runs of pictures of one shape, each with the size to pad it to.

        The order of a product's sums depends on its shape. So the size depends on the picture alone.
        """
        for alike in _runs_of_one_shape(prepared):
            small = alike[0][PIXELS].size <= _SMALL_INPUT and not self.singly
            size = _CPU_BATCH if small else 1
            for start in range(0, len(alike), size):
                yield alike[start : start + size], size

    def _backbone(self, gpu: bool = False) -> "Backbone":
        """The process keeps the last model that it used."""
        key = self.checkpoint, self.first_token, gpu
        with _LOADING:
            if key not in _loaded:
                require_extra(self.name)
                from twindex.descriptors.backbone import Backbone

                _loaded.clear()
                _loaded[key] = Backbone(*key)
            return _loaded[key]


def is_neural(name: str) -> bool:
    return name in _NAMED_MODELS or (name.startswith(PREFIX) and name != PREFIX)


def anchored(name: str) -> str:
    """The name with its folder, if it has one, made absolute. A folder wins over a model of the same name."""
    if not is_neural(name) or name in _NAMED_MODELS:
        return name
    given = name.removeprefix(PREFIX)
    folder = Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)
    return f"{PREFIX}{folder.resolve()}" if given.startswith((".", "~", "/")) or folder.is_dir() else name


def require_extra(name: str) -> None:
    """Quick: it imports nothing."""
    needed = ["torch", "transformers", *(["sentencepiece"] if name == SIGLIP else [])]
    if missing := [package for package in needed if not find_spec(package)]:
        raise InputError(
            f"the descriptor {name} needs {' and '.join(missing)}; in your clone of twindex, "
            'run: pip install ".[neural]"'
        )


def _runs_of_one_shape(prepared: Sequence[Inputs]) -> Iterator[list[Inputs]]:
    for _, run in groupby(prepared, lambda each: {name: values.shape for name, values in each.items()}):
        yield list(run)


def _stacked(alike: Sequence[Inputs]) -> Inputs:
    return {name: np.ascontiguousarray([each[name] for each in alike]) for name in alike[0]}


def _preprocessing_of(checkpoint: Checkpoint) -> Squeeze | OwnProcessor:
    """A model that was saved without its processor gets the commonest input, at the size that it names."""
    contents = checkpoint.read_settings()
    if any(name in contents for name in PROCESSOR_FILES):
        return OwnProcessor.fit(checkpoint.origin, contents)
    config = settings_in(contents[CONFIG], checkpoint.origin, CONFIG)
    size = config.get("vision_config", config).get("image_size") or USUAL_SIDE
    return Squeeze(int(np.min(size)), IMAGENET)


def _frozen(value: Any) -> Any:
    """JSON's lists as tuples, at any depth."""
    if isinstance(value, dict):
        return {name: _frozen(each) for name, each in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
