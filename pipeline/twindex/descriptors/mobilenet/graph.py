"""timm's `mobilenetv4_conv_small` as an ONNX model, built from its safetensors file without PyTorch.

The network is convolutions, each with a batch normalisation, which is folded into its weights here. So is
the normalisation of the input, so the model takes pixels as bytes. The arithmetic is float32: with 8-bit
integers the network ran 2.4 times as fast, but its features had a cosine of only 0.97 with these.
"""

from typing import Any

import numpy as np
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

from twindex.numerics import Array

_MEAN = 255 * np.array([0.485, 0.456, 0.406])  # of ImageNet's red, green and blue
_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])
_EPSILON = 1e-5  # of the batch normalisations
_PLAIN_STRIDES = {"blocks.0.0": 2, "blocks.0.1": 1, "blocks.1.0": 2, "blocks.1.1": 1}
_BOTTLENECK_STAGES = "blocks.2", "blocks.3"
_BOTTLENECKS_IN_STAGE = 6
# The layers that an inverted bottleneck may have, and whether a ReLU follows each.
_BOTTLENECK_LAYERS = {"dw_start": False, "pw_exp": True, "dw_mid": True, "pw_proj": False}
# Fixed, so that the model is the same bytes with any release of the onnx package.
_IR_VERSION, _OPSET = 8, 17


def build_model(weights: bytes, side: int) -> bytes:
    """An ONNX file that maps `pixels`, (1, side, side, 3) uint8 RGB, to `features`, (1, 1280) float32."""
    graph = _GraphBuilder(safetensors.numpy.load(weights))
    x = graph.stem("pixels")
    for block, stride in _PLAIN_STRIDES.items():
        x = graph.layer(x, f"{block}.conv", f"{block}.bn1", stride)
    for stage in _BOTTLENECK_STAGES:
        x = graph.bottleneck(x, f"{stage}.0", stride=2)
        for number in range(1, _BOTTLENECKS_IN_STAGE):
            x = graph.node("Add", graph.bottleneck(x, f"{stage}.{number}", stride=1), x)
    x = graph.layer(x, "blocks.4.0.conv", "blocks.4.0.bn1")
    x = graph.layer(graph.node("GlobalAveragePool", x), "conv_head", "norm_head")
    width = len(graph.tensors["conv_head.weight"])
    whole = helper.make_graph(
        [*graph.nodes, helper.make_node("Flatten", [x], ["features"])],
        "mobilenetv4_conv_small",
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, side, side, 3])],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [1, width])],
        graph.constants,
    )
    model = helper.make_model(
        whole,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        doc_string="timm's MobileNetV4 weights (Ross Wightman, Apache-2.0), converted to ONNX by twindex",
    )
    return bytes(model.SerializeToString())


class _GraphBuilder:
    """Collects nodes and constants. Its methods take and return the names of ONNX values."""

    def __init__(self, tensors: dict[str, Array]) -> None:
        self.tensors = tensors
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def stem(self, pixels: str) -> str:
        """The first layer, with the normalisation of its input.

        Dividing by the deviation is folded into the weights. The mean is subtracted first, as the zeros
        that pad the picture stand for the mean colour.
        """
        planes = self.node("Cast", self.node("Transpose", pixels, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
        centred = self.node("Sub", planes, self._constant(_MEAN[:, None, None], np.float32))
        kernels, biases = self._folded("conv_stem", "bn1")
        return self.node("Relu", self._convolution(centred, kernels / _DEVIATION[:, None, None], biases, 2))

    def layer(self, x: str, convolution: str, norm: str, stride: int = 1, relu: bool = True) -> str:
        """A convolution and its batch normalisation, by their names in timm."""
        x = self._convolution(x, *self._folded(convolution, norm), stride)
        return self.node("Relu", x) if relu else x

    def bottleneck(self, x: str, block: str, stride: int) -> str:
        """A universal inverted bottleneck, without its skip connection."""
        for name, relu in _BOTTLENECK_LAYERS.items():
            if f"{block}.{name}.conv.weight" in self.tensors:
                own_stride = stride if name == "dw_mid" else 1
                x = self.layer(x, f"{block}.{name}.conv", f"{block}.{name}.bn", own_stride, relu)
        return x

    def _folded(self, convolution: str, norm: str) -> tuple[Array, Array]:
        """The (outputs, inputs, k, k) kernels and (outputs,) biases that do the work of both."""
        scale, shift, mean, variance = (
            self.tensors[f"{norm}.{name}"].astype(np.float64)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        factors = scale / np.sqrt(variance + _EPSILON)
        return self.tensors[f"{convolution}.weight"] * factors[:, None, None, None], shift - mean * factors

    def _convolution(self, x: str, kernels: Array, biases: Array, stride: int) -> str:
        outputs, inputs, size, _ = kernels.shape
        if size == 1:
            # These are nearly all the weights, and need no more than float16. They are widened on loading.
            weights = self.node("Cast", self._constant(kernels, np.float16), to=TensorProto.FLOAT)
        else:
            # Dead channels have weights so small that they, or their products, would be denormal, and slow.
            weights = self._constant(np.where(np.abs(kernels) < 1e-12, 0, kernels), np.float32)
        return self.node(
            "Conv",
            x,
            weights,
            self._constant(biases, np.float32),
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=outputs if inputs == 1 else 1,
        )

    def _constant(self, values: Array, dtype: type[np.floating[Any]]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype(dtype), name))
        return name
