"""The parts of an image source's listing: some files, or the members of some archives."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from twindex.sources.archives import Contents, is_archive, list_archive, pack_contents, unpack_contents
from twindex.sources.candidates import counted_suffix, has_image_suffix, if_image, stamp_for
from twindex.sources.cursors import ArchiveTask, to_cursor
from twindex.sources.files import Entry, Fault, Span, Tree
from twindex.sources.keys import key_of
from twindex.sources.listing import (
    UNKNOWN_STAMP,
    ArchiveCache,
    Listing,
    Problem,
    stamp_digest,
    stamp_of,
)

# Archives share a task until it has this many of them, or this many bytes.
_TASK_ARCHIVES = 256
_TASK_BYTES = 64 << 20


def files_part(tree: Tree, span: Span, found: list[Entry | Fault], all_images: bool) -> Listing:
    """The images among `found`, which is sorted. Its archives become further tasks.

    With `all_images`, every file but the archives is an item, whatever its name and content.
    """
    images: list[Entry] = []
    archives: list[Entry] = []
    faults: list[Fault] = []
    left_out: Counter[str] = Counter()
    for each in found:
        if isinstance(each, Fault):
            faults.append(each)
        elif has_image_suffix(each.path):
            images.append(each)
        elif is_archive(each.path):
            archives.append(each)
        elif all_images or isinstance(image := if_image(tree, each), Entry):
            images.append(each)
        elif image:
            faults.append(image)
        elif suffix := counted_suffix(each.path):
            left_out[suffix] += 1
    paths, stamps = [file.path for file in images], list(map(stamp_for, found))
    refused, unreadable = _problems(faults)
    return Listing(
        keys=list(map(key_of, paths)),
        places=paths,
        stamps=np.array([file.stamp for file in images], np.uint64),
        links=np.array([file.link for file in images], bool),
        refused=refused,
        unreadable=unreadable,
        left_out=left_out,
        further=[to_cursor(ArchiveTask(group, span.link_depth)) for group in _grouped(archives)],
        order=(2 * span.link_depth, span.folder + span.start, 0),
        stamp_sum=sum(map(stamp_digest, (each.path for each in found), stamps)) % 2**64,
        stamps_trusted=UNKNOWN_STAMP not in stamps and not unreadable,
    )


def archives_part(tree: Tree, task: ArchiveTask, cache: ArchiveCache | None, limit: int) -> Listing:
    """The members of a task's archives. Once there are `limit`, the other archives become further tasks."""
    listed, cached, members = [], [], 0
    for archive in task.archives:
        contents, name = _cached_contents(tree, archive, cache)
        listed.append(contents)
        cached += [name] if name else []
        members += len(contents.members)
        if members >= limit:
            break
    done = len(listed)
    part = members_part(task._replace(archives=task.archives[:done]), listed)
    part.cached = cached
    part.further = [
        to_cursor(task._replace(archives=task.archives[start : start + done]))
        for start in range(done, len(task.archives), done)
    ]
    return part


def members_part(task: ArchiveTask, listed: Iterable[Contents]) -> Listing:
    """The part for a task whose archives have these contents. Their stamps count in the walk's part."""
    keys: list[str] = []
    places: list[Any] = []
    faults: list[Fault] = []
    left_out: Counter[str] = Counter()
    counts, streams = [], []
    for archive, contents in zip(task.archives, listed, strict=True):
        keys += [key_of(f"{archive.path}/{name}") for name in contents.members]
        places += contents.members.values()
        faults += contents.faults
        left_out.update(contents.left_out)
        counts.append(len(contents.members))
        streamed = any(member.streamed for member in contents.members.values())
        streams.append(stamp_of(os.fsencode(archive.path)) if streamed else 0)
    refused, unreadable = _problems(faults)
    return Listing(
        keys=keys,
        places=places,
        stamps=np.array([archive.stamp for archive in task.archives], np.uint64).repeat(counts),
        links=np.array([archive.link for archive in task.archives], bool).repeat(counts),
        streams=np.array(streams, np.uint64).repeat(counts),
        refused=refused,
        unreadable=unreadable,
        left_out=left_out,
        order=(2 * task.link_depth + 1, task.archives[0].path, 0),
        stamps_trusted=not unreadable,
    )


def empty_part() -> Listing:
    return Listing([], [], np.zeros(0, np.uint64), np.zeros(0, bool), order=(0, "", 1))


def joined(parts: Iterable[Listing]) -> Listing:
    """The whole listing, from all its parts."""
    parts = sorted(parts, key=lambda part: part.order)
    return Listing(
        keys=[key for part in parts for key in part.keys],
        places=[place for part in parts for place in part.places],
        stamps=np.concatenate([part.stamps for part in parts]),
        links=np.concatenate([part.links for part in parts]),
        streams=np.concatenate(
            [np.zeros(len(part.keys), np.uint64) if part.streams is None else part.streams for part in parts]
        ),
        refused=[problem for part in parts for problem in part.refused],
        unreadable=[problem for part in parts for problem in part.unreadable],
        left_out=sum((part.left_out for part in parts), Counter[str]()),
        stamp_sum=sum(part.stamp_sum for part in parts) % 2**64,
        stamps_trusted=all(part.stamps_trusted for part in parts),
        cached=[name for part in parts for name in part.cached],
    )


def _cached_contents(tree: Tree, archive: Entry, cache: ArchiveCache | None) -> tuple[Contents, str | None]:
    """An archive's table of contents, and its name in the cache if it is there now."""
    if cache is None or archive.stamp == UNKNOWN_STAMP:
        return list_archive(tree, archive.path), None
    name = xxh3_128_hexdigest(os.fsencode(archive.path), archive.stamp)
    if data := cache.get(name):
        with suppress(ValueError):
            return unpack_contents(archive.path, data), name
    contents = list_archive(tree, archive.path)
    if any(fault.passing for fault in contents.faults):
        return contents, None
    cache.put(name, pack_contents(contents))
    return contents, name


def _grouped(archives: Sequence[Entry]) -> Iterator[list[Entry]]:
    group: list[Entry] = []
    size = 0
    for archive in archives:
        if group and (len(group) == _TASK_ARCHIVES or size + archive.size > _TASK_BYTES):
            yield group
            group, size = [], 0
        group.append(archive)
        size += archive.size
    if group:
        yield group


def _problems(faults: list[Fault]) -> tuple[list[Problem], list[Problem]]:
    """Those that are refused for good, and those that are unreadable for now."""
    return (
        [Problem(key_of(fault.path), fault.reason) for fault in faults if not fault.passing],
        [Problem(key_of(fault.path), fault.reason) for fault in faults if fault.passing],
    )
