"""The same command, night after night."""

import errno
import os
import shutil
import threading
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

import twindex
from tests.support import brute_force, clustered, contents, noise_picture, recall_of, saved
from twindex.errors import InputError, StoreError
from twindex.progress import Progress
from twindex.stages.report import UnreadableError


@pytest.fixture
def night(build, tmp_path, settle):
    """Indexes 48 pictures in two folders, and returns a function that runs the job again."""
    for number in range(48):
        noise_picture(tmp_path / f"in/{'ab'[number % 2]}/{number}.png", number)

    def run(**settings):
        settle()
        return build(tmp_path / "in", tmp_path / "x.twx", **settings)

    run()
    return run


def counts(report):
    return report.added, report.changed, report.renamed, report.removed, report.extracted


def test_only_new_content_is_described(night, tmp_path):
    folder = tmp_path / "in"
    noise_picture(folder / "a/new.png", 100)
    noise_picture(folder / "a/0.png", 101)
    shutil.copy(folder / "a/2.png", folder / "a/copy.png")
    (folder / "a/4.png").rename(folder / "b/moved.png")
    (folder / "a/6.png").unlink()
    os.utime(folder / "a/8.png", (1, 1))

    before = contents(tmp_path / "x.twx")
    plan = night(dry_run=True)
    assert contents(tmp_path / "x.twx") == before
    report = night()
    assert counts(plan) == counts(report) == (2, 1, 1, 1, 2)
    assert (plan.version, report.version, report.items, report.trained) == (1, 2, 49, False)
    hits = twindex.open(tmp_path / "x.twx").search(folder, k=1)
    assert hits.distances.max() < 1e-5
    assert (
        twindex.open(tmp_path / "x.twx").search(noise_picture(tmp_path / "old.png", 0)).distances.min() > 0.1
    )


def test_no_change_publishes_nothing_and_starts_no_worker(night, tmp_path):
    for path in (tmp_path / "in").rglob("*.png"):
        os.utime(path)
    touched = night()
    assert (touched.published, touched.version, counts(touched)) == (False, 1, (0, 0, 0, 0, 0))
    before = contents(tmp_path / "x.twx")
    assert set(night().stages) == {"scan"}
    assert contents(tmp_path / "x.twx") == before


def test_pictures_are_not_replaced_by_an_export_that_lay_beside_them(night, tmp_path):
    twindex.export(tmp_path / "x.twx", tmp_path / "in/backup.h5")
    for name in "ab":
        shutil.rmtree(tmp_path / "in" / name)
    with pytest.raises(InputError, match="now holds features and no pictures"):
        night()
    assert twindex.open(tmp_path / "x.twx").version == 1
    assert night(allow_removals=True).items == 48


def test_an_edit_that_keeps_size_and_time_is_found(night, tmp_path):
    path = tmp_path / "in/a/0.png"
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-1] + b"\0")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert night().changed == 1


def test_renaming_a_folder_of_a_thousand_images_extracts_nothing(build, tmp_path):
    for number in range(1000):
        noise_picture(tmp_path / f"in/old/{number}.png", number, side=8)
    build(tmp_path / "in", tmp_path / "x.twx")
    (tmp_path / "in/old").rename(tmp_path / "in/new")
    assert counts(build(tmp_path / "in", tmp_path / "x.twx")) == (0, 0, 1000, 0, 0)
    old, new = (twindex.open(tmp_path / "x.twx", version) for version in (1, 2))
    assert new.keys().tolist() == [key.replace("old", "new") for key in old.keys()]  # noqa: SIM118
    np.testing.assert_array_equal(new.codes(), old.codes())


def test_new_settings_decode_no_image_and_are_remembered(night, tmp_path):
    report = night(bits=40, hasher="itq", labels="folders")
    assert (report.extracted, report.trained, report.changed) == (0, True, 48)
    assert (night(recall=0.99).trained, night().published) == (False, False)
    index = twindex.open(tmp_path / "x.twx")
    assert (index.codes().shape, set(index.labels())) == ((48, 5), {"a", "b"})
    assert twindex.info(tmp_path / "x.twx")["settings"]["recall"] == 0.99
    assert night(descriptor="paper").extracted == 48


