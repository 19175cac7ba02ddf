"""The neural descriptors: tiny models made here for the rules, and the real one for its results."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import twindex
from tests.models import TINY, VISION, needs_extra, save
from tests.support import noise_picture, twindex_json
from twindex import descriptors
from twindex.descriptors import checkpoints, neural
from twindex.errors import InputError
from twindex.images import decode
from twindex.settings.job import load_job


def read(paths, side):
    return [decode(io.BytesIO(path.read_bytes()), side) for path in paths]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def fit(folder):
    return descriptors.fit(f"hf:{folder}", [], 0)


@pytest.fixture
def scenes(pictures):
    return sorted(pictures.rglob("0[01].jpg"))


@pytest.fixture
def model(tmp_path):
    save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["dinov2", "siglip", "hf:some/model"])
def test_without_the_extra_the_error_gives_the_command(name, pictures, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[neural\]"'):
        twindex.build(pictures, tmp_path / "x.twx", descriptor=name)
    assert not (tmp_path / "x.twx").exists()


def test_a_relative_folder_is_made_absolute(tmp_path, monkeypatch):
    (tmp_path / "jobs" / "model").mkdir(parents=True)
    job = tmp_path / "jobs" / "job.toml"
    for name, meant in {"hf:model": f"hf:{job.parent}/model", "hf:some/model": "hf:some/model"}.items():
        job.write_text(f"source = 'a'\nindex = 'b'\n[method]\ndescriptor = '{name}'")
        assert load_job(job).method.descriptor == meant
    monkeypatch.chdir(tmp_path)
    assert descriptors.anchored("hf:jobs/model") == f"hf:{tmp_path}/jobs/model"
    assert descriptors.anchored("hf:./absent") == f"hf:{tmp_path}/absent"
    assert descriptors.anchored("hf:some/model") == "hf:some/model"


def test_only_safetensors_are_taken_for_weights(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    with pytest.raises(InputError, match="must be in the safetensors format"):
        checkpoints.pin(str(tmp_path))
    for shard in ("pytorch_model.bin", "../other.safetensors"):
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
        with pytest.raises(InputError, match="must name safetensors files beside it"):
            checkpoints.pin(str(tmp_path))


@needs_extra
def test_features_are_the_models_own_whatever_the_batch(tmp_path, scenes):
    import torch

    original = save(tmp_path, shard="8KB")
    (tmp_path / "preprocessor_config.json").write_text(
        '{"size": 32, "image_mean": 0.5, "image_std": 0.25, "resample": 3}'
    )
    descriptor = fit(tmp_path)
    assert sum(name.endswith(".safetensors") for name in descriptor.checkpoint.files) > 1
    pictures = read(scenes[:11], descriptor.side)
    features = descriptor.describe(pictures)
    pixels = np.array([each.image.resize((32, 32)) for each in pictures], np.float32) / 255
    with torch.no_grad():
        states = original.vit(torch.tensor((pixels - 0.5) / 0.25).permute(0, 3, 1, 2)).last_hidden_state
    assert np.allclose(features, torch.nn.functional.normalize(states[:, 0]), atol=1e-5)
    assert np.array_equal(features[9:10], descriptor.describe(pictures[9:10]))
    assert descriptor.describe([]).shape == (0, 16)

    neural._loaded.clear()
    restored = descriptors.load(descriptor.name, descriptor.arrays())
    assert restored == descriptor
    assert np.array_equal(features[::-1], restored.describe(pictures[::-1]))


@needs_extra
@pytest.mark.parametrize(
    ("architecture", "settings", "width"),
    [
        ("ResNetModel", {"embedding_size": 8, "hidden_sizes": [8, 24], "depths": [1, 1]}, 24),
        ("CLIPModel", {"vision_config": VISION, "text_config": TINY, "projection_dim": 12}, 12),
    ],
)
def test_models_saved_without_a_processor(tmp_path, scenes, architecture, settings, width):
    save(tmp_path, architecture, **settings)
    descriptor = fit(tmp_path)
    features = descriptor.describe(read(scenes[:3], descriptor.side))
    assert features.shape == (3, width) == (3, *descriptor.blocks)
    assert len(np.unique(features, axis=0)) == 3


@needs_extra
def test_models_that_cannot_serve(tmp_path, model):
    save(tmp_path / "text", "BertModel", **TINY, vocab_size=10)
    save(tmp_path / "random", "ViTMAEModel")
    edit(shutil.copytree(model, tmp_path / "deeper") / "config.json", num_hidden_layers=2)
    (shutil.copytree(model, tmp_path / "cut") / "model.safetensors").write_bytes(b"cut short")
    (shutil.copytree(model, tmp_path / "garbled") / "config.json").write_text("{")
    reasons = {
        "text": "does not take images",
        "random": "different features each time",
        "deeper": "do not fit its config.json",
        "cut": "cannot load the model",
        "garbled": "not a JSON object",
        "absent": "there is no model folder",
    }
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            fit(tmp_path / name)


@needs_extra
def test_a_models_own_code_is_never_run(model, tmp_path):
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(model / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    loaded = fit(model)._backbone()._model
    assert type(loaded).__module__.startswith("transformers.models.")
    assert not loaded.use_kernels
    edit(model / "config.json", model_type="own")
    with pytest.raises(InputError, match="never runs a model's own code"):
        fit(model)
    assert not (tmp_path / "ran").exists()


@needs_extra
def test_an_index_keeps_to_its_weights(build, model, tmp_path, monkeypatch):
    paths = [noise_picture(tmp_path / "images" / f"{seed}.png", seed) for seed in range(6)]
    monkeypatch.chdir(tmp_path)
    neural._loaded.clear()
    build("images", "x.twx", descriptor="hf:model")
    noise_picture(tmp_path / "images" / "new.png", 6)
    monkeypatch.chdir(tmp_path / "images")
    assert build(".", "../x.twx").extracted == 1
    assert not neural._loaded  # the driver described nothing

    hits = twindex.open("../x.twx").search([paths[2], "new.png"], 1)
    assert hits.keys.tolist() == [["2.png"], ["new.png"]]
    assert hits.distances.max() < 1e-5

    save(model, seed=1)
    neural._loaded.clear()
    with pytest.raises(InputError, match=r"not those that the index was built with.*--upgrade"):
        twindex.open("../x.twx").search([paths[2]])
    assert not build(".", "../x.twx").published

    (tmp_path / "job.toml").write_text('source = "images"\nindex = "x.twx"\n[cluster]\nworkers = 1\n')
    assert twindex_json("run", tmp_path / "job.toml", "--upgrade", "--json")["extracted"] == 7
    assert twindex.open("../x.twx").search([paths[2]], 1).distances.max() < 1e-5


class _Hub(BaseHTTPRequestHandler):
    """One model, whose main branch is at `server.commit`."""

    def do_HEAD(self):
        _, _, name, *rest = self.path.split("/")
        known = name == "model" and rest[0] == "resolve"
        commit = self.server.commit if rest[1:2] == ["main"] else "".join(rest[1:2])
        body = json.dumps({"commit": commit}).encode() if known else b""
        self.send_response(200 if known else 404)
        headers = (
            {"X-Repo-Commit": commit, "ETag": f'"{commit}"'} if known else {"X-Error-Code": "RepoNotFound"}
        )
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@needs_extra
def test_a_model_of_the_hub_stays_at_its_revision(tmp_path):
    def run(expression, cache, **variables):
        program = (
            "from twindex.descriptors.checkpoints import *\n"
            f"try: print({expression})\nexcept InputError as error: print(error)"
        )
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / cache)}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= own | {"NO_PROXY": "127.0.0.1"} | variables
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        assert not done.stderr
        return done.stdout.strip()

    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.commit = "a" * 40
        pinned = run("pin('some/model')", "driver")
        hub.commit = "b" * 40
        assert "a" * 40 in run(f"{pinned}.read()", "worker")
        assert "check the name" in run("pin('some/other')", "driver")
        hub.shutdown()
    assert "a" * 40 in run(f"{pinned}.read()", "worker")
    assert "Check the name and the network" in run(f"{pinned}.read()", "empty", HF_HUB_OFFLINE="1")


@needs_extra
def test_dinov2_knows_the_classes_of_photographs(build, data, tmp_path):
    photos = sorted((data / "corel1k").rglob("*.jpg"))[::8]
    for photo in photos:
        (tmp_path / "images" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "images" / photo.parent.name)
    precisions = {}
    for name in ("classic", "dinov2"):
        build(tmp_path / "images", tmp_path / name, descriptor=name, labels="folders")
        precisions[name] = twindex.evaluate(tmp_path / name).labels.rankings["distance"].precision[10]
    assert precisions["dinov2"] > max(0.85, precisions["classic"] + 0.25)


@needs_extra
def test_dinov2_finds_a_drawn_scene_at_half_its_size(scenes):
    descriptor = descriptors.fit("dinov2", [], 0)
    pictures = read(scenes, descriptor.side)
    halves = [type(each)(each.image.reduce(2), each.width, each.height) for each in pictures[::4]]
    features = descriptor.describe(pictures)
    assert features.shape == (16, 384)
    assert (descriptor.describe(halves) @ features.T).argmax(axis=1).tolist() == [0, 4, 8, 12]
    assert np.array_equal(features[5:6], descriptor.describe(pictures[5:6]))
