"""The first half of a build: find what has changed, and store its features."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from twindex.cluster.workers import Workers
from twindex.errors import InputError
from twindex.numerics import Array
from twindex.settings.method import MethodSettings
from twindex.sources import Source
from twindex.sources.left_out import unread_formats
from twindex.sources.listing import Listing, Problem
from twindex.stages.access import Access
from twindex.stages.compare import Before, Comparison, compare
from twindex.stages.describer import Describer, choose_describer
from twindex.stages.extract import Extraction
from twindex.stages.plan import Plan, make_plan
from twindex.stages.stock import NONE, Stock
from twindex.store.files import Files
from twindex.store.leftovers import Leftovers, find_leftovers
from twindex.store.manifest import Changes, Intake, Manifest
from twindex.store.runs import Run
from twindex.store.writing import seal_group, write_group
from twindex.version import VERSION

NOTHING = Extraction({}, {}, {}, 0)


@dataclass(frozen=True)
class Survey:
    """All that can be known before anything is written."""

    listing: Listing
    access: Access
    describer: Describer
    before: Before
    leftovers: Leftovers
    stock: Stock
    found: Comparison
    plan: Plan

    @property
    def resumed(self) -> int:
        return int((self.plan.donors >= self.stock.first_leftover).sum())

    def changes(self, extraction: Extraction = NOTHING) -> Changes:
        return self.plan.changes(_rows(extraction.skipped), _rows(extraction.unreadable))

    def problems(self, extraction: Extraction = NOTHING) -> list[Problem]:
        late = (
            Problem(self.plan.keys[row], why)
            for row, why in (extraction.unreadable | extraction.skipped).items()
        )
        return sorted([*self.listing.refused, *self.found.unreadable, *late])

    def unreadable(self, extraction: Extraction) -> tuple[int, int]:
        """How many items could not be read, of how many. A closed folder counts as the items known in it."""
        unlisted = max(len(self.found.unseen), len(self.listing.unreadable))
        count = unlisted + int((~self.found.readable).sum()) + len(extraction.unreadable)
        return count, unlisted + len(self.listing.keys)


def survey(
    workers: Workers,
    source: Source,
    listing: Listing,
    settings: MethodSettings,
    files: Files,
    old: Manifest | None,
) -> Survey:
    access = Access.to(source, listing.places)
    workers.require(access.check_visible)
    describer = choose_describer(workers, source, listing, settings, files, old)
    before = Before(files, old.segments if old else [])
    reusable = old is None or old.feature_kind == describer.kind
    published = [segment.items.arrays for segment in before.segments] if reusable else []
    leftovers = find_leftovers(files, VERSION, describer.kind)
    stock = Stock(files, published + leftovers.segments, len(published))
    found = compare(workers, access, describer, listing, before, stock)
    # Which rows are valid depends on the metric.
    rewrite = old is not None and old.settings["metric"] != settings.metric
    plan = make_plan(listing, found, before, reusable, rewrite)
    return Survey(listing, access, describer, before, leftovers, stock, found, plan)


def next_intakes(run: Run, seen: Survey, extraction: Extraction) -> list[Intake]:
    """The new version's segments: the old ones that stay, with their deleted rows, and then the new one."""
    plan, before = seen.plan, seen.before
    alive = np.append(before.columns.alive, False)
    alive[plan.dropped] = alive[plan.replaces[plan.replaces != NONE]] = False
    fresh = len(plan.keys) > len(extraction.skipped)
    intakes: list[Intake] = []
    for place, (first, segment) in enumerate(
        zip(before.columns.firsts.tolist(), before.segments, strict=True)
    ):
        # Even an emptied index keeps a segment, which tells what its queries look like.
        if plan.merged[place] and (fresh or place or not all(plan.merged)):
            continue
        deleted = np.flatnonzero(~alive[first : first + segment.rows])
        if len(deleted) != (segment.deleted.arrays["rows"].rows if segment.deleted else 0):
            group = write_group(run.files, run.data(f"deleted-{place}"), {"rows": deleted})
            segment = segment.model_copy(update={"deleted": group})
        intakes.append(segment)
    if fresh:
        holes = _rows(extraction.skipped)
        intakes.append(
            Intake(
                items=seal_group(run.files, run.data("items"), extraction.arrays),
                deleted=write_group(run.files, run.data("deleted"), {"rows": holes}) if len(holes) else None,
            )
        )
    return intakes


def nothing_to_index(source: Source, problems: list[Problem], left_out: Counter[str]) -> InputError:
    unread = f". It holds {formats}" if (formats := unread_formats(left_out)) else ""
    if not problems:
        return InputError(
            f"{source.location} holds no images or feature rows, so there is nothing to index{unread}"
        )
    key, reason = problems[0]
    return InputError(
        f"nothing in {source.location} can be indexed: all {len(problems):,} items were skipped. "
        f"The first is {key}: {reason}{unread}"
    )


def _rows(reasons: dict[int, str]) -> Array:
    return np.array(sorted(reasons), np.int64)
