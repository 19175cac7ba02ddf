"""Finding the files that name the rows of .npy files."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from twindex.errors import InputError
from twindex.sources.features import FeatureSource, is_npy, is_parquet
from twindex.sources.options import ROW_NUMBERS, SourceOptions
from twindex.sources.trees import Fault, File, open_tree
from twindex.wording import counted

if TYPE_CHECKING:
    from twindex.sources.ids.source import NamedFeatures

_IMAGES = re.compile(r"(.*/|)img_emb/img_emb_(\d+)\.npy")
_TEXTS = re.compile(r"(.*/|)text_emb/text_emb_(\d+)\.npy")
_METADATA = re.compile(r"(.*/|)metadata/metadata_(\d+)\.parquet")
_LAST_NUMBER = re.compile(r"([0-9]+)[^0-9/]*\Z")


def with_ids(source: FeatureSource, options: SourceOptions) -> "NamedFeatures":
    """The source with the keys that `options.ids` gives: one file, or a folder with a file for each part."""
    from twindex.sources.ids.source import NamedFeatures

    path = str(options.ids)
    parts = tuple(part for part in source.parts if f"{source.path}/{part.path}" != path)
    if not parts or not all(is_npy(part.path or source.path) for part in parts):
        raise unused_ids_error(source.location, path)
    try:
        tree = open_tree(path)
        files = _numbered_like(parts, source.path, path) if tree.is_folder() else [tree.file("")]
    except OSError as error:
        raise InputError(
            f"cannot read the ids in {path}: {error.strerror}. Give their file as --ids, or --ids none"
        ) from None
    remarks = (*source.remarks, f"The keys of {source.location} are the ids in {path}, row by row.")
    return NamedFeatures(
        source.path,
        parts,
        alias=source.alias,
        id_root=path,
        id_files=tuple(files),
        id_origin=path,
        options=options,
        remarks=remarks,
    )


def unused_ids_error(location: str, ids: str) -> InputError:
    return InputError(
        f"the ids in {ids} cannot name the items of {location}: --ids is only for .npy files. "
        "Run with --ids none"
    )


def clip_retrieval_source(folder: str, found: Sequence[File], options: SourceOptions) -> FeatureSource | None:
    """The images' embeddings, if the files `found` in a folder are the output of clip-retrieval."""
    images = {match.groups(): file for file in found if (match := _IMAGES.fullmatch(file.path))}
    metadata = {match.groups(): file for file in found if (match := _METADATA.fullmatch(file.path))}
    if not images or not (metadata or any(_TEXTS.fullmatch(file.path) for file in found)):
        return None
    parts, remark = tuple(images.values()), f"{folder} is laid out as by clip-retrieval: taking `img_emb`"
    named = bool(metadata) and not options.ids
    if named:
        remark += f", with the {'columns' if options.key_column == ROW_NUMBERS else 'keys'} in `metadata`"
    others = [file for file in found if not (is_parquet(file.path) or _IMAGES.fullmatch(file.path))]
    if any(_TEXTS.fullmatch(file.path) for file in others):
        remark += ". `text_emb` is left out; to index it, give that folder as the source"
    if stray := sum(not _TEXTS.fullmatch(file.path) for file in others):
        remark += f". Also left out: {counted(stray, 'other feature file')}"
    if not named:
        return FeatureSource(folder, parts, remarks=(f"{remark}.",))
    if lacking := [file.path for number, file in images.items() if number not in metadata]:
        raise InputError(
            f"{folder}/{lacking[0]} has no file of the same number in `metadata`, so its rows have no keys. "
            "Run again once the folder is complete"
        )
    from twindex.sources.ids.source import NamedFeatures

    files = tuple(metadata[number] for number in images)
    origin = "" if options.key_column == ROW_NUMBERS else f"{folder}/metadata"
    return NamedFeatures(
        folder,
        parts,
        remarks=(f"{remark}.",),
        id_root=folder,
        id_files=files,
        id_origin=origin,
        options=options,
    )


def _numbered_like(parts: Sequence[File], source: str, folder: str) -> list[File]:
    """For each part, the Parquet file in the folder whose name ends in the same number."""
    numbered: dict[int | None, list[File]] = {}
    for found in open_tree(folder).walk(is_parquet):
        if is_parquet(found.path) and not isinstance(found, Fault):
            numbered.setdefault(_number(found.path), []).append(File(found.path, found.stamp))
    for part in parts:
        if len(numbered.get(_number(part.path or source), ())) != 1:
            raise InputError(
                f"{folder} must hold exactly one Parquet file with the number of {part.path or source}; "
                "or give a single file as --ids"
            )
    return [numbered[_number(part.path or source)][0] for part in parts]


def _number(path: str) -> int | None:
    match = _LAST_NUMBER.search(path)
    return int(match[1]) if match else None
