"""The file that a page or a table goes to: checked before the work, and replaced in one step after it."""

import os
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from twindex.errors import InputError
from twindex.locations import Location, absolute, is_s3

_HEAD_BYTES = 1024
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)", re.IGNORECASE)


class OutputKind(NamedTuple):
    """What is written, in the words of messages, and how to tell a file that it may replace."""

    noun: str
    content: str
    example: str
    replaceable: Callable[[Path], bool]


def _may_be_html(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    named = path.resolve().suffix.lower() in (".html", ".htm")
    return not head or _HTML_START.match(head) is not None or (named and b"\0" not in head)


PAGE = OutputKind("the page", "HTML", "page.html", _may_be_html)


def check_target(path: Location, kind: OutputKind = PAGE) -> Path:
    """The real path, if that kind of output may be written there. Worth calling before any long work."""
    location, name = absolute(path), os.fspath(path)
    if is_s3(location):
        raise InputError(f"cannot write {kind.noun} to {name}; name a local file")
    target = Path(os.path.realpath(location))
    try:
        problem = _problem(Path(location), target.parent, kind)
    except OSError as error:
        problem = error.strerror
    if problem:
        raise _refusal(name, problem, kind)
    return target


def replace(path: Location, pieces: Iterable[str]) -> None:
    """Write the text of a page."""
    with replacing(path, PAGE) as file:
        file.writelines(piece.encode() for piece in pieces)


@contextmanager
def replacing(path: Location, kind: OutputKind) -> Iterator[BinaryIO]:
    """A file to write. If that fails or is interrupted, what was at the path stays as it was."""
    target = check_target(path, kind)
    draft = target.with_name(f".twindex-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise _refusal(os.fspath(path), error.strerror, kind) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _problem(path: Path, folder: Path, kind: OutputKind) -> str | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        if not folder.is_dir():
            return f"there is no folder {folder}"
    else:
        if not stat.S_ISREG(mode):
            return "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file"
        if not kind.replaceable(path):
            return f"it holds something other than {kind.content}, which would be lost"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    return None if os.access(folder, os.W_OK | os.X_OK) else f"the folder {folder} is read-only"


def _refusal(name: str, problem: str | None, kind: OutputKind) -> InputError:
    return InputError(
        f"cannot write {kind.noun} to {name}: {problem}; name another file, such as {kind.example}"
    )
