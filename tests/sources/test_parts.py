"""Listing an image source in parts, on disk and in S3."""

import os
import tarfile
import zipfile
from dataclasses import replace

import pytest

from twindex.errors import InputError
from twindex.sources import open_source
from twindex.sources.listing import UNKNOWN_STAMP, ListingOptions, stamp_digest

JPEG = b"\xff\xd8\xff and so on"


class Cache(dict):
    put = dict.__setitem__


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(JPEG)


def pack(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, JPEG)


def upload(root, *names):
    import boto3

    service = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    for name in names:
        body = b"" if name.endswith("/") else JPEG
        service.put_object(Bucket=root.removeprefix("s3://"), Key=name, Body=body)


def waves_of(source, part_files, cache=None):
    source, waves = replace(source, part_files=part_files), []
    cursors, visited = source.first_cursors(), []
    while cursors:
        waves.append([source.list_part(cursor, ListingOptions(archive_cache=cache)) for cursor in cursors])
        visited += cursors
        cursors = source.next_cursors([cursor for part in waves[-1] for cursor in part.further], visited)
    return waves


def parts_of(source, part_files, cache=None):
    parts = [part for wave in waves_of(source, part_files, cache) for part in wave]
    return sorted(parts, key=lambda part: part.order)


def stamp_sum(source):
    return sum(stamp_digest(path, stamp) for path, stamp in source.file_stamps()) % 2**64


def check_parts_add_up(source, part_files):
    whole, parts = source.scan(), parts_of(source, part_files)
    for field in ("keys", "places", "stamps", "links", "refused", "unreadable"):
        assert [value for part in parts for value in getattr(part, field)] == list(getattr(whole, field))
    assert sum(part.left_out.total() for part in parts) == whole.left_out.total()
    assert sum(part.stamp_sum for part in parts) % 2**64 == stamp_sum(source) == whole.stamp_sum
    assert source.unpack_places(source.pack_places(whole.places)) == whole.places
    return whole


@pytest.mark.parametrize("part_files", [1, 2, 5, 1000])
def test_the_parts_of_a_folder_add_up(tmp_path, settle, part_files):
    images = ["a-b.jpg", "a.jpg", "a/b/c/1.jpg", "a/b/2.jpg", "a/b.jpg", "a0.jpg", "bare", "é/1.jpg"]
    images += [f"flat/{number}.jpg" for number in range(12)] + [os.fsdecode(b"flat/\xff.jpg")]
    write(tmp_path, *images, "a/x.cr2", "a/x.xmp", "a/x.npy", "x.twx/data/1.jpg", "x.twx/twindex.json")
    pack(tmp_path / "a/0.zip", "z.jpg", "y.jpg", "x.nef")
    pack(tmp_path / "a/1.zip", "w.jpg")
    with tarfile.open(tmp_path / "b.tgz", "w:gz") as tar:
        tar.add(tmp_path / "a.jpg", "v.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    settle()
    whole = check_parts_add_up(open_source(tmp_path), part_files)
    assert whole.places[:-4] == sorted(images)
    assert whole.keys[-4:] == ["a/0.zip/z.jpg", "a/0.zip/y.jpg", "a/1.zip/w.jpg", "b.tgz/v.jpg"]
    assert whole.streams.nonzero()[0].tolist() == [len(whole.keys) - 1]
    assert (whole.left_out, whole.stamps_trusted) == ({".cr2": 1, ".nef": 1, ".npy": 1}, True)


@pytest.mark.parametrize("part_files", [1, 3, 1000])
def test_each_linked_folder_is_listed_once_whatever_the_parts(tmp_path, settle, part_files):
    write(tmp_path, "in/real/1.jpg", "in/.store/2.jpg", "disk/3.jpg", "disk/sub/4.jpg", "far/5.jpg")
    for name, target in {
        "in/alias": "real",
        "in/current": ".store",
        "in/inner": "../disk/sub",
        "in/real/outer": "../../disk",
        "in/real/same": "../../disk",
        "disk/on": "../far",
        "far/back": "../disk",
        "far/home": "../in/real",
    }.items():
        (tmp_path / name).symlink_to(target)
    settle()
    whole = check_parts_add_up(open_source(tmp_path / "in"), part_files)
    assert whole.keys == [
        "real/1.jpg",
        "current/2.jpg",
        "inner/4.jpg",
        "real/outer/3.jpg",
        "real/outer/on/5.jpg",
    ]
    assert whole.links.tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("name", ["list.txt", "x.zip"])
def test_the_parts_of_a_list_or_an_archive_add_up(tmp_path, settle, name):
    write(tmp_path, "b.jpg", "a.dat")
    pack(tmp_path / "x.zip", "c.jpg")
    (tmp_path / "list.txt").write_text("x.zip\nb.jpg\na.dat\ngone.jpg\n")
    settle()
    whole = check_parts_add_up(open_source(tmp_path / name), 1)
    assert whole.keys == ["a.dat", "b.jpg"] * (name == "list.txt") + ["x.zip/c.jpg"]


@pytest.mark.parametrize("pattern", ["{}/{}.jpg", "{}-{}.jpg", "all/{}/more/{}.jpg"])
def test_a_large_source_spreads_over_one_wave_of_full_parts(tmp_path, monkeypatch, pattern):
    write(tmp_path, *(pattern.format(*divmod(number, 10)) for number in range(1000)))
    source, read = open_source(tmp_path), []
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path, real=os.scandir: read.append(path) or real(path))
        first, second = waves_of(source, 96)
    sizes = [len(part.keys) for part in first + second]
    assert sum(sizes) == 1000 and max(sizes) <= 108 and len(sizes) <= 18
    assert len(read) == len(set(read))


