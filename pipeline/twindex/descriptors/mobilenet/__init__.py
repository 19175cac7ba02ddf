"""The default descriptor: MobileNetV4-Conv-Small (Qin et al., 2024) with timm's weights, in ONNX Runtime.

`weights` fetches the publisher's file and `graph` turns it into an ONNX model, once, when an index is made.
The index stores that model, so workers and searches need only this module.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
from PIL import Image

from twindex.descriptors.reduction import FeatureSpace
from twindex.images import Picture
from twindex.numerics import Array, Floats

INPUT_SIDE = 160
WIDTH = 1280
FEATURE_LENGTH = 510
"""The length of a row of features. A component is hardly ever over half of that, so it fits in a byte."""


@dataclass(frozen=True)
class MobileNet:
    """It holds the ONNX model as bytes. A process loads them when it first describes a picture."""

    model: bytes = field(repr=False)

    name = "mobilenet"
    # Below INPUT_SIDE on purpose. The network needs its 160 pixels to see things at their usual scale, more
    # than for detail, and a picture that is decoded at half the size takes half the time.
    side = 128
    blocks = (WIDTH,)
    dimensions = 128
    space = FeatureSpace(network=True, normalised=True)

    @classmethod
    def from_weights(cls, weights: bytes) -> Self:
        """Build the model from the content of the publisher's safetensors file."""
        from twindex.descriptors.mobilenet.graph import build_model

        return cls(build_model(weights, INPUT_SIDE))

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore the descriptor from its `arrays()`."""
        return cls(arrays["onnx"].tobytes())

    def arrays(self) -> dict[str, Array]:
        """The bytes of an ONNX file."""
        return {"onnx": np.frombuffer(self.model, np.uint8)}

    def describe(self, pictures: Sequence[Picture]) -> Floats:
        """(n, 1280) features: whole numbers from 0 to 255, in rows about `FEATURE_LENGTH` long."""
        features = np.empty((len(pictures), WIDTH), np.float32)
        session = _session(self.model)  # once: the lookup may compare all of the model's bytes
        for row, picture in zip(features, pictures, strict=True):
            embedding = _embed(session, picture.image).astype(np.float64)
            # Should a component not fit after all, the row is shortened, which keeps its direction.
            unit = max(np.sqrt(np.square(embedding).sum()) / FEATURE_LENGTH, embedding.max() / 255)
            row[:] = np.rint(embedding / (unit or 1))
        return features

    def embed(self, image: Image.Image) -> Floats:
        """(1280,) the layer before the classifier, for an RGB image, which is squeezed to a square.

        Pictures go through one at a time. On one thread that is as fast as a batch, and no picture's
        result can depend on another's.
        """
        return _embed(_session(self.model), image)


def _embed(session: Any, image: Image.Image) -> Floats:
    square = image.resize((INPUT_SIDE, INPUT_SIDE), Image.Resampling.BICUBIC)
    (outputs,) = session.run(None, {"pixels": np.asarray(square)[None]})
    embedding: Floats = outputs[0]
    return embedding


@lru_cache(maxsize=1)
def _session(model: bytes) -> Any:
    """The process keeps the last model that it used. Threads may share it."""
    # Unless this is set when it is imported, ONNX Runtime reports its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
