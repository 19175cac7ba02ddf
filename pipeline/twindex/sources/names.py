"""Finding the item that a person means by a name in a list."""

import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from twindex.sources.archives import is_archive

_SHARED = -1


def _plain(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip().replace("\\", "/")))


def _folded(name: str) -> str:
    return _plain(name).casefold()


def _member(name: str) -> str:
    """The path inside an archive, where there is one."""
    parts = _folded(name).split("/")
    start = next((place + 1 for place, part in enumerate(parts[:-1]) if is_archive(part)), 0)
    return "/".join(parts[start:])


def _base(name: str) -> str:
    return _folded(name).rpartition("/")[2]


def _stem(name: str) -> str:
    return posixpath.splitext(_base(name))[0]


class Names:
    """Tries the key itself first, then looser spellings. A spelling that fits several items fits none."""

    def __init__(self, keys: Sequence[str], root: str) -> None:
        """`root` is the folder at which the keys start."""
        self._keys, self._folder = keys, f"/{_folded(PurePosixPath(root).name)}/"
        self._tables: dict[Callable[[str], str], dict[str, int]] = {}

    def find(self, name: str) -> int | None:
        """The item's place among the keys."""
        if (place := self._table(str).get(name)) is not None or not name.strip():
            return place
        folded = _folded(name)
        tries = [(_plain, _plain(name)), (_folded, folded)]
        if "/" in folded:
            # A path from anywhere above the source, perhaps on another machine.
            rest = f"/{folded}"
            while self._folder in rest:
                rest = rest[rest.index(self._folder) + len(self._folder) - 1 :]
                tries.append((_folded, rest[1:]))
            tries.append((_member, folded))
        else:
            tries += [(_base, folded), (_stem, folded)]
        found = (self._table(form).get(spelling) for form, spelling in tries)
        place = next((place for place in found if place is not None), None)
        return None if place == _SHARED else place

    def _table(self, form: Callable[[str], str]) -> dict[str, int]:
        if form not in self._tables:
            table = self._tables[form] = {}
            for place, key in enumerate(self._keys):
                spelling = form(key)
                table[spelling] = _SHARED if spelling in table else place
        return self._tables[form]
