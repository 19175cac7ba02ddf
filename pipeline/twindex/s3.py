"""Connections to S3 and servers like it. Credentials come from the environment only, never from arguments."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from errno import EIO, ENOENT
from functools import lru_cache

from obstore.exceptions import BaseError
from obstore.store import S3Store

from twindex.errors import InputError


@lru_cache(maxsize=16)
def _connect(url: str, _environment: tuple[tuple[str, str], ...]) -> S3Store:
    try:
        return S3Store.from_url(url, retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=2)})
    except BaseError as error:
        raise InputError(f"cannot use {url}: {_first_line(error)}") from None


def connect(url: str) -> S3Store:
    """The objects under `s3://bucket/prefix`. Passing errors are retried, with growing pauses."""
    return _connect(url, tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raise obstore's errors as the `OSError` that a local disk would give."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(ENOENT, "No such object") from None
    except BaseError as error:
        raise OSError(EIO, _first_line(error)) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0].replace("\n", " ")
