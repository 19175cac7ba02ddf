"""The network itself. test_contract.py has what it shares with other descriptors."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from tests.descriptors import timm_features
from twindex.descriptors.mobilenet import FEATURE_LENGTH, INPUT_SIDE, MobileNet
from twindex.images import Picture
from twindex.numerics.scaling import unit_rows


@pytest.fixture(scope="module")
def network(weights):
    return MobileNet.from_weights(weights.read_bytes())


def test_features_are_timms(network, weights, pictures, tmp_path):
    if not (find_spec("torch") and (timm_features.TIMM_FOLDER.exists() or find_spec("timm"))):
        pytest.skip("needs PyTorch and timm; .ci/run installs them")
    noise = np.random.default_rng(0).integers(256, size=(90, 400, 3), dtype=np.uint8)
    images = [Image.open(path).convert("RGB") for path in sorted(pictures.glob("*/00.jpg"))]
    images += [Image.fromarray(noise), Image.new("RGB", (9, 9), "white"), Image.new("RGB", (9, 9), "black")]
    squares = [image.resize((INPUT_SIDE, INPUT_SIDE), Image.Resampling.BICUBIC) for image in images]
    np.save(tmp_path / "pixels.npy", np.array(squares))
    command = [sys.executable, timm_features.__file__, weights, "pixels.npy", "features.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = np.load(tmp_path / "features.npy")

    errors = np.array([network.embed(image) for image in images]) - expected
    assert (np.linalg.norm(errors, axis=1) < 0.01 * np.linalg.norm(expected, axis=1)).all()
    features = network.describe([Picture(image, *image.size) for image in images])
    assert (unit_rows(features) * unit_rows(expected)).sum(axis=1).min() > 0.9998
    assert np.array_equal(features, features.astype(np.uint8))
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), FEATURE_LENGTH, rtol=0.01)


def test_the_same_weights_give_the_same_model(network, weights):
    assert MobileNet.from_weights(weights.read_bytes()) == network
    assert len(network.model) < 5_500_000


def test_a_stored_model_runs_with_onnx_runtime_alone_and_without_its_telemetry(network, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network.model)
    script = """
import os, sys
from PIL import Image
from twindex.descriptors.mobilenet import MobileNet

def check(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(check)
MobileNet(open("model.onnx", "rb").read()).embed(Image.new("RGB", (5, 5)))
print(sorted({"torch", "onnx", "safetensors", "huggingface_hub"} & set(sys.modules)))
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("1\n[]\n", "")
