"""The file that a page goes to: checked before the work, and replaced in one step after it."""

import os
import re
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from twindex.errors import InputError
from twindex.locations import Location, absolute, is_s3

_HEAD_BYTES = 1024
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)", re.IGNORECASE)


def check_target(path: Location) -> Path:
    """The real path, if a page may be written there. Worth calling before any long work."""
    location, name = absolute(path), os.fspath(path)
    if is_s3(location):
        raise InputError(f"cannot write the page to {name}; name a local file")
    target = Path(os.path.realpath(location))
    try:
        problem = _problem(Path(location), target.parent)
    except OSError as error:
        problem = error.strerror
    if problem:
        raise _refusal(name, problem)
    return target


def replace(path: Location, pieces: Iterable[str]) -> None:
    """Write the text. If that fails or is interrupted, what was there stays as it was."""
    target = check_target(path)
    draft = target.with_name(f".twindex-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise _refusal(os.fspath(path), error.strerror) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _problem(path: Path, folder: Path) -> str | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        if not folder.is_dir():
            return f"there is no folder {folder}"
    else:
        if not stat.S_ISREG(mode):
            return "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file"
        if not _may_be_html(path):
            return "it holds something other than HTML, which would be lost"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    return None if os.access(folder, os.W_OK | os.X_OK) else f"the folder {folder} is read-only"


def _may_be_html(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    named = path.resolve().suffix.lower() in (".html", ".htm")
    return not head or _HTML_START.match(head) is not None or (named and b"\0" not in head)


def _refusal(name: str, problem: str | None) -> InputError:
    return InputError(f"cannot write the page to {name}: {problem}; name another file, such as page.html")
