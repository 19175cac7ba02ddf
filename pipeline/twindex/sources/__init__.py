"""Where items come from. A source is listed in parts, and workers read its items by their places."""

import re

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.sources.archives import is_archive
from twindex.sources.candidates import if_image, may_hold_images, relevant
from twindex.sources.features import FeatureSource, is_feature_file
from twindex.sources.files import DANGLING, Entry, Fault, File
from twindex.sources.kinds import suffix_of
from twindex.sources.options import NO_OPTIONS, SourceOptions
from twindex.sources.pathlists import is_path_list
from twindex.sources.pictures import ImageSource
from twindex.sources.protocol import Source
from twindex.sources.trees import open_tree

__all__ = ["FeatureSource", "ImageSource", "Source", "SourceOptions", "find_source", "open_source"]

# A dangling link with any other name may have led to a folder of parts: `shards`, but also `shards.v2`.
_SIDE_FILE_SUFFIX = re.compile(
    r"\.(pt|pth|ckpt|safetensors|onnx|pb|tflite|keras|gguf|bin|pkl|pickle|joblib|faiss|npz|mat"
    r"|jsonl|tsv|yml|toml|cfg|log|py|ipynb|sh)"
)


def open_source(location: Location, options: SourceOptions = NO_OPTIONS) -> ImageSource | FeatureSource:
    """The source at a path or an `s3://` URL, of whichever kind it is."""
    if source := find_source(location, options=options):
        return source
    raise InputError(
        f"{absolute(location)} is not a source. Give a folder of images, a tar or zip archive, "
        "a .txt or .csv list of paths, or features as .h5, .npy or a folder of those"
    )


def find_source(
    location: Location, one_row: bool = False, options: SourceOptions = NO_OPTIONS
) -> ImageSource | FeatureSource | None:
    """None for a file of no known kind. `one_row` lets a 1-D array stand for one row of features."""
    path, dataset = absolute(location), None
    try:
        try:
            folder = open_tree(path).is_folder()
        except FileNotFoundError:
            text = str(location)
            if "::" not in text.strip(":"):
                raise
            path, dataset = absolute(text.rpartition("::")[0]), text.rpartition("::")[2]
            folder = open_tree(path).is_folder()
        parts = _parts(path) if folder else [open_tree(path).file("")] if is_feature_file(path) else []
    except FileNotFoundError:
        raise InputError(
            f"there is nothing at {path}; check the path, and that its disk is mounted"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if dataset and (not parts or path.lower().endswith(".npy")):
        raise InputError(f"{path} has no datasets; `::{dataset}` goes only with HDF5")
    if parts:
        return FeatureSource(path, tuple(sorted(parts)), dataset, one_row)
    if folder:
        return ImageSource(path)
    if is_archive(path):
        return ImageSource(path, "archive")
    return ImageSource(path, "list") if is_path_list(path) else None


def _parts(folder: str) -> list[File]:
    """The feature files in a folder without images. The first image ends the walk: they are side files."""
    tree, parts, faults = open_tree(folder), [], []
    for found in tree.walk(lambda name: is_feature_file(name) or may_hold_images(name)):
        if is_feature_file(found.path):
            if isinstance(found, Fault):
                faults.append(found)
            else:
                parts.append(File(found.path, found.stamp, found.link))
        elif isinstance(kept := relevant(found), Fault):
            if kept.path.endswith("/") and not _is_dangling_side_file(found):
                faults.append(kept)
        elif kept and isinstance(if_image(tree, kept), Entry):
            return []
    if parts and faults:
        raise InputError(f"{folder}/{min(faults).path}: {min(faults).reason}. Every part must be readable")
    return parts


def _is_dangling_side_file(found: Entry | Fault) -> bool:
    dangling = isinstance(found, Fault) and found.reason == DANGLING
    return dangling and bool(_SIDE_FILE_SUFFIX.fullmatch(suffix_of(found.path)))
