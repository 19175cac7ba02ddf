"""Connections to S3 and servers like it. Credentials come from the environment only, never from arguments."""

import os
from functools import lru_cache

from twindex.errors import InputError
from twindex.locations import split_s3
from twindex.s3.client import RetryingStore
from twindex.s3.environment import store_arguments
from twindex.s3.failures import as_os_errors

__all__ = ["RetryingStore", "as_os_errors", "connect"]


def connect(url: str) -> RetryingStore:
    """The objects under `s3://bucket/prefix`. The prefix is taken literally, and no request is sent yet."""
    return _connect(url, tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=16)
def _connect(url: str, _environment: tuple[tuple[str, str], ...]) -> RetryingStore:
    """`_environment` is only part of the cache's key, so that a changed variable takes effect."""
    bucket, prefix = split_s3(url)
    arguments = store_arguments()
    try:
        with as_os_errors():
            return RetryingStore.open(bucket=bucket, prefix=prefix or None, **arguments)
    except OSError as error:
        raise InputError(f"cannot use {url}: {error.strerror}; check the AWS_* variables") from None
