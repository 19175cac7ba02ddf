"""A pretrained model in memory. Importing this module imports torch and transformers."""

import copy
import inspect
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from twindex.descriptors.checkpoints import CONFIG, TOKENIZER_FILES, Checkpoint
from twindex.descriptors.loading import load_config, load_model, load_tokenizer, plain_errors
from twindex.descriptors.preprocessing import PIXELS, Normalisation
from twindex.errors import InputError
from twindex.numerics import Array, Floats
from twindex.wording import quoted

_CLASS_TOKEN = re.compile(r"(cls|class)_?(token|emb)")
_LOCK = threading.Lock()  # torch's number of threads belongs to the whole process


class Backbone:
    """Runs a model on one CPU thread, or with `gpu` on the first GPU that the process sees, if any.

    With `first_token`, the output is chosen as release 0.1 chose it, for the indexes that it built.
    """

    def __init__(self, checkpoint: Checkpoint, first_token: bool, gpu: bool = False) -> None:
        contents = checkpoint.read()
        self._origin, self._first_token = checkpoint.origin, first_token
        self.device = "cuda" if gpu and torch.cuda.is_available() else "cpu"
        self._batch_limit: int | None = None  # set once a batch has not fitted in memory
        with plain_errors(f"cannot load the model {self._origin}"):
            config = load_config(self._origin, contents[CONFIG])
            model, missing = load_model(self._origin, config, contents, projected=not first_token)
            self._model = model.eval().to(self.device)
        # A classifier's checkpoint has no pooler, and transformers would fill one with random numbers.
        self._pooled = not any("pooler." in name for name in missing)
        if unknown := sorted(name for name in missing if "pooler." not in name and "mask_token" not in name):
            raise InputError(
                f"the weights of the model {self._origin} do not fit its {CONFIG}: "
                f"{unknown[0]} is missing; choose another model"
            )
        self._has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in model.named_parameters())
        self._tokenizer_files = {name: contents[name] for name in TOKENIZER_FILES if name in contents}

    @property
    def reads_text(self) -> bool:
        """Whether the model has a text tower, and came with a tokenizer."""
        towers = all(hasattr(self._model, f"get_{kind}_features") for kind in ("image", "text"))
        return towers and bool(self._tokenizer_files)

    def embed(self, inputs: Mapping[str, Array], normalisation: Normalisation) -> Floats:
        """A batch of the model's arguments, with (n, 3, height, width) pixels, to (n, width) embeddings."""
        with self._running():
            return self._forward(inputs, normalisation, half=False)

    def embed_in_half(self, inputs: Mapping[str, Array], normalisation: Normalisation) -> Floats:
        """As `embed`, in float16. A batch that overflows runs again in float32.

        One that does not fit in memory is halved, and later batches are cut to that size too.
        """
        parts, done, count = [], 0, len(inputs[PIXELS])
        with self._running():
            while done < count:
                size = min(count - done, self._batch_limit or count)
                batch = {name: values[done : done + size] for name, values in inputs.items()}
                try:
                    rows = self._forward(batch, normalisation, half=True)
                    if not np.isfinite(rows).all():
                        rows = self._forward(batch, normalisation, half=False)
                except torch.OutOfMemoryError:
                    if size == 1:
                        raise
                    self._batch_limit = size // 2
                else:
                    parts.append(rows)
                    done += size
        return np.concatenate(parts)

    def embed_phrase(self, phrase: str) -> Floats:
        """The (1, width) embedding of a phrase."""
        with self._running():
            tokenizer = self._tokenizer
            length = min(
                tokenizer.model_max_length, self._model.config.get_text_config().max_position_embeddings
            )
            # SigLIP reads its output at the last place, so it needs the padding that it was trained with.
            tokens = tokenizer([phrase], padding="max_length", max_length=length, return_tensors="pt")
            if (count := tokens["input_ids"].shape[1]) > length:
                raise InputError(
                    f"the phrase {quoted(phrase)} has {count:,} tokens, and the model reads at most "
                    f"{length}; shorten it"
                )
            if not tokenizer.decode(tokens["input_ids"][0], skip_special_tokens=True).strip():
                raise InputError(
                    f"the model {self._origin} can read nothing of the phrase {quoted(phrase)}; "
                    "use words, in a language that it knows"
                )
            output = self._call(self._model.get_text_features, tokens.to(self.device))
            return self._rows(output if torch.is_tensor(output) else output.pooler_output, 1)

    def _forward(self, inputs: Mapping[str, Array], normalisation: Normalisation, half: bool) -> Floats:
        tensors = {name: torch.from_numpy(values).to(self.device) for name, values in inputs.items()}
        if normalisation:
            mean, deviation = torch.tensor(normalisation, device=self.device)[:, :, None, None]
            tensors[PIXELS] = (tensors[PIXELS] - mean) / deviation
        if half:
            tensors = {
                name: each.half() if each.is_floating_point() else each for name, each in tensors.items()
            }
        model = self._half_model if half else self._model
        output = self._call(getattr(model, "get_image_features", model.forward), tensors)
        return self._rows(self._summary(output), len(tensors[PIXELS]))

    @cached_property
    def _half_model(self) -> Any:
        with torch.inference_mode(False):
            return copy.deepcopy(self._model).half()

    @cached_property
    def _tokenizer(self) -> Any:
        with plain_errors(f"cannot load the tokenizer of the model {self._origin}"):
            return load_tokenizer(self._model.config, self._tokenizer_files)

    def _summary(self, output: Any) -> Any:
        """The model's own summary of a picture: its projection, pooled output, class token or mean.

        None if it has none.
        """
        if torch.is_tensor(output):
            return output
        if self._model.config.is_encoder_decoder and not self._first_token:
            return None  # its last layer holds detected objects, or words
        for name in ("image_embeds", "pooler_output") if self._pooled else ():
            if output.get(name) is not None:
                return output[name]
        if (states := output.get("last_hidden_state")) is None:
            return None
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self._has_class_token or self._first_token else states.mean(dim=1)

    def _rows(self, summary: Any, count: int) -> Floats:
        """A convolutional network's summary is (n, width, 1, 1). Any other shape has a row for each patch."""
        whole = torch.is_tensor(summary) and summary.ndim >= 2 and len(summary) == count
        if not whole or (summary[0].numel() != summary.shape[1] and not self._first_token):
            raise InputError(
                f"cannot tell which output of the model {self._origin} ({self._model.config.model_type}) "
                "describes a whole picture; choose an image encoder or a classifier"
            )
        rows: Floats = summary.flatten(1).float().cpu().numpy()
        return rows

    @staticmethod
    def _call(function: Any, arguments: Mapping[str, Any]) -> Any:
        """Processors and tokenizers serve several models, and may give more than this one takes."""
        taken = inspect.signature(function).parameters
        return function(**{name: value for name, value in arguments.items() if name in taken})

    @contextmanager
    def _running(self) -> Iterator[None]:
        """On one thread, as the order of a product's sums depends on the threads."""
        with _LOCK, torch.inference_mode(), plain_errors(f"cannot run the model {self._origin}"):
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                yield
            finally:
                torch.set_num_threads(threads)
