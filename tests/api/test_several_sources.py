"""Several sources in one index, and `exclude`."""

import shutil
import tarfile
from pathlib import Path

import boto3
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import twindex
from tests.support import clustered, contents, noise_picture, saved, twindex_command, twindex_json
from twindex.errors import InputError
from twindex.reports.thumbnails import GONE, thumbnails
from twindex.settings.job import load_job
from twindex.sources.combined import open_sources
from twindex.sources.labels import match_labels, probe_groups, read_labels
from twindex.sources.roots import leading_name, source_names


def folder(path, seeds, sub="x"):
    for seed in seeds:
        noise_picture(path / sub / f"{seed}.png", seed)
    return path


def packed(path, source):
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for file in sorted(source.rglob("*.png")):
            archive.add(file, file.relative_to(source).as_posix())
    return path


def keys(index):
    return sorted(twindex.open(index).keys())


def labels(index):
    opened = twindex.open(index)
    return dict(zip(opened.keys(), opened.labels(), strict=True))


def counts(report):
    names = "added", "changed", "renamed", "removed", "extracted"
    return {name: getattr(report, name) for name in names if getattr(report, name)}


@given(
    st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join), min_size=2, max_size=5)
)
def test_every_key_has_one_source(paths):
    paths = [f"/{path}" for path in paths if not any(path.startswith(f"{other}/") for other in paths)]
    names = source_names(paths)
    assert source_names(paths[::-1]) == names[::-1]
    assert len(set(names)) == len(names)
    assert [leading_name(f"{name}/a/b/1.png", names) for name in names] == names


def test_sources_come_and_go(build, tmp_path, settle):
    a, b = folder(tmp_path / "a", range(14)), folder(tmp_path / "b", range(20, 23))
    index = tmp_path / "index"
    (a / "raw").mkdir()
    (a / "raw/broken.png").write_bytes(b"no picture")
    settle()
    assert not build(a, index, exclude="raw/*", labels="folders").skipped
    alone = labels(index)

    report = build([b, a], index)
    assert counts(report) == {"added": 3, "renamed": 14, "extracted": 3}
    assert not report.skipped
    assert twindex.info(index)["settings"]["exclude"] == ["a/raw/*"]
    assert twindex.info(index)["sources"] == [str(a), str(b)]
    assert keys(index) == sorted([f"a/{key}" for key in alone] + [f"b/x/{n}.png" for n in range(20, 23)])
    assert twindex.open(index).search([b / "x/21.png"], 1).keys[0, 0] == "b/x/21.png"
    assert list(build([a, b], index).stages) == ["scan"]  # no cluster

    with pytest.raises(InputError, match=f"3 of the 3 items that the index has from {b}.*not among"):
        build(a, index)
    assert counts(build(a, index, allow_removals=True)) == {"renamed": 14, "removed": 3}
    assert labels(index) == alone
    assert [key for key, _ in build(a, index, exclude="none").skipped] == ["raw/broken.png"]
    assert not twindex.verify(index).faults


def test_each_source_is_guarded(build, tmp_path):
    sources = [folder(tmp_path / name, range(10 * at, 10 * at + 4)) for at, name in enumerate("abcde")]
    index, lost = tmp_path / "index", sources[2]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty holds no images"):
        build([*sources, tmp_path / "empty"], index)
    build(sources, index)
    refusal = f"4 of the 4 items that the index has from {lost}.*is mounted"

    for file in lost.rglob("*.png"):
        file.write_bytes(b"no picture")
    with pytest.raises(InputError, match=refusal):
        build(sources, index)
    shutil.rmtree(lost / "x")
    with pytest.raises(InputError, match=refusal):
        build(sources, index)
    lost.rmdir()
    with pytest.raises(InputError, match=f"nothing at {lost}"):
        build(sources, index)

    # Excluding most items needs no permission, and gives none for another source's losses.
    lost.mkdir()
    with pytest.raises(InputError, match=refusal):
        build(sources, index, exclude=["a/*", "b/*"])
    assert counts(build(sources, index, exclude=["[abc]/*"])) == {"removed": 12}

    # Neither is it a loss that a source has moved, or that a file has gone over to another.
    (tmp_path / "disk").mkdir()
    sources[3:] = sources[3].rename(tmp_path / "disk/d"), sources[4].rename(tmp_path / "f")
    (sources[3] / "x/30.png").rename(sources[4] / "x/30.png")
    assert counts(build(sources, index)) == {"renamed": 5}


