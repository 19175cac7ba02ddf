"""Where a page may go. It needs no `--overwrite`, as it replaces only a file of its own kind."""

import os
import re
from collections.abc import Callable, Iterable
from typing import BinaryIO

from twindex.errors import InputError
from twindex.locations import Location, absolute, is_s3
from twindex.sources.trees import open_tree
from twindex.store.output import cannot_write, check_output, write_output

_HEAD_BYTES = 1024
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)", re.IGNORECASE)


def check_target(path: Location) -> str:
    """The absolute path, if a page may be written there. Worth calling before any long work."""
    if is_s3(location := absolute(path)):
        raise InputError(f"cannot write a page to {location}; name a local file")

    def is_html(file: BinaryIO) -> bool:
        head, named = file.read(_HEAD_BYTES), os.path.realpath(location).lower().endswith((".html", ".htm"))
        return _HTML_START.match(head) is not None or (named and b"\0" not in head)

    check_replaceable(location, "HTML", is_html)
    return location


def replace(path: Location, pieces: Iterable[str]) -> None:
    """Write the text of a page."""
    write_output(check_target(path), True, lambda file: file.writelines(map(str.encode, pieces)))


def check_replaceable(location: str, content: str, holds_content: Callable[[BinaryIO], bool]) -> None:
    """Refuse a location that cannot be written, or whose file is neither empty nor that kind of `content`."""
    if not check_output(location):
        return
    try:
        if (tree := open_tree(location)).size(""):
            with tree.open("") as file:
                if not holds_content(file):
                    raise cannot_write(
                        location, f"it holds something other than {content}, which would be lost"
                    )
    except OSError as error:
        raise cannot_write(location, error.strerror) from None
