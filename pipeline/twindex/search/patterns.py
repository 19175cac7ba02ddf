"""Matching keys against patterns such as `val/*`."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.wording import quoted

_MOST_PATTERNS = 100  # each is a pass over all keys
_WILDCARD = re.compile(r"[*?\[]")
_PARTS = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)  # a set of characters, as `fnmatch` reads it, or one


def matching_keys(keys: pa.ChunkedArray, patterns: Sequence[str]) -> Array:
    """A bool for each key: whether it matches any of the patterns.

    These are `fnmatch`'s, so `*` matches slashes too. But real names hold wildcards, as `photos [2020]/1.jpg`
    does. So a pattern that is itself a key means that key alone, and brackets mean a set of characters only
    if no key matches with them taken literally.
    """
    chosen: Array = np.array(pc.is_in(keys, pa.array(patterns, pa.string())))
    wild = set(filter(_WILDCARD.search, patterns))
    if wild:
        wild -= set(keys.filter(chosen).to_pylist())
    if len(wild) > _MOST_PATTERNS:
        raise InputError(
            f"the filter has {len(wild):,} patterns on key, such as {quoted(min(wild))}, which is over the "
            f"limit of {_MOST_PATTERNS}; keep what they share in a column of metadata"
        )
    for pattern in sorted(wild):
        found = _matches(keys, pattern, list(pattern))
        if "[" in pattern and not found.any():
            found = _matches(keys, pattern, _PARTS.findall(pattern))
        chosen |= found
    return chosen


def _matches(keys: pa.ChunkedArray, pattern: str, parts: list[str]) -> Array:
    """Arrow's regular expressions take linear time, whatever the pattern."""
    expression = "".join(map(_expression, parts))
    try:
        return np.asarray(pc.match_substring_regex(keys, f"(?s)^{expression}$"))
    except pa.ArrowInvalid:
        raise InputError(f"the pattern {quoted(pattern)} is too long; shorten it") from None


def _expression(part: str) -> str:
    if len(part) == 1:
        return {"*": ".*", "?": "."}.get(part) or _literal(part)
    negated = part[1] == "!"
    ranges = re.findall("(.)(?:-(.))?", part[1 + negated : -1], re.DOTALL)
    # A range that runs backwards is empty, and no key holds a surrogate.
    members = "".join(
        f"{_literal(low)}-{_literal(high or low)}" for low, high in ranges if low <= (high or low)
    )
    return f"[{'^' * negated}{members or _literal(chr(0xD800))}]"


def _literal(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"