def test_unreadable_items_survive_a_new_name(build, tmp_path):
    a, b = folder(tmp_path / "a", range(12)), folder(tmp_path / "b", [20])
    archive, index = packed(a / "more.tar", folder(tmp_path / "c", [30, 31])), tmp_path / "index"
    build(a, index)
    archive.write_bytes(b"cut short")
    report = build([a, b], index)
    assert counts(report) == {"added": 1, "renamed": 14, "extracted": 1}
    assert [key for key, _ in report.skipped] == ["a/more.tar/"]
    assert "a/more.tar/x/30.png" in keys(index)
    report = build([a, b], index, exclude="*.tar/*")
    assert (counts(report), report.skipped) == ({"removed": 2}, [])


def test_features_of_several_types(build, tmp_path):
    rows, index = clustered(90, 8), tmp_path / "index"
    half = saved(tmp_path / "half.npy", rows[:40].astype(np.float16))
    (tmp_path / "parts").mkdir()
    saved(tmp_path / "parts/0.npy", rows[40:60])
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["one"], file["other"] = rows[60:70], rows[70:]
    sources = [half, tmp_path / "parts", f"{tmp_path}/two.h5::one", f"{tmp_path}/two.h5::other"]
    build(half, index)
    assert counts(build(sources, index)) == {"added": 50, "renamed": 40, "extracted": 90}
    found = twindex.open(index).search(rows[[3, 41, 62, 89]], 1, exact=True).keys[:, 0].tolist()
    assert found == ["half.npy/3", "parts/0.npy/1", "two.h5::one/2", "two.h5::other/19"]

    with pytest.raises(InputError, match="is the same as"):
        build([*sources, tmp_path / "two.h5"], index)

    saved(half, np.load(half))
    assert not build(sources, index).published
    (tmp_path / "parts/0.npy").unlink()
    with pytest.raises(InputError, match="20 of the 20 items"):
        build(sources, index)


def test_sources_that_do_not_go_together(tmp_path):
    a, index = folder(tmp_path / "a", [0]), tmp_path / "index"
    (tmp_path / "link").symlink_to(a)
    narrow, wide = (saved(tmp_path / f"{width}.npy", clustered(5, width)) for width in (4, 8))
    for sources, message in [
        ([], "list of sources is empty"),
        ([a, f"{a}/"], "given twice"),
        ([a, tmp_path / "link"], "is the same as"),
        ([a / "x", a], "lies inside"),
        ([a, tmp_path / "link/x"], "lies inside"),
        ([a, wide], "holds pictures, but .* holds features"),
        ([narrow, wide], "4.npy has 4, .*8.npy has 8"),
    ]:
        with pytest.raises(InputError, match=message):
            twindex.build(sources, index)
        assert not index.exists()
    hidden = folder(a / ".hidden", [1])
    assert [member.name for member in open_sources([a, hidden]).members] == [".hidden", "a"]


def test_a_forgotten_index_argument_harms_nothing(tmp_path):
    a, b = folder(tmp_path / "a", [0]), folder(tmp_path / "b", [1])
    archive, before = packed(tmp_path / "c.tar", a), contents(tmp_path)
    assert "is not an index" in twindex_command("index", a, b, status=1).stderr
    assert "not an index" in twindex_command("index", a, b, archive, status=1).stderr
    assert "Missing argument 'INDEX'" in twindex_command("index", a, status=2).stderr
    assert contents(tmp_path) == before


def test_a_label_file_names_items_of_any_source(tmp_path):
    old, new = (folder(tmp_path / year / "photos", range(6)) for year in ("2023", "2024"))
    noise_picture(new / "y/7.png", 7)
    archive = packed(tmp_path / "more.tar", folder(tmp_path / "c", [8, 9]))
    rows = {
        "2023/photos/x/0.png": "2023/photos/x/0.png",  # a key
        f"{old}/x/1.png": "2023/photos/x/1.png",
        "photos/x/2.png": "2024/photos/x/2.png",  # from the file's folder
        "y/7.png": "2024/photos/y/7.png",  # from the only source that has it
        "more.tar/x/8.png": "more.tar/x/8.png",
        "9.png": "more.tar/x/9.png",
        "x/3.png": None,  # two sources have it
    }
    file = tmp_path / "2024/labels.csv"
    file.write_text("path,label\n" + "".join(f"{name},{key}\n" for name, key in rows.items()))
    sources = open_sources([old, new, archive])
    listed = [key for each in sources.members for key in each.renamed(each.source.scan()).keys]
    assert not probe_groups(str(file))
    found, unmatched = match_labels(read_labels(str(file), sources.root, []), listed, str(file), sources.root)
    assert {key for key, label in zip(listed, found, strict=True) if label} == set(rows.values()) - {None}
    assert all(label in ("", key) for key, label in zip(listed, found, strict=True))
    assert [row.name for row in unmatched] == ["x/3.png"]


