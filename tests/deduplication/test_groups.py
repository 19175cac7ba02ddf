import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import twindex
from benchmarks.copies import COPIES, captioned, scene
from benchmarks.duplicates import corel, pairs_of, plant_copies, score
from tests.formats.make import write_sources
from tests.support import clustered, contents, noise_picture, saved
from twindex.copies.comparison import compare
from twindex.copies.pictures import DecodedFile
from twindex.deduplication import confirming, sketching
from twindex.deduplication.paths import KeptFiles
from twindex.errors import InputError
from twindex.progress import Progress


class Listener(Progress):
    def __init__(self):
        self.heard = []

    def warn(self, message):
        self.heard.append(message)


@pytest.fixture(scope="module")
def album(client, tmp_path_factory):
    """An index of copies, an edit, crops of a lost picture, a slow fade, identical files and links."""
    root, rng = tmp_path_factory.mktemp("album"), np.random.default_rng(0)
    folder = root / "album"
    for name in ("copies", "lost", "fade", "same", "links", "flat", "safe", "web"):
        (folder / name).mkdir(parents=True)
    image = scene(rng, (192, 128))
    image.save(folder / "copies/the original.jpg", quality=95)
    for name, edit in COPIES.items():
        edit(image, rng).save(folder / f"copies/{name}.jpg")
    captioned(image, np.random.default_rng(1), "Some words").save(folder / "copies/caption.jpg")
    image = scene(rng, (192, 128))
    image.crop((0, 0, 160, 110)).save(folder / "lost/left.png")
    image.crop((30, 16, 192, 128)).save(folder / "lost/right.png")
    image.crop((32, 18, 158, 108)).save(folder / "lost/middle.png")
    start, end = scene(rng, (96, 64)), scene(rng, (96, 64))
    for step in range(21):
        Image.blend(start, end, step / 20).save(folder / f"fade/{step:02}.png")
    for number in range(100):
        Image.new("RGB", (8, 8), "blue").save(folder / f"same/{number}.png")
    scene(rng, (96, 64)).save(folder / "links/the real file.jpg")
    (folder / "links/a.jpg").symlink_to("the real file.jpg")
    os.link(folder / "links/the real file.jpg", folder / "links/the real file, hard.jpg")
    scene(rng, (96, 64)).save(root / "outside.jpg")
    for name in "cd":
        (folder / f"links/{name}.jpg").symlink_to(root / "outside.jpg")
    for name in ("one", "two"):
        noise_picture(root / name / "x.png", 5)
        (folder / name).symlink_to(root / name)
    for number, colour in enumerate([(255, 0, 0), (0, 130, 0), (0, 0, 0), (1, 1, 1)]):
        Image.new("RGB", (64, 64), colour).save(folder / f"flat/{number}.png")
    image = scene(rng, (96, 64))
    image.save(folder / "web/a.png")
    image.save(folder / "safe/a.bmp")
    image.convert("L").save(folder / "safe/grey.png")
    twindex.build(folder, root / "album.twx", client=client, hasher="lsh", labels="folders")
    return root / "album.twx"


@pytest.fixture(scope="module")
def groups(album, client):
    return twindex.duplicates(album, client=client)


def dropped(groups):
    return {key for group in groups for key, drop in zip(group.keys, group.drop, strict=True) if drop}


def within(groups, folder):
    return [group for group in groups if any(key.startswith(folder) for key in group.keys)]


def test_every_kind_of_copy_goes_with_the_original(album, groups):
    (group,) = within(groups, "copies")
    assert group.keep == "copies/the original.jpg" and group.sizes[0] == (192, 128)
    assert sorted(group.keys[1:]) == sorted(f"copies/{name}.jpg" for name in COPIES)
    assert group.matches == ["keep"] + ["near"] * len(COPIES) and group.drop == [False] + [True] * len(COPIES)
    assert group.distances == sorted(group.distances) and group.identical == [True] + [False] * len(COPIES)
    assert group.file_sizes == [(album.parent / "album" / key).stat().st_size for key in group.keys]
    assert not group.labels_disagree


