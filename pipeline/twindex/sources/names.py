"""Finding the item that a row of a label file names.

`name_resolver` runs on the driver, and alone looks at files. `Names` runs on workers, and compares text.
"""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path

from twindex.errors import InputError
from twindex.sources.archives import is_archive
from twindex.sources.features import is_feature_file
from twindex.sources.roots import Root, folders_of, split_key
from twindex.sources.trees import open_tree

_SEVERAL = -1  # in place of an item's position, for a spelling that fits more than one
_SUFFIX = re.compile(r"(?<=.)\.[a-z][a-z\d]{0,4}$")  # `cat.12` and `1.5` have none


def name_group(text: str) -> str:
    r"""The case-folded file name without suffixes: `Pets\Cat.12.JPG` gives `cat.12`.

    A name matches only keys of its own group, so keys and rows can be partitioned by it.
    """
    name = _file_name(spelled(text))
    while (stem := _SUFFIX.sub("", name).removesuffix(".0")) != name:
        name = stem
    return name


def spelled(name: str) -> str:
    """A name as the label file has it, without the path that `name_resolver` may have added."""
    return name.partition("\0")[0]


def name_resolver(root: Root, label_file: str) -> Callable[[str], str]:
    """A function that adds a NUL and the full path to a name whose meaning depends on the file system.

    Such a name enters the source through a link, or starts with the last folders of its root.
    """
    finders = [_folder_finder(folder, label_file) for folder in folders_of(root)]

    @lru_cache(4096)
    def full_folder(folder: str) -> str | None:
        found = {path for find in finders if (path := find(folder))}
        return found.pop() if len(found) == 1 else None

    def resolve(name: str) -> str:
        folder, file = posixpath.split(_clean(name))
        path = full_folder(folder)
        return name if path is None else f"{name}\0{posixpath.join(path, file)}"

    return resolve


def _folder_finder(root: str, label_file: str) -> Callable[[str], str | None]:
    """A function that gives the full path of a folder in `root`, if `name_resolver` is needed to find it."""
    here, real_root, parts = posixpath.dirname(label_file), os.path.realpath(root), root.split("/")
    endings = ["/".join(parts[start:]) + "/" for start, part in enumerate(parts) if start and part]
    # `images/0.jpg` is not in the source `val/images` if the label file lies beside another `images`.
    is_here = cache(lambda ending: _is_folder(posixpath.join(here, ending[:-1])))

    def find(folder: str) -> str | None:
        path = Path(_joined(here, folder))
        if path.is_absolute() and not path.is_relative_to(root):
            for above in takewhile(os.path.isdir, [*reversed(path.parents), path]):
                if (real := above.resolve()).is_relative_to(real_root):
                    return posixpath.join(root, real.relative_to(real_root) / path.relative_to(above))
        folder = re.sub(r"^[A-Za-z]:/", "", folder) + "/"
        ending = next((each for each in endings if folder.casefold().startswith(each.casefold())), None)
        return posixpath.join(root, folder[len(ending) :]) if ending and not is_here(ending) else None

    return find


class Names:
    """Looks up keys, which start at `root`, by the names in one label file. Both are absolute, or URLs."""

    def __init__(self, keys: Sequence[str], root: Root, label_file: str) -> None:
        self._keys, self._root, self._label_file = keys, root, label_file
        self._groups = list(map(name_group, keys))
        self._table = cache(self._make_table)

    def find(self, name: str) -> int | None:
        """The position of the one item that the name fits. Raises if it is a path to each of two items."""
        group, (name, _, resolved) = name_group(name), name.partition("\0")
        if not name.strip():
            return None

        def look_up(*tries: tuple[Callable[[str], str], str]) -> int | None:
            places = (self._table(spell).get((group, text)) for spell, text in tries)
            return next((place for place in places if place is not None), None)

        path, other_path = self._path(name), _joined(posixpath.dirname(self._label_file), resolved or name)
        place = look_up((str, name), (self._path, path), (self._folded_path, path.casefold()))
        other = None
        if other_path != path:
            other = look_up((self._path, other_path), (self._folded_path, other_path.casefold()))
        if place is None and other is None:
            text = _clean(name).casefold()
            number = re.sub(r"^(\d+)\.0$", r"\1", text)  # as pandas writes a column of numbers with a gap
            has_folder = "/" in name or "\\" in name
            loose: list[tuple[Callable[[str], str], str]] = (
                [(_member_path, text)] if has_folder else [(_file_name, text), (_stem, text), (_stem, number)]
            )
            if not isinstance(self._root, str):  # a key as its source alone would give it
                loose[:0] = [(self._own_key, _clean(name)), (self._folded_own_key, text)]
            place = look_up(*loose)
        found = [each for each in (place, other) if each is not None and each != _SEVERAL]
        if len(set(found)) > 1:
            raise InputError(
                f"{self._label_file}: {name!r} is the item {self._keys[found[0]]} if it starts at the "
                f"source, and {self._keys[found[1]]} if it starts at this file's folder or above the source. "
                "Write absolute paths, or keep the file at the top of the source"
            )
        return found[0] if found else None

    def _path(self, key: str) -> str:
        return _joined(*split_key(self._root, key))

    def _own_key(self, key: str) -> str:
        return _clean(split_key(self._root, key)[1])

    def _folded_own_key(self, key: str) -> str:
        return self._own_key(key).casefold()

    def _folded_path(self, key: str) -> str:
        return self._path(key).casefold()

    def _make_table(self, spell: Callable[[str], str]) -> dict[tuple[str, str], int]:
        """Map each key's group, and one spelling of the key, to its position."""
        table: dict[tuple[str, str], int] = {}
        for place, spelling in enumerate(zip(self._groups, map(spell, self._keys), strict=True)):
            table[spelling] = _SEVERAL if spelling in table else place
        return table


def _is_folder(path: str) -> bool:
    try:
        return open_tree(path).is_folder()
    except OSError:
        return False


def _clean(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip().replace("\\", "/")))


def _joined(folder: str, name: str) -> str:
    """The normal form of a path that starts at `folder`, unless it is absolute or a URL."""
    return _clean(name if "://" in name else posixpath.join(folder, _clean(name)))


def _file_name(name: str) -> str:
    """The last part of a path, case-folded. A row number keeps the name of its file: `part.npy/12`."""
    folder, _, file = _clean(name).casefold().rpartition("/")
    return f"{folder.rpartition('/')[2]}/{file}" if file.isdigit() and is_feature_file(folder) else file


def _stem(key: str) -> str:
    return _SUFFIX.sub("", _file_name(key))


def _member_path(key: str) -> str:
    """The case-folded path inside an archive; empty for an item that is in none."""
    parts = _clean(key).casefold().split("/")
    start = next((place + 1 for place, part in enumerate(parts[:-1]) if is_archive(part)), len(parts))
    return "/".join(parts[start:])
