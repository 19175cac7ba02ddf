"""Counting the items that stay in the index but lose their labels or their metadata, for the guards."""

import pyarrow as pa
import pyarrow.compute as pc

from twindex.sources.succession import Succession

Losses = dict[str, tuple[list[int], list[int]]]
"""For `label` and for `metadata`: how many of each source's items had a value, and how many have lost it."""


def count_losses(succession: Succession, sources: pa.Array, old: pa.Table, new: pa.Table) -> Losses:
    """Each row of `old` is the same item as that of `new`, or null. `sources` are its `source_numbers`."""

    def count(marked: pa.ChunkedArray) -> list[int]:
        return succession.count(sources.filter(marked.combine_chunks()).to_numpy())

    losses = {}
    for column in ("label", "metadata"):
        had = pc.not_equal(old[column], "")
        losses[column] = count(had), count(pc.and_(had, pc.equal(new[column], "")))
    return losses
