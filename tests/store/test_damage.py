"""A missing, shortened or altered file is an error that names it, and never a wrong answer."""

import errno
import json
import os
import shutil
from functools import partial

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
    update, roll_back = partial(build, whole.with_name("x.npy")), partial(twindex.rollback, version=1)
    for use in (twindex.open, twindex.gc, twindex.verify, update, roll_back):
        with pytest.raises(StoreError, match=r"format 99.*Upgrade twindex"):
            use(index)


def test_a_damaged_hint_only_costs_time(build, tmp_path, settle):
    source = saved(tmp_path / "x.npy", clustered(50))
    build(source, tmp_path / "x.twx")
    np.save(source, clustered(50))
    settle()
    assert not build(source, tmp_path / "x.twx").published
    for hint in (tmp_path / "x.twx/hints").iterdir():
        hint.write_bytes(flipped(hint.read_bytes()))
    report = build(source, tmp_path / "x.twx")
    assert (report.published, "fingerprint" in report.stages) == (False, True)


def test_a_run_without_change_notices_a_lost_file(build, tmp_path):
    source, index = saved(tmp_path / "x.npy", clustered(50)), tmp_path / "x.twx"
    build(source, index)
    next(index.glob("data/*/encoded-0/codes/c.0.0")).unlink()
    for use in (partial(build, source), partial(twindex.rollback, version=1)):
        with pytest.raises(DamageError, match=r"codes/c\.0\.0 is missing"):
            use(index)
    assert (build(source, index, seed=1).extracted, twindex.verify(index).whole) == (0, [2])


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 9)], ids=["gone", "short"])
def test_a_rollback_mends_the_marker(index, harm):
    harm(index / "twindex.json")
    assert twindex.rollback(index, 2) == 2
    assert twindex.verify(index).faults == []
    (index / "versions/000000002.json").unlink()
    with pytest.raises(DamageError):
        twindex.open(index)


def test_an_index_gets_over_a_lost_manifest(index):
    (index / "versions/000000002.json").unlink()
    twindex.rollback(index, 1)
    assert [each["damaged"] for each in twindex.versions(index)] == [False, True, False]
    assert "missing or damaged" in twindex_command("versions", index).stdout
    assert "gc --keep 1 --grace 0" in twindex_command("verify", index, status=1).stderr
    with pytest.raises(StoreError, match=r"000000002\.json is missing.*--keep 1 --grace 0"):
        twindex.gc(index, keep=2, grace_hours=0)
    assert twindex.gc(index, keep=1, grace_hours=0).versions == [1, 2]
    assert (twindex.gc(index).files, twindex.verify(index).faults) == (0, [])


def test_gc_keeps_the_earlier_versions_of_one_that_has_lost_a_file(index):
    next(index.glob("data/*/added-*/codes/c.0.0")).unlink()
    with pytest.raises(DamageError, match="is missing"):
        twindex.gc(index, keep=1, grace_hours=0)
    assert twindex.verify(index).whole == [1]


def test_a_closed_folder_does_not_pass_for_lost_files(index, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("codes"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="codes: Permission denied"):
        patch.setattr(os, "scandir", scandir)  # permissions would not stop root
        twindex.rollback(index, 1)


def test_hints_and_leftovers_that_cannot_be_read_only_cost_time(index, build, whole):
    for run in (index / "data").iterdir():
        (index / "hints" / run.name).unlink(missing_ok=True)
        (index / "hints" / run.name).mkdir(parents=True)
    (index / "work/old").mkdir(parents=True)
    (index / "work/old/done-0.json").write_text("{")
    (index / "work/stray").write_text("")
    assert not build(whole.with_name("x.npy"), index).published
