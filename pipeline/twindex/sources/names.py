"""Finding the item that a row of a label file names."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from twindex.errors import InputError
from twindex.sources.archives import is_archive
from twindex.sources.features import is_feature_file
from twindex.sources.trees import open_tree

_SEVERAL = -1  # in place of an item's position, for a spelling that fits more than one
_URL = re.compile(r"[A-Za-z][\w+.-]+:/")
_WHOLE_FLOAT = re.compile(r"\d+\.0")  # as pandas writes a column of numbers with a gap
_DRIVE = re.compile(r"^[A-Za-z]:/")


def name_group(text: str) -> str:
    r"""A string that is the same for a key and for every name that could match it.

    Keys and rows can therefore be partitioned by it, and each partition matched on its own. It is the
    case-folded file name without suffixes: `Pets\Cat.12.JPG` gives `cat.12`.
    """
    name = _file_name(text)
    while (stem := _without_suffix(name).removesuffix(".0")) != name:
        name = stem
    return name


class Names:
    """Looks up keys by the names in one label file.

    The first of these readings that fits an item decides. If it fits several, the name matches none.

    1. The key, an absolute path, or a path from the source or from the label file's folder.
    2. Such a path that reaches the source through a link.
    3. A path that starts with the last folders of the source's own path.
    4. The path inside an archive; or, for a name with no folder, a file name, with or without its suffix.
    """

    def __init__(self, keys: Sequence[str], root: str, label_file: str) -> None:
        """`root` is the folder at which the keys start. Both paths are absolute, or `s3://` URLs."""
        self._keys, self._label_file = keys, label_file
        self._root, self._label_folder = _joined("/", root), posixpath.dirname(_joined("/", label_file))
        self._real_root = Path(os.path.realpath(root))
        parts = self._root.split("/")
        self._root_endings = ["/".join(parts[start:]) + "/" for start in range(1, len(parts))]
        self._table = cache(self._make_table)
        self._is_beside_labels = cache(self._has_folder)
        self._unlinked = lru_cache(4096)(self._without_links)

    def find(self, name: str) -> int | None:
        """The position of the named item among the keys. Raises if it is a path to each of two items."""
        place = self._table(str).get(name)
        if not name.strip() or (place is not None and self._label_folder == self._root):
            return place
        path = _DRIVE.sub("", _clean(name))
        beside_labels = _joined(self._label_folder, path)
        if place is None:
            place = self._at(_joined(self._root, name), name)
        other = self._at(beside_labels, name)
        if place is None:
            place = other if other is not None else self._find_loosely(name, path, beside_labels)
        elif other is not None and other != place and _SEVERAL not in (place, other):
            raise InputError(
                f"{self._label_file}: {name!r} is the item {self._keys[place]} if it starts at the source, "
                f"and {self._keys[other]} if it starts at this file's folder. "
                "Write absolute paths, or keep the file at the top of the source"
            )
        return None if place == _SEVERAL else place

    def _find_loosely(self, name: str, path: str, beside_labels: str) -> int | None:
        """Readings 2 to 4."""
        folder, file = posixpath.split(beside_labels)
        paths = [posixpath.join(self._unlinked(folder), file)]
        # `images/0.jpg` is not in the source `val/images` if the label file lies beside another `images`.
        paths += [
            _joined(self._root, path[len(ending) :])
            for ending in self._root_endings
            if path[: len(ending)].casefold() == ending.casefold() and not self._is_beside_labels(ending)
        ]
        for each in paths:
            if (place := self._at(each, name)) is not None:
                return place
        spellings = [_member_path] if "/" in _slashed(name) else [_file_name, _file_stem]
        folded = _clean(name).casefold()
        texts = [folded, folded[:-2]] if _WHOLE_FLOAT.fullmatch(folded) else [folded]
        places = (self._table(spell).get(text) for text in texts for spell in spellings)
        return next((place for place in places if place is not None), None)

    def _at(self, path: str, name: str) -> int | None:
        """The item at an absolute path that was made from `name`. Case counts only between two such items."""
        place = self._table(self._folded_path).get(path.casefold())
        if place is None or _file_name(path) != _file_name(name):  # as for `..`, which is in another group
            return None
        return self._table(self._full_path).get(path, _SEVERAL) if place == _SEVERAL else place

    def _full_path(self, key: str) -> str:
        return _joined(self._root, key)

    def _folded_path(self, key: str) -> str:
        """Empty for a key such as `..`, whose path ends in a name of another group."""
        path = self._full_path(key)
        return path.casefold() if _file_name(path) == _file_name(key) else ""

    def _make_table(self, spell: Callable[[str], str]) -> dict[str, int]:
        """Map one spelling of each key to the key's position."""
        table: dict[str, int] = {}
        for place, spelling in enumerate(map(spell, self._keys)):
            table[spelling] = _SEVERAL if spelling in table else place
        return table

    def _has_folder(self, path: str) -> bool:
        """Whether the label file's folder has a folder at this relative path."""
        with suppress(OSError):
            return open_tree(f"{self._label_file.rpartition('/')[0]}/{path.rstrip('/')}").is_folder()
        return False

    def _without_links(self, folder: str) -> str:
        """The folder as spelled from the root, if links lead it into the source."""
        parts, above = folder.split("/")[1:], "/"
        for depth, part in enumerate(parts, 1):
            above = posixpath.join(above, part)
            if not os.path.isdir(above):  # noqa: PTH112 (never raises)
                break
            if (real := Path(above).resolve()).is_relative_to(self._real_root):
                return str(Path(self._root, real.relative_to(self._real_root), *parts[depth:]))
        return folder


def _slashed(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/"))


def _clean(name: str) -> str:
    return posixpath.normpath(_slashed(name))


def _joined(folder: str, name: str) -> str:
    """An absolute path. A URL becomes one too: `s3://bucket/a` gives `/s3:/bucket/a`."""
    path = _slashed(name)
    return posixpath.normpath(posixpath.join("/" if _URL.match(path) else folder, path))


def _file_name(name: str) -> str:
    """The last part of a path, case-folded. A row number keeps the name of its file: `part.npy/12`."""
    folder, _, file = _clean(name).casefold().rpartition("/")
    if file.isdigit() and is_feature_file(folder):
        return f"{folder.rpartition('/')[2]}/{file}"
    return file


def _without_suffix(file: str) -> str:
    """A suffix is short and starts with a letter, so `cat.12` and `1.5` have none."""
    stem, _, suffix = file.rpartition(".")
    return stem if stem and len(suffix) <= 5 and suffix[:1].isalpha() and suffix.isalnum() else file


def _file_stem(key: str) -> str:
    return _without_suffix(_file_name(key))


def _member_path(key: str) -> str:
    """The case-folded path inside an archive; empty for an item that is in none."""
    parts = _clean(key).casefold().split("/")
    start = next((place + 1 for place, part in enumerate(parts[:-1]) if is_archive(part)), len(parts))
    return "/".join(parts[start:])
