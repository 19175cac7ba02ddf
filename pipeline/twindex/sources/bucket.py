"""A source in S3."""

import io
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from errno import EIO, ENOENT
from functools import cache
from itertools import islice
from typing import Any, BinaryIO

from obstore.exceptions import InvalidPathError, PermissionDeniedError
from obstore.store import S3Store

from twindex.locations import MARKER
from twindex.s3 import as_os_errors, connect
from twindex.sources.files import NAME_ONLY_STAMP, Entry, Fault, File, NameTest, Span, Walked
from twindex.sources.ignored import is_ignored_path
from twindex.sources.keys import utf8_name
from twindex.sources.links import folders_above
from twindex.sources.listing import stamp_of

_BUFFER_BYTES = 1 << 20
_PAGE_KEYS = 1000  # S3 sends no more in one answer
_WALK_KEYS = 32_000

_KEY_IN_ERROR = re.compile(r'Path "(.*?)"(?: contained empty path segment|: Encountered illegal)', re.DOTALL)
_VALID_FOLDERS = re.compile(r"(?:(?!\.\.?/)[^/\x00-\x1f\x7f]+/)*")

_Listed = tuple[str, Any]
"""A key and obstore's facts about its object, or a folder that cannot be listed and the reason, as text."""


@dataclass(frozen=True)
class BucketTree:
    root: str

    def is_folder(self) -> bool:
        with as_os_errors():
            try:
                if next(iter(connect(self.root).list(chunk_size=1)), None):
                    return True
            except InvalidPathError:
                return True
        if self.root.count("/") == 2:
            raise FileNotFoundError(ENOENT, "No such object")
        self.file("")
        return False

    def walk(self, stamped: NameTest) -> Iterator[Entry | Fault]:
        # One page comes first, for a caller that wants only a look at the first files.
        rest, limit = [Span()], _PAGE_KEYS
        while rest:
            found, rest = self._walk_after(rest[0].start, limit, stamped)
            yield from found
            limit = _WALK_KEYS

    def walk_span(self, span: Span, limit: int, stamped: NameTest) -> Walked:
        found, rest = self._walk_after(span.start, limit, stamped)
        return Walked([*found], rest)

    def _walk_after(
        self, after: str, limit: int, stamped: NameTest
    ) -> tuple[list[Entry | Fault], list[Span]]:
        # A directory bucket lists its keys in no order, so its listing cannot be taken up again at a key.
        ordered = not self.root.split("/")[2].endswith("--x-s3")
        with as_os_errors():
            listed = sorted(
                islice(self._objects(after), limit if ordered else None), key=lambda pair: pair[0]
            )
            last = max(_behind(key) for key, _ in listed) if ordered and len(listed) == limit else ""
            # An index's marker is among these keys, unless the index reaches beyond either end of them.
            indexes = {key.removesuffix(MARKER) for key, _ in listed if key.rpartition("/")[2] == MARKER}
            indexes.update(filter(self._is_index, {*folders_above(after), *folders_above(last)}))

        @cache
        def is_left_out(folder: str) -> bool:
            return is_ignored_path(folder, self.root) or not indexes.isdisjoint(
                [folder, *folders_above(folder)]
            )

        found: list[Entry | Fault] = []
        for key, facts in listed:
            folder, slash, name = key.rpartition("/")
            if name.startswith(".") or is_left_out(folder + slash):
                continue
            if isinstance(facts, str):
                found.append(Fault(utf8_name(key), facts, passing=True))
            elif stamped(name):
                found.append(Entry(utf8_name(key), _stamp(facts), False, facts["size"]))
            else:
                found.append(Entry(utf8_name(key), NAME_ONLY_STAMP, False, 0))
        if not last or "" in indexes:
            return found, []
        # The rest of an index, or of any other folder that is left out, need not be listed.
        skipped = min(filter(is_left_out, folders_above(last)), default=last)
        return found, [Span(start=_behind(skipped))]

    def _is_index(self, folder: str) -> bool:
        try:
            connect(self.root).head(folder + MARKER)
        except (FileNotFoundError, PermissionDeniedError):  # under some policies, S3 hides which it is
            return False
        return True

    def _objects(self, after: str) -> Iterator[_Listed]:
        """The objects whose keys sort behind `after`.

        obstore refuses a whole page if one key has an empty, `.` or `..` segment, or a control character.
        The folder of such a key is given as unreadable, and the listing goes on behind it.
        """
        store = connect(self.root)
        children = cache(lambda folder: store.list_with_delimiter(folder or None))
        while True:
            reached = after
            try:
                for page in store.list(offset=after or None, chunk_size=_PAGE_KEYS):
                    # Consoles mark a folder with an empty object, which is listed under the folder's name.
                    yield from ((facts["path"], facts) for facts in page if facts["path"] > after)
                    reached = max([reached, *(facts["path"] for facts in page)])
                return
            except InvalidPathError as error:
                folder, reason = yield from self._objects_before(error, reached, children)
            yield folder, reason
            after = _behind(folder)

    def _objects_before(
        self, error: Exception, after: str, children: Callable[[str], Any]
    ) -> Generator[_Listed, None, tuple[str, str]]:
        """The objects of a refused page that precede the folder to blame. Returns that, and the reason."""
        store = connect(self.root)
        blamed, reason = self._blame(error)
        for parent in sorted(folders_above(blamed)):
            try:
                level = children(parent)
            except InvalidPathError as another:
                return self._blame(another)
            objects = list(level["objects"])
            for folder in (f"{name}/" for name in level["common_prefixes"]):
                if after < _behind(folder) < blamed:
                    objects += store.list(folder, offset=max(after, folder)).collect()
            wanted = {facts["path"]: facts for facts in objects if after < facts["path"] < blamed}
            yield from sorted(wanted.items())
        return blamed, reason

    def _blame(self, error: Exception) -> tuple[str, str]:
        """The folder that holds the key which obstore refused, and what to tell the user."""
        named = _KEY_IN_ERROR.search(str(error))
        if not named:
            raise error
        prefix = "".join(f"{name}/" for name in self.root.split("/")[3:])
        reason = (
            f"the object {named[1]!r} cannot be listed, as its key has `//`, `/./`, `/../` or a control "
            "character. Rename or delete it"
        )
        folders = _VALID_FOLDERS.match(named[1].removeprefix(prefix))
        if not folders or not folders[0]:
            raise OSError(EIO, reason)
        return folders[0], reason

    def file(self, path: str) -> File:
        return File(path, _stamp(self._head(path)))

    def size(self, path: str) -> int:
        return int(self._head(path)["size"])

    def _head(self, path: str) -> Any:
        bucket, name = self._object(path)
        with as_os_errors():
            return bucket.head(name)

    def entry(self, path: str) -> str:
        return path

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(_Object(*self._object(path)), _BUFFER_BYTES)

    def _object(self, path: str) -> tuple[S3Store, str]:
        if path:
            return connect(self.root), os.fsencode(path).decode()
        folder, _, name = self.root.rpartition("/")
        return connect(folder), name


def _behind(key: str) -> str:
    """The offset at which a listing goes on after an object, or after all that is in a folder."""
    return key + chr(sys.maxunicode) if key.endswith("/") else key


def _stamp(entry: Any) -> int:
    return stamp_of(entry["size"], entry["e_tag"] or entry["last_modified"].timestamp())


class _Object(io.RawIOBase):
    """Reads ranges of one state of an object: if it is replaced meanwhile, the next read fails."""

    def __init__(self, bucket: S3Store, name: str) -> None:
        with as_os_errors():
            facts = bucket.head(name)
        self._bucket, self._name, self._size, self._tag = bucket, name, facts["size"], facts["e_tag"]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._position + len(buffer))
        if end <= self._position:
            return 0
        with as_os_errors():
            options: Any = {"range": (self._position, end), "if_match": self._tag}
            data = memoryview(self._bucket.get(self._name, options=options).bytes())
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
