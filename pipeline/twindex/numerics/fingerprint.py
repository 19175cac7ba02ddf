"""A hash of all the source code that can end up in a compiled kernel."""

import hashlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# The folders and files that define kernels, with all that those import. A test checks that none is missing.
_SOURCES = (
    "hamming/direct.py",
    "hamming/matches.py",
    "hamming/planes.py",
    "hamming/simd.py",
    "hamming/sliced.py",
    "hashing/bre_kernel.py",
    "hashing/twin/kernels.py",
    "numerics",
    "search/kernels",
    "surrogate/lists.py",
)


def kernel_sources() -> list[Path]:
    """The files that the fingerprint covers, in a fixed order."""
    paths = (PACKAGE / name for name in _SOURCES)
    return [file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]


def fingerprint() -> str | None:
    """A hash of those files' names and present contents. None if they cannot be read."""
    digest = hashlib.sha256()
    try:
        for file in kernel_sources():
            digest.update(f"{file.relative_to(PACKAGE)}\0".encode() + file.read_bytes() + b"\0")
    except OSError:
        return None
    return digest.hexdigest()


AT_IMPORT = fingerprint()
"""The fingerprint of the code that this process runs, which an upgrade may since have replaced on disk."""
