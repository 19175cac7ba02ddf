"""Images inside tar and zip files, listed once and then read in place by their offsets."""

import errno
import io
import json
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, BinaryIO, NamedTuple

from twindex.errors import BadImageError
from twindex.limits import MAX_MEMBER_BYTES
from twindex.sources.files import Fault, Tree
from twindex.sources.ignored import is_ignored_path
from twindex.sources.kinds import is_image_head, is_image_name, left_out_suffix
from twindex.sources.members import ArchiveEntry
from twindex.sources.members import Member as Member
from twindex.sources.tars import tar_entries
from twindex.sources.zips import unzip, zip_entries

_COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_SUFFIXES = (".zip", ".tar", *_COMPRESSED_TARS)
_BROKEN = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    struct.error,
    ValueError,
)


class Contents(NamedTuple):
    """What listing an archive finds."""

    members: dict[str, Member]  # by name, in the order in which they lie
    faults: list[Fault]  # paths start with the archive's own
    left_out: Counter[str]  # members in formats that twindex cannot read, by suffix


def is_archive(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def is_compressed_tar(path: str) -> bool:
    """By its name alone, so without reading it."""
    return path.lower().endswith(_COMPRESSED_TARS)


def list_archive(tree: Tree, path: str) -> Contents:
    """The images in an archive, the members that cannot be read, and a count of those that are left out.

    An archive that cannot be listed to its end gets a fault that is expected to pass: it may be in the
    middle of being copied.
    """
    contents = Contents({}, [], Counter())
    images: list[ArchiveEntry] = []
    entries = zip_entries if path.lower().endswith(".zip") else tar_entries
    try:
        with tree.open(path) as file:
            for entry in entries(file, path):
                if is_ignored_path(entry.name):
                    continue
                if image := _if_image(entry):
                    images.append(image)
                elif suffix := _unread_suffix(entry.name):
                    contents.left_out[suffix] += 1
    except (OSError, NotImplementedError, *_BROKEN) as error:
        if not isinstance(error, EOFError | tarfile.ReadError):
            images.clear()  # after a bad checksum, even the earlier members are in doubt
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        contents.faults.append(
            Fault(
                f"{path}/",
                f"the archive cannot be read to its end: {reason or 'it is cut short'}",
                passing=True,
            )
        )
    images.sort(key=lambda entry: entry.member.offset)
    for name, entry in _distinctly_named(images):
        if entry.problem:
            contents.faults.append(Fault(f"{path}/{name}", entry.problem, passing=False))
        else:
            contents.members[name] = entry.member
    return contents


def _if_image(entry: ArchiveEntry) -> ArchiveEntry | None:
    """The entry if it is an image, or if it may be one and cannot be read. Its `problem` then says why."""
    image, problem = is_image_name(entry.name), entry.problem
    if image is None and not problem:
        try:
            image = is_image_head(entry.read_head())
        except BadImageError as error:
            problem = str(error)
        except (EOFError, struct.error):
            problem = "it runs past the end of its archive"
    if image is False or (image is None and _unread_suffix(entry.name)):
        return None
    if entry.member.size > MAX_MEMBER_BYTES:
        problem = f"it is larger than {MAX_MEMBER_BYTES >> 20:,} MiB, the limit inside an archive"
    return entry._replace(problem=problem) if problem else entry


def _unread_suffix(name: str) -> str | None:
    """As `left_out_suffix`, but an archive inside an archive is not read either."""
    return next((suffix for suffix in _SUFFIXES if name.lower().endswith(suffix)), left_out_suffix(name))


def _distinctly_named(entries: list[ArchiveEntry]) -> Iterator[tuple[str, ArchiveEntry]]:
    """Give each entry a name of its own, where an archive holds one name more than once.

    The last keeps the name, as it does when the archive is unpacked. Earlier ones become `NAME.~1~`,
    `NAME.~2~` and so on, as with `tar --backup=numbered`, so appending to an archive renumbers nothing.
    """
    # tar stores a file that it is given twice as a hard link to itself, which is no second picture.
    entries = list({(entry.name, entry.member): entry for entry in entries}.values())
    last = {entry.name: entry for entry in entries}
    numbers: Counter[str] = Counter()
    for entry in entries:
        name = entry.name
        while name in last and last[name] is not entry:
            numbers[entry.name] += 1
            name = f"{entry.name}.~{numbers[entry.name]}~"
        yield name, entry


def pack_contents(contents: Contents) -> bytes:
    """An archive's table of contents as compressed JSON, for keeping between runs."""
    members = {name: member[1:] for name, member in contents.members.items()}
    text = json.dumps([members, contents.faults, contents.left_out], separators=(",", ":"))
    return zlib.compress(text.encode(), 1)


def unpack_contents(path: str, data: bytes) -> Contents:
    """The reverse of `pack_contents`, for the archive at `path`. Damaged data raises `ValueError`."""
    try:
        members, faults, left_out = json.loads(zlib.decompress(data))
    except zlib.error as error:
        raise ValueError(f"the stored table of contents of {path} is damaged") from error
    return Contents(
        {
            name: Member(path, offset, size, streamed, zipped and tuple(zipped))
            for name, (offset, size, streamed, zipped) in members.items()
        },
        [Fault(*fault) for fault in faults],
        Counter(left_out),
    )


class MemberReader(ExitStack):
    """Keeps the last archive open, so that a compressed tar is unpacked once for members read in order."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree
        self._open: tuple[str, IO[bytes]] | None = None
        self._last: tuple[Member, bytes] | None = None

    def open(self, member: Member) -> BinaryIO:
        if not self._last or self._last[0] != member:  # hard links to one file follow each other
            self._last = member, self._read(member)
        return io.BytesIO(self._last[1])

    def _read(self, member: Member) -> bytes:
        try:
            stream = self._stream(member)
            if member.zipped:
                data = unzip(stream, member, member.size)
            else:
                stream.seek(member.offset)
                data = stream.read(member.size)
        except (OSError, *_BROKEN) as error:
            self._open = None
            if isinstance(error, BadImageError) or getattr(error, "errno", None):
                raise
            raise OSError(errno.EIO, f"its archive has changed or is damaged ({error})") from None
        if len(data) != member.size:
            raise OSError(errno.EIO, "its archive has been cut short")
        return data

    def _stream(self, member: Member) -> IO[bytes]:
        if not self._open or self._open[0] != member.archive:
            self.close()
            stream: IO[bytes] = self.enter_context(self._tree.open(member.archive))
            if member.streamed:
                stream = self.enter_context(tarfile.open(fileobj=stream, mode="r:*")).fileobj  # type: ignore[assignment]  # noqa: SIM115
            self._open = member.archive, stream
        return self._open[1]
