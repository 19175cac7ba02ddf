"""Samples of items, drawn by a hash of the key, so that they depend on neither order nor history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from twindex.numerics import Array
from twindex.store.columns import first_rows, live_rows
from twindex.store.files import Files
from twindex.store.manifest import RawSegment
from twindex.store.reading import Reader

MOST_QUERIES = 1000
_FEWEST_QUERIES = 100
_QUERY_BYTES = 32 << 20
_COUNTING_HASHES = 1 << 18  # distinct contents are counted exactly up to this many, and then to 0.2%


@dataclass(frozen=True)
class ItemSample:
    """Rows of items, in the order of their draws, so any prefix is a fair sample.

    Repeated content is drawn once: thousands of copies of one picture must not speak for the rest.
    """

    rows: Array
    draws: Array  # the seeded hash of each one's key
    contents: Array  # the first 8 bytes of its content hash
    labels: Array | None  # only for supervised training
    least_contents: Array  # the smallest content hashes of the whole collection, which tell how many it has
    query_limit: int

    @property
    def distinct_items(self) -> int:
        """How many different contents the collection has. Hashes spread evenly, so their density tells."""
        if len(self.least_contents) < _COUNTING_HASHES:
            return len(self.least_contents)
        return round((_COUNTING_HASHES - 1) * 2**64 / int(self.least_contents[-1]))

    @property
    def queries(self) -> int:
        """The first this many rows measure recall, and the next this many tune the search."""
        return min(self.query_limit, len(self.rows) // 4)

    def training_order(self) -> Array:
        """Indices into `rows` with the queries last, for models on which recall does not depend."""
        count, order = self.queries, np.arange(len(self.rows))
        return np.concatenate([order[2 * count :], order[count : 2 * count], order[:count]])


def key_draws(keys: Sequence[str], seed: int) -> Array:
    """A seeded hash of each key. Those with the smallest make a sample."""
    return np.fromiter((xxh3_64_intdigest(key.encode(), seed) for key in keys), np.uint64, len(keys))


def sample_span(
    files: Files, segments: list[RawSegment], number: int, span: slice, size: int, seed: int, labelled: bool
) -> ItemSample:
    """Up to `size` of the items in a span of one segment and, if `labelled`, up to `size` with a label."""
    segment = segments[number]
    rows = live_rows(files, segment, span)

    def read(name: str) -> Array:
        return Reader(files, segment.array(name)).read(span)[rows - span.start]  # type: ignore[no-any-return]

    contents = read("hashes").view(np.uint64)[:, 0]
    everything = ItemSample(
        rows=first_rows([each.rows for each in segments])[number] + rows,
        draws=key_draws(read("keys").tolist(), seed),
        contents=contents,
        labels=read("labels") if labelled else None,
        least_contents=contents,
        query_limit=min(
            MOST_QUERIES, max(_FEWEST_QUERIES, _QUERY_BYTES // segment.array("features").row_bytes)
        ),
    )
    return merge_samples([everything], size)


def merge_samples(parts: list[ItemSample], size: int) -> ItemSample:
    """The sample of all the spans that those were drawn from."""
    rows, draws, contents, least_contents = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("rows", "draws", "contents", "least_contents")
    )
    labels = None if parts[0].labels is None else np.concatenate([part.labels for part in parts])
    order = np.argsort(draws, kind="stable")
    order = order[np.sort(np.unique(contents[order], return_index=True)[1])]
    kept = np.arange(len(order)) < size
    if labels is not None:
        kept[np.flatnonzero(labels[order] != "")[:size]] = True
    order = order[kept]
    return ItemSample(
        rows[order],
        draws[order],
        contents[order],
        None if labels is None else labels[order],
        np.unique(least_contents)[:_COUNTING_HASHES],
        parts[0].query_limit,
    )
