"""A pretrained model's files, from a folder or the Hugging Face Hub, held to one exact content."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from twindex.errors import InputError

CONFIG = "config.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
TOKENIZER_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)

_WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"
_SHARD_NAME = re.compile(r"[\w.-]+\.safetensors")


class _AbsentError(InputError):
    """One file cannot be had, and another may do."""


@dataclass(frozen=True)
class Checkpoint:
    origin: str  # a name on the Hub, or an absolute folder
    revision: str = ""  # the Hub's commit
    files: tuple[str, ...] = ()
    fingerprint: str = ""  # of those files' content

    def read(self) -> dict[str, bytes]:
        """Each file's bytes: the very ones that were checked."""
        contents = {name: _read(self, name) for name in self.files}
        if _fingerprint(contents) != self.fingerprint:
            place = _path(self, CONFIG).parent
            cure = (
                "Put the old files back, or update the index with --upgrade to take the new ones"
                if _is_folder(self)
                else "Delete that folder to fetch them again, or build a new index"
            )
            raise InputError(
                f"the model's files in {place} are not those that the index was built with. {cure}"
            )
        return contents

    def read_settings(self) -> dict[str, bytes]:
        """The bytes of config.json and of the image processor's files, unchecked."""
        return {name: _read(self, name) for name in (CONFIG, *PROCESSOR_FILES) if name in self.files}


def pin(origin: str, revision: str = "", others: Sequence[str] | None = None) -> Checkpoint:
    """The model as it is now, or at a commit of the Hub.

    Beside its settings and weights it has the files `others`: by default, its processor's and tokenizer's.
    """
    found = Checkpoint(origin, revision)
    config = _path(found, CONFIG)
    if not _is_folder(found):
        found = replace(found, revision=config.parent.name)  # the cache names each snapshot by its commit
    names = [CONFIG, *_weight_files(found), *(_companion_files(found) if others is None else others)]
    contents = {name: _read(found, name) for name in names}
    return replace(found, files=tuple(names), fingerprint=_fingerprint(contents))


def settings_in(data: bytes, origin: str, name: str) -> dict[str, Any]:
    try:
        settings = json.loads(data)
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(f"{name} of the model {origin} is not a JSON object; restore that file")
    return settings


def _weight_files(checkpoint: Checkpoint) -> list[str]:
    try:
        _path(checkpoint, _WEIGHTS)
    except _AbsentError as absent:
        try:
            shards = settings_in(_read(checkpoint, _SHARDS), checkpoint.origin, _SHARDS)
        except _AbsentError:
            raise InputError(
                f"{absent}. Weights must be in the safetensors format, as pickled ones can run code"
            ) from None
        names = sorted(set(map(str, shards.get("weight_map", {}).values())))
        if not names or not all(map(_SHARD_NAME.fullmatch, names)):
            raise InputError(
                f"{_SHARDS} of the model {checkpoint.origin} must name safetensors files beside it"
            ) from None
        return names
    return [_WEIGHTS]


def _companion_files(checkpoint: Checkpoint) -> list[str]:
    """Those of the image processor, and of the tokenizer if there is a text tower, that the model has."""
    has_text = "text_config" in settings_in(_read(checkpoint, CONFIG), checkpoint.origin, CONFIG)
    present = _listing(checkpoint)
    return [name for name in PROCESSOR_FILES + (TOKENIZER_FILES if has_text else ()) if name in present]


def _listing(checkpoint: Checkpoint) -> list[str]:
    """The names of the model's files. Without a network, those in the cache."""
    cached = [path.name for path in _path(checkpoint, CONFIG).parent.iterdir()]
    if _is_folder(checkpoint):
        return cached
    from huggingface_hub import list_repo_files

    try:
        return list(list_repo_files(checkpoint.origin, revision=checkpoint.revision))
    except Exception:  # see `_download`
        if not any(name in cached for name in PROCESSOR_FILES):
            _path(checkpoint, PROCESSOR_FILES[0])  # fetches it, or says why it cannot
            cached.append(PROCESSOR_FILES[0])
        return cached


def _is_folder(checkpoint: Checkpoint) -> bool:
    return Path(checkpoint.origin).is_absolute()


def _read(checkpoint: Checkpoint, name: str) -> bytes:
    path = _path(checkpoint, name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _path(checkpoint: Checkpoint, name: str) -> Path:
    if not _is_folder(checkpoint):
        return _download(checkpoint, name)
    folder = Path(checkpoint.origin)
    if not folder.is_dir():
        raise InputError(f"there is no model folder {folder}; every worker and every search needs it there")
    if not (folder / name).is_file():
        raise _AbsentError(f"the model folder {folder} has no {name}; save the model with `save_pretrained`")
    return folder / name


def _download(checkpoint: Checkpoint, name: str) -> Path:
    """A file of a known commit needs no network once it is in the cache."""
    from huggingface_hub import errors, hf_hub_download

    origin = checkpoint.origin
    try:
        with _quiet_hub():
            return Path(hf_hub_download(origin, name, revision=checkpoint.revision or None))
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise InputError(
            f"{origin!r} is neither a folder nor a model open to you on the Hugging Face Hub; "
            "check the name, and set HF_TOKEN for a private or gated model"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"the Hub no longer has revision {checkpoint.revision} of {origin}; "
            "copy it from another machine's Hugging Face cache, or build a new index"
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise _AbsentError(
            f"the model {origin} has no {name}; choose an image model for transformers"
        ) from None
    except Exception as error:  # those of the HTTP library and of the transfer share no base class
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise _AbsentError(
            f"cannot download {name} of the model {origin} ({reason}). Check the name and the network; "
            "offline, set HF_HOME to a cache that holds the model, or build with --descriptor hf:FOLDER"
        ) from None


@contextmanager
def _quiet_hub() -> Iterator[None]:
    """Each worker would draw its own bars over the run's."""
    from huggingface_hub import utils

    logger, had_bars = logging.getLogger("huggingface_hub"), not utils.are_progress_bars_disabled()
    level = logger.level
    logger.setLevel(logging.ERROR)
    if had_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if had_bars:
            utils.enable_progress_bars()


def _fingerprint(contents: dict[str, bytes]) -> str:
    return xxh3_128(b"".join(xxh3_128(data).digest() for data in contents.values())).hexdigest()
