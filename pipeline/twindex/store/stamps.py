"""Newer stamps of items whose content has not changed, noted without publishing a version.

Each says that a file with that stamp had that row's content, which stays true whichever version is current.
Losing them costs only the time to hash those files again.
"""

import numpy as np

from twindex.numerics import Array
from twindex.store.files import Files
from twindex.store.hints import read_hint, write_hint
from twindex.store.manifest import Intake
from twindex.store.reading import Reader


def stamps_hint(segment: Intake) -> str:
    return segment.items.path.split("/")[1]


def read_stamps(files: Files, segment: Intake) -> Array:
    """The latest known stamp of each of the segment's rows."""
    stamps = Reader(files, segment.array("stamps")).read()
    if hint := read_hint(files, stamps_hint(segment)):
        rows, newer = np.frombuffer(hint, "<u8").reshape(2, -1)
        stamps[rows] = newer
    return stamps


def write_stamps(files: Files, segment: Intake, stamps: Array) -> None:
    rows = np.flatnonzero(stamps != Reader(files, segment.array("stamps")).read())
    if len(rows):
        write_hint(
            files, stamps_hint(segment), rows.astype("<u8").tobytes() + stamps[rows].astype("<u8").tobytes()
        )