@pytest.mark.parametrize(("removed", "refused"), [(12, False), (13, True), (48, True)])
def test_many_removals_need_permission(night, tmp_path, removed, refused):
    for path in sorted((tmp_path / "in").rglob("*.png"))[:removed]:
        path.unlink()
    if refused:
        before = contents(tmp_path / "x.twx")
        with pytest.raises(InputError, match=rf"remove {removed} of the index's 48 items.*--allow-removals"):
            night()
        assert contents(tmp_path / "x.twx") == before
    assert night(allow_removals=refused).items == 48 - removed
    hits = twindex.open(tmp_path / "x.twx").search(noise_picture(tmp_path / "query.png", 0), k=99)
    assert hits.keys.shape == (1, 48 - removed)
    noise_picture(tmp_path / "in/back.png", 200)
    assert night().items == len(twindex.open(tmp_path / "x.twx").keys()) == 49 - removed


def test_files_that_turn_to_rubbish_count_as_removals(night, tmp_path):
    for path in (tmp_path / "in/a").iterdir():
        path.write_bytes(b"encrypted " + path.name.encode())
    with pytest.raises(InputError, match="remove 24 of"):
        night()
    assert twindex.info(tmp_path / "x.twx")["items"] == 48


@contextmanager
def closed_on_workers(client, folder):
    """Permissions would not stop root."""

    def close(folder):
        def scandir(path, real=os.scandir):
            if os.fsdecode(path).rstrip("/") == folder:
                raise PermissionError(errno.EACCES, "Permission denied")
            return real(path)

        os.scandir = scandir

    client.run(close, str(folder))
    try:
        yield
    finally:
        client.run(lambda: setattr(os, "scandir", os.scandir.__defaults__[0]))


def test_a_closed_folder_keeps_its_items_and_fails_the_run(night, tmp_path, client):
    for number in range(30):  # enough for the old segment to be merged, closed items and all
        noise_picture(tmp_path / f"in/b/new{number}.png", 100 + number)
    with closed_on_workers(client, tmp_path / "in/a"), pytest.raises(UnreadableError) as caught:
        night()
    assert "24 of 78 items" in str(caught.value)
    assert caught.value.report.skipped == [("a/", "cannot be read: Permission denied")]
    index = twindex.open(tmp_path / "x.twx")
    assert (len(index), twindex.info(tmp_path / "x.twx")["segments"]) == (78, 1)
    assert index.search(tmp_path / "in/a/0.png", k=1).keys.tolist() == [["a/0.png"]]
    assert not night().published


@pytest.mark.skipif(not os.path.exists("/proc/self/mem"), reason="needs a file whose reads fail")  # noqa: PTH110
def test_a_file_with_an_io_error_is_kept_and_tried_again(night, tmp_path):
    for name in ("a/0.png", "a/fresh.png"):
        (tmp_path / "in" / name).unlink(missing_ok=True)
        (tmp_path / "in" / name).symlink_to("/proc/self/mem")
    report = night()
    assert ([key for key, _ in report.skipped], report.items, report.published) == (
        ["a/0.png", "a/fresh.png"],
        48,
        False,
    )
    for seed, name in enumerate(("a/0.png", "a/fresh.png"), 100):
        (tmp_path / "in" / name).unlink()
        noise_picture(tmp_path / "in" / name, seed)
    assert counts(night()) == (1, 1, 0, 0, 2)


class Hook(Progress):
    """Does something once, as a stage begins."""

    def __init__(self, stage, action):
        self._actions, self.said = {stage: action}, []

    def say(self, message):
        self.said.append(message)

    def stage(self, name, total):
        self._actions.pop(name, lambda: None)()
        return super().stage(name, total)


def test_a_file_that_fails_only_during_extraction_keeps_its_old_content(night, tmp_path):
    path = noise_picture(tmp_path / "in/a/0.png", 100)
    noise_picture(tmp_path / "in/a/new.png", 101)
    report = night(progress=Hook("extract", lambda: path.rename(tmp_path / "away.png")))
    assert (counts(report), report.items) == ((1, 0, 0, 0, 1), 49)
    hits = twindex.open(tmp_path / "x.twx").search(noise_picture(tmp_path / "old.png", 0), k=1)
    assert (hits.keys[0, 0], hits.distances[0, 0] < 1e-5) == ("a/0.png", True)
    (tmp_path / "away.png").rename(path)
    assert counts(night()) == (0, 1, 0, 0, 1)


def interrupt():
    raise KeyboardInterrupt


