import os
import shutil
import subprocess
import sys
from collections import defaultdict

import faiss
import h5py
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from PIL import Image

import twindex
from tests.support import clustered, contents, noise_picture, saved
from twindex.drawing import draw_collection
from twindex.errors import InputError, StoreError


def test_one_worker_and_two_give_the_same_index_and_two_share_every_stage(client, tmp_path):
    draw_collection(tmp_path / "pictures", per_kind=75)
    # A script with no `__main__` guard, as people write them.
    (tmp_path / "job.py").write_text("import twindex\ntwindex.build('pictures', 'one.twx', workers=1)\n")
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
    with get_task_stream(client) as stream:
        twindex.build(tmp_path / "pictures", tmp_path / "two.twx", client=client)

    workers = defaultdict(set)
    for task in stream.data:
        workers[task["key"].partition("-")[0]].add(task["worker"])
    assert [len(workers[stage]) for stage in ("extract", "fitness", "encode", "table")] == [2, 2, 2, 2]
    one, two = twindex.open(tmp_path / "one.twx"), twindex.open(tmp_path / "two.twx")
    np.testing.assert_array_equal(one.codes(), two.codes())
    hits = [index.search(next((tmp_path / "pictures").iterdir())) for index in (one, two)]
    np.testing.assert_array_equal(hits[0].keys, hits[1].keys)
    np.testing.assert_array_equal(hits[0].distances, hits[1].distances)
    assert one.recall == two.recall


def test_plain_zarr_opens_every_array_and_faiss_takes_the_codes(picture_index):
    index = twindex.open(picture_index)
    nodes = [zarr.open(path.parent, mode="r") for path in picture_index.rglob("zarr.json")]
    assert all(node.shards and node[:].shape == node.shape for node in nodes if isinstance(node, zarr.Array))
    codes = zarr.open_array(next(picture_index.glob("data/*/*/codes")), mode="r")[:]
    np.testing.assert_array_equal(codes, index.codes())
    assert zarr.open_array(next(picture_index.glob("data/*/items/keys")), mode="r")[:].tolist() == list(
        index.keys()
    )
    flat = faiss.IndexBinaryFlat(256)
    flat.add(codes)
    np.testing.assert_array_equal(twindex.hamming.top_k(codes, codes, 5)[0], flat.search(codes, 5)[0])


def test_bad_files_are_skipped_and_shift_no_key(build, tmp_path):
    folder = tmp_path / "pictures"
    good = [noise_picture(folder / f"{number:02}.png", number) for number in range(0, 40, 2)]
    for name, size in {"dot.png": (1, 1), "thread.png": (900, 1)}.items():
        Image.new("RGB", size, "red" if name == "dot.png" else "blue").save(folder / name)
        good.append(folder / name)
    bad = {"01.png": b"", "17.png": good[0].read_bytes()[:200], "33.jpg": b"<html>not found</html>"}
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    report = build(folder, folder / "inside.twx")
    assert (report.items, report.extracted, [key for key, _ in report.skipped]) == (22, 22, list(bad))
    hits = twindex.open(folder / "inside.twx").search(good, k=50)
    assert hits.keys[:, 0].tolist() == [path.name for path in good]
    assert hits.keys.shape == (22, 22)
    assert np.isfinite(hits.distances).all()

    again = build(folder, folder / "inside.twx")
    assert (again.published, again.skipped) == (False, report.skipped)
    assert len(list(folder.glob("inside.twx/data/*"))) == 1


CRASH = """
import os, signal
from PIL import PngImagePlugin

def load(self, real=PngImagePlugin.PngImageFile.load):
    if self.size == (13, 13):
        os.kill(os.getpid(), signal.SIGSEGV)
    return real(self)

PngImagePlugin.PngImageFile.load = load
"""


