"""List the source, and give its items their labels."""

from twindex.cluster.workers import Workers
from twindex.errors import InputError
from twindex.settings.method import MethodSettings
from twindex.sources import Source
from twindex.sources.labels import folder_labels, match_labels
from twindex.sources.listing import Listing
from twindex.sources.sheets import read_sheet

FOLDERS = "folders"


def scan(workers: Workers, source: Source, settings: MethodSettings) -> Listing:
    # Read first, so that a mistake in it does not wait for a long scan.
    sheet = read_sheet(settings.labels) if settings.labels and settings.labels != FOLDERS else None
    with workers.stage("scan"):
        listing = source.scan()
    if settings.labels == FOLDERS:
        listing.labels = folder_labels(listing.keys)
    elif sheet and listing.keys:
        listing.labels, unmatched = match_labels(sheet, listing.keys, source.location)
        listing.unmatched_labels = len(unmatched)
        if unmatched:
            workers.progress.say(
                f"{len(unmatched):,} rows of {settings.labels} match no item; the first is {unmatched[0]!r}."
            )
    if settings.supervised and listing.keys and len(set(listing.labels or ()) - {""}) < 2:
        raise InputError(
            "supervised training needs items of two labels or more. Give --labels folders or "
            "--labels FILE.csv, put a `labels` dataset in the HDF5 file, or use --no-supervised"
        )
    return listing
