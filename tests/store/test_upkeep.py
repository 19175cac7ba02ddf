import os
import shutil
import time

import pytest

import twindex
from tests.support import clustered, contents, saved, twindex_command, twindex_json
from twindex.errors import StoreError
from twindex.store import runs
from twindex.store.backends import open_files

QUERY = clustered(1, seed=9)


@pytest.fixture(scope="module")
def history(client, tmp_path_factory):
    """Three versions that share no file."""
    folder = tmp_path_factory.mktemp("history")
    for seed in range(3):
        source = saved(folder / "x.npy", clustered(100 + seed, seed=seed))
        twindex.build(source, folder / "x.twx", client=client, hasher="lsh")
    return folder / "x.twx"


@pytest.fixture
def index(history, tmp_path):
    return shutil.copytree(history, tmp_path / "x.twx")


def test_a_rollback_is_a_new_version_with_the_old_content(index):
    assert twindex_command("rollback", index, 1).stdout == "Version 4 restores 1.\n"
    assert twindex.open(index).codes().tobytes() == twindex.open(index, 1).codes().tobytes()
    listed = twindex_json("versions", index, "--json")
    assert [(each["items"], each["restored"]) for each in listed] == [
        (100, None),
        (101, None),
        (102, None),
        (100, 1),
    ]
    assert "has no version 9" in twindex_command("rollback", index, 9, status=1).stderr


def test_by_default_gc_spares_what_is_recent(index):
    before = contents(index)
    assert twindex_json("gc", index, "--keep", 1, "--json") == {"versions": [], "files": 0, "bytes": 0}
    assert twindex.gc(index, keep=1, grace_hours=0, dry_run=True).versions == [1, 2]
    assert contents(index) == before


def test_gc_removes_data_and_never_a_manifest(index):
    assert twindex.gc(index, keep=2, grace_hours=0).versions == [1]
    assert len(list(index.glob("data/*"))) == 2
    assert [each["collected"] for each in twindex.versions(index)] == [True, False, False]
    assert twindex.verify(index).whole == [2, 3]
    for use in (twindex.open, twindex.rollback):
        with pytest.raises(StoreError, match="removed by gc"):
            use(index, 1)


def test_gc_keeps_the_files_that_a_rollback_brought_back(index):
    twindex.rollback(index, 1)
    assert twindex.gc(index, keep=1, grace_hours=0).versions == [1, 2, 3]
    assert twindex.verify(index).whole == [4]
    assert len(twindex.open(index)) == 100


def test_an_open_reader_keeps_its_version_until_gc_tells_it_to_reopen(index):
    reader, idle = twindex.open(index), twindex.open(index)
    expected = twindex.open(index).search(QUERY).distances.tolist()
    twindex.rollback(index, 1)
    assert reader.search(QUERY).distances.tolist() == expected
    twindex.gc(index, keep=1, grace_hours=0)
    with pytest.raises(StoreError, match="reopen"):
        idle.search(QUERY)


def test_gc_spares_what_a_running_job_writes_and_reads(index):
    files = open_files(index)
    with runs.start_run(files, reads=1) as run:
        files.create(run.data("items/c.0"), b"new")
        twindex.gc(index, keep=1, grace_hours=0)
        assert len(list(index.glob("data/*"))) == 3
        assert files.read(run.data("items/c.0")) == b"new"
    twindex.gc(index, keep=1, grace_hours=0)
    assert len(list(index.glob("data/*"))) == 1


def test_the_lease_of_a_killed_job_runs_out(index, monkeypatch):
    files = open_files(index)
    with runs.start_run(files, reads=3) as run:
        files.create(run.work("spill"), b"left")
        later = time.time() + runs.LEASE_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)
        twindex.gc(index, grace_hours=0)
        assert not list(index.glob("work/*")) + list(index.glob("leases/*"))


def test_a_damaged_lease_holds_for_its_time_and_then_goes(index):
    files = open_files(index)
    for path in ("leases/killed.json", "work/killed/spill"):
        files.create(path, b"")
    assert twindex.gc(index, grace_hours=0).files == 0
    os.utime(index / "leases/killed.json", (1, 1))
    assert twindex.gc(index, grace_hours=0).files == 2


def test_gc_frees_what_an_unfinished_first_build_left(tmp_path):
    with runs.start_run(open_files(tmp_path), reads=0) as run:
        run.files.create(run.data("items/c.0"), b"left")
    assert [twindex.gc(tmp_path, grace_hours=hours).files for hours in (1, 0)] == [0, 1]


def test_a_job_that_fails_every_night_still_frees_all_but_recent_leftovers(index, tmp_path):
    for name in ("old", "recent"):
        open_files(index).create(f"data/{name}/items/c.0", b"left")
    os.utime(index / "data/old/items/c.0", (1, 1))
    (tmp_path / "job.toml").write_text('source = "unmounted"\nindex = "x.twx"\n[gc]\ngrace_hours = 0\n')
    assert "unmounted" in twindex_command("run", tmp_path / "job.toml", status=1).stderr.splitlines()[-1]
    assert [(index / "data" / name).exists() for name in ("old", "recent")] == [False, True]
