"""Fill the new segment: each task describes or copies a run of items, and writes one shard of every array."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from twindex.cluster.workers import Workers
from twindex.descriptors import signature
from twindex.errors import BadImageError, DamageError
from twindex.images import Picture, decode
from twindex.numerics import Array
from twindex.numerics.rows import row_problems
from twindex.sources import ImageSource
from twindex.sources.features import row_hashes
from twindex.sources.listing import UNKNOWN_STAMP
from twindex.sources.pictures import Opener, hashed
from twindex.stages.access import Access
from twindex.stages.batches import batch_rows, bundled
from twindex.stages.describer import Describer
from twindex.stages.guard import GuardedDecoder
from twindex.stages.plan import Plan
from twindex.stages.stock import NONE, Stock
from twindex.store.leftovers import Done, find_done, joined, mark_done
from twindex.store.records import TEXT, Layout, StoredArray
from twindex.store.runs import Run
from twindex.store.writing import write_shards
from twindex.version import VERSION

_PICTURES = 64


@dataclass(frozen=True)
class Extraction:
    arrays: dict[str, StoredArray]
    skipped: dict[int, str]  # rows that hold no item, and why
    unreadable: dict[int, str]  # rows whose files could not be read; those not skipped hold the old content
    extracted: int


@dataclass(frozen=True)
class _Context:
    run: Run
    access: Access
    describer: Describer
    stock: Stock
    layouts: dict[str, Layout]
    cosine: bool


@dataclass(frozen=True)
class _Job:
    shard: int
    given: dict[str, Any]  # the arrays that are known before anything is read
    places: Any
    donors: Array
    replaces: Array
    guarded: bool = False


def extract(
    workers: Workers, run: Run, access: Access, describer: Describer, stock: Stock, plan: Plan, cosine: bool
) -> Extraction:
    rows = len(plan.keys)
    layouts = _layouts(run, rows, describer)
    given: dict[str, Any] = {
        "keys": plan.keys,
        "labels": plan.labels,
        "stamps": plan.stamps,
        "links": plan.links,
    }

    def jobs() -> Iterator[_Job]:
        for shard in range(layouts["keys"].shard_count):
            span = layouts["keys"].shard_span(shard)
            values = {name: column[span] for name, column in given.items()}
            yield _Job(shard, values, plan.places[span], plan.donors[span], plan.replaces[span])

    context = _Context(run, access, describer, stock, layouts, cosine)
    shards: list[Done] = []
    with workers.stage("extract", rows) as advance:
        for bundle in workers.map(
            "extract", _extract, context, bundled(jobs(), lambda job: job.places), _guard
        ):
            for done in bundle:
                span = layouts["keys"].shard_span(len(shards))
                shards.append(done)
                advance(span.stop - span.start)
    return Extraction(
        joined(shards),
        {row: reason for done in shards for row, reason in done.skipped.items()},
        {row: reason for done in shards for row, reason in done.unreadable.items()},
        sum(done.extracted for done in shards),
    )


def _layouts(run: Run, rows: int, describer: Describer) -> dict[str, Layout]:
    columns: dict[str, tuple[tuple[int, ...], str]] = {
        "keys": ((), TEXT),
        "labels": ((), TEXT),
        "stamps": ((), "uint64"),
        "links": ((), "bool"),
        "hashes": ((16,), "uint8"),
        "features": ((describer.width,), describer.dtype),
    }
    if describer.descriptor:
        columns["sizes"] = ((2,), "uint32")
        columns["signatures"] = (signature.SHAPE, "uint8")
    step = batch_rows(rows, describer)
    return {
        name: Layout.plan(run.data(f"items/{name}"), (rows, *shape), dtype, step)
        for name, (shape, dtype) in columns.items()
    }


def _guard(bundle: list[_Job]) -> list[_Job]:
    """For a task whose worker died: if a file is to blame, this finds it."""
    return [replace(job, guarded=True) for job in bundle]


def _extract(context: _Context, bundle: list[_Job]) -> list[Done]:
    context.run.check_visible()
    source = context.access.source
    with source.reading() if isinstance(source, ImageSource) else nullcontext() as open_item:
        return [_fill_shard(context, job, open_item) for job in bundle]


def _fill_shard(context: _Context, job: _Job, open_item: Opener | None) -> Done:
    run, layouts, source = context.run, context.layouts, context.access.source
    if done := find_done(run, job.shard):
        return done
    made = {
        name: np.zeros((len(job.donors), *layout.shape[1:]), layout.dtype)
        for name, layout in layouts.items()
        if name not in job.given
    }
    stock, donors = context.stock, job.donors.copy()
    _copy(stock, made, np.where(donors < stock.first_leftover, donors, NONE))
    try:
        _copy(stock, made, np.where(donors >= stock.first_leftover, donors, NONE))
    except DamageError:
        donors[donors >= stock.first_leftover] = NONE

    fresh = np.flatnonzero(donors == NONE)
    skipped: dict[int, str] = {}
    unreadable: dict[int, str] = {}
    if len(fresh):
        context.access.check_visible()
        if isinstance(source, ImageSource):
            assert open_item
            skipped, unreadable = _describe(context, job, open_item, fresh, made)
        else:
            features, reasons = source.read(job.places[fresh])
            unreadable = {int(fresh[at]): reason for at, reason in reasons.items()}
            made["features"][fresh] = features
            made["hashes"][fresh] = row_hashes(features)

    # An item that cannot be read now keeps its old content, with a stamp that makes the next run try again.
    stamps, older = job.given["stamps"].copy(), np.full(len(donors), NONE)
    for row, reason in unreadable.items():
        stamps[row] = UNKNOWN_STAMP
        if stock.published and job.replaces[row] != NONE:
            older[row] = job.replaces[row]
        else:
            skipped[row] = reason
    _copy(stock, made, older)

    skipped = row_problems(made["features"], context.cosine) | skipped
    for values in made.values():
        values[list(skipped)] = 0
    first = layouts["keys"].shard_span(job.shard).start
    done = Done(
        twindex=VERSION,
        feature_kind=context.describer.kind,
        arrays=write_shards(run.files, layouts, job.shard, job.given | {"stamps": stamps} | made),
        skipped={first + row: reason for row, reason in sorted(skipped.items())},
        unreadable={first + row: reason for row, reason in unreadable.items()},
        extracted=len(set(fresh.tolist()) - skipped.keys() - unreadable.keys()),
    )
    mark_done(run, job.shard, done)
    return done


def _copy(stock: Stock, made: dict[str, Array], donors: Array) -> None:
    if (wanted := donors != NONE).any():
        for name, values in made.items():
            values[wanted] = stock.take(name, donors[wanted])


def _describe(
    context: _Context, job: _Job, open_item: Opener, rows: Array, made: dict[str, Array]
) -> tuple[dict[int, str], dict[int, str]]:
    """Fill those rows from image files. Returns the reasons for the bad ones, and for the unreadable ones."""
    descriptor = context.describer.descriptor
    assert descriptor
    skipped, unreadable = {}, {}
    with ExitStack() as stack:
        decoder: Callable[[BinaryIO, int], Picture] = decode
        if job.guarded:
            decoder = stack.enter_context(GuardedDecoder()).decode
        for start in range(0, len(rows), _PICTURES):
            pictures = {}
            for row in rows[start : start + _PICTURES].tolist():
                try:
                    with open_item(job.places[row]) as file:
                        digest, content = hashed(file)
                        picture = pictures[row] = decoder(content, descriptor.side)
                except BadImageError as error:
                    skipped[row] = str(error)
                except OSError as error:
                    unreadable[row] = f"cannot be read: {error.strerror}"
                except MemoryError:
                    unreadable[row] = "cannot be decoded in the worker's memory"
                else:
                    made["hashes"][row] = np.frombuffer(digest, np.uint8)
                    made["sizes"][row] = picture.width, picture.height
            if pictures:
                made["features"][list(pictures)] = descriptor.describe(list(pictures.values()))
                made["signatures"][list(pictures)] = signature.signatures(list(pictures.values()))
    return skipped, unreadable
