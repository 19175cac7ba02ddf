"""Where a source or an index is: a local path, or an `s3://` URL."""

import os
import re
from contextlib import suppress
from pathlib import Path

from twindex.errors import InputError

Location = str | os.PathLike[str]

MARKER = "twindex.json"
"""The file by which a folder is known to be an index."""

DEFAULT_DATASET = "default_dataset"
"""The attribute by which an HDF5 file with several tables names its features."""


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def split_s3(url: str) -> tuple[str, str]:
    """The bucket and the prefix. Nothing is decoded: `#`, `?` and `%20` are part of an object's name."""
    bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
    if "@" in bucket or (":" in bucket and "@" in prefix):  # a secret key may hold a slash
        raise InputError("an s3:// URL cannot hold credentials; set the AWS_* environment variables")
    if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
        raise InputError(
            f"{url!r} does not start with a bucket's name; write s3://bucket/prefix, and give a server's "
            "address in AWS_ENDPOINT_URL"
        )
    if prefix and {"", ".", ".."} & set(prefix.split("/")):
        raise InputError(f"{url} holds `//`, or a part `.` or `..`; write the prefix without them")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", prefix):
        raise InputError(f"{url!r} holds a control character, or bytes that are not UTF-8; use another name")
    return bucket, prefix


def absolute(location: Location) -> str:
    """A spelling that means the same place in any working directory, so that workers can use it."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(
            f"expected the path of one file or folder, not {type(location).__name__}; save the data to a file"
        )
    text = os.fspath(location)
    if not text:
        raise InputError("a path is empty; name a file or a folder")
    if is_s3(text):
        split_s3(text)  # refuses one that cannot be used
        return text.rstrip("/")
    if scheme := re.match(r"[A-Za-z][\w+.-]+://", text):
        raise InputError(f"{scheme[0]} is not supported; use a local path or an s3:// URL")
    if text.startswith("s3:/"):
        raise InputError(f"{text} has lost a slash; give an s3:// URL as a string, not as a Path")
    path = Path(text)
    with suppress(RuntimeError):  # there is no such user, so the name merely starts with a tilde
        path = path.expanduser()
    # The last name stays as given: a link called x.npy may lead to a file with no suffix.
    if path.name in ("", ".."):
        return os.path.realpath(path)
    return str(Path(os.path.realpath(path.parent), path.name))
