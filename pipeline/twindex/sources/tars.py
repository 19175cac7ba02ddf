"""List the files in a tar archive, plain or compressed."""

import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO, BinaryIO

from twindex.sources.keys import utf8_name
from twindex.sources.kinds import HEAD_BYTES
from twindex.sources.members import ArchiveEntry, Member, tidy_name


def tar_entries(file: BinaryIO, path: str) -> Iterator[ArchiveEntry]:
    """Regular files and hard links to them, in one forward pass. A missing end raises `EOFError`."""
    latest: dict[str, tuple[Member, str | None, bytes]] = {}  # what a hard link to each name stands for
    with tarfile.open(fileobj=file, mode="r:*", encoding="utf-8") as tar:
        stream: IO[bytes] = tar.fileobj  # type: ignore[assignment]
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if header.isreg():
                head = stream.read(min(header.size, HEAD_BYTES))
                _skip_to(stream, tar.offset)
                member = Member(path, header.offset_data, header.size, streamed=stream is not file)
                problem = "it is a sparse member" if header.issparse() else None
            elif header.islnk() and (target := latest.get(tidy_name(utf8_name(header.linkname)))):
                member, problem, head = target
            else:
                continue
            name = tidy_name(utf8_name(header.name))
            latest[name] = member, problem, head
            yield ArchiveEntry(name, member, problem, partial(bytes, head))
        # tarfile takes a damaged or missing header for the end. The real end is all zeros.
        ended = stream.tell() >= tar.offset + tarfile.BLOCKSIZE
        while piece := stream.read(1 << 20):
            ended = ended and not piece.strip(b"\0")
        if not ended:
            raise EOFError("it is cut short, or a header is damaged")


def _skip_to(stream: IO[bytes], offset: int) -> None:
    """Move forward, and make sure that the archive reaches that far: a seek alone can pass its end."""
    if stream.tell() < offset:
        stream.seek(offset - 1)
        if not stream.read(1):
            raise EOFError("it is cut short")
