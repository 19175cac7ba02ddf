"""Indexes that released versions stored keep opening, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import twindex
from tests.formats.make import answers, queries, table, write_sources
from twindex.store.documents import FORMAT


@pytest.mark.parametrize("name", ["pictures", "features"])
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_index_opens_answers_as_it_did_and_takes_updates(build, tmp_path, number, name):
    stored = Path(__file__).with_name(f"format-{number}")
    path = shutil.copytree(stored / f"{name}.twx", tmp_path / "x.twx")
    write_sources(tmp_path)
    assert twindex.verify(path).whole == [1, 2]
    for version in (1, 2):
        index, expected = (
            twindex.open(path, version),
            json.loads((stored / "expected.json").read_text())[f"{name} {version}"],
        )
        assert (index.keys().tolist(), index.labels().tolist()) == (expected["keys"], expected["labels"])
        assert index.codes().tobytes().hex() == expected["codes"]
        for way, (keys, distances) in answers(index, queries(tmp_path, name)).items():
            assert keys == expected["answers"][way][0]
            np.testing.assert_allclose(distances, expected["answers"][way][1], atol=1e-3)

    if name == "pictures":
        shutil.copy(tmp_path / "pictures/b/1.png", tmp_path / "pictures/b/copy.png")
    report = build(tmp_path / (name if name == "pictures" else "features.npy"), path)
    assert (report.version, report.changed, report.extracted) == (3, 0, 0)


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_stored_metadata_keeps_its_values_and_types(build, tmp_path, number):
    path = shutil.copytree(Path(__file__).with_name(f"format-{number}") / "table.twx", tmp_path / "x.twx")
    for version in (1, 2):
        expected = table(version).drop_columns(["id", "embedding"])
        assert twindex.open(path, version).snapshot.metadata.read(expected.column_names).equals(expected)
    pq.write_table(table(2), tmp_path / "table.parquet")
    report = build(tmp_path / "table.parquet", path)
    assert (report.changed, report.extracted) == (0, 0)