def test_edits_are_listed_on_request_and_never_dropped(album, groups, client):
    found = twindex.duplicates(album, edited=True, client=client)
    (group,) = within(found, "copies")
    assert (group.keys[-1], group.matches[-1]) == ("copies/caption.jpg", "edited")
    assert dropped(found) == dropped(groups)


def test_identical_files_make_one_group_even_if_featureless(groups):
    assert groups[0].keep == "same/0.png"
    assert sorted(groups[0].keys) == sorted(f"same/{number}.png" for number in range(100))
    assert all(groups[0].identical) and not within(groups, "flat")


def test_two_crops_are_not_copies_of_each_other_through_a_third(groups):
    assert {key for key in dropped(groups) if key.startswith("lost")} == {"lost/middle.png"}


def test_every_member_is_a_copy_of_its_keeper_itself(album, groups):
    fades = within(groups, "fade")
    assert len(fades) > 2
    for group in fades:
        keeper, *others = (DecodedFile((album.parent / "album" / key).read_bytes()) for key in group.keys)
        assert all(compare(keeper, other).covers[0] for other in others)
    keys = [key for group in groups for key in group.keys]
    assert len(keys) == len(set(keys))


def test_no_other_name_of_a_kept_file_is_dropped(groups):
    real, outside = within(groups, "links")
    assert real.keys == ["links/the real file.jpg", "links/a.jpg", "links/the real file, hard.jpg"]
    assert (real.matches, real.links) == (["keep", "link", "identical"], [False, True, False])
    assert (outside.keys, outside.matches) == (["links/c.jpg", "links/d.jpg"], ["keep", "link"])
    assert not dropped([real, outside])


def test_different_files_behind_links_to_folders_are_a_group(groups):
    (group,) = within(groups, "one")
    assert (group.keys, group.matches, group.drop) == (
        ["one/x.png", "two/x.png"],
        ["keep", "identical"],
        [False, True],
    )


def test_a_preferred_item_wins_among_equals_and_is_never_dropped_for_another(album, groups, client):
    (group,) = within(groups, "safe")
    assert group.keep == "web/a.png" and group.labels_disagree
    found = twindex.duplicates(album, prefer=["safe/*.bmp", "copies/grey.jpg", "links/a.jpg"], client=client)
    assert within(found, "safe")[0].keep == "safe/a.bmp"
    assert within(found, "copies")[0].keep == "copies/the original.jpg"
    assert within(found, "links")[0].keep == "links/a.jpg"  # whose target must stay
    assert dropped(found) == dropped(groups) - {"safe/a.bmp", "copies/grey.jpg"} | {"web/a.png"}


@pytest.mark.parametrize("other", [None, "album/flat"])
def test_a_preference_that_would_protect_nothing_is_refused(album, client, other):
    with pytest.raises(InputError, match="--prefer 'safe' matches no key"):
        twindex.duplicates(
            album, other=other and album.parent / other, prefer=["web/*", "safe"], client=client
        )


def test_a_threshold_of_zero_needs_no_workers(album, monkeypatch):
    monkeypatch.delattr("twindex.cluster.executor.Executor.warm")
    found = twindex.duplicates(
        album,
        0,
    )
    assert [group.keep for group in found] == [
        "same/0.png",
        "links/the real file.jpg",
        "links/c.jpg",
        "one/x.png",
    ]


def test_a_higher_threshold_lists_slight_edits_but_drops_no_more(album, groups, client):
    found = twindex.duplicates(album, 0.4, client=client)
    assert any("edited" in group.matches for group in within(found, "fade"))
    assert dropped(found) == dropped(groups)


def test_how_the_work_is_cut_changes_nothing_and_nothing_is_written(album, groups, client, monkeypatch):
    def state():
        return contents(album.parent), {path: path.lstat().st_mtime_ns for path in album.parent.rglob("*")}

    before = state()
    monkeypatch.setattr(sketching, "part_size", lambda items: 31)
    assert twindex.duplicates(album, client=client) == groups
    assert state() == before