def test_a_worker_that_sees_an_empty_mount_point_reports_it(tmp_path):
    write(tmp_path / "in", "a/1.jpg", "a/2.jpg", "a/3.jpg", "b/1.jpg")
    source = replace(open_source(tmp_path / "in"), part_files=2)
    in_root, in_a = source.list_part(source.first_cursors()[0], ListingOptions()).further
    (tmp_path / "in").rename(tmp_path / "unmounted")
    (tmp_path / "in").mkdir()
    assert [key for key, _ in source.list_part(in_a, ListingOptions()).unreadable] == ["a/2.jpg", "a/3.jpg"]
    with pytest.raises(InputError, match="not mounted on every worker"):
        source.list_part(in_root, ListingOptions())


def test_small_archives_share_a_task_and_come_from_the_cache(tmp_path, settle, monkeypatch):
    for number in range(5):
        pack(tmp_path / f"{number}.zip", "a.jpg")
    (tmp_path / "cut.zip").write_bytes(b"PK")
    settle()
    source, cache = open_source(tmp_path), Cache()
    _, first = parts_of(source, 1000, cache)
    assert (first.cached, len(cache), first.stamps_trusted) == (list(cache), 5, False)
    pack(tmp_path / "4.zip", "b.jpg")
    (tmp_path / "cut.zip").unlink()
    settle()
    opened = []
    monkeypatch.setattr(
        zipfile, "ZipFile", lambda file, real=zipfile.ZipFile: opened.append(file) or real(file)
    )
    _, second = parts_of(source, 1000, cache)
    assert (second.keys, second.places[:4]) == ([*first.keys[:4], "4.zip/b.jpg"], first.places[:4])
    assert len(opened) == 1


def test_the_stamps_change_with_all_but_side_files(tmp_path, settle):
    write(tmp_path, "a.jpg", "b.jpg")
    source, sums = open_source(tmp_path), []
    for change in (
        lambda: write(tmp_path, "a.jpg"),
        lambda: write(tmp_path, "a.jpg"),
        lambda: write(tmp_path, "a.cr2"),
        lambda: (tmp_path / "b.jpg").rename(tmp_path / "c.jpg"),
        lambda: write(tmp_path, "a.xmp", ".DS_Store"),
    ):
        change()
        settle()
        sums.append(stamp_sum(source))
    assert len(set(sums)) == 4 and sums[-1] == sums[-2]
    (tmp_path / "disk").symlink_to("nowhere")
    assert dict(source.file_stamps())["disk/"] == UNKNOWN_STAMP
    assert not check_parts_add_up(source, 1).stamps_trusted


def test_the_sum_of_stamps_changes_when_a_folder_moves_behind_a_link(tmp_path, settle):
    write(tmp_path, "source/a/1.jpg")
    settle()
    source = open_source(tmp_path / "source")
    before = stamp_sum(source)
    (tmp_path / "source/a").rename(tmp_path / "a")
    (tmp_path / "source/a").symlink_to(tmp_path / "a")
    assert check_parts_add_up(source, 1).links.tolist() == [True]
    assert stamp_sum(source) != before


@pytest.mark.parametrize("part_files", [1, 2, 3, 1000])
def test_the_parts_of_a_bucket_add_up_and_leave_out_an_index(s3, part_files):
    root = s3()
    images = ["a #?%20[é]/1.jpg", "a #?%20[é]/2.jpg", "a.jpg", "a/1.jpg", "m.twx.jpg", "z.jpg"]
    index = ["data/1.jpg", "data/2.jpg", "hints/3.jpg", "twindex.json", "versions/4.jpg", "work/5.jpg"]
    others = ["", "a/", "a/x.cr2", "~snapshot/1.jpg", *(f"m.twx/{name}" for name in index)]
    upload(root, *(f"in/{name}" for name in images + others))
    whole = check_parts_add_up(open_source(f"{root}/in"), part_files)
    assert (whole.keys, whole.left_out, whole.stamps_trusted) == (images, {".cr2": 1}, True)


@pytest.mark.parametrize("bad", ["/x.jpg", "Icon\t", "../x.jpg"])
def test_a_key_that_cannot_be_listed_costs_only_its_folder(s3, bad):
    root = s3()
    images = ["a.jpg", "b %[é]/1.jpg", "m %[é]/1.jpg", "m %[é]/a/1.jpg", "m %[é]/z.jpg", "z/1.jpg"]
    upload(root, *(f"in/{name}" for name in [*images, f"m %[é]/n/{bad}", "m %[é]/n/1.jpg", f".git/{bad}"]))
    source = open_source(f"{root}/in")
    whole = check_parts_add_up(source, 2)
    ((folder, reason),) = whole.unreadable
    assert (whole.keys, folder) == (images, "m %[é]/n/")
    assert repr(f"in/m %[é]/n/{bad}") in reason
    upload(root, f"in/{bad}")
    with pytest.raises(InputError) as refusal:
        source.scan()
    assert f"the object 'in/{bad[:1]}" in str(refusal.value)
