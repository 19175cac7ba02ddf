"""Newer stamps of items whose content has not changed, noted without publishing a version.

Each says that a file with that stamp had that row's content, which stays true whichever version is current.
Losing them costs only the time to hash those files again.
"""

from contextlib import suppress

import numpy as np

from twindex.errors import StoreError
from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.manifest import Intake
from twindex.store.reading import Reader
from twindex.store.shards import checked, with_checksum


def stamps_path(segment: Intake) -> str:
    return f"stamps/{segment.items.path.split('/')[1]}"


def read_stamps(files: Files, segment: Intake) -> Array:
    """The latest known stamp of each of the segment's rows."""
    stamps = Reader(files, segment.array("stamps")).read()
    with suppress(FileNotFoundError):
        if body := checked(files.read(stamps_path(segment))):
            rows, newer = np.frombuffer(body, "<u8").reshape(2, -1)
            stamps[rows] = newer
    return stamps


def write_stamps(files: Files, segment: Intake, stamps: Array) -> None:
    rows = np.flatnonzero(stamps != Reader(files, segment.array("stamps")).read())
    if len(rows):
        with suppress(StoreError):
            body = rows.astype("<u8").tobytes() + stamps[rows].astype("<u8").tobytes()
            files.replace(stamps_path(segment), with_checksum(body))
