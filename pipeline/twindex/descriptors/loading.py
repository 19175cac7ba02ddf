"""A model's parts, as transformers' own classes. Importing this module imports torch and transformers.

transformers never sees the model's folder. It gets settings and tensors, or a temporary folder with only the
checked settings and vocabularies. So nothing beside them can lead it to a pickle, code or another model.
"""

import inspect
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from twindex.descriptors.checkpoints import CONFIG, settings_in
from twindex.errors import InputError


def load_config(origin: str, data: bytes) -> Any:
    """The `PreTrainedConfig` in the bytes of a config.json. `origin` names the model in messages."""
    settings = _without_kernels(settings_in(data, origin, CONFIG))
    kind = settings.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"the model {origin} is of a type that transformers does not have ({kind}), and twindex never "
            "runs a model's own code; choose another model, or upgrade transformers"
        )
    if settings.get("quantization_config"):
        raise InputError(f"the model {origin} is quantised; choose its original")
    return transformers.CONFIG_MAPPING[kind].from_dict(settings)


def load_model(origin: str, config: Any, contents: dict[str, bytes], projected: bool) -> tuple[Any, set[str]]:
    """The model without a task's head, and the names of the weights that it lacks.

    The weights are taken out of `contents`. If `projected`, a model saved with a projection keeps it.
    """
    saved_as = [name for name in config.architectures or () if name.endswith("WithProjection")]
    choices = (
        getattr(transformers, saved_as[0])
        if projected and saved_as
        else transformers.MODEL_MAPPING[type(config)]
    )
    architecture = choices[0] if isinstance(choices, tuple | list) else choices
    if "pixel_values" not in inspect.signature(architecture.forward).parameters:
        raise InputError(
            f"the model {origin} ({config.model_type}) does not take images; choose an image model"
        )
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


def load_processor(config: Any, files: Mapping[str, bytes]) -> Any:
    """The image processor. It is the one on Pillow, so that features do not depend on having torchvision."""
    with _folder_of(files) as folder:
        return transformers.AutoImageProcessor.from_pretrained(
            folder, config=config, backend="pil", trust_remote_code=False
        )


def load_tokenizer(config: Any, files: Mapping[str, bytes]) -> Any:
    with _folder_of(files) as folder:
        return transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)


@contextmanager
def plain_errors(what: str) -> Iterator[None]:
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
            f"{what}: the GPU is out of memory; free it, or set CUDA_VISIBLE_DEVICES= to use CPUs"
        ) from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{what} ({reason}); check its files, or choose another model") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _folder_of(files: Mapping[str, bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        yield folder


def _without_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    """An `attn_implementation` and its like can name code on the Hub."""
    return {
        name: _without_kernels(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if "_implementation" not in name
    }