def test_a_file_that_crashes_the_decoder_is_skipped_alone(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(CRASH)
    monkeypatch.syspath_prepend(tmp_path / "site")
    for number in range(40):
        noise_picture(tmp_path / f"pictures/{number:02}.png", number, side=13 if number == 21 else 24)
    report = twindex.build(tmp_path / "pictures", tmp_path / "x.twx", workers=2, hasher="lsh")
    assert (report.items, [key for key, _ in report.skipped]) == (39, ["21.png"])
    assert "crashes the decoder" in report.skipped[0].reason
    assert twindex.open(tmp_path / "x.twx").search(tmp_path / "pictures/22.png", k=1).distances[0, 0] < 1e-5


@pytest.mark.parametrize(("names", "cause"), [(["notes.txt"], "no images"), (["a.jpg"], "a.jpg: ")])
def test_a_source_without_images_publishes_nothing(build, tmp_path, names, cause):
    (tmp_path / "pictures").mkdir()
    for name in names:
        (tmp_path / "pictures" / name).write_text("text")
    with pytest.raises(InputError, match=cause):
        build(tmp_path / "pictures", tmp_path / "x.twx")
    with pytest.raises(StoreError, match=r"no index|no finished version"):
        twindex.open(tmp_path / "x.twx")


@pytest.mark.parametrize("inside", ["", "thesis.tex", "versions/notes.json", "zarr.json"])
def test_a_path_that_holds_something_else_is_left_untouched(build, pictures, tmp_path, inside):
    target = tmp_path / "mine" / inside
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text("precious")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="not an index"):
        build(pictures, tmp_path / "mine")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bits": 4097}, "bits: .*4096"),
        ({"bitz": 8}, "bitz"),
        ({"recall": 0}, "recall"),
        ({"hasher": "md5"}, "no hasher named"),
        ({"descriptor": "sift"}, "no descriptor"),
        ({"supervised": True, "hasher": "twin"}, "two labels or more"),
        ({"labels": "absent.csv"}, "absent.csv"),
    ],
)
def test_wrong_settings_are_refused_before_any_work(build, pictures, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        build(pictures, tmp_path / "x.twx", **settings)
    assert os.listdir(tmp_path) == []  # noqa: PTH208


def test_a_supervised_index_ranks_by_label_and_keeps_unlabelled_items(build, tmp_path):
    # The class hangs on one weak dimension, which distance alone ignores.
    rows = clustered(1500)
    rows[:, 0] = np.random.default_rng(1).choice([-0.3, 0.3], len(rows))
    classes = np.where(rows[:, 0] > 0, "up", "down")
    (tmp_path / "labels.csv").write_text("".join(f"{row};{classes[row]}\n" for row in [*range(1000), 1499]))
    source, index = saved(tmp_path / "x.npy", rows[:1300]), tmp_path / "x.twx"
    report = build(source, index, labels=tmp_path / "labels.csv", supervised=True, hasher="twin", bits=16)
    assert (report.items, report.unmatched_labels) == (1300, 1)

    hits = [twindex.open(index).search(rows[1300:], k=50, rank=rank) for rank in (None, "distance")]
    precisions = [(classes[found.keys.astype(int)] == classes[1300:, None]).mean() for found in hits]
    assert hits[0].distances.dtype.kind == "i"
    assert precisions[0] > 0.95 > 0.7 > precisions[1]
    assert build(source, index, supervised=False, hasher="lsh").extracted == 0
    assert twindex.open(index).search(rows[:1]).distances.dtype.kind == "f"


def test_the_papers_presets_build_and_search(build, pictures, tmp_path):
    presets = {"twin": {"preset": "paper"}, "table": {"preset": "paper", "steps": 100}}
    build(pictures, tmp_path / "x.twx", descriptor="paper", hasher="twin", bits=50, **presets)
    facts = twindex.info(tmp_path / "x.twx")
    assert (facts["dimensions"], facts["table_bits"], facts["efforts"][0]["probes"]) == (25, 10, 2)
    query = next(pictures.rglob("03.jpg"))
    hits = twindex.open(tmp_path / "x.twx").search(query, k=1)
    assert (hits.keys[0, 0], hits.distances[0, 0] < 1e-4) == (query.relative_to(pictures).as_posix(), True)
    assert not build(pictures, tmp_path / "x.twx").published


def test_an_export_holds_the_index_and_can_be_indexed(build, pictures, picture_index, tmp_path):
    index, file = twindex.open(picture_index), tmp_path / "out.h5"
    assert twindex.export(picture_index, file) == len(index)
    with h5py.File(file) as exported:
        assert exported["keys"].asstr()[:].tolist() == index.keys().tolist()
        np.testing.assert_array_equal(exported["codes"], index.codes())
    found = index.search(file, k=1)
    assert found.queries == found.keys[:, 0].tolist() == index.keys().tolist()
    build(file, tmp_path / "again.twx")
    again = twindex.open(tmp_path / "again.twx")
    assert (again.keys().tolist(), again.labels().tolist()) == (
        index.keys().tolist(),
        index.labels().tolist(),
    )
    with pytest.raises(InputError, match="exists"):
        twindex.export(picture_index, file)
    with pytest.raises(InputError, match=r"cannot write .*Not a directory"):
        twindex.export(picture_index, file / "inside.h5")


def test_a_copied_index_opens_anywhere(picture_index, pictures, tmp_path):
    moved = shutil.copytree(picture_index, tmp_path / "ü #1?.twx")
    assert twindex.open(moved).search(next(pictures.rglob("*.jpg")), k=1).distances[0, 0] < 1e-5


@pytest.mark.parametrize("labels", ["aabb", "abcdefghijklmnop"])
def test_labels_that_teach_nothing_are_reported(build, tmp_path, caplog, labels):
    (tmp_path / "labels.csv").write_text("".join(f"{row},{label}\n" for row, label in enumerate(labels)))
    settings = {"labels": tmp_path / "labels.csv", "supervised": True, "hasher": "twin", "bits": 8}
    with caplog.at_level("INFO", "twindex"):
        build(saved(tmp_path / "x.npy", clustered(40)), tmp_path / "x.twx", **settings)
    assert f"ignored the labels: {len(labels)} items with {len(set(labels))} different" in caplog.text


def test_one_file_of_absolute_paths_can_be_the_list_and_the_labels(build, tmp_path):
    paths = [noise_picture(tmp_path / kind / "1.png", seed) for seed, kind in enumerate("ab")]
    (table := tmp_path / "all.csv").write_text(f"path,label\n{paths[0]},cat\n{paths[1]},dog\n")
    build(table, tmp_path / "x.twx", labels=table)
    index = twindex.open(tmp_path / "x.twx")
    assert (index.keys().tolist(), index.labels().tolist()) == (["a/1.png", "b/1.png"], ["cat", "dog"])
