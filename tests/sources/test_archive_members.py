"""No member of an archive is lost without a word, and none takes the others with it."""

import io
import struct
import tarfile
import warnings
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

from twindex.errors import BadImageError
from twindex.sources.archives import MemberReader, list_archive, pack_contents, unpack_contents
from twindex.sources.trees import open_tree

DEFLATE64, PPMD = 9, 98


def picture(number, size=100):
    """Bytes that start like a PNG. Listing and reading decode nothing."""
    return b"\x89PNG\r\n" + np.random.default_rng(number).bytes(size)


def pack(path, members):
    """Each member is a name with its content, or in a tar with the name of a hard link's target."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
            for name, data in members:
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            if isinstance(data, str):
                header.type, header.linkname = tarfile.LNKTYPE, data
                archive.addfile(header)
            else:
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return path


def raw_zip(path, *members):
    """A zip with what `zipfile` cannot write. Each member is a dict of `zip_headers`' arguments."""
    files = directory = b""
    for member in members:
        local, central = zip_headers(len(files), **member)
        files, directory = files + local, directory + central
    end = struct.pack("<4s4x2H2I2x", b"PK\5\6", len(members), len(members), len(directory), len(files))
    path.write_bytes(files + directory + end)
    return path


def zip_headers(offset, name, data, packed=None, method=0, flags=0, system=0, extra=b""):
    packed = data if packed is None else packed
    shared = struct.pack(
        "<3H4x3I2H", 21, flags, method, zlib.crc32(data), len(packed), len(data), len(name), len(extra)
    )
    central = b"PK\1\2" + bytes([21, system]) + shared + struct.pack("<10xI", offset) + name + extra
    return b"PK\3\4" + shared + name + extra + packed, central


def deflated64(data):
    deflater = inflate64.Deflater()
    return {"data": data, "packed": deflater.deflate(data) + deflater.flush(), "method": DEFLATE64}


def listed(path):
    return list_archive(open_tree(str(path.parent)), path.name)


def read_all(path):
    """Each member's content, or the reason why it cannot be read."""
    contents = listed(path)
    assert not any(fault.passing for fault in contents.faults)
    found = {fault.path.partition("/")[2]: fault.reason for fault in contents.faults}
    with MemberReader(open_tree(str(path.parent))) as reader:
        for name, member in contents.members.items():
            try:
                found[name] = reader.open(member).read()
            except BadImageError as error:
                found[name] = str(error)
    return found


@pytest.mark.parametrize("archive", ["x.tar", "x.tgz", "x.zip"])
def test_a_repeated_name_keeps_every_picture(tmp_path, archive):
    names = ["a/0.png", "./a//0.png", "a/0.png.~2~", "a/0.png", "/a/b/../0.png"]
    path = pack(tmp_path / archive, [(name, picture(number)) for number, name in enumerate(names)])
    distinct = ["a/0.png.~1~", "a/0.png.~3~", "a/0.png.~2~", "a/0.png.~4~", "a/0.png"]
    assert list(read_all(path).items()) == [(name, picture(number)) for number, name in enumerate(distinct)]


def test_a_hard_link_stands_for_what_its_target_held_then(tmp_path):
    members = [
        ("a.png", picture(0)),
        ("no_suffix", "a.png"),
        ("a.png", picture(1)),
        ("a.png", "a.png"),
        (".hidden/b.png", picture(2)),
        ("b.png", ".hidden/b.png"),
    ]
    expected = {"a.png.~1~": picture(0), "no_suffix": picture(0), "a.png": picture(1), "b.png": picture(2)}
    assert read_all(pack(tmp_path / "x.tgz", members)) == expected


@pytest.mark.parametrize("system", [0, 3])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("表.JPG", "cp932"),
        ("A表.jpg", "cp932"),
        ("ｱ表.jpg", "cp932"),
        ("予定表/表紙.jpg", "cp932"),
        ("桜/写真/ソ.jpg", "cp932"),
        ("照片/乗.jpg", "gbk"),
        ("許功蓋/功.jpg", "big5"),
        ("café/a.jpg", "cp437"),
        ("桜/a.jpg", "utf-8"),
    ],
)
@pytest.mark.parametrize("separator", ["/", "\\"])
def test_byte_0x5c_separates_folders_only_where_it_is_a_backslash(
    tmp_path, name, encoding, system, separator
):
    stored = name.replace("/", separator).encode(encoding)
    path = raw_zip(tmp_path / "x.zip", {"name": stored, "data": picture(0), "system": system})
    expected = name.encode(encoding).decode("utf-8" if system else "cp437", "surrogateescape")
    assert read_all(path) == {expected: picture(0)}


