import signal

import pytest

from tests.faults.scene import Scene


@pytest.fixture(scope="module")
def scene(client, tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("faults"), client).prepare()


@pytest.mark.parametrize(
    ("who", "pattern", "published"),
    [
        pytest.param("worker", r"link .*items/zarr.json", False, id="after extraction"),
        pytest.param("worker", r"link .*compacted-0/features/c", False, id="in the compaction"),
        pytest.param("worker", r"link .*list_starts", False, id="after the table"),
        pytest.param("driver", r"link .*versions/", False, id="just before the publish"),
        pytest.param("driver", r"remove .*versions/", True, id="just after the publish"),
    ],
)
def test_a_killed_driver_leaves_a_whole_version_and_work_to_resume(scene, who, pattern, published):
    index, result, _ = scene.run(who, pattern, what="kill driver")
    assert result.returncode == -signal.SIGKILL
    report = scene.check(index)
    assert (report.published, report.extracted, report.resumed) == (not published, 0, 0 if published else 110)


@pytest.mark.parametrize(
    "pattern",
    [
        "fingerprint-",
        r"items/features/c\.2",
        "compacted-0/keys",
        "model/network",
        r"codes/c\.1",
        r"lists/c\.0",
    ],
    ids=["plan", "extract", "compact", "train", "encode", "table"],
)
def test_a_run_outlives_a_killed_worker(scene, pattern):
    index, result, events = scene.run("worker", f"link .*{pattern}")
    assert result.returncode == 0, result.stderr
    assert events[0] in events[1:]  # the same file was written again
    assert not scene.check(index).published


def test_a_driver_killed_in_the_middle_of_extraction_keeps_its_finished_shards(scene):
    index, result, _ = scene.run("worker", "link .*done-", skip=3, what="kill driver")
    assert result.returncode == -signal.SIGKILL
    report = scene.check(index)
    assert (report.resumed > 0, report.resumed + report.extracted) == (True, 110)


@pytest.mark.parametrize("pattern", ["link .*items/features", "link .*versions/"])
def test_a_full_disk_is_a_clear_error_and_leaves_the_last_version(scene, pattern):
    index, result, _ = scene.run("any", pattern, what="full")
    assert result.returncode == 1
    assert "No space left on device" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not list(index.rglob(".partial-*"))
    assert scene.check(index).published
