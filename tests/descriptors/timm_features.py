"""mobilenet's reference: python timm_features.py WEIGHTS PIXELS.npy FEATURES.npy

timm imports torchvision for data sets and transforms. Its networks call none of it, and PyPI's torchvision
does not load beside a CPU build of PyTorch, so empty modules take its place. That is why this runs in a
process of its own, and why .ci/run keeps timm in a folder where transformers does not find it.
"""

import sys
from pathlib import Path
from unittest.mock import NonCallableMagicMock

import numpy as np

TIMM_FOLDER = Path(sys.prefix, "timm")
_TORCHVISION = (
    "",
    ".datasets",
    ".models.feature_extraction",
    ".ops.misc",
    ".transforms",
    ".transforms.functional",
)


def network(weights):
    """timm's own model without its classifier, and a function from (n, side, side, 3) bytes to its input."""
    import torch

    sys.path.append(str(TIMM_FOLDER))
    sys.modules.update({f"torchvision{name}": NonCallableMagicMock() for name in _TORCHVISION})
    import timm

    model = timm.create_model(
        "mobilenetv4_conv_small.e2400_r224_in1k",
        pretrained=True,
        pretrained_cfg_overlay={"file": str(weights)},
        num_classes=0,
    )
    mean, deviation = (torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    model.eval().requires_grad_(False)
    return model, lambda pixels: (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - mean) / deviation


if __name__ == "__main__":
    model, inputs = network(sys.argv[1])
    np.save(sys.argv[3], model(inputs(np.load(sys.argv[2]))).numpy())
