"""A pretrained image model in memory. Importing this module imports torch and transformers."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

from twindex.descriptors.checkpoints import CONFIG, Checkpoint, settings_in
from twindex.errors import InputError
from twindex.numerics import Floats

_BATCHES = {"cpu": 8, "cuda": 64}
_LOCK = threading.Lock()  # torch's number of threads belongs to the whole process


class Backbone:
    def __init__(self, checkpoint: Checkpoint) -> None:
        contents = checkpoint.read()
        self._origin = checkpoint.origin
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        with _plain_errors(f"cannot load the model {self._origin}"):
            model, missing = _assemble(self._origin, contents)
            self._model = model.eval().to(self._device)
        # A classifier's checkpoint has no pooler, and transformers would fill one with random numbers.
        self._pooled = not any("pooler." in name for name in missing)
        if unknown := sorted(name for name in missing if "pooler." not in name and "mask_token" not in name):
            raise InputError(
                f"the weights of the model {self._origin} do not fit its {CONFIG}: "
                f"{unknown[0]} is missing; choose another model"
            )

    @property
    def batch(self) -> int:
        return _BATCHES[self._device]

    def embed(self, pixels: Floats) -> Floats:
        """(n, 3, side, side) normalised pixels, n <= `batch`, to (n, width) embeddings."""
        # The order of a product's sums depends on its shape and its threads, so neither ever varies.
        padded = np.zeros((self.batch, *pixels.shape[1:]), np.float32)
        padded[: len(pixels)] = pixels
        with _one_thread(), torch.inference_mode(), _plain_errors(f"cannot run the model {self._origin}"):
            output = self._forward(torch.from_numpy(padded).to(self._device))
            embeddings: Floats = output[: len(pixels)].flatten(1).cpu().numpy()
        return embeddings

    def _forward(self, pixels: Any) -> Any:
        """The model's own summary of a picture: its projection, pooled output, first token or mean."""
        output = getattr(self._model, "get_image_features", self._model)(pixel_values=pixels)
        if torch.is_tensor(output):
            return output
        if self._pooled and output.get("pooler_output") is not None:
            return output.pooler_output
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))


def _assemble(origin: str, contents: dict[str, bytes]) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that it lacks.

    transformers is handed settings and tensors, never a path. So nothing in a model's folder can lead it to
    a pickle, to code, or to another model.
    """
    settings = _without_kernels(settings_in(contents[CONFIG], origin, CONFIG))
    kind = settings.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"the model {origin} is of a type that transformers does not have ({kind}), and twindex never "
            "runs a model's own code; choose another model, or upgrade transformers"
        )
    if settings.get("quantization_config"):
        raise InputError(f"the model {origin} is quantised; choose its original")
    config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
    choices = transformers.MODEL_MAPPING[type(config)]
    architecture = choices[0] if isinstance(choices, tuple | list) else choices
    if "pixel_values" not in inspect.signature(architecture.forward).parameters:
        raise InputError(f"the model {origin} ({kind}) does not take images; choose an image model")
    tensors: dict[str, Any] = {}
    for name in [name for name in contents if name.endswith(".safetensors")]:
        tensors |= safetensors.torch.load(contents.pop(name))
    model, report = architecture.from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        dtype=torch.float32,
        # Left to itself, transformers may fetch compiled kernels from the Hub and run them.
        use_kernels=False,
        attn_implementation="sdpa" if architecture._supports_sdpa else "eager",
        output_loading_info=True,
    )
    return model, set(report["missing_keys"])


def _without_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    """An `attn_implementation` and its like can name code on the Hub."""
    return {
        name: _without_kernels(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if "_implementation" not in name
    }


@contextmanager
def _one_thread() -> Iterator[None]:
    with _LOCK:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def _plain_errors(what: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns what an odd model raises, which may be anything, into one line."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars:
        logging.disable_progress_bar()
    try:
        yield
    except (InputError, MemoryError):
        raise
    except torch.OutOfMemoryError:
        raise InputError(
            f"{what}: the GPU is out of memory; use fewer workers, or set CUDA_VISIBLE_DEVICES= for the CPU"
        ) from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{what} ({reason}); check its files, or choose another model") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