def test_a_stopped_run_is_resumed_except_for_what_has_changed_since(night, tmp_path):
    for number in range(20):
        noise_picture(tmp_path / f"in/c/{number}.png", 100 + number)
    with pytest.raises(KeyboardInterrupt):
        night(progress=Hook("encode", interrupt))
    assert twindex.info(tmp_path / "x.twx")["items"] == 48
    assert night(descriptor="paper", dry_run=True).resumed == 0

    edited = noise_picture(tmp_path / "in/c/3.png", 999)
    noise_picture(tmp_path / "in/a/shifts every shard.png", 998)
    report = night(progress=(hook := Hook("", None)))
    assert (report.added, report.resumed, report.extracted) == (21, 19, 2)
    assert any("reusing 19 items" in message for message in hook.said)
    assert twindex.open(tmp_path / "x.twx").search(edited, k=1).distances[0, 0] < 1e-5


def test_damaged_leftovers_are_described_again(night, tmp_path):
    known = set(tmp_path.glob("x.twx/data/*"))
    fresh = [noise_picture(tmp_path / f"in/c/{number}.png", 100 + number) for number in range(5)]
    with pytest.raises(KeyboardInterrupt):
        night(progress=Hook("encode", interrupt))
    (left,) = set(tmp_path.glob("x.twx/data/*")) - known
    (left / "items/features/c.0.0").write_bytes(b"")
    assert night().extracted == 5
    assert twindex.open(tmp_path / "x.twx").search(fresh, k=1).distances.max() < 1e-5


def test_of_two_writers_one_stops_and_its_work_is_kept(night, tmp_path):
    noise_picture(tmp_path / "in/new.png", 100)
    with pytest.raises(StoreError, match="another run published version 2"):
        night(progress=Hook("publish", lambda: night(bits=64)))
    assert twindex.verify(tmp_path / "x.twx").whole == [1, 2]
    assert (twindex.open(tmp_path / "x.twx").bits, night().published) == (64, False)


