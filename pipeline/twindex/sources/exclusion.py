"""`--exclude`: patterns of keys, in which `*` also matches `/`."""

import re
from collections.abc import Sequence
from fnmatch import translate

import numpy as np

from twindex.numerics import Array
from twindex.sources.listing import Problem


def matches(patterns: Sequence[str], keys: Sequence[str]) -> Array:
    """(patterns, keys) bool: which pattern matches which key, as a whole and in the same case."""
    found = np.zeros((len(patterns), len(keys)), bool)
    for row, pattern in zip(found, patterns, strict=True):
        row[:] = list(map(bool, map(re.compile(translate(pattern)).match, keys)))
    return found


def problem_matches(patterns: Sequence[str], problems: Sequence[Problem]) -> Array:
    """Like `matches`. A folder or an archive is matched only by a pattern that excludes all that it holds."""
    keys = [key for key, _ in problems]
    is_item = np.array([not key.endswith("/") for key in keys], bool)
    open_ended = np.array([pattern.endswith("*") for pattern in patterns], bool)
    found: Array = matches(patterns, keys) & (is_item | open_ended[:, None])
    return found


def unused_remark(pattern: str) -> str:
    return (
        f"--exclude {pattern!r} matches no key. A pattern must match a whole key, as 'raw/*' does, "
        "and with several sources a key starts with its source's name."
    )