@pytest.mark.parametrize(("was", "expected"), [("表.jpg", "写真/表.jpg"), ("other.jpg", "ò\\.jpg")])
def test_the_unicode_path_field_gives_the_name_unless_it_is_stale(tmp_path, was, expected):
    field = struct.pack("<BI", 1, zlib.crc32(was.encode("cp932"))) + "写真/表.jpg".encode()
    extra = struct.pack("<2HB2H", 0x5455, 1, 0, 0x7075, len(field)) + field
    path = raw_zip(tmp_path / "x.zip", {"name": "表.jpg".encode("cp932"), "data": picture(0), "extra": extra})
    assert list(read_all(path)) == [expected]


def test_deflate64_members_are_read(tmp_path):
    data = picture(0, 5000) * 30
    path = raw_zip(
        tmp_path / "x.zip",
        {"name": b"a.png", **deflated64(data)},
        {"name": b"no_suffix", **deflated64(data)},
        {"name": b"film.mkv", **deflated64(bytes(100_000))},
    )
    assert read_all(path) == {"a.png": data, "no_suffix": data}


@pytest.mark.parametrize("name", ["b.png", "no_suffix"])
@pytest.mark.parametrize(
    ("member", "reason"),
    [
        ({"method": PPMD}, "its zip compression method, 98, is not supported"),
        ({"flags": 1}, "it is encrypted"),
        ({"packed": picture(9)}, "it is damaged inside its zip file"),
        (deflated64(picture(9)) | {"data": picture(1)}, "it is damaged inside its zip file"),
        *[
            ({"method": method, "packed": b"\7\0\5\0" + b"\xff" * 50}, "it is damaged inside its zip file")
            for method in (zipfile.ZIP_DEFLATED, DEFLATE64, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
        ],
    ],
)
def test_an_unreadable_member_is_named_and_the_rest_are_read(tmp_path, name, member, reason):
    path = raw_zip(
        tmp_path / "x.zip",
        {"name": b"a.png", "data": picture(0)},
        {"name": name.encode(), "data": picture(1)} | member,
        {"name": b"notes.txt", "data": picture(1)} | member,
        {"name": b"c.png", "data": picture(2)},
    )
    assert read_all(path) == {"a.png": picture(0), name: reason, "c.png": picture(2)}


@pytest.mark.parametrize("archive", ["x.tar", "x.zip"])
def test_members_that_are_left_out_are_counted_by_suffix(tmp_path, archive):
    names = [
        "a.CR2",
        "b.cr2",
        "c.jxl",
        "d.psd",
        "e.zip",
        "f.tar.gz",
        "g.7z",
        "a.xmp",
        "h.mp4",
        ".trash/i.psd",
    ]
    path = pack(tmp_path / archive, [("a.png", picture(0)), *[(name, b"II*") for name in names]])
    contents = listed(path)
    assert (list(contents.members), contents.faults) == (["a.png"], [])
    assert contents.left_out == {".cr2": 2, ".jxl": 1, ".psd": 1, ".zip": 1, ".tar.gz": 1, ".7z": 1}


def test_a_table_of_contents_survives_packing(tmp_path):
    path = raw_zip(
        tmp_path / "x.zip",
        {"name": b"\xff.png", "data": picture(0), "system": 3},
        {"name": b"b.png", "data": picture(1), "flags": 1},
        {"name": b"c.psd", "data": b"8BPS", "flags": 1},
    )
    contents = listed(path)
    assert [len(part) for part in contents] == [1, 1, 1]
    assert unpack_contents("x.zip", pack_contents(contents)) == contents
    with pytest.raises(ValueError, match="damaged"):
        unpack_contents("x.zip", pack_contents(contents)[:-3])
