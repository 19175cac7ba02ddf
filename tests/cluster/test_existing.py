import gc
import operator
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dask
import pytest
from distributed import Client

import twindex
from tests.cluster import parts
from tests.cluster.parts import BRIEF, Midway, assert_same_codes, driver, free_port, one_error, until
from tests.support import twindex_command
from twindex.api.building import open_workers
from twindex.errors import ClusterError
from twindex.s3 import connect
from twindex.version import VERSION


def upload(folder, url):
    for path in folder.rglob("*.jpg"):
        connect(url).put(path.relative_to(folder).as_posix(), path.read_bytes())
    return url


def test_codes_are_the_same_when_a_worker_is_killed_and_another_joins_late(
    corel, dask_cluster, tmp_path, monkeypatch
):
    source, local = corel
    first = dask_cluster.add_worker()

    def swap():
        first.kill()
        dask_cluster.add_worker()
        dask_cluster.add_worker()

    monkeypatch.chdir(tmp_path)  # the workers are elsewhere, so a relative path must not reach them
    report = twindex.build(source, "index", scheduler=dask_cluster.address, progress=Midway(swap), **BRIEF)
    assert (report.items, report.skipped) == (1000, []) and report.stages["extract"].workers >= 2
    assert_same_codes(tmp_path / "index", local)


def test_a_cluster_that_shares_only_s3(s3, dask_cluster, pictures, build, tmp_path):
    bucket = s3()
    dask_cluster.add_worker()
    source, index = upload(pictures, f"{bucket}/pictures"), f"{bucket}/index"
    result = twindex_command("index", source, index, "--hasher", "lsh", "--scheduler", dask_cluster.address)
    build(pictures, tmp_path / "local")
    assert_same_codes(index, tmp_path / "local")

    store = connect(index)
    written = [bytes(store.get(entry["path"]).bytes()) for entry in store.list().collect()]
    logs = [log.read_bytes() for log in tmp_path.glob("dask/*/log")]
    for text in (*written, *logs, result.stderr.encode(), result.stdout.encode()):
        assert b"dummy-secret" not in text and b"dummy-key" not in text


@pytest.fixture
def empty_s3():
    """The endpoint of a server that has no objects."""

    class Nothing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Nothing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_worker_that_cannot_see_the_source_or_the_index(s3, empty_s3, dask_cluster, pictures, tmp_path):
    bucket = s3()
    dask_cluster.add_worker(AWS_ENDPOINT_URL=empty_s3)
    folder = next(path for path in pictures.iterdir() if path.is_dir())
    # The paper's descriptor is fitted by a task that passes over files it cannot read.
    for what, source, index, descriptor in (
        ("source", upload(folder, f"{bucket}/pictures"), tmp_path / "index", "paper"),
        ("index", folder, f"{bucket}/index", "classic"),
    ):
        with pytest.raises(ClusterError, match=rf"cannot see the {what} at {bucket}.*the worker tcp://127"):
            twindex.build(source, index, scheduler=dask_cluster.address, descriptor=descriptor)


def test_a_late_worker_is_checked_too(s3, empty_s3, dask_cluster, pictures):
    first = dask_cluster.add_worker()

    class SwapBeforeTraining(parts.Progress):
        def stage(self, name, total):
            if name == "reduce":
                first.kill()
                dask_cluster.add_worker(AWS_ENDPOINT_URL=empty_s3)
            return super().stage(name, total)

    with pytest.raises(ClusterError, match="cannot see the index"):
        twindex.build(
            pictures, f"{s3()}/index", scheduler=dask_cluster.address, progress=SwapBeforeTraining()
        )


def test_a_worker_of_another_release_or_with_none(dask_cluster, pictures, tmp_path):
    other = shutil.copytree(Path(twindex.__file__).parent, tmp_path / "other" / "twindex")
    (other / "version.py").write_text('VERSION = "0.0.1"\n')
    (tmp_path / "none").mkdir()
    (tmp_path / "none" / "sitecustomize.py").write_text("import sys; sys.modules['twindex'] = None\n")

    for packages, words in (
        ("other", f"runs twindex 0.0.1, but this is twindex {VERSION}"),
        ("none", "cannot import twindex"),
    ):
        worker = dask_cluster.add_worker(PYTHONPATH=str(tmp_path / packages))
        result = twindex_command(
            "index", pictures, tmp_path / "x", "--scheduler", dask_cluster.address, status=1
        )
        error = one_error(result.stderr)
        assert words in error and "the worker tcp://127.0.0.1:" in error
        assert worker.poll() is None  # others may be using it
        worker.kill()


def test_a_crashing_job_is_rescued_although_the_scheduler_retries_it_first(dask_cluster):
    dask_cluster.add_worker(nanny=True)
    with open_workers(scheduler=dask_cluster.address) as workers:
        assert list(workers.map("die", parts.die_if_told, None, ["die"], str.upper)) == ["DIE"]


def test_waiting_too_long_for_a_worker(dask_cluster, pictures, tmp_path):
    cluster = "--scheduler", dask_cluster.address, "--wait", 0.5
    result = twindex_command("index", pictures, tmp_path / "index", *cluster, status=1)
    assert "no worker for 0.5 seconds" in one_error(result.stderr)


@pytest.mark.parametrize("address", ["tcp://{}", "tls://{}", "nonsense://{}", "tcp://{}x"])
def test_an_address_that_cannot_be_used(address):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        open_workers(scheduler=address.format(f"127.0.0.1:{free_port()}")) as workers,
        pytest.raises(ClusterError, match="cannot connect to a Dask scheduler"),
    ):
        workers.call("add", operator.add, 1, 2)
    assert "connecting" not in [each.status for each in gc.get_objects() if type(each) is Client]


def test_a_lost_scheduler_gives_one_error(dask_cluster, pictures, tmp_path):
    arguments = "index", pictures, tmp_path / "index", "--scheduler", dask_cluster.address
    with driver(*arguments) as process:
        with Client(dask_cluster.address, set_as_default=False) as client:
            until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        dask_cluster.scheduler.kill()
        _, stderr = process.communicate()
    assert process.returncode == 1 and "lost the Dask scheduler" in one_error(stderr)


def test_a_silent_scheduler_is_given_up(dask_cluster, monkeypatch):
    def jobs():
        monkeypatch.setattr("twindex.cluster.keeper._LEAST_PATIENCE", 0)
        dask_cluster.scheduler.send_signal(signal.SIGSTOP)
        yield 1

    with Client(dask_cluster.address, set_as_default=False) as client:
        dask_cluster.add_worker()
        client.wait_for_workers(1)
        with (
            open_workers(client=client, wait=0.5) as workers,
            pytest.raises(ClusterError, match="not answered"),
        ):
            list(workers.map("add", operator.add, 1, jobs()))
        dask_cluster.scheduler.send_signal(signal.SIGCONT)