def test_a_flood_takes_about_one_comparison_for_each_copy(build, client, tmp_path, monkeypatch):
    image, compared, run = scene(np.random.default_rng(2), (64, 48)), [], confirming.Confirmer.compare
    (tmp_path / "flood").mkdir()
    image.save(tmp_path / "flood/original.png")
    for number in range(200):
        copy = image.resize((40 + number // 10, 30 + 3 * (number // 10) // 4))
        copy.save(tmp_path / f"flood/{number}.jpg", quality=80 + number % 10)
    build(tmp_path / "flood", tmp_path / "index")
    monkeypatch.setattr(
        confirming.Confirmer, "compare", lambda own, pairs: compared.extend(pairs) or run(own, pairs)
    )
    (group,) = twindex.duplicates(tmp_path / "index", client=client)
    assert (group.keep, len(group.keys)) == ("original.png", 201) and len(compared) < 220


@pytest.mark.parametrize("threshold", [-0.1, 0.6, float("nan")])
def test_an_impossible_threshold_is_refused(album, threshold):
    with pytest.raises(InputError, match="must be from 0"):
        twindex.duplicates(album, threshold)


def test_copies_are_found_across_segments_and_not_among_removed_items(build, client, tmp_path):
    folder, index, rng = tmp_path / "pictures", tmp_path / "index", np.random.default_rng(1)
    folder.mkdir()
    images = [scene(rng, (96, 64)) for _ in range(40)]
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    images[1].save(folder / "removed.jpg")
    images[2].save(folder / "changed.jpg")
    build(folder, index)
    assert [group.keys for group in twindex.duplicates(index, client=client)] == [
        ["1.png", "removed.jpg"],
        ["2.png", "changed.jpg"],
    ]
    (folder / "removed.jpg").unlink()
    images[3].resize((192, 128)).save(folder / "changed.jpg")
    (folder / "3.png").rename(folder / "renamed.png")
    images[4].convert("L").save(folder / "new grey.png")
    build(folder, index, allow_removals=True)
    opened = twindex.open(index)
    assert len(opened.snapshot.manifest.segments) == 2
    found = twindex.duplicates(opened, client=client)
    assert sorted(sorted(group.keys) for group in found) == [
        ["4.png", "new grey.png"],
        ["changed.jpg", "renamed.png"],
    ]


@pytest.mark.parametrize("threshold", [0, None])
def test_only_files_that_still_hold_what_was_indexed_are_listed(build, client, tmp_path, threshold):
    folder, index = tmp_path / "pictures", tmp_path / "index"
    for seed, name in enumerate("abc"):
        for suffix in ("", " copy", " copy 2"):
            noise_picture(folder / f"{name}{suffix}.png", seed)
    with zipfile.ZipFile(folder / "z.zip", "w") as archive:
        archive.write(noise_picture(folder / "longer than the member.png", 3), "d.png")
    build(folder, index)
    (folder / "a.png").unlink()
    noise_picture(folder / "b copy.png", 99)
    (folder / "z.zip").write_bytes(b"destroyed")
    listener = Listener()
    found = twindex.duplicates(index, threshold, client=client, progress=listener)
    assert [group.keys for group in found] == [
        ["c.png", "c copy 2.png", "c copy.png"],
        ["a copy.png", "a copy 2.png"],
        ["b.png", "b copy 2.png"],
    ]
    gone, changed = listener.heard
    assert "2 items" in gone and "a.png: no longer in the source" in gone
    assert "b copy.png: changed since indexing" in changed

    shutil.rmtree(folder)
    found = twindex.duplicates(index, threshold, client=client, progress=listener)
    assert len(found) == 4 and not dropped(found) and "no copy could be confirmed" in listener.heard[-1]


def test_copies_are_confirmed_inside_archives_and_a_loose_file_is_kept(build, client, tmp_path, monkeypatch):
    folder, image = tmp_path / "pictures", scene(np.random.default_rng(3), (96, 64))
    folder.mkdir()
    image.save(folder / "a loose file with a long name.png")
    # Compressed, whatever its name says.
    with tarfile.open(folder / "t.tar", "w:gz") as tar, zipfile.ZipFile(folder / "z.zip", "w") as archive:
        for number in range(80):
            tar.add(noise_picture(tmp_path / "noise.png", number), f"noise{number}.png")
        for name, copy in {"half.png": image.reduce(2), "same.bmp": image}.items():
            copy.save(tmp_path / name)
            tar.add(tmp_path / name, name)
        ImageOps.mirror(image).save(tmp_path / "mirrored.png")
        archive.write(tmp_path / "mirrored.png", "in/mirrored.png")
    build(folder, tmp_path / "index")
    parts, facts = [], sketching.Parts.facts
    monkeypatch.setattr(sketching.Parts, "facts", lambda own: parts.append(own) or facts(own))
    (group,) = twindex.duplicates(tmp_path / "index", client=client)
    assert group.keep.startswith("a loose")
    assert sorted(group.keys[1:]) == ["t.tar/half.png", "t.tar/same.bmp", "z.zip/in/mirrored.png"]
    assert 82 in np.diff(parts[0].firsts)  # one task unpacks it


def test_an_index_with_stored_thumbnails_finds_copies_and_loses_them_when_compacted(build, client, tmp_path):
    index = shutil.copytree(Path(__file__).parents[1] / "formats/format-1/pictures.twx", tmp_path / "x.twx")
    write_sources(tmp_path)
    Image.open(tmp_path / "pictures/b/1.png").convert("L").rotate(90).save(tmp_path / "pictures/b/grey.png")
    build(tmp_path / "pictures", index)
    twindex.compact(index, client=client)
    assert not any(
        "signatures" in each.items.arrays for each in twindex.open(index).snapshot.manifest.segments
    )
    assert not twindex.verify(index).faults
    assert [group.keys for group in twindex.duplicates(index, client=client)] == [["b/1.png", "b/grey.png"]]


def test_different_drawings_are_no_copies(picture_index, client):
    assert twindex.duplicates(picture_index, client=client) == []


@pytest.mark.parametrize(("metric", "threshold"), [("l2", 0.01), ("cosine", 1e-6)])
def test_supplied_features_repeat_exactly_or_within_a_threshold(build, client, tmp_path, metric, threshold):
    rows = clustered(300)
    rows[[150, 20]], rows[9] = rows[7], rows[8] + 1e-4
    rows[200:] = rows[199] + 1e-4 * np.random.default_rng(0).normal(
        size=(100, 24)
    )  # more than one search gives
    index = tmp_path / "index"
    build(saved(tmp_path / "rows.npy", rows), index, metric=metric)
    assert [group.keys for group in twindex.duplicates(index)] == [["7", "20", "150"]]
    crowd, same, pair = twindex.duplicates(index, threshold, prefer="9", client=client)
    assert (crowd.keep, sorted(crowd.keys)) == ("199", list(map(str, range(199, 300))))
    assert (same.keys, pair.keys, pair.matches) == (["7", "20", "150"], ["9", "8"], ["keep", "near"])
    assert 0 < pair.distances[1] < threshold

    other = saved(tmp_path / "other.npy", np.array([rows[3] + 5, rows[4], rows[5] + 1e-4], np.float32))
    found = twindex.duplicates(index, threshold, other=other)
    assert [(copy.query, copy.key, copy.match) for copy in found] == [
        ("1", "4", "identical"),
        ("2", "5", "near"),
    ]
    assert [copy.query for copy in twindex.duplicates(index, other=other)] == ["1"]
    found = twindex.duplicates(index, threshold, other=other, prefer="2")
    assert [(copy.query, copy.drop) for copy in found] == [("1", True), ("2", False)]
    with pytest.raises(InputError, match="'x' matches no key"):
        twindex.duplicates(index, other=other, prefer="x")


@pytest.mark.parametrize("least_read", [20_000, 0])
def test_another_source_is_checked_whichever_is_the_crop(album, client, tmp_path, monkeypatch, least_read):
    monkeypatch.setattr("twindex.deduplication.other._LEAST_READ", least_read)
    monkeypatch.setattr("twindex.deduplication.other._READ_FOR_EACH", 20)
    folder, rng = album.parent / "album", np.random.default_rng(4)
    shutil.copyfile(folder / "flat/0.png", tmp_path / "a same.png")
    (tmp_path / "b link.png").symlink_to(folder / "flat/1.png")
    ImageOps.crop(Image.open(folder / "links/c.jpg"), 6).save(tmp_path / "c crop.png")
    scene(rng, (96, 64)).save(tmp_path / "e new.png")
    (tmp_path / "f broken.png").write_bytes(b"no picture")
    listener = Listener()
    found = twindex.duplicates(album, other=tmp_path, client=client, progress=listener)
    assert [(copy.query, copy.key, copy.match, copy.drop) for copy in found] == [
        ("a same.png", "flat/0.png", "identical", True),
        ("b link.png", "flat/1.png", "identical", False),
        ("c crop.png", "links/c.jpg", "near", True),
    ]
    assert "f broken.png" in "".join(listener.heard)


@pytest.mark.parametrize(("changed", "dropped"), [("with it", False), ("unknown", False), ("later", True)])
def test_a_second_mount_with_its_own_inodes_is_told_from_a_backup(
    album, tmp_path, monkeypatch, changed, dropped
):
    folder, real_stat = album.parent / "album/flat", Path.stat
    shutil.copy2(folder / "0.png", tmp_path)
    own = (folder / "0.png").stat()
    modified = own.st_ctime - 1000
    times = {"with it": own.st_ctime, "unknown": modified, "later": own.st_ctime + 1000}

    def stat(path, **options):
        found = real_stat(path, **options)
        device, time = (-1, times[changed]) if path.parent == tmp_path else (found.st_dev, found.st_ctime)
        return os.stat_result((*found[:2], device, *found[3:8], modified, time))

    monkeypatch.setattr(Path, "stat", stat)
    assert KeptFiles(str(folder), ["0.png"]).allow_dropping(str(tmp_path), "0.png") == dropped


def test_a_preferred_item_of_another_source_is_not_dropped(album, client, tmp_path):
    for name in ("protected.png", "spare.png"):
        shutil.copyfile(album.parent / "album/flat/0.png", tmp_path / name)
    found = twindex.duplicates(album, 0, other=tmp_path, prefer="protected*", client=client)
    assert [(copy.query, copy.drop) for copy in found] == [("protected.png", False), ("spare.png", True)]


def test_a_copy_with_a_tag_of_its_own_is_a_leak_but_is_not_dropped(album, client, tmp_path):
    Image.open(album.parent / "album/links/c.jpg").save(tmp_path / "a.jpg", comment="The last day")
    (copy,) = twindex.duplicates(album, other=tmp_path, client=client)
    assert (copy.key, copy.match, copy.drop) == ("links/c.jpg", "near", False)


def test_an_original_whose_crop_is_indexed_is_listed_but_not_dropped(build, client, tmp_path):
    image = scene(np.random.default_rng(5), (192, 128))
    for name, picture in {"indexed": ImageOps.crop(image, 20), "new": image}.items():
        (tmp_path / name).mkdir()
        picture.save(tmp_path / name / "a.png")
    build(tmp_path / "indexed", tmp_path / "index")
    (copy,) = twindex.duplicates(tmp_path / "index", other=tmp_path / "new", client=client)
    assert (copy.match, copy.drop) == ("near", False)
    with pytest.raises(InputError, match="the index holds pictures"):
        twindex.duplicates(tmp_path / "index", other=saved(tmp_path / "rows.npy", clustered(5)))


def test_copies_of_photographs_are_found_precisely(data, build, client, tmp_path, mobilenet):
    plant_copies(corel(data, 4), corel(data, 4)[::2], tmp_path / "pictures", every=len(COPIES))
    build(tmp_path / "pictures", tmp_path / "index")
    opened = twindex.open(tmp_path / "index")
    precision, found = score(pairs_of(twindex.duplicates(opened, client=client)), opened.keys().tolist())
    assert precision >= 0.99 and found["all"] >= 0.95


def test_of_a_jpeg_and_the_same_saved_again_the_older_is_kept(client, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    scene(np.random.default_rng(3), (192, 128)).save(folder / "the first.jpg", quality=75)
    Image.open(folder / "the first.jpg").save(folder / "again.jpg", quality=95)
    os.utime(folder / "the first.jpg", (1e9, 1e9))
    twindex.build(folder, tmp_path / "x.twx", client=client, hasher="lsh")
    (group,) = twindex.duplicates(tmp_path / "x.twx", client=client)
    assert (group.keys, group.drop) == (["the first.jpg", "again.jpg"], [False, True])
