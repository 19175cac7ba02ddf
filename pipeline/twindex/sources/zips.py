"""List the files in a zip archive, and read one of them by its offset."""

import errno
import io
import lzma
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, BinaryIO

from inflate64 import Inflater

from twindex.errors import BadImageError
from twindex.sources.keys import utf8_name
from twindex.sources.kinds import HEAD_BYTES
from twindex.sources.members import ArchiveEntry, Member, tidy_name

_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of a member's name and extra fields
_EXTRA_HEADER = struct.Struct("<HH")  # an extra field's type and length
_UNIX = 3  # a member's system of origin
_ENCRYPTED, _UTF8 = 0x1, 0x800  # flags
_SYMBOLIC_LINK = 0xA  # the top four bits of a Unix file mode
_UNICODE_PATH = 0x7075  # an extra field's type
_DEFLATE64 = 9  # a compression method, which Windows uses for large files
_DEFLATE64_PIECE_BYTES = 1024  # the library takes no limit on its output, and these can grow to 30 MB
_DAMAGED = "it is damaged inside its zip file"

# Some Windows tools separate folders with a backslash, 0x5C. In Shift-JIS, GBK and Big5 that is also the
# second byte of many characters, and a zip does not say which encoding it uses. Matching from the left steps
# over two-byte characters, so only a separator is matched alone.
_LEGACY_NAME_PART = re.compile(
    rb"[A-Za-z][\x81-\xfe](?=\\[^./\\])"  # a Latin folder name that ends in an accented letter
    rb"|[\x81-\xfe][\x40-\xfe]"  # a two-byte character
    rb"|(?<![\x81-\xfe])\\|\\(?!\.)"  # a backslash, unless it may be the last character before a suffix
)


def zip_entries(file: BinaryIO, path: str) -> Iterator[ArchiveEntry]:
    """The files in the archive's central directory, without folders and symbolic links."""
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = _name(info)
            if name.endswith("/") or info.external_attr >> 28 == _SYMBOLIC_LINK:
                continue
            zipped = info.compress_type, info.compress_size, info.CRC
            member = Member(path, info.header_offset, info.file_size, zipped=zipped)
            problem = "it is encrypted" if info.flag_bits & _ENCRYPTED else None
            yield ArchiveEntry(tidy_name(name), member, problem, partial(unzip, file, member, HEAD_BYTES))


def unzip(file: IO[bytes], member: Member, length: int) -> bytes:
    """The first `length` bytes of a member. Raises `BadImageError` if the member itself is at fault.

    `ZipFile` is not used, because it would parse the whole central directory again for every task.
    """
    assert member.zipped
    info = zipfile.ZipInfo()
    info.file_size, (info.compress_type, info.compress_size, info.CRC) = member.size, member.zipped
    try:
        file.seek(member.offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
        if info.compress_type == _DEFLATE64:
            return _inflate64(file, info, length)
        return zipfile.ZipExtFile(file, "r", info).read(length)
    except NotImplementedError:
        raise BadImageError(f"its zip compression method, {info.compress_type}, is not supported") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, ValueError):
        raise BadImageError(_DAMAGED) from None
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):  # bzip2's errors have no number; EINVAL is a bad offset
            raise
        raise BadImageError(_DAMAGED) from None


def _inflate64(file: IO[bytes], info: zipfile.ZipInfo, length: int) -> bytes:
    inflater, data, left = Inflater(), bytearray(), info.compress_size
    buffer = bytearray(_DEFLATE64_PIECE_BYTES)  # reused, because the library never frees what it is given
    while left and len(data) < length:
        piece = file.read(min(left, _DEFLATE64_PIECE_BYTES))
        if not piece:
            raise EOFError("it is cut short")
        left -= len(piece)
        buffer[: len(piece)] = piece
        data += inflater.inflate(buffer if len(piece) == len(buffer) else piece)
    del data[length:]
    if length >= info.file_size and zlib.crc32(data) != info.CRC:
        raise zipfile.BadZipFile
    return bytes(data)


def _name(info: zipfile.ZipInfo) -> str:
    """A member's file name, with "/" between folders.

    A name that is not marked as Unicode is taken as the file system's own bytes if the zip was made on
    Linux or macOS, and otherwise as code page 437, as the format prescribes.
    """
    stored = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8 else "cp437")
    text = info.orig_filename if info.flag_bits & _UTF8 else _unicode_path(info.extra, stored)
    if text:
        name = utf8_name(text.replace("\\", "/"))
    elif info.create_system == _UNIX:
        name = os.fsdecode(_with_slashes(stored))
    else:
        name = utf8_name(_with_slashes(stored).decode("cp437"))
    return name.partition("\0")[0]


def _unicode_path(extra: bytes, stored: bytes) -> str | None:
    """The name in Info-ZIP's Unicode Path field, unless the member has been renamed since."""
    expected = struct.pack("<BI", 1, zlib.crc32(stored))  # the field's version, and that checksum
    while len(extra) >= _EXTRA_HEADER.size:
        kind, length = _EXTRA_HEADER.unpack_from(extra)
        end = _EXTRA_HEADER.size + length
        field, extra = extra[_EXTRA_HEADER.size : end], extra[end:]
        if kind == _UNICODE_PATH and field.startswith(expected):
            return field.removeprefix(expected).decode(errors="surrogateescape")
    return None


def _with_slashes(stored: bytes) -> bytes:
    with suppress(UnicodeDecodeError):
        return stored.decode().replace("\\", "/").encode()  # in UTF-8, 0x5C is always a backslash
    return _LEGACY_NAME_PART.sub(lambda part: b"/" if part[0] == b"\\" else part[0], stored)
