"""Keeps compiled kernels on disk, for as long as the sources that went into them stay the same.

numba's own cache watches only the file that defines a kernel, so it serves old machine code after a change to
a helper or a constant in another file. It also fails when no folder is writable. This one takes its place on
twindex's kernels alone. Each state of the sources has a folder, and each compiled signature one file in it,
so processes that compile at the same time share no index that they could corrupt.
"""

import hashlib
import pickle
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from twindex.numerics.fingerprint import AT_IMPORT, PACKAGE, fingerprint

_CONFIG: Any = config  # numba sets its attributes from the environment, where mypy cannot see them
_PREFIX = "twindex-kernels-"
_DIGITS = 32
_OTHERS_KEPT = 2  # a few installations can share a cache without evicting each other


class KernelCache(NullCache):
    """One kernel's cache, with the methods that numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled kernel for these argument types, or None if it has to be compiled."""
        context.refresh()
        if (path := self._path(signature, context.codegen())) is None:
            return None
        try:
            parts = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # missing, or cut short by a power cut
            return None
        return CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store a newly compiled kernel if that is possible. If it is not, the kernel still runs."""
        path = self._path(signature, compiled.codegen)
        # After an upgrade under a running process, the kernel may be a mix of old and new modules.
        if path is None or compiled.library.has_dynamic_globals or fingerprint() != AT_IMPORT:
            return
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with suppress(OSError):
            try:
                unfinished.write_bytes(serialize.dumps(compiled._reduce()))
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
            _remove_old_folders(path.parent)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = _folder()
        # The magic tuple names the CPU and its features.
        variant = _digest(signature, codegen.magic_tuple(), _CONFIG.BOUNDSCHECK)
        return None if folder is None else folder / f"{self._name}-{variant}.nbc"


@cache
def _folder() -> Path | None:
    """This code's folder in the first writable place of NUMBA_CACHE_DIR, the package and the user's cache."""
    if AT_IMPORT is None:
        return None
    compilers = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    user = Path(AppDirs("numba", appauthor=False).user_cache_dir)  # starts with "~" if there is no home
    places = [_CONFIG.CACHE_DIR, PACKAGE / "__pycache__", user if user.is_absolute() else None]
    for place in filter(None, places):
        folder = Path(place).absolute() / (_PREFIX + _digest(AT_IMPORT, compilers))
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _remove_old_folders(current: Path) -> None:
    """Delete the folders of other sources beside `current`, except the few that were written to last."""
    others = set(current.parent.glob(_PREFIX + "[0-9a-f]" * _DIGITS)) - {current}
    for folder in sorted(others, key=lambda other: other.stat().st_mtime_ns)[:-_OTHERS_KEPT]:
        shutil.rmtree(folder, ignore_errors=True)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:_DIGITS]
