"""Telling what kind of source a path or a URL holds."""

import re
from collections.abc import Sequence
from dataclasses import replace

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.sources.archives import is_archive
from twindex.sources.candidates import if_image, may_hold_images, relevant
from twindex.sources.features import FeatureSource, is_feature_file, is_npy, is_parquet
from twindex.sources.files import DANGLING, Entry, Fault, File
from twindex.sources.ids.layouts import clip_retrieval_source, unused_ids_error, with_ids
from twindex.sources.kinds import suffix_of
from twindex.sources.lakes import is_log_file, refuse_lake_tables
from twindex.sources.options import NO_OPTIONS, SourceOptions
from twindex.sources.pathlists import is_path_list
from twindex.sources.pictures import ImageSource
from twindex.sources.trees import open_tree

# Spark and its kin keep unfinished parts and summaries under such names: `_temporary/`, `_common_metadata`.
_NOT_A_PART = re.compile(r"(^|/)_[^/=]*(/|$)")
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
        "a .txt or .csv list of paths, or .parquet, .h5 or .npy files"
    )


def find_source(
    location: Location, one_row: bool = False, options: SourceOptions = NO_OPTIONS
) -> ImageSource | FeatureSource | None:
    """None for a file of no known kind. `one_row` lets a 1-D array stand for one row of features."""
    path, name = absolute(location), None
    try:
        try:
            folder = open_tree(path).is_folder()
        except FileNotFoundError:
            text = str(location)
            if "::" not in text.strip(":"):
                raise
            path, name = absolute(text.rpartition("::")[0]), text.rpartition("::")[2]
            folder = open_tree(path).is_folder()
        parts = _parts(path, name) if folder else [open_tree(path).file("")] if is_feature_file(path) else []
    except FileNotFoundError:
        raise InputError(
            f"there is nothing at {path}; check the path, and that its disk is mounted"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if name and (not parts or is_npy(path)):
        raise InputError(f"{path} has no datasets or columns; `::{name}` goes only with HDF5 and Parquet")

    source: ImageSource | FeatureSource | None
    if parts and all(is_parquet(part.path or path) for part in parts):
        source = _parquet_source(path, parts, name, options)
    elif parts:
        source = clip_retrieval_source(path, parts, options) or _matrix_source(path, parts, name, one_row)
    elif folder or is_archive(path):
        source = ImageSource(path, "folder" if folder else "archive")
    else:
        source = ImageSource(path, "list") if is_path_list(path) else None
    if options.ids and isinstance(source, ImageSource):
        raise unused_ids_error(source.location, options.ids)
    return with_ids(source, options) if options.ids and isinstance(source, FeatureSource) else source


def _matrix_source(path: str, found: Sequence[File], dataset: str | None, one_row: bool) -> FeatureSource:
    """Parquet files beside npy or HDF5 files are side files. If they are the greater number, it says so."""
    source = FeatureSource(path, tuple(part for part in found if not is_parquet(part.path)), dataset, one_row)
    if (others := len(found) - len(source.parts)) <= len(source.parts):
        return source
    remark = (
        f"{path} holds npy or HDF5 files, so its {others:,} Parquet files are left out. "
        f"To index those, name their column: {path}::COLUMN."
    )
    return replace(source, remarks=(remark,))


def _parquet_source(
    path: str, parts: Sequence[File], column: str | None, options: SourceOptions
) -> ImageSource | FeatureSource:
    from twindex.sources.parquet.contents import choose_content
    from twindex.sources.parquet.features import ParquetFeatures
    from twindex.sources.parquet.pictures import ParquetPictures
    from twindex.sources.parquet.table import ParquetTable

    table = ParquetTable(path, tuple(parts), options)
    content = choose_content(table, column)
    if content.pictures:
        return ParquetPictures(
            f"{path}::{column}" if column else path, "parquet", table=table, content=content
        )
    return ParquetFeatures(path, table.files, column, table=table, content=content)


def _parts(folder: str, name: str | None) -> list[File]:
    """The npy, HDF5 and Parquet files of a folder, sorted. Empty if it has an image: they are side files.

    A `name` that no HDF5 file can have is a column. It picks the Parquet files, whatever lies beside them.
    """
    tree, parts, faults, log_files, has_images = open_tree(folder), [], [], [], False
    for found in tree.walk(lambda name: is_feature_file(name) or may_hold_images(name)):
        if is_log_file(found.path):
            log_files.append(found.path)
        elif is_parquet(found.path) and _NOT_A_PART.search(found.path):
            continue
        elif is_feature_file(found.path):
            if isinstance(found, Fault):
                faults.append(found)
            else:
                parts.append(File(found.path, found.stamp, found.link))
        elif isinstance(kept := relevant(found), Fault):
            if kept.path.endswith("/") and not _is_dangling_side_file(found):
                faults.append(kept)
        elif kept and not has_images and isinstance(if_image(tree, kept), Entry):
            if not name:
                return []
            has_images = True
    tables = [part for part in parts if is_parquet(part.path)]
    if name and (
        has_images or (tables and all(is_npy(each.path) or is_parquet(each.path) for each in parts))
    ):
        parts = tables
    if len(tables) < len(parts):
        faults = [fault for fault in faults if not is_parquet(fault.path)]
    elif parts:
        refuse_lake_tables(folder, parts, log_files)
    if parts and faults:
        raise InputError(f"{folder}/{min(faults).path}: {min(faults).reason}. Every part must be readable")
    return sorted(parts)


def _is_dangling_side_file(found: Entry | Fault) -> bool:
    dangling = isinstance(found, Fault) and found.reason == DANGLING
    return dangling and bool(_SIDE_FILE_SUFFIX.fullmatch(suffix_of(found.path)))
