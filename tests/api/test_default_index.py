"""Indexes with the default descriptor, and the precision at which images' features and vectors are stored."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import twindex
from tests.formats.make import write_sources
from tests.support import noise_picture, twindex_command
from twindex import descriptors
from twindex.descriptors.mobilenet import MobileNet
from twindex.descriptors.reduction import fit_reduction
from twindex.images import decode
from twindex.numerics.scaling import unit_rows


def stored_types(index):
    segments = twindex.open(index).snapshot.manifest.segments
    return {(segment.array("features").dtype, segment.array("vectors").dtype) for segment in segments}


def assert_each_finds_itself(index, folder):
    for exact in (False, True):
        hits = twindex.open(index).search(folder, 1, exact=exact)
        assert [f"{folder}/{key}" for key in hits.keys[:, 0]] == hits.queries
        assert not hits.distances.any()


@pytest.mark.parametrize(("name", "features"), [("mobilenet", "uint8"), ("classic", "float16")])
def test_rounded_features_serve_updates_retraining_compaction_and_export(
    request, build, pictures, tmp_path, name, features
):
    if name == "mobilenet":
        request.getfixturevalue("mobilenet")
    source, index = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "x.twx"
    build(source, index, descriptor=name)
    assert_each_finds_itself(index, source)

    (source / "sunset/03.jpg").unlink()
    noise_picture(source / "new.png", 0)
    assert build(source, index).extracted == 1
    assert twindex.compact(index, client=request.getfixturevalue("client")).published
    assert_each_finds_itself(index, source)
    report = build(source, index, bits=64)
    assert (report.trained, report.extracted) == (True, 0)
    assert_each_finds_itself(index, source)
    assert stored_types(index) == {(features, "float16")}

    twindex.export(index, tmp_path / "x.h5")
    hits = twindex.open(index).search(tmp_path / "x.h5", 1)
    assert (hits.keys[:, 0].tolist(), hits.distances.any()) == (hits.queries, False)
    with h5py.File(tmp_path / "x.h5") as file:
        far = 1e9 * file["features"][:1].astype(np.float32)
    assert np.isfinite(twindex.open(index).search(far, 3).distances).all()


def test_an_index_of_format_1_keeps_its_float32_features(mobilenet, build, tmp_path):
    stored = Path(__file__).parents[1] / "formats/format-1/pictures.twx"
    index = shutil.copytree(stored, tmp_path / "x.twx")
    write_sources(tmp_path)
    noise_picture(tmp_path / "pictures/a/new.png", 99)
    assert build(tmp_path / "pictures", index).extracted == 1
    assert (twindex.info(index)["descriptor"], stored_types(index)) == ("classic", {("float32", "float32")})
    assert build(tmp_path / "pictures", index, bits=64).extracted == 0
    assert stored_types(index) == {("float32", "float16")}


def test_a_collection_that_grows_from_one_picture_gives_sensible_results(
    mobilenet, build, pictures, tmp_path
):
    kinds, source, index = sorted(pictures.iterdir()), tmp_path / "in", tmp_path / "x.twx"
    source.mkdir()
    for count in (1, 2, 3, 5):
        for kind in kinds[:count]:
            shutil.copy(kind / "00.jpg", source / f"{kind.name}.jpg")
        build(source, index)
        assert_each_finds_itself(index, source)
        hits = twindex.open(index).search([kind / "01.jpg" for kind in kinds[:count]], 1)
        assert hits.keys[:, 0].tolist() == [f"{kind.name}.jpg" for kind in kinds[:count]]
        assert (hits.distances > 0.01).all()


def test_cosine_is_the_networks(mobilenet, build, pictures, tmp_path):
    build(pictures, tmp_path / "x.twx", metric="cosine")
    query = pictures / "sunset/03.jpg"
    hits = twindex.open(tmp_path / "x.twx").search(query, 30)
    rows = unit_rows(exact_features([query, *(pictures / key for key in hits.keys[0])]))
    np.testing.assert_allclose(hits.distances[0], 1 - rows[1:] @ rows[0], atol=0.003)


def test_a_night_without_change_loads_no_model(mobilenet, build, tmp_path, settle, monkeypatch):
    noise_picture(tmp_path / "in/0.png", 0)
    settle()
    build(tmp_path / "in", tmp_path / "x.twx")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = twindex_command("index", tmp_path / "in", tmp_path / "x.twx")
    assert "No change" in result.stdout
    assert "numpy" in result.stderr
    assert "onnx" not in result.stderr
    assert "huggingface" not in result.stderr


def exact_features(paths):
    """The network's output, not rounded."""
    network = descriptors.fit("mobilenet", [], 0)
    rows = []
    for path in paths:
        with path.open("rb") as file:
            rows.append(network.embed(decode(file, MobileNet.side).image))
    return np.array(rows)


def test_precision_and_size_on_corel(mobilenet, build, data, tmp_path):
    def precision(neighbours):
        return np.mean([kinds[row[row != own][:20]] == kinds[own] for own, row in enumerate(neighbours)])

    build(data / "corel1k", tmp_path / "x.twx")
    index = twindex.open(tmp_path / "x.twx")
    paths = [data / "corel1k" / key for key in index.keys().tolist()]
    kinds = np.array([path.parent.name for path in paths])
    twindex.export(tmp_path / "x.twx", tmp_path / "x.h5")
    assert precision(index.search(tmp_path / "x.h5", 21).rows) >= 0.93

    features = unit_rows(exact_features(paths))
    vectors = fit_reduction(features, MobileNet.blocks, MobileNet.dimensions, True).apply(features)
    unrounded = precision(np.argsort(-vectors @ vectors.T, axis=1))
    assert precision(index.search(tmp_path / "x.h5", 21, exact=True).rows) > unrounded - 0.002

    (segment,) = index.snapshot.manifest.segments
    assert (segment.items.size + segment.encoded.size) / len(index) < 2_500