def test_a_job_with_sources_of_every_kind(s3, tmp_path):
    old, new = folder(tmp_path / "2023/photos", range(4)), folder(tmp_path / "2024/photos", [0, 5])
    packed(tmp_path / "more.tgz", folder(tmp_path / "c", [1, 6]))
    remote = f"{s3()}/remote"
    for seed in (2, 7):
        file = noise_picture(tmp_path / "upload.png", seed)
        boto3.client("s3").upload_file(str(file), remote.split("/")[2], f"remote/deeper/still/{seed}.png")
    (tmp_path / "labels.csv").write_text(f"path,label\n{remote}/deeper/still/7.png,far\n{new}/x/5.png,near\n")
    job, index = tmp_path / "job.toml", tmp_path / "index"
    job.write_text(
        f'source = ["2023/photos", "2024/photos", "more.tgz", "{remote}"]\nindex = "index"\n'
        '[method]\nhasher = "lsh"\nlabels = "labels.csv"\nexclude = ["*/3.png", "raw"]\n'
        "[cluster]\nworkers = 1\n"
    )
    assert "--exclude 'raw' matches no key" in twindex_command("run", job).stderr
    found = labels(index)
    assert len(found) == 9
    assert {key: label for key, label in found.items() if label} == {
        "2024/photos/x/5.png": "near",
        "remote/deeper/still/7.png": "far",
    }
    again = twindex_json("index", remote, new, old, tmp_path / "more.tgz", index, "--json")
    assert list(again["stages"]) == ["scan"]
    assert f"Source     {old}\n           {new}\n" in twindex_command("info", index).stdout

    listed = twindex_command("duplicates", index, "--threshold", 0, "--prefer", "2023/*", "--format", "drop")
    copies = [f"{new}/x/0.png", f"{tmp_path}/more.tgz/x/1.png", f"{remote}/deeper/still/2.png"]
    assert sorted(listed.stdout.splitlines()) == copies

    # One source that has gone does not take the others' thumbnails with it.
    shutil.rmtree(new)
    snapshot = twindex.open(index).snapshot
    hashes = dict(zip(found, map(bytes, snapshot.columns.read("hashes")), strict=True))
    made = thumbnails(snapshot, hashes, 16, lambda _: None)
    assert {key: each for key, each in made.items() if isinstance(each, str)} == {
        "2024/photos/x/0.png": GONE,
        "2024/photos/x/5.png": GONE,
    }


def test_near_copies_in_another_source(build, client, pictures, tmp_path):
    original = min(pictures.rglob("*.jpg"))
    a, b, index = Path(shutil.copytree(original.parent, tmp_path / "a")), tmp_path / "b", tmp_path / "index"
    b.mkdir()
    Image.open(original).save(b / "copy.jpg", quality=60)
    build([a, b], index, labels="folders")
    (group,) = twindex.duplicates(index, client=client)
    assert (group.keys, group.labels) == ([f"a/{original.name}", "b/copy.jpg"], ["a", "b"])
    assert group.drop == [False, True]


def test_a_folder_beside_a_table_of_pictures(build, client, tmp_path):
    a, b, index = folder(tmp_path / "a", range(3)), folder(tmp_path / "b", [0, 5]), tmp_path / "index"
    pictures = [(b / f"x/{seed}.png").read_bytes() for seed in (0, 5)]
    pq.write_table(pa.table({"id": ["same", "new"], "image": pictures}), tmp_path / "t.parquet")
    (tmp_path / "more.csv").write_text("key,year\nx/1.png,2020\nnew,2021\n")
    build(a, index, metadata=tmp_path / "more.csv")
    report = build([a, tmp_path / "t.parquet"], index)
    assert counts(report) == {"added": 2, "renamed": 3, "extracted": 1}  # the other is a copy
    found = twindex.open(index).search([a / "x/2.png"], where=["year>=2020"]).keys[0]
    assert sorted(found) == ["a/x/1.png", "t.parquet/new"]
    (group,) = twindex.duplicates(index, client=client)
    assert group.keys == ["a/x/0.png", "t.parquet/same"]


@pytest.mark.parametrize("source", ["[]", '["a", ""]', '["a", 1]'])
def test_a_job_needs_paths_as_its_sources(tmp_path, source):
    (tmp_path / "job.toml").write_text(f'source = {source}\nindex = "index"\n')
    with pytest.raises(InputError, match="`source`: should be a path"):
        load_job(tmp_path / "job.toml")