def test_a_run_spares_the_finished_work_of_a_rival_and_of_another_descriptor(night, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        night(descriptor="paper", progress=Hook("reduce", interrupt))
    assert not night().published
    assert night(descriptor="paper", dry_run=True).resumed == 48

    def rival():
        (tmp_path / "in/new.png").rename(tmp_path / "away.png")
        assert night(recall=0.9).published
        (tmp_path / "away.png").rename(tmp_path / "in/new.png")

    noise_picture(tmp_path / "in/new.png", 100)
    with pytest.raises(StoreError, match="finished work is kept"):
        night(progress=Hook("publish", rival))
    assert night().resumed == 1


def test_a_version_collected_during_the_scan_does_not_pass_for_damage(night, tmp_path):
    def rival():
        night(metric="cosine")
        twindex.gc(tmp_path / "x.twx", keep=1, grace_hours=0)

    with pytest.raises(StoreError, match="another run published"):
        night(progress=Hook("scan", rival))


def test_gc_beside_a_build_takes_nothing_that_it_needs(night, tmp_path):
    stop = threading.Event()

    def collect():
        while not stop.wait(0.01):
            twindex.gc(tmp_path / "x.twx", keep=1, grace_hours=0)

    thread = threading.Thread(target=collect)
    thread.start()
    try:
        for number in range(3):
            noise_picture(tmp_path / f"in/new{number}.png", 100 + number)
            assert night().published
    finally:
        stop.set()
        thread.join()
    assert twindex.verify(tmp_path / "x.twx").faults == []


def test_a_feature_file_updates_by_its_ids(build, tmp_path):
    def write(rows, ids):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file["x"], file["ids"] = rows, ids
        return build(tmp_path / "x.h5", tmp_path / "x.twx")

    rows, ids = clustered(300), np.arange(300)
    write(rows[:280], ids[:280])
    assert not write(rows[279::-1], ids[279::-1]).published
    rows[50] += 1
    ids[60] = 1000
    assert counts(write(rows[5:], ids[5:])) == (20, 1, 1, 5, 21)
    hits = twindex.open(tmp_path / "x.twx").search(rows[5:], k=1)
    assert (hits.keys[:, 0].astype(int).tolist(), hits.distances.max()) == (ids[5:].tolist(), 0)
    wider = write(np.tile(rows[5:], 2).astype(np.float16), ids[5:])
    assert (wider.changed, wider.trained, twindex.info(tmp_path / "x.twx")["dimensions"]) == (295, True, 48)


def test_small_updates_merge_and_growth_retrains(build, tmp_path):
    rows, queries = clustered(4100), clustered(200, seed=1)
    trained, segments = [], []
    for count in [2000, *range(2005, 2060, 5), 4100]:
        trained.append(build(saved(tmp_path / "x.npy", rows[:count]), tmp_path / "x.twx").trained)
        segments.append(twindex.info(tmp_path / "x.twx")["segments"])
        found = twindex.open(tmp_path / "x.twx").search(queries).keys.astype(int)
        assert recall_of(found, brute_force(rows[:count], queries, 10)[1]) >= 0.95
    assert trained == [True, *[False] * 11, True]
    assert (max(segments), segments[-1]) == (3, 1)


@pytest.mark.parametrize(("far", "kept"), [(30, 3000), (300, 3000), (30, 500)])
def test_lists_that_no_longer_fit_are_trained_again(build, tmp_path, far, kept):
    rows = clustered(3000)
    build(saved(tmp_path / "x.npy", rows), tmp_path / "x.twx")
    # Far from every centre, these all get nearly the same local code.
    strangers = far + np.random.default_rng(0).normal(size=(1700, 24)).astype(np.float32)
    rows, hook = np.vstack([rows[:kept], strangers[:1500]]), Hook("", None)
    queries = np.vstack([clustered(kept * 200 // 1500, seed=1), strangers[1500:]])  # mixed as the items are
    report = build(saved(tmp_path / "x.npy", rows), tmp_path / "x.twx", progress=hook, allow_removals=True)
    assert (report.trained, report.extracted, report.recall >= 0.95) == (True, 1500, True)
    assert any("recall fell" in message or "come to scan" in message for message in hook.said)
    found = twindex.open(tmp_path / "x.twx").search(queries).keys.astype(int)
    assert recall_of(found, brute_force(rows, queries, 10)[1]) >= 0.95


@pytest.mark.parametrize(("kept", "refused"), [(36, False), (35, True), (2, True)])
def test_a_label_file_that_is_cut_short_needs_permission(night, tmp_path, kept, refused):
    lines = [
        "path,label\n",
        *(f"{'ab'[number % 2]}/{number}.png,class{number % 3}\n" for number in range(48)),
    ]
    (labels := tmp_path / "labels.csv").write_text("".join(lines))
    night(labels=labels)
    labels.write_text("".join(lines[: 1 + kept]))
    if refused:
        with pytest.raises(
            InputError, match=rf"labels of {48 - kept} of the 48 .*labels\.csv.*--allow-removals"
        ):
            night()
        assert all(twindex.open(tmp_path / "x.twx").labels())
    assert night(allow_removals=refused).changed == 48 - kept
    assert night(labels="none").changed == kept


def test_a_feature_file_that_loses_its_labels_needs_permission(build, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["labels"] = clustered(40), np.arange(40) % 3
    build(tmp_path / "x.h5", tmp_path / "x.twx")
    with h5py.File(tmp_path / "x.h5", "a") as file:
        del file["labels"]
    with pytest.raises(InputError, match="labels of 40 of the 40"):
        build(tmp_path / "x.h5", tmp_path / "x.twx")


def test_the_shortcut_for_no_change_misses_nothing(night, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("path,label\na/0.png,x\ngone.png,y\n")
    night(labels=labels)
    quiet = night()
    assert (set(quiet.stages), quiet.unmatched_labels) == ({"scan"}, 1)
    labels.write_text("path,label\na/0.png,z\n")
    assert night().changed == 1
    twindex.rollback(tmp_path / "x.twx", 2)
    assert night().changed == 1
    (tmp_path / "in/a/2.png").rename(tmp_path / "in/a/renamed.png")
    assert night().renamed == 1
    assert night(recall=0.9).published
    assert set(night().stages) == {"scan"}


def test_a_broken_file_is_reported_every_night_without_a_cluster(night, tmp_path):
    (tmp_path / "in/a/broken.png").write_bytes(b"no picture")
    os.mkfifo(tmp_path / "in/a/pipe.png")
    skipped = night().skipped
    assert [key for key, _ in skipped] == ["a/broken.png", "a/pipe.png"]
    quiet = night()
    assert (set(quiet.stages), quiet.to_dict()["skipped"]) == ({"scan"}, [each._asdict() for each in skipped])
    noise_picture(tmp_path / "in/a/broken.png", 100)
    mended = night()
    assert (mended.added, mended.skipped) == (1, skipped[1:])


def test_a_file_that_was_unreadable_is_tried_again_although_its_stamp_is_the_same(night, tmp_path):
    noise_picture(tmp_path / "in/c/new.png", 100)
    report = night(progress=Hook("extract", lambda: (tmp_path / "in/c").rename(tmp_path / "away")))
    assert [key for key, _ in report.skipped] == ["c/new.png"]
    (tmp_path / "away").rename(tmp_path / "in/c")
    assert night().added == 1


def test_compaction_erases_the_name_of_a_skipped_file(night, tmp_path, client):
    (tmp_path / "in/private.png").write_bytes(b"no picture")
    assert night().skipped
    (tmp_path / "in/private.png").unlink()
    twindex.compact(tmp_path / "x.twx", client=client)
    assert not any(b"private.png" in data for data in contents(tmp_path / "x.twx").values())


def test_a_rollback_to_a_version_that_matches_the_source_needs_no_cluster(night, tmp_path):
    assert night(recall=0.9).version == 2
    twindex.rollback(tmp_path / "x.twx", 1)
    quiet = night()
    assert (set(quiet.stages), quiet.version) == ({"scan"}, 3)
    assert night(recall=0.9).published


def test_a_retried_task_keeps_the_features_that_another_cpu_rounded_differently(night, tmp_path, client):
    def interfere(mark):
        from distributed import Reschedule

        from twindex.descriptors.classic import Classic
        from twindex.stages import extract

        def describe(self, pictures, real=Classic.describe):
            return real(self, pictures) * (1.01 if mark.exists() else 1)

        def write_receipt(*arguments, real=extract.write_receipt):
            if not mark.exists():
                mark.touch()
                raise Reschedule
            real(*arguments)

        Classic.describe, extract.write_receipt = describe, write_receipt

    def restore():
        from twindex.descriptors.classic import Classic
        from twindex.stages import extract

        Classic.describe = Classic.describe.__defaults__[0]
        extract.write_receipt = extract.write_receipt.__kwdefaults__["real"]

    new = noise_picture(tmp_path / "in/new.png", 100)
    client.run(interfere, tmp_path / "mark")
    try:
        assert night().added == 1
    finally:
        client.run(restore)
    assert (tmp_path / "mark").exists() and twindex.verify(tmp_path / "x.twx").faults == []
    assert twindex.open(tmp_path / "x.twx").search(new, k=1).distances[0, 0] < 1e-5


def test_renamed_items_do_not_lose_their_labels_unnoticed(night, tmp_path):
    (labels := tmp_path / "labels.csv").write_text(
        "path,label\n" + "".join(f"a/{n}.png,x\n" for n in range(0, 48, 2))
    )
    night(labels=labels)
    (tmp_path / "in/a").rename(tmp_path / "in/c")
    with pytest.raises(InputError, match="labels of 24 of the 24"):
        night()
    labels.write_text(labels.read_text().replace("a/", "c/"))
    assert night().renamed == 24


def test_a_resume_with_another_kind_of_features_copies_the_right_rows(build, tmp_path):
    build(saved(tmp_path / "x.npy", clustered(300, width=8)), tmp_path / "x.twx")
    rows = clustered(20_000, width=12)
    with pytest.raises(KeyboardInterrupt):
        build(saved(tmp_path / "x.npy", rows), tmp_path / "x.twx", progress=Hook("sample", interrupt))
    report = build(tmp_path / "x.npy", tmp_path / "x.twx")
    assert (report.resumed, report.extracted) == (20_000, 0)
    np.testing.assert_array_equal(twindex.open(tmp_path / "x.twx").snapshot.columns.read("features"), rows)


@pytest.mark.parametrize("repeated", [b"a", b"new"])
def test_an_update_refuses_a_repeated_id_whether_or_not_it_is_indexed(build, tmp_path, repeated):
    def write(ids):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file["x"], file["ids"] = clustered(len(ids)), np.array(ids)
        return tmp_path / "x.h5"

    build(write([b"a", b"b", b"c"]), tmp_path / "x.twx")
    with pytest.raises(InputError, match=f"repeated ids: '{repeated.decode()}' occurs 2 times"):
        build(write([b"a", b"b", b"c", b"new", repeated]), tmp_path / "x.twx")
