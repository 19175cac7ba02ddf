"""Quality with the default settings, on public data."""

import h5py
import numpy as np
import pytest

import twindex
from tests.support import recall_of


def test_corel_images_find_themselves_and_then_their_class(client, data, tmp_path):
    twindex.build(data / "corel1k", tmp_path / "x.twx", client=client)
    index = twindex.open(tmp_path / "x.twx")
    keys = index.keys()
    hits = index.search([data / "corel1k" / key for key in keys], k=21)
    assert hits.keys[:, 0].tolist() == keys.tolist()
    assert hits.distances[:, 0].max() == 0
    classes = np.vectorize(lambda key: key.partition("/")[0])(hits.keys)
    assert (classes[:, 1:] == classes[:, :1]).mean() >= 0.65


def test_mnist_reaches_its_recall_on_unseen_digits_with_a_small_scan(client, data, tmp_path):
    digits = np.load(data / "mnist.npz")["images"].reshape(70_000, -1)
    with h5py.File(tmp_path / "mnist.h5", "w") as file:
        file["features"] = digits[:60_000]
    report = twindex.build(tmp_path / "mnist.h5", tmp_path / "x.twx", client=client)
    index, queries = twindex.open(tmp_path / "x.twx"), digits[60_000:61_000]
    true = index.search(queries, 100, exact=True).keys
    recalls = {k: recall_of(index.search(queries, k).keys, true[:, :k]) for k in (1, 10, 20, 50, 100)}
    assert min(recalls.values()) >= 0.95
    assert report.recall == pytest.approx(recalls[10], abs=0.02)
    assert index.rankings.scanned(queries, 10).mean() < 0.1 * 60_000


def test_every_format_is_indexed_and_orientations_find_each_other(build, data, tmp_path):
    report = build(data / "formats", tmp_path / "x.twx")
    files = [path for path in (data / "formats").rglob("*") if path.is_file()]
    assert (report.items, report.skipped) == (len(files), [])
    hits = twindex.open(tmp_path / "x.twx").search(data / "formats/exif_orientation", k=8)
    turned = {f"exif_orientation/Landscape_{number}.jpg" for number in range(1, 9)}
    assert [set(keys) for keys in hits.keys] == [turned] * 8
