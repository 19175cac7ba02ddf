"""Index large image collections for similarity search.

import twindex

twindex.build("photos", "photos.twx")
hits = twindex.open("photos.twx").search(["photos/cat.jpg"], k=10)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from twindex.errors import TwindexError
from twindex.version import VERSION as __version__

if TYPE_CHECKING:
    from twindex import hamming, hashing
    from twindex.api import build, compact, evaluate, export, gc, info, open, rollback, verify, versions
    from twindex.api.duplicates import duplicates
    from twindex.api.neighbours import neighbours

__all__ = [
    "TwindexError",
    "__version__",
    "build",
    "compact",
    "duplicates",
    "evaluate",
    "export",
    "gc",
    "hamming",
    "hashing",
    "info",
    "neighbours",
    "open",
    "rollback",
    "verify",
    "versions",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `twindex --help` does not wait for numba, Zarr and Dask.
    if name in ("hamming", "hashing"):
        return import_module(f"twindex.{name}")
    if name in __all__:
        return getattr(import_module("twindex.api"), name)
    raise AttributeError(f"module 'twindex' has no attribute {name!r}")
