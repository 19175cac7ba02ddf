"""List the source, and give its items their labels. Workers list the archives that have changed."""

import base64
import json
from collections.abc import Iterator

from twindex.cluster.workers import Workers
from twindex.errors import InputError
from twindex.settings.method import MethodSettings
from twindex.sources import ImageSource, Source
from twindex.sources.archives import Contents, list_archive, pack_contents, unpack_contents
from twindex.sources.files import Entry
from twindex.sources.labels import (
    folder_labels,
    match_labels,
    name_group,
    no_match_error,
    probe_groups,
    read_labels,
    unmatched_remark,
)
from twindex.sources.listing import UNKNOWN_STAMP, Listing
from twindex.sources.trees import open_tree
from twindex.stages.access import Access
from twindex.store import hints
from twindex.store.files import Files

FOLDERS = "folders"


class Archives:
    """Lists archives, and remembers their members from one run to the next."""

    def __init__(self, workers: Workers, files: Files) -> None:
        self._workers, self._files = workers, files
        self._packed: dict[str, str] | None = None  # set when there is something new to remember

    def list(self, source: ImageSource, archives: list[Entry]) -> Iterator[Contents]:
        hint = hints.read_hint(self._files, hints.ARCHIVES)
        known: dict[str, str] = json.loads(hint) if hint and hint.startswith(b"{") else {}
        names = [f"{archive.stamp}:{archive.path}" for archive in archives]
        new = [archive.path for archive, name in zip(archives, names, strict=True) if name not in known]
        access = Access.to(source, new)
        listed = self._workers.map("scan", _list, access, new) if new else iter(())
        kept = {}
        for archive, name in zip(archives, names, strict=True):
            text = known.get(name) or next(listed)
            contents = unpack_contents(archive.path, base64.b64decode(text))
            if archive.stamp != UNKNOWN_STAMP and not any(fault.passing for fault in contents.faults):
                kept[name] = text
            yield contents
        next(listed, None)
        self._packed = kept if kept.keys() != known.keys() else None

    def remember(self) -> None:
        if self._packed is not None:
            hints.write_hint(self._files, hints.ARCHIVES, json.dumps(self._packed).encode())
            self._packed = None


def scan(workers: Workers, source: Source, settings: MethodSettings, archives: Archives) -> Listing:
    # Read first, so that a mistake in it does not wait for a long scan.
    label_file = settings.labels if settings.labels != FOLDERS else None
    columns = settings.key_column, settings.label_column
    groups = probe_groups(label_file, *columns) if label_file else set()
    with workers.stage("scan"):
        if isinstance(source, ImageSource):
            listing = source.scan(list_archives=lambda found: archives.list(source, found))
        else:
            listing = source.scan(labelled=not settings.labels)
    for remark in listing.remarks:
        workers.progress.say(remark)
    if settings.labels == FOLDERS:
        listing.labels = folder_labels(listing.keys)
        if listing.keys and not any(listing.labels):
            workers.progress.say(
                f"No item gets a label from its folder: {source.location} has no subfolders of items."
            )
    elif label_file and listing.keys:
        root = source.root if isinstance(source, ImageSource) else source.path
        probed = [key for key in listing.keys if name_group(key) in groups] if groups else []
        rows = read_labels(label_file, root, probed, *columns)
        listing.labels, unmatched = match_labels(rows, listing.keys, label_file, root)
        if not (unmatched or any(listing.labels)):
            raise no_match_error(label_file, listing.keys[0])
        listing.unmatched_labels = len(unmatched)
        if unmatched:
            example = None if any(listing.labels) else listing.keys[0]
            workers.progress.say(unmatched_remark(label_file, len(unmatched), unmatched[0], example))
    if settings.supervised and listing.keys and len(set(listing.labels or ()) - {""}) < 2:
        raise InputError(
            "supervised training needs items of two labels or more. Give --labels folders or "
            "--labels FILE.csv, put a `labels` dataset in the HDF5 file, or use --no-supervised"
        )
    return listing


def _list(access: Access, path: str) -> str:
    assert isinstance(access.source, ImageSource)
    access.check_visible()
    return base64.b64encode(pack_contents(list_archive(open_tree(access.source.root), path))).decode()
