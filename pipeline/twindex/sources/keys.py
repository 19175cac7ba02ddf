r"""File names as keys. A byte that is not UTF-8 becomes `\xNN`, and no two names share a key."""

import os
import re

_ESCAPE = re.compile(rb"\\(?=x(?:[89a-f][0-9a-f]|5c))")
_ESCAPED = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")


def key_of(name: str | bytes) -> str:
    if isinstance(name, str) and name.isascii() and "\\" not in name:
        return name
    return _ESCAPE.sub(rb"\\x5c", os.fsencode(name)).decode("utf-8", "backslashreplace")


def name_of(key: str) -> str:
    """The file name that `key_of` turns into this key."""
    return os.fsdecode(_ESCAPED.sub(lambda match: bytes([int(match[1], 16)]), key.encode()))


def utf8_name(text: str) -> str:
    """The file name whose bytes are this text in UTF-8, whatever the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))
