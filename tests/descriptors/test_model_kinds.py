"""Each kind of `hf:` model gets the input and gives the output that it does in plain transformers."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.models import (
    CROPPED,
    SQUARE,
    TINY,
    VISION,
    both_towers,
    image_processor,
    needs_extra,
    opened,
    save,
    save_clip,
    save_siglip,
    unit,
)
from twindex import descriptors
from twindex.descriptors import neural
from twindex.errors import InputError
from twindex.images import Picture

pytestmark = needs_extra

MOBILEVIT = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 6 + [24], "initializer_range": 0.4}
EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 24], "depths": [1, 1]}

# The architecture's settings, its image processor, and its summary of a picture from (model, inputs).
KINDS = {
    "ViTModel": (VISION, ("ViT", SQUARE), lambda model, x: model(**x).pooler_output),
    "ViTForImageClassification": (
        VISION,
        ("ViT", SQUARE),
        lambda model, x: model.vit(**x).last_hidden_state[:, 0],
    ),
    "Dinov2Model": (VISION, ("Bit", CROPPED), lambda model, x: model(**x).pooler_output),
    "IJepaModel": (VISION, ("ViT", SQUARE), lambda model, x: model(**x).last_hidden_state.mean(dim=1)),
    "ResNetForImageClassification": (
        RESNET,
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        lambda model, x: model.resnet(**x).pooler_output,
    ),
    "MobileViTModel": (MOBILEVIT, ("MobileViT", CROPPED), lambda model, x: model(**x).pooler_output),
    "EfficientNetModel": (
        EFFICIENTNET,
        ("EfficientNet", {"size": {"height": 64, "width": 64}, "rescale_offset": True, "include_top": True}),
        lambda model, x: model(**x).pooler_output,
    ),
    "CLIPVisionModelWithProjection": (
        VISION | {"projection_dim": 12},
        ("CLIP", CROPPED),
        lambda model, x: model(**x).image_embeds,
    ),
    "Siglip2VisionModel": (
        TINY | {"patch_size": 8, "num_patches": 16},
        ("Siglip2", {"patch_size": 8, "max_num_patches": 16}),
        lambda model, x: model(**x).pooler_output,
    ),
}


@pytest.fixture
def scenes(pictures):
    return sorted(pictures.rglob("00.jpg"))[:4]


def as_pictures(images):
    return [Picture(image, *image.size) for image in images]


def restored(folder):
    name = f"hf:{folder}"
    return descriptors.load(name, descriptors.fit(name, [], 0).arrays())


def assert_same_features(features, expected):
    """And the pictures' own differ by far more than that, so a wrong input could not pass."""
    np.testing.assert_allclose(features, expected, atol=2e-5)
    assert np.abs(expected[0] - expected[1]).max() > 1e-3


@pytest.mark.parametrize("architecture", KINDS)
def test_features_are_those_of_plain_transformers(tmp_path, scenes, architecture):
    import torch

    settings, (family, options), summary = KINDS[architecture]
    model, processor = save(tmp_path, architecture, **settings), image_processor(family, **options)
    images = opened(scenes)
    inputs = processor(images=images, return_tensors="pt")
    if norms := [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for layer in norms:  # with their first statistics, the signal dies out on its way
            layer.reset_parameters()
            layer.momentum = None
        model.train()(**inputs)
        model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    descriptor = restored(tmp_path)
    assert_same_features(descriptor.describe(as_pictures(images)), unit(summary(model, inputs)))
    assert not descriptor.space.text


@pytest.mark.parametrize("save_model", [save_clip, save_siglip])
def test_both_towers_of_a_model_with_only_a_processor_config(tmp_path, scenes, save_model):
    phrases = ["a red tulip", "Sea"]
    images, texts = both_towers(*save_model(tmp_path), scenes, phrases)
    assert not (tmp_path / "preprocessor_config.json").exists()
    descriptor = restored(tmp_path)
    assert_same_features(descriptor.describe(as_pictures(opened(scenes))), images)
    assert_same_features(descriptor.describe_text(phrases), texts)
    assert descriptor.space.text


def test_pictures_of_any_shape_are_prepared_as_bytes_without_the_model(tmp_path):
    model, processor = save_clip(tmp_path / "model")
    descriptor = restored(tmp_path / "model")
    rng = np.random.default_rng(0)
    shapes = [(1, 1), (3, 50), (50, 3), (3, 3), (1, 20_000)]
    images = [Image.fromarray(rng.integers(256, size=(*shape, 3), dtype=np.uint8)) for shape in shapes]
    neural._loaded.clear()
    shutil.move(tmp_path / "model", tmp_path / "away")
    prepared = descriptor.prepare(as_pictures(images))
    assert [each["pixel_values"].nbytes for each in prepared] == [3 * 32 * 32] * 5

    shutil.move(tmp_path / "away", tmp_path / "model")
    expected = model.get_image_features(**processor(images=images[:4], return_tensors="pt")).pooler_output
    assert_same_features(descriptor.embed(prepared)[:4], unit(expected))


def test_a_processor_that_keeps_each_pictures_shape(tmp_path, scenes):
    model = save(tmp_path, "ResNetModel", **RESNET)
    processor = image_processor("Bit", size={"shortest_edge": 32}, do_center_crop=False)
    processor.save_pretrained(tmp_path)
    images = opened(scenes[:3])
    images[1] = images[1].resize((40, 100))
    expected = [unit(model(**processor(images=each, return_tensors="pt")).pooler_output) for each in images]
    assert_same_features(restored(tmp_path).describe(as_pictures(images)), np.concatenate(expected))


def test_a_model_without_one_output_for_a_picture_is_refused(tmp_path):
    text = TINY | {"vocab_size": 10}
    towers = {"image_config": VISION, "text_config": text, "multimodal_config": TINY, "hidden_size": 16}
    codebook = {"hidden_size": 4, "vocab_size": 4, "num_groups": 4, "num_blocks_per_group": 1}
    save(tmp_path, "FlavaModel", **towers, image_codebook_config=codebook, projection_dim=8)
    image_processor("ViT", **SQUARE).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"cannot tell which output .*flava"):
        restored(tmp_path)


def test_a_processors_or_tokenizers_own_code_is_never_run(tmp_path):
    folder = tmp_path / "model"
    save_clip(folder)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    tokenizer, processor = (folder / f"{name}_config.json" for name in ("tokenizer", "processor"))
    own = {"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"], "AutoImageProcessor": "own.Own"}}
    tokenizer.write_text(json.dumps(json.loads(tokenizer.read_text()) | own))
    settings = json.loads(processor.read_text())
    settings["image_processor"] |= own
    processor.write_text(json.dumps(settings))
    assert restored(folder).space.text
    assert not (tmp_path / "ran").exists()


def test_a_query_runs_alone_and_a_worker_pads_only_small_inputs(tmp_path, scenes):
    save(tmp_path, "ResNetModel", **RESNET)
    pictures, sizes = as_pictures(opened(scenes[:2])), {}
    for side in (32, 224):
        image_processor("ViT", size={"height": side, "width": side}).save_pretrained(tmp_path)
        descriptor, sizes[side] = restored(tmp_path), []
        first_layer = descriptor._backbone()._model.embedder
        first_layer.register_forward_pre_hook(lambda _, inputs, seen=sizes[side]: seen.append(len(inputs[0])))
        stored, asked = descriptor.describe(pictures), descriptor.for_queries().describe(pictures)
        np.testing.assert_allclose(asked, stored, atol=1e-6)
    assert sizes == {32: [8, 1, 1], 224: [1, 1, 1, 1]}
