import gc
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
from twindex.cluster.opening import open_executor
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


def test_a_late_worker_is_checked_too(dask_cluster):
    first = dask_cluster.add_worker()
    with open_executor(scheduler=dask_cluster.address) as executor:
        executor.require(parts.refuse_if_told)
        assert parts.add(executor) == 3
        first.kill()
        dask_cluster.add_worker(REFUSE="1")
        with pytest.raises(ClusterError, match=r"told to refuse \(the worker tcp://127"):
            parts.add(executor)


def test_a_late_worker_that_cannot_unpickle_its_inputs_is_named(dask_cluster, tmp_path):
    dask_cluster.add_worker()
    with open_executor(scheduler=dask_cluster.address) as executor:
        shared = executor.share("value", parts.Progress())
        executor.result(shared)
        waiting = [executor.submit("wait", parts.wait_for, tmp_path / "never", shared) for _ in range(4)]
        dask_cluster.add_worker(PYTHONPATH=parts.without_twindex(tmp_path / "none"))
        with pytest.raises(ClusterError, match=r"the worker tcp://\S+ cannot import twindex"):
            executor.gather(waiting)


def test_workers_of_a_running_cluster_use_one_blas_thread(dask_cluster):
    dask_cluster.add_worker(OPENBLAS_NUM_THREADS="2", OMP_NUM_THREADS="2")
    with open_executor(scheduler=dask_cluster.address) as executor:
        assert executor.result(executor.submit("threads", parts.blas_threads)) == {1}


def test_a_worker_of_another_release_or_with_none(dask_cluster, pictures, tmp_path):
    other = shutil.copytree(Path(twindex.__file__).parent, tmp_path / "other" / "twindex")
    (other / "version.py").write_text('VERSION = "0.0.1"\n')
    parts.without_twindex(tmp_path / "none")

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


def test_waiting_too_long_for_a_worker(dask_cluster, pictures, tmp_path):
    cluster = "--scheduler", dask_cluster.address, "--wait", 0.5
    result = twindex_command("index", pictures, tmp_path / "index", *cluster, status=1)
    assert "no worker for 0.5 seconds" in one_error(result.stderr)


@pytest.mark.parametrize("address", ["tcp://{}", "tls://{}", "nonsense://{}", "tcp://{}x"])
def test_an_address_that_cannot_be_used(address):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        open_executor(scheduler=address.format(f"127.0.0.1:{free_port()}")) as executor,
        pytest.raises(ClusterError, match="cannot connect to a Dask scheduler"),
    ):
        parts.add(executor)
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
    with Client(dask_cluster.address, set_as_default=False) as client:
        dask_cluster.add_worker()
        client.wait_for_workers(1)
        with open_executor(client=client, wait=0.5) as executor:
            assert parts.add(executor) == 3
            monkeypatch.setattr("twindex.cluster.monitor._LEAST_PATIENCE", 2)
            asked = client.nthreads
            reread = threading.Semaphore(0)
            monkeypatch.setattr(client, "nthreads", lambda: (reread.release(), asked())[1])
            reread.acquire()  # the next question is asked with the new patience
            dask_cluster.scheduler.send_signal(signal.SIGSTOP)
            with pytest.raises(ClusterError, match="not answered"):
                parts.add(executor)
        dask_cluster.scheduler.send_signal(signal.SIGCONT)
