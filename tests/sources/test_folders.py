import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import noise_picture
from twindex.errors import InputError
from twindex.sources import open_source
from twindex.sources.keys import key_of, name_of
from twindex.sources.sheets import read_lines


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
