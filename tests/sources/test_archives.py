import io
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

import twindex
from tests.support import noise_picture
from twindex.errors import BadImageError
from twindex.sources import archives, open_source

NAMES = ["b/1.png", "a/1.png", "no_suffix", "ü.PNG"]


@pytest.fixture
def members(tmp_path):
    pictures = {
        name: noise_picture(tmp_path / "one.png", seed).read_bytes() for seed, name in enumerate(NAMES)
    }
    (tmp_path / "one.png").unlink()
    return pictures


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, {".tar": "w", ".gz": "w:gz", ".xz": "w:xz"}[path.suffix]) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def read_all(location):
    source = open_source(location)
    listing = source.scan()
    with source.reading() as open_item:
        return {key: open_item(place).read() for key, place in zip(listing.keys, listing.places, strict=True)}


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.tar.xz", "x.zip"])
def test_members_are_read_in_place(tmp_path, members, name):
    others = {
        "a/1.json": b"{}",
        "a/1.cls": b"3",
        "__MACOSX/a/._1.png": b"x",
        "notes": b"plain text, no picture",
    }
    archive = pack(tmp_path / name, others | members)
    expected = {f"{name}/{member}": data for member, data in members.items()}
    assert read_all(archive) == read_all(tmp_path) == expected
    assert list(open_source(archive).places_of([*sorted(expected), f"{name}/gone.png"])) == list(expected)
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208


def test_hard_links_in_a_tar_are_items_too(tmp_path):
    os.link(noise_picture(tmp_path / "in/a.png", 0), tmp_path / "in/b.png")
    with tarfile.open(tmp_path / "x.tgz", "w:gz") as archive:
        archive.add(tmp_path / "in", "in")
    data = (tmp_path / "in/a.png").read_bytes()
    assert read_all(tmp_path / "x.tgz") == {"x.tgz/in/a.png": data, "x.tgz/in/b.png": data}


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip"])
@pytest.mark.parametrize("share", [0, 0.3, 0.5])
def test_an_archive_that_is_cut_short_is_never_taken_for_a_smaller_one(tmp_path, members, name, share):
    archive = pack(tmp_path / name, members)
    data = archive.read_bytes()
    archive.write_bytes(data[: int(share * len(data.rstrip(b"\0"))) // 512 * 512])
    assert [key for key, _ in open_source(archive).scan().unreadable] == [f"{name}/"]
    assert all(data == members[key.partition("/")[2]] for key, data in read_all(archive).items())


def test_a_damaged_zip_member_is_a_bad_image(tmp_path, members):
    archive = pack(tmp_path / "x.zip", members)
    data = bytearray(archive.read_bytes())
    data[200] ^= 1
    archive.write_bytes(data)
    with pytest.raises(BadImageError, match="damaged"):
        read_all(archive)


def test_a_huge_member_is_refused_from_its_header(tmp_path, members, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 1 << 20)
    listing = open_source(pack(tmp_path / "x.zip", members | {"bomb.png": bytes(2 << 20)})).scan()
    assert listing.refused == [("x.zip/bomb.png", "it is larger than 1 MiB, the limit inside an archive")]


def test_archives_index_like_their_folder_and_are_listed_only_once(tmp_path, pictures, build, settle):
    files = {
        path.relative_to(pictures).as_posix(): path.read_bytes() for path in sorted(pictures.rglob("*.jpg"))
    }
    names, shards = list(files), tmp_path / "shards"
    shards.mkdir()
    for name, part in {"0.tar.gz": names[:70], "1.tar": names[70:80], "2.zip": names[80:]}.items():
        pack(shards / name, {member: files[member] for member in part})
    settle()
    report = build(shards, tmp_path / "x.twx")
    # Three shards of 32 items, and those that start in the gzipped tar have one reader.
    assert (report.items, report.stages["extract"].tasks) == (96, 1)
    hits = twindex.open(tmp_path / "x.twx").search([pictures / name for name in names], k=1)
    assert [key.partition("/")[2] for key in hits.keys[:, 0]] == names
    assert hits.distances.max() < 1e-4

    again = build(shards, tmp_path / "x.twx")
    assert (again.published, again.stages["scan"].tasks) == (False, 0)
    (shards / "1.tar").write_bytes((shards / "1.tar").read_bytes()[:9000])
    cut = build(shards, tmp_path / "x.twx")
    assert (cut.items, cut.removed, [key for key, _ in cut.skipped]) == (96, 0, ["1.tar/"])


@pytest.mark.parametrize(("system", "stored"), [(3, "café".encode()), (0, "café ".encode("cp437"))])
def test_zip_names_without_the_utf8_flag_are_those_of_their_system(tmp_path, members, system, stored):
    path, entry = tmp_path / "x.zip", zipfile.ZipInfo("12345.png")
    entry.create_system = system
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(entry, members["a/1.png"])
    path.write_bytes(path.read_bytes().replace(b"12345.png", stored + b".png"))
    assert list(read_all(path)) == ["x.zip/café.png" if system else "x.zip/café .png"]


def test_keys_do_not_depend_on_the_locale(tmp_path, members):
    noise_picture(tmp_path / "写真.png", 0)
    for name in ("x.tar", "x.zip"):
        pack(tmp_path / name, {"ü.png": members["a/1.png"]})
    (tmp_path / "list.txt").write_bytes("写真.png\nx.tar\nx.zip\n".encode())
    script = "from twindex.sources import open_source; print(ascii(open_source('list.txt').scan().keys))"
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=plain, text=True)
    assert printed.strip() == ascii(["写真.png", "x.tar/ü.png", "x.zip/ü.png"])
