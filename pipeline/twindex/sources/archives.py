"""Images inside tar and zip files, listed once and then read in place by their offsets."""

import errno
import io
import json
import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from contextlib import ExitStack
from typing import IO, BinaryIO, NamedTuple

from twindex.errors import BadImageError
from twindex.limits import MAX_MEMBER_BYTES
from twindex.sources.keys import utf8_name
from twindex.sources.kinds import HEAD_BYTES, is_image_head, is_image_name
from twindex.sources.trees import Fault, Tree, is_ignored

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_BROKEN = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    struct.error,
    ValueError,
)
_ZIP_HEADER = struct.Struct("<26xHH")  # the lengths of a member's name and extra field
_ZIP_UNIX, _ZIP_UTF8 = 3, 0x800  # a member's system of origin, and one of its flags


class Member(NamedTuple):
    """A place in an archive."""

    archive: str
    offset: int
    size: int
    streamed: bool = False  # in a compressed tar, which can only be read from its start
    zipped: tuple[int, int, int] | None = None  # method, packed size and CRC-32


class Contents(NamedTuple):
    members: dict[str, Member]  # by name, in the order in which they lie
    faults: list[Fault]  # paths start with the archive's own
    left_out: Counter[str]  # members in formats that twindex cannot read, by suffix


def is_archive(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def list_archive(tree: Tree, path: str) -> Contents:
    """What cannot be listed is a passing fault: the archive may be in the middle of being copied."""
    contents = Contents({}, [], Counter())
    try:
        with tree.open(path) as file:
            (_list_zip if path.lower().endswith(".zip") else _list_tar)(file, path, contents)
    except (OSError, NotImplementedError, *_BROKEN) as error:
        if not isinstance(error, EOFError | tarfile.ReadError):
            contents.members.clear()  # after a bad checksum, even the earlier members are in doubt
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        contents.faults.append(
            Fault(
                f"{path}/",
                f"the archive cannot be read to its end: {reason or 'it is cut short'}",
                passing=True,
            )
        )
    return contents._replace(members=dict(sorted(contents.members.items(), key=lambda item: item[1].offset)))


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


def _wanted(name: str) -> tuple[str, bool | None]:
    """A member's tidy name, and whether that is an image's."""
    name = posixpath.normpath("/" + name).lstrip("/")
    return name, False if any(map(is_ignored, name.split("/"))) else is_image_name(name)


def _note(contents: Contents, name: str, member: Member, problem: str | None = None) -> None:
    if member.size > MAX_MEMBER_BYTES:
        problem = f"it is larger than {MAX_MEMBER_BYTES >> 20:,} MiB, the limit inside an archive"
    if problem:
        contents.faults.append(Fault(f"{member.archive}/{name}", problem, passing=False))
    else:
        contents.members[name] = member


def _list_tar(file: BinaryIO, path: str, contents: Contents) -> None:
    with tarfile.open(fileobj=file, mode="r:*", encoding="utf-8") as tar:
        stream: IO[bytes] = tar.fileobj  # type: ignore[assignment]
        while entry := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            name, image = _wanted(utf8_name(entry.name))
            original = contents.members.get(_wanted(utf8_name(entry.linkname))[0]) if entry.islnk() else None
            if original and image:
                _note(contents, name, original)
            elif entry.isreg() and (
                image or (image is None and is_image_head(stream.read(min(entry.size, HEAD_BYTES))))
            ):
                member = Member(path, entry.offset_data, entry.size, streamed=stream is not file)
                stream.seek(tar.offset - 1)
                if not stream.read(1):
                    raise EOFError("it is cut short")
                _note(contents, name, member, "it is a sparse member" if entry.issparse() else None)
        # tarfile takes a damaged or missing header for the end. The real end is all zeros.
        ended = stream.tell() >= tar.offset + tarfile.BLOCKSIZE
        while piece := stream.read(1 << 20):
            ended = ended and not piece.strip(b"\0")
        if not ended:
            raise EOFError("it is cut short, or a header is damaged")


def _list_zip(file: BinaryIO, path: str, contents: Contents) -> None:
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            name, image = _wanted(_zip_name(entry).replace("\\", "/"))
            if image is False or entry.is_dir() or (entry.external_attr >> 28) == 0xA:  # 0xA: a symbolic link
                continue
            problem = "it is encrypted" if entry.flag_bits & 1 else None
            if image is None and not problem:
                with archive.open(entry) as content:
                    image = is_image_head(content.read(HEAD_BYTES))
            if image:
                zipped = entry.compress_type, entry.compress_size, entry.CRC
                _note(
                    contents, name, Member(path, entry.header_offset, entry.file_size, zipped=zipped), problem
                )


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """On macOS and Linux, zip stores a name's own bytes, which `zipfile` takes for code page 437."""
    if entry.create_system == _ZIP_UNIX and not entry.flag_bits & _ZIP_UTF8:
        return os.fsdecode(entry.orig_filename.encode("cp437"))
    return utf8_name(entry.filename)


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
            stream.seek(member.offset)
            data = _unzip(stream, member) if member.zipped else stream.read(member.size)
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


def _unzip(stream: IO[bytes], member: Member) -> bytes:
    """`ZipFile` would parse the whole directory again for every task."""
    assert member.zipped
    entry = zipfile.ZipInfo()
    entry.file_size, (entry.compress_type, entry.compress_size, entry.CRC) = member.size, member.zipped
    stream.seek(sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))), io.SEEK_CUR)
    try:
        return zipfile.ZipExtFile(stream, "r", entry).read(member.size)
    except NotImplementedError:
        raise BadImageError(f"its zip compression method, {entry.compress_type}, is not supported") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError):
        raise BadImageError("it is damaged inside its zip file") from None
