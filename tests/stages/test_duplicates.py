import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import twindex
from benchmarks.copies import EDITS, scene
from benchmarks.duplicates import pairs_of, plant_copies, score
from tests.support import clustered, contents, noise_picture, saved
from twindex.cluster.opening import open_executor
from twindex.copies.comparison import THRESHOLD, distance
from twindex.errors import InputError
from twindex.progress import Progress
from twindex.stages.duplicates import find_duplicates, near


class Listener(Progress):
    def __init__(self):
        self.heard = []

    def say(self, message):
        self.heard.append(message)


@pytest.fixture(scope="module")
def album(client, tmp_path_factory):
    """An index of edited copies, a slow fade, identical files, links and plain colours."""
    root, rng = tmp_path_factory.mktemp("album"), np.random.default_rng(0)
    folder = root / "album"
    for name in ("edits", "fade", "same", "links", "flat"):
        (folder / name).mkdir(parents=True)
    image = scene(rng)
    image.resize((768, 512)).save(folder / "edits/the largest.jpg")
    for name, edit in EDITS.items():
        edit(image, rng).save(folder / f"edits/{name}.jpg")
    start, end = scene(rng, (96, 64)), scene(rng, (96, 64))
    for step in range(21):
        Image.blend(start, end, step / 20).save(folder / f"fade/{step:02}.png")
    Image.new("RGB", (8, 8), "blue").save(folder / "same/0.png")
    for number in range(1, 300):
        shutil.copyfile(folder / "same/0.png", folder / f"same/{number}.png")
    image = scene(rng)
    image.save(root / "large.jpg")
    image.reduce(2).save(folder / "links/small file.jpg")
    (folder / "links/a.jpg").symlink_to(root / "large.jpg")
    (folder / "links/b.jpg").symlink_to("small file.jpg")
    scene(rng).save(root / "outside.jpg")
    for name in "cd":
        (folder / f"links/{name}.jpg").symlink_to(root / "outside.jpg")
    for number, colour in enumerate([(255, 0, 0), (0, 130, 0), (0, 0, 0), (1, 1, 1)]):
        Image.new("RGB", (64, 64), colour).save(folder / f"flat/{number}.png")
    twindex.build(folder, root / "album.twx", client=client, hasher="lsh")
    return root / "album.twx"


@pytest.fixture(scope="module")
def groups(album, client):
    return twindex.duplicates(album, client=client)


def within(groups, folder):
    return [group for group in groups if any(key.startswith(folder) for key in group.keys)]


def test_edited_copies_go_with_the_largest_picture(groups):
    (group,) = within(groups, "edits")
    assert group.keep == "edits/the largest.jpg" and group.sizes[0] == (768, 512)
    assert sorted(group.keys[1:]) == sorted(f"edits/{name}.jpg" for name in EDITS)
    assert group.distances == sorted(group.distances) and group.identical == [True] + [False] * len(EDITS)


def test_identical_files_make_one_group_even_if_featureless(groups):
    assert groups[0].keep == "same/0.png"
    assert sorted(groups[0].keys) == sorted(f"same/{number}.png" for number in range(300))
    assert all(groups[0].identical) and not within(groups, "flat")


def test_every_member_is_close_to_its_keeper(album, groups):
    columns, fades = twindex.open(album).snapshot.columns, within(groups, "fade")
    assert len(fades) > 2 and sum(len(group.keys) for group in fades) >= 18
    for group in fades:
        keeper, *others = columns.take(columns.readers("signatures"), np.array(group.rows))
        assert group.distances[1:] == [distance(keeper, other, True) for other in others]
        assert max(group.distances) <= THRESHOLD
    keys = [key for group in groups for key in group.keys]
    assert len(keys) == len(set(keys))


def test_a_link_is_never_kept(album, client):
    listener = Listener()
    (group,) = within(twindex.duplicates(album, client=client, progress=listener), "links")
    assert group.keys == ["links/small file.jpg", "links/b.jpg", "links/a.jpg"]
    assert group.links == [False, True, True]
    assert listener.heard == ["Left out 1 group of only symbolic links, with no file to keep."]


def test_the_threshold_widens_groups_and_zero_needs_no_workers(album, groups, client):
    assert len(within(twindex.duplicates(album, 0.4, client=client), "fade")) < len(within(groups, "fade"))
    with open_executor(client=client) as workers:
        found = find_duplicates(workers, twindex.open(album).snapshot, 0)
    assert [group.keep for group in found] == ["same/0.png", "links/small file.jpg"]
    assert not workers.stages


def test_how_the_work_is_cut_changes_nothing(album, groups, client, monkeypatch):
    for name, size in {"_SKETCH_ITEMS": 7, "_PAIRS": 5, "_SPLIT_ITEMS": 3, "_TABLE_ITEMS": 200}.items():
        monkeypatch.setattr(near, name, size)
    with open_executor(client=client) as workers:
        assert find_duplicates(workers, twindex.open(album).snapshot, None) == groups
    assert min(workers.stages[name].tasks for name in ("sketch", "leads", "confirm")) > 4


def test_nothing_is_written(album, client):
    def state():
        return contents(album.parent), {path: path.lstat().st_mtime_ns for path in album.parent.rglob("*")}

    before = state()
    assert twindex.duplicates(album, client=client)
    assert state() == before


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
    assert sorted(group.keys for group in found) == [
        ["4.png", "new grey.png"],
        ["changed.jpg", "renamed.png"],
    ]


def test_a_keeper_that_has_left_the_source_is_reported(build, tmp_path):
    folder, index = tmp_path / "pictures", tmp_path / "index"
    for seed, name in enumerate("ab"):
        shutil.copyfile(noise_picture(folder / f"{name}.png", seed), folder / f"{name} and its copy.png")
    with zipfile.ZipFile(folder / "c.zip", "w") as archive:
        for name in ("in/c.png", "in/copy.png"):
            archive.write(noise_picture(tmp_path / "c.png", 2), name)
    build(folder, index)

    def heard():
        listener = Listener()
        assert len(twindex.duplicates(index, 0, progress=listener)) == 3
        return "".join(listener.heard)

    assert heard() == ""
    (folder / "b.png").unlink()
    assert "for 1 group, such as b.png" in heard()
    shutil.rmtree(folder)
    assert "for 3 groups" in heard()


def test_different_drawings_are_no_copies(picture_index, client):
    assert twindex.duplicates(picture_index, client=client) == []


def test_supplied_features_have_identical_rows_only(build, tmp_path):
    rows = clustered(200)
    rows[[150, 20]], rows[9] = rows[7], rows[8] + 1e-5
    build(saved(tmp_path / "rows.npy", rows), tmp_path / "index")
    assert [group.keys for group in twindex.duplicates(tmp_path / "index")] == [["7", "20", "150"]]
    with pytest.raises(InputError, match="holds supplied features"):
        twindex.duplicates(tmp_path / "index", 0.1)


def test_edited_photographs_are_found_precisely(data, build, client, tmp_path):
    plant_copies(data / "corel1k", tmp_path / "pictures", offset=0, one_edit=True)
    build(tmp_path / "pictures", tmp_path / "index")
    opened = twindex.open(tmp_path / "index")
    precision, found = score(pairs_of(twindex.duplicates(opened, client=client)), opened.keys().tolist())
    assert precision >= 0.99 and found["all"] >= 0.97
