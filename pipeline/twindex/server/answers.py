"""What the routes compute from one version of an index."""

from typing import Any

import numpy as np

from twindex.errors import InputError
from twindex.search.hits import Hits, Matches
from twindex.search.index import Index
from twindex.server.responses import printable
from twindex.server.schemas import Options, Sample, Search
from twindex.store.summary import summary

Answers = list[dict[str, Any]]


def by_key_and_text(index: Index, asked: Search) -> Answers:
    answers, where = [], asked.where or None
    if asked.key:
        answers += _answers(index.search_keys(asked.key, asked.k, where=where, threads=1), asked)
    if asked.text:
        answers += _answers(index.search_text(asked.text, asked.k, where=where), asked)
    return answers


def by_picture(index: Index, file: bytes, asked: Options) -> Answers:
    if not index.snapshot.manifest.descriptor:  # the index would advise feature files, which no route takes
        raise InputError("this index was built from features, not pictures; search it by key or by vectors")
    return by_content(index, file, asked)


def by_content(index: Index, queries: Any, asked: Options) -> Answers:
    """For (q, d) vectors, or the bytes of an image file."""
    return _answers(index.search(queries, asked.k, where=asked.where or None, threads=1), asked)


def sample(index: Index, asked: Sample) -> Answers:
    """k of the items that meet the conditions, at random. A greater k gives the same ones first."""
    with index.reading():
        among = index.filters.matching(None, asked.where)
        rows = among.rows if among else index.snapshot.columns.rows
        rng, count = np.random.default_rng(asked.seed), min(asked.k, len(rows))
        places: dict[int, None] = {}
        while len(places) < count:
            places |= dict.fromkeys(rng.integers(len(rows), size=1024).tolist())
        chosen = rows[list(places)[:count]][None]
        distances = np.full(chosen.shape, np.nan)
        hits = Hits(index.table.keys[chosen], distances, chosen, ["sample"], [], [None], index.table)
    return _answers(hits, asked)


def info(index: Index) -> dict[str, Any]:
    manifest = index.snapshot.manifest
    return summary(manifest) | {
        "name": printable(index.snapshot.files.location.rstrip("/").rpartition("/")[2]),
        "text": index.reads_text,
        "features": manifest.segments[0].array("features").shape[1],
    }


def _answers(found: Hits | Matches, asked: Options) -> Answers:
    records = found.records(asked.column)
    for record in records:
        record["version"] = found.version
    return records
