"""Tiny models with random weights, and what plain transformers makes of pictures and phrases with them."""

import string
from importlib.util import find_spec

import pytest
from PIL import Image

needs_extra = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason='needs `pip install ".[neural]"`'
)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
TOKENS = 40


def save(folder, architecture="ViTForImageClassification", seed=0, shard="1GB", **settings):
    import torch
    import transformers

    torch.manual_seed(seed)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**settings or VISION)).eval()
    model.save_pretrained(folder, max_shard_size=shard)
    return model


def image_processor(family, **settings):
    import transformers

    return getattr(transformers, f"{family}ImageProcessorPil")(**settings)


def save_clip(folder):
    """A CLIP whose tokens are letters. Its image processor is saved in processor_config.json alone."""
    import transformers

    letters = [letter + end for end in ("", "</w>") for letter in string.printable[:94]]
    vocabulary = {token: at for at, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    text = TINY | {"vocab_size": 190, "bos_token_id": 188, "eos_token_id": 189}
    text["max_position_embeddings"] = TOKENS
    model = save(folder, "CLIPModel", vision_config=VISION, text_config=text, projection_dim=12)
    processor = transformers.CLIPProcessor(image_processor("CLIP", **CROPPED), tokenizer)
    processor.save_pretrained(folder)
    return model, processor


def save_siglip(folder):
    """A SigLIP, with a SentencePiece tokenizer of letters."""
    import sentencepiece
    import transformers

    folder.mkdir(exist_ok=True)
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([" ".join(string.ascii_lowercase)]),
            model_writer=file,
            model_type="char",
            vocab_size=30,
            minloglevel=2,
        )
    tokenizer = transformers.SiglipTokenizer(str(folder / "spiece.model"), model_max_length=TOKENS)
    text = TINY | {"vocab_size": 32, "max_position_embeddings": TOKENS}
    model = save(folder, "SiglipModel", vision_config=VISION, text_config=text)
    processor = transformers.SiglipProcessor(image_processor("Siglip", **SQUARE), tokenizer)
    processor.save_pretrained(folder)
    return model, processor


def opened(paths):
    return [Image.open(path).convert("RGB") for path in paths]


def unit(tensor):
    rows = tensor.detach().flatten(1).double()
    return (rows / rows.norm(dim=1, keepdim=True)).numpy()


def both_towers(model, processor, paths, phrases):
    """The pictures' and the phrases' embeddings, as each model's documentation computes them."""
    padding = "max_length" if model.config.model_type == "siglip" else True
    output = model(**processor(images=opened(paths), text=phrases, padding=padding, return_tensors="pt"))
    return unit(output.image_embeds), unit(output.text_embeds)
