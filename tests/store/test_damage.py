"""A missing, shortened or altered file is an error that names it, and never a wrong answer."""

import json
import shutil

import numpy as np
import pytest

import twindex
from tests.support import clustered, saved, twindex_command
from twindex.errors import DamageError, StoreError

QUERIES = clustered(200, seed=5)


@pytest.fixture(scope="module")
def whole(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    rows = clustered(1000)
    twindex.build(saved(folder / "x.npy", rows), folder / "x.twx", client=client, hasher="lsh")
    rows[:20] += 0.1
    twindex.build(saved(folder / "x.npy", rows), folder / "x.twx", client=client)
    return folder / "x.twx"


@pytest.fixture
def index(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "x.twx")


def answers(path):
    index = twindex.open(path)
    found = [index.search(QUERIES, **how) for how in ({}, {"exact": True}, {"rank": "hamming"})]
    return [(hits.keys.tolist(), hits.distances.tolist()) for hits in found], index.codes().tobytes()


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]


@pytest.mark.parametrize(
    "harm", [lambda data: None, lambda data: data[:-1], flipped], ids=["gone", "short", "bit"]
)
def test_harm_to_any_file_is_named_or_harmless(index, harm):
    right, failures = answers(index), 0
    # One shard of each array stands for the others.
    paths = {(path.parent, path.name[0]): path for path in sorted(index.rglob("*")) if path.is_file()}
    for path in [path for path in paths.values() if path.parent.name != "hints"]:
        name, data = path.relative_to(index).as_posix(), path.read_bytes()
        path.unlink() if harm(data) is None else path.write_bytes(harm(data))
        assert [fault.path for fault in twindex.verify(index).faults] == [name]
        if path.name != "zarr.json":
            try:
                assert answers(index) == right
            except DamageError as error:
                assert name in str(error)
                failures += 1
        path.write_bytes(data)
    assert failures >= 15
    assert twindex.verify(index).whole == [1, 2]


def test_a_lost_manifest_does_not_pass_for_an_older_index(index):
    (index / "versions/000000002.json").unlink()
    with pytest.raises(DamageError, match=r"000000002\.json is missing"):
        twindex.open(index)
    assert twindex.open(index, twindex.rollback(index, 1)).version == 3


def test_verify_names_the_file_and_a_version_to_go_back_to(index):
    newest = next(index.glob("data/*/added-*/codes/c.0.0"))
    newest.write_bytes(flipped(newest.read_bytes()))
    told = twindex_command("verify", index, status=1).stderr
    assert f"{newest} fails its checksum (version 2)" in told
    assert "roll back to version 1" in told


def test_a_damaged_version_cannot_be_brought_back(index):
    next(index.glob("data/*/encoded-0/lists/c.0.0.0")).unlink()
    with pytest.raises(DamageError, match="is missing"):
        twindex.rollback(index, 1)
    assert twindex.info(index)["version"] == 2


def test_a_newer_format_is_refused(index, build, whole):
    manifest = index / "versions/000000002.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    for use in (twindex.open, twindex.gc, twindex.verify, lambda path: build(whole.with_name("x.npy"), path)):
        with pytest.raises(StoreError, match=r"format 99.*Upgrade twindex"):
            use(index)


def test_a_damaged_hint_only_costs_time(build, tmp_path):
    source = saved(tmp_path / "x.npy", clustered(50))
    build(source, tmp_path / "x.twx")
    np.save(source, clustered(50))
    assert not build(source, tmp_path / "x.twx").published
    for hint in (tmp_path / "x.twx/hints").glob("*"):
        hint.write_bytes(flipped(hint.read_bytes()))
    assert not build(source, tmp_path / "x.twx").published
