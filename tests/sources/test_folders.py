import os
import re
import stat
import threading
import zipfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import noise_picture
from twindex.errors import InputError
from twindex.sources import open_source
from twindex.sources.keys import key_of, name_of
from twindex.sources.sheets import read_lines


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"content")
    return path


def keys(folder):
    return open_source(folder).scan().keys


def test_housekeeping_side_files_and_indexes_are_ignored(tmp_path):
    wanted = ["A.JPG", "a/same.png", "b/same.png", "no_suffix", "photo.dat"]
    unwanted = [
        "._a.jpg",
        ".Trashes/1.jpg",
        "__MACOSX/a.jpg",
        "a/@eaDir/t.jpg",
        "$RECYCLE.BIN/x.jpg",
        "clip.THM",
    ]
    for seed, name in enumerate([*wanted, *unwanted, "inner.twx/data/c.0"]):
        noise_picture(tmp_path / name, seed)
    for name in ("Thumbs.db", "A.JPG.xmp", "notes.txt", "README", "A.npy", "inner.twx/twindex.json"):
        (tmp_path / name).write_text("not a picture")
    listing = open_source(tmp_path).scan()
    assert (listing.keys, listing.refused, listing.unreadable) == (wanted, [], [])


def test_the_scan_ends_despite_loops_dangling_links_and_pipes(tmp_path):
    root = tmp_path / "root"
    for seed, name in enumerate(["root/real/a.png", "elsewhere/b.png", "beside.png"]):
        noise_picture(tmp_path / name, seed)
    for name, target in {
        "alias": "real",
        "real/loop": "..",
        "above": "..",
        "self.png": "self.png",
        "dangling.png": "nowhere",
        "linked": "../elsewhere",
        "copy.png": "real/a.png",
    }.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.png")
    os.mkfifo(root / "pipe")
    listing = open_source(root).scan()
    assert dict(zip(listing.keys, listing.links, strict=True)) == {
        "copy.png": True,
        "linked/b.png": True,
        "real/a.png": False,
    }
    assert sorted(key for key, _ in listing.refused) == ["dangling.png", "pipe.png", "self.png"]


def test_snapshots_and_preview_caches_are_ignored_but_ordinary_folders_are_not(tmp_path):
    wanted = [
        "Cache/a.jpg",
        "CaptureOne/a.jpg",
        "My.photoslibrary/originals/private/a.jpg",
        "Previews/a.jpg",
        "Shoot.cocatalog/Originals/a.jpg",
        "Thumbnails/a.jpg",
        "private/a.jpg",
        "resources/a.jpg",
        "snapshot/a.jpg",
    ]
    unwanted = [
        "~snapshot/hourly.0/a.jpg",
        "@Recently-Snapshot/GMT+01_2024/a.jpg",
        "#snapshot/x/a.jpg",
        "@GMT-2024.01.02-03.04.05/a.jpg",
        "Lightroom/Catalog Previews.lrdata/0/a.jpg",
        "My.photoslibrary/resources/derivatives/0/a.jpg",
        "Old.photolibrary/Thumbnails/a.jpg",
        "Shoot.cocatalog/Cache/a.jpg",
        "day/CaptureOne/Cache/Thumbnails/a.jpg",
    ]
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in wanted + unwanted:
            archive.write(write(tmp_path / "in" / name), name)
    assert keys(tmp_path / "in") == wanted
    assert keys(tmp_path / "all.zip") == [f"all.zip/{name}" for name in wanted]
    assert keys(tmp_path / "in/My.photoslibrary") == ["originals/private/a.jpg"]
    assert keys(tmp_path / "in/~snapshot") == ["hourly.0/a.jpg"]


def test_files_in_other_formats_are_reported_by_suffix(tmp_path, build):
    for name in ("a.CR2", "sub/b.cr2", "c.psd", "d.7z", "notes.txt", "a.xmp"):
        write(tmp_path / "in" / name)
    with zipfile.ZipFile(tmp_path / "in/more.zip", "w") as archive:
        archive.writestr("e.jxl", "content")
    said = "5 files in formats that twindex cannot read (2 .cr2, 1 .7z, 1 .jxl, 1 .psd)"
    with pytest.raises(InputError, match=re.escape(f"nothing to index. Left out of {tmp_path}/in: {said}")):
        build(tmp_path / "in", tmp_path / "x.twx")
    write(tmp_path / "in/a.jpg")
    assert open_source(tmp_path / "in").scan().remarks == [f"Left out of {tmp_path}/in: {said}."]


