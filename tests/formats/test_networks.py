"""Indexes that release 0.1 built with a network keep its ways, until `upgrade`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import twindex
from tests.formats.make_networks import SNAPSHOT, write_pictures
from tests.models import CROPPED, VISION, image_processor, needs_extra, opened, save, unit
from twindex import descriptors
from twindex.descriptors.checkpoints import pin
from twindex.images import Picture

pytestmark = needs_extra
STORED = Path(__file__).with_name("format-1-networks")


def use_cache(folder, offline):
    """Returns the settings before."""
    from huggingface_hub import constants

    before = constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE
    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = folder, offline
    return before


@pytest.fixture
def stored_model(client, tmp_path):
    """This process and the workers find the stored model in their cache, and use no network."""
    cache = str(shutil.copytree(STORED / "hub", tmp_path / "hub"))
    before = use_cache(cache, True)
    client.run(use_cache, cache, True)
    yield STORED / SNAPSHOT
    use_cache(*before)
    client.run(use_cache, *before)


def distances_from(path, index, **options):
    hits = twindex.open(index).search(path, 100, **options)
    return dict(zip(hits.keys[0].tolist(), hits.distances[0].tolist(), strict=True))


def assert_as_released(name, path, index):
    found = distances_from(path, index, exact=True)
    for hit in json.loads((STORED / "expected.json").read_text())[name]:
        assert found[hit["key"]] == pytest.approx(hit["distance"], abs=1e-3)


def test_an_hf_index_keeps_its_input_and_output_until_it_is_upgraded(build, stored_model, tmp_path, caplog):
    import transformers

    caplog.set_level("INFO", "twindex")
    index, folder = shutil.copytree(STORED / "ijepa.twx", tmp_path / "x.twx"), tmp_path / "pictures"
    paths = write_pictures(folder, 13)
    assert_as_released("ijepa", paths[0], index)

    assert build(folder, index, descriptor="hf:example/ijepa").extracted == 1
    assert "--upgrade" in caplog.text
    assert_as_released("ijepa", paths[0], index)
    assert distances_from(paths[12], index)["12.png"] < 1e-4

    caplog.clear()
    assert build(folder, index, upgrade=True).extracted == 13
    assert "--upgrade" not in caplog.text
    inputs = image_processor("Bit", **CROPPED)(images=opened(paths), return_tensors="pt")
    own = unit(transformers.AutoModel.from_pretrained(stored_model)(**inputs).last_hidden_state.mean(dim=1))
    found = distances_from(paths[0], index)
    assert [found[path.name] for path in paths] == pytest.approx(1 - own @ own[0], abs=1e-3)
    assert not build(folder, index, upgrade=True).published


def test_cosines_stay_after_pca_through_training_until_an_upgrade(build, tmp_path):
    index, folder = shutil.copytree(STORED / "dinov2.twx", tmp_path / "x.twx"), tmp_path / "pictures"
    paths = write_pictures(folder)
    report = build(folder, index, bits=16)
    assert (report.trained, report.extracted) == (True, 0)
    assert_as_released("dinov2", paths[0], index)

    report = build(folder, index, upgrade=True)
    assert (report.trained, report.extracted) == (True, 0)
    own = descriptors.fit("dinov2", [], 0).describe([Picture(image, 40, 40) for image in opened(paths)])
    found = distances_from(paths[0], index)
    assert [found[path.name] for path in paths] == pytest.approx(1 - own @ own[0], abs=1e-3)


def test_a_stored_state_keeps_leaving_out_a_projection(tmp_path):
    import torch

    model = save(tmp_path, "CLIPVisionModelWithProjection", **VISION, projection_dim=12)
    state = {"checkpoint": vars(pin(str(tmp_path))), "side": 32, "width": 16}
    state |= {"mean": [100.0] * 3, "deviation": [50.0] * 3}
    name, images = f"hf:{tmp_path}", opened(write_pictures(tmp_path, 2))
    old = descriptors.load(name, {"state": np.frombuffer(json.dumps(state).encode(), np.uint8)})
    assert descriptors.load(name, old.arrays()) == old
    pixels = (np.array([image.resize((32, 32)) for image in images], np.float32) - 100) / 50
    expected = unit(model.vision_model(torch.tensor(pixels).permute(0, 3, 1, 2)).pooler_output)
    np.testing.assert_allclose(
        old.describe([Picture(image, 40, 40) for image in images]), expected, atol=1e-5
    )
