import shutil
import subprocess
import sys

import twindex
from tests.cluster.parts import assert_same_codes, one_error
from tests.support import clustered, saved, twindex_command, twindex_json


def test_a_file_and_flags_give_the_same_index_and_report(tmp_path):
    folder = tmp_path / "job"
    folder.mkdir()
    source = saved(folder / "rows.npy", clustered(300))
    (folder / "job.toml").write_text(
        'source = "rows.npy"\nindex = "by-file"\n[cluster]\nworkers = 1\nwait = 300\n'
        '[method]\nhasher = "lsh"\nbits = 40\nmetric = "cosine"\nrecall = 0.9\nseed = 3\n'
    )
    flags = "--workers 1 --wait 300 --hasher lsh --bits 40 --metric cosine --recall 0.9 --seed 3"
    reports = (
        twindex_json("run", "job/job.toml", "--json", cwd=tmp_path),
        twindex_json("index", source, tmp_path / "by-flags", *flags.split(), "--json"),
    )
    for report in reports:
        assert all(report["stages"][name]["seconds"] > 0 for name in ("scan", "start", "extract", "publish"))
        for stage in report["stages"].values():
            del stage["seconds"]
    assert reports[0] == reports[1] and reports[0]["items"] == 300
    assert_same_codes(folder / "by-file", tmp_path / "by-flags")


def test_keys_left_out_keep_their_stored_values_and_gc_follows_the_update(build, tmp_path):
    source, index = saved(tmp_path / "rows.npy", clustered(300)), tmp_path / "index"
    build(source, index, bits=24)
    build(source, index, bits=40)
    job = tmp_path / "job.toml"
    job.write_text('source = "rows.npy"\nindex = "index"\n[gc]\nkeep = 1\ngrace_hours = 0\n')

    assert twindex_json("run", job, "--dry-run", "--json")["dry_run"]
    assert [each["collected"] for each in twindex.versions(index)] == [False, False]
    result = twindex_command("run", job)
    assert "No change" in result.stdout and "gc removed 1 version" in result.stderr
    assert [each["collected"] for each in twindex.versions(index)] == [True, False]


def test_removals_can_be_allowed_for_one_run(build, pictures, tmp_path):
    source = shutil.copytree(pictures, tmp_path / "pictures")
    build(source, tmp_path / "index")
    for path in sorted(source.rglob("*.jpg"))[5:]:
        path.unlink()
    job = tmp_path / "job.toml"
    job.write_text('source = "pictures"\nindex = "index"\n')
    assert "--allow-removals" in one_error(twindex_command("run", job, status=1).stderr)
    assert twindex_json("run", job, "--allow-removals", "--json")["items"] == 5


def test_a_bad_file_fails_before_anything_is_written(tmp_path):
    (tmp_path / "job.toml").write_text('source = "."\nindex = "index"\nwokers = 2\n')
    assert "`wokers`" in one_error(twindex_command("run", tmp_path / "job.toml", status=1).stderr)
    assert not (tmp_path / "index").exists()
    twindex_command("run", status=2)


def test_a_signal_that_lands_in_a_finalizer_still_stops_the_run():
    script = """
import signal, time
from twindex.cli.signals import Stopped, stop_on_signals

class Signalled:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

stop_on_signals()
try:
    Signalled()
    time.sleep(120)
except Stopped as stopped:
    print(stopped)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("SIGTERM\n", "")