def test_the_items_behind_a_dangling_folder_link_stay_in_the_index(tmp_path, build):
    for seed in range(12):
        noise_picture(tmp_path / ("in" if seed > 1 else "disk") / f"{seed}.png", seed)
    (tmp_path / "in/2024.trip").symlink_to("../disk")
    build(tmp_path / "in", tmp_path / "x.twx")
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    report = build(tmp_path / "in", tmp_path / "x.twx")
    assert (report.items, report.published) == (12, False)
    assert [(key, reason.partition(";")[0]) for key, reason in report.skipped] == [
        ("2024.trip/", "a link that leads nowhere")
    ]


def test_a_path_that_is_too_long_is_reported(tmp_path, monkeypatch):
    write(tmp_path / "a.jpg")
    monkeypatch.chdir(tmp_path)
    while len(str(Path.cwd())) < os.pathconf(tmp_path, "PC_PATH_MAX") - 200:
        Path("d" * 100).mkdir()
        os.chdir("d" * 100)
    for name in ("f" * 240 + "/b.jpg", "g" * 240 + ".jpg"):
        write(Path(name))
    listing = open_source(tmp_path).scan()
    assert listing.keys == ["a.jpg"]
    assert [(key[-5:], "too long" in reason) for key, reason in listing.refused] == [
        ("ffff/", True),
        ("g.jpg", True),
    ]


def test_folders_that_share_an_inode_number_are_all_listed(tmp_path, monkeypatch):
    names = ["a/1.jpg", "a/inner/2.jpg", "b/1.jpg"]
    for name in [*(f"in/{name}" for name in names), "disk/1.jpg"]:
        write(tmp_path / name)
    (tmp_path / "in/linked").symlink_to("../disk")
    (tmp_path / "in/a/loop").symlink_to("..")

    def as_btrfs_over_nfs(path, real=os.stat, **options):
        status = real(path, **options)
        if not stat.S_ISDIR(status.st_mode):
            return status
        return os.stat_result((status.st_mode, 256, *status[2:]), {"st_ctime_ns": 1})

    monkeypatch.setattr(os, "stat", as_btrfs_over_nfs)
    assert keys(tmp_path / "in") == [*names, "linked/1.jpg"]


def test_a_loop_that_a_file_server_shows_as_a_folder_is_not_entered(tmp_path, monkeypatch):
    write(tmp_path / "a/1.jpg")
    (tmp_path / "a/loop").symlink_to("..")

    def without_links(path):
        entries = [Mock(is_symlink=bool, is_dir=child.is_dir) for child in Path(path).iterdir()]
        for entry, child in zip(entries, Path(path).iterdir(), strict=True):
            entry.name = child.name
        return nullcontext(entries)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", without_links)
        assert keys(tmp_path) == ["a/1.jpg"]


def test_the_kind_of_a_folder_is_told_from_its_first_image(tmp_path, monkeypatch):
    for number in range(20):
        write(tmp_path / f"{number}/a.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir := Mock(wraps=os.scandir))
        assert open_source(tmp_path).kind == "folder"
    assert scandir.call_count == 2


@given(
    st.lists(st.sampled_from([b"\\", b"x", b"ff", b"5c", b"\xff", b"\xc3\xa9", b"\xc3", b"a"])).map(b"".join)
)
def test_a_key_is_valid_text_that_leads_back_to_its_name(name):
    assert os.fsencode(name_of(key_of(name).encode().decode())) == name


def test_names_that_differ_only_by_an_escape_get_two_keys(tmp_path):
    for seed, name in enumerate([os.fsdecode(b"caf\xe9.png"), r"caf\xe9.png", r"back\slash é.png"]):
        noise_picture(tmp_path / name, seed)
    found = keys(tmp_path)
    assert sorted(found) == [r"back\slash é.png", r"caf\x5cxe9.png", r"caf\xe9.png"]
    assert set(open_source(tmp_path).places_of([*found, "gone.png"])) == set(found)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "there is nothing at"), ("one.png", "is not a source")]
)
def test_what_is_no_source_is_refused(tmp_path, name, cause):
    noise_picture(tmp_path / "one.png", 0)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / name)


def test_odd_spellings_of_a_location(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise_picture(tmp_path / "~old photos/a.png", 0)
    (tmp_path / "loop").symlink_to("loop")
    assert keys("~old photos") == ["a.png"]
    assert open_source(".").location == str(tmp_path)
    with pytest.raises(InputError, match="symbolic links"):
        open_source("loop/photos")
    with pytest.raises(InputError, match="as a string, not as a Path"):
        open_source(Path("s3://bucket/photos"))


def test_a_pipe_with_a_slow_writer_is_read_to_its_end():
    reader, writer = os.pipe()
    os.write(writer, b"path,")
    threading.Timer(0.1, lambda: (os.write(writer, b"label"), os.close(writer))).start()
    assert list(read_lines(f"/dev/fd/{reader}")) == ["path,label"]
    os.close(reader)
