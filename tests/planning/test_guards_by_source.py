"""With several sources, the guards hold for each by itself, however small it is beside the others."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twindex
from tests.support import clustered, contents
from twindex.errors import InputError

ROWS = clustered(104)


def write(path, rows, without=(), prefix="id"):
    columns = {
        "id": [f"{prefix}{number}" for number in range(len(rows))],
        "embedding": rows.tolist(),
        "label": ["cat"] * len(rows),
        "year": [2020] * len(rows),
    }
    pq.write_table(pa.table(columns).drop_columns(list(without)), path)


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-sources")
    write(folder / "large.parquet", ROWS[:100])
    write(folder / "small.parquet", ROWS[100:])
    sources = [folder / "large.parquet", folder / "small.parquet"]
    twindex.build(sources, folder / "x.twx", client=client, hasher="lsh")
    return sources, folder / "x.twx"


@pytest.mark.parametrize("prefix", ["id", "renamed"])
@pytest.mark.parametrize(("column", "noun"), [("label", "labels"), ("year", "metadata")])
def test_a_small_source_that_loses_a_column_needs_permission(built, build, tmp_path, column, noun, prefix):
    sources, index = built[0], shutil.copytree(built[1], tmp_path / "x.twx")
    before = contents(index)
    write(sources[1], ROWS[100:], [column], prefix)
    with pytest.raises(InputError, match=rf"{noun} of 4 of .*4 .* from \S*small.parquet.*--allow-removals"):
        build(sources, index)
    assert contents(index) == before
    report = build(sources, index, allow_removals=True, dry_run=True)
    assert report.changed + report.renamed == 4


def test_a_small_source_whose_ids_are_reordered_needs_permission(built, build, tmp_path):
    def write_ids(ids):
        pq.write_table(pa.table({"image_path": ids}), tmp_path / "clip/metadata/metadata_0.parquet")

    for name in ("img_emb", "metadata"):
        (tmp_path / "clip" / name).mkdir(parents=True)
    np.save(tmp_path / "clip/img_emb/img_emb_0.npy", ROWS[100:])
    write_ids(list("abcd"))
    sources = [built[0][0], tmp_path / "clip"]
    build(sources, tmp_path / "x.twx")
    write_ids(list("dcba"))
    with pytest.raises(InputError, match=r"give 4 of the index.s 4 ids from .*clip.*--allow-removals"):
        build(sources, tmp_path / "x.twx")
