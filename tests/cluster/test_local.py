import asyncio
import http.client
import os
import signal
import socket
import ssl
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest
from distributed import Security
from distributed.comm import connect

from tests.cluster import parts
from tests.cluster.parts import assert_same_codes, driver, is_alive, listening, running, until
from twindex.cluster.credentials import new_credentials, security_from, write_credentials
from twindex.cluster.local import local_cluster
from twindex.cluster.opening import open_executor
from twindex.errors import ClusterError


def ask_identity(address, security):
    async def ask():
        comm = await connect(address, timeout=2, **security.get_connection_args("client"))
        try:
            await comm.write({"op": "identity"})
            return (await comm.read())["type"]
        finally:
            comm.abort()

    return asyncio.run(ask())


def greets_a_stranger(port, authority):
    """Dask speaks first to whom it admits."""
    context = ssl.create_default_context(cafile=authority)
    context.check_hostname = False
    try:
        with socket.create_connection(("127.0.0.1", port)) as plain, context.wrap_socket(plain) as secure:
            return secure.recv(1) != b""
    except (ssl.SSLError, ConnectionResetError):
        return False


def test_only_a_holder_of_the_credentials_can_connect(client, tmp_path):
    write_credentials(tmp_path, new_credentials())
    other = str(tmp_path / "credentials.pem")
    # It trusts the cluster, so that it is the cluster that has to refuse.
    stranger = Security(tls_ca_file=client.security.tls_ca_file, tls_client_key=other, tls_client_cert=other)
    for address, kind in ((client.scheduler.address, "Scheduler"), (next(iter(client.nthreads())), "Worker")):
        assert ask_identity(address, client.security) == kind
        for security in (stranger, security_from(tmp_path)):
            with pytest.raises(OSError):
                ask_identity(address, security)
        with pytest.raises(OSError):
            ask_identity(address.replace("tls://", "tcp://"), Security())


def test_every_port_is_on_loopback_and_either_wants_a_certificate_or_serves_nothing():
    me = psutil.Process()
    before, others = listening([me]), set(me.children(recursive=True))
    with local_cluster(2) as cluster:
        started = set(me.children(recursive=True)) - others
        ports = listening([me, *started]) - before
        workers = cluster.client.scheduler_info()["workers"]
        tls = {
            int(each.rpartition(":")[2])
            for each in [cluster.client.scheduler.address, *workers, *(w["nanny"] for w in workers.values())]
        }
        assert len(ports) == 8 and {host for host, _ in ports} == {"127.0.0.1"}
        for host, port in ports:
            if port in tls:
                assert not greets_a_stranger(port, cluster.client.security.tls_ca_file)
                continue
            for page in ("/", "/health", "/info/main/workers.html", "/json/identity.json", "/metrics"):
                connection = http.client.HTTPConnection(host, port)
                connection.request("GET", page)
                assert connection.getresponse().status == 404
                connection.close()
        key = Path(cluster.client.security.tls_worker_key)
        assert [stat.S_IMODE(path.stat().st_mode) for path in (key, key.parent)] == [0o600, 0o700]
    assert not key.parent.exists() and not any(map(is_alive, started))


def test_the_process_that_workers_fork_from_has_one_thread_and_is_replaced_if_killed():
    with open_executor(1, wait=30) as executor:
        worker = psutil.Process(executor.result(executor.submit("pid", os.getpid)))
        parent = worker.parent()
        assert parent.num_threads() == 1  # or forking would not be safe
        parent.kill()
        until(lambda: not is_alive(worker))
        second = executor.result(executor.submit("pid", os.getpid))
        os.kill(second, signal.SIGKILL)  # its nanny must still be on duty
        assert executor.result(executor.submit("pid", os.getpid)) not in (worker.pid, second)


def test_workers_that_cannot_start_give_an_error(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os; os.register_at_fork(after_in_child=lambda: os._exit(1))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ClusterError, match="keep ending as they start"), local_cluster(1):
        pass


def test_a_script_needs_no_main_guard_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "script.py").write_text(
        "from twindex.cluster.opening import open_executor\n"
        "print('began', file=open('log', 'a'), flush=True)\n"
        "with open_executor(2) as executor:\n"
        "    print(executor.result(executor.submit('abs', abs, -3)))\n"
    )
    scratch = tmp_path / ("too long for a socket " * 5)
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr, (tmp_path / "log").read_text()) == ("3\n", "", "began\n")
    assert not list(scratch.iterdir())


def test_workers_in_the_middle_of_a_task_leave_with_a_killed_driver(tmp_path):
    script = (
        "import sys; from tests.cluster.parts import hang\n"
        "from twindex.cluster.opening import open_executor\n"
        "executor = open_executor(2); executor.result(executor.submit('hang', hang, sys.argv[1]))"
    )
    (tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": parts.PYTHONPATH}
    with running([sys.executable, "-c", script, tmp_path / "busy"], env=environment) as process:
        until((tmp_path / "busy").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        until(lambda: not any(map(is_alive, started)))
    assert len(started) >= 3 and not list((tmp_path / "tmp").glob("twindex-*"))


@pytest.mark.parametrize(
    ("number", "moment"),
    [(signal.SIGINT, "starting"), (signal.SIGTERM, "starting"), (signal.SIGTERM, "working")],
)
def test_a_signal_stops_a_run_that_then_resumes(number, moment, pictures, build, tmp_path):
    index, scratch = tmp_path / "index", tmp_path / "tmp"
    scratch.mkdir()
    arguments = "index", pictures, index, "--workers", 2
    with driver(*arguments, env={**os.environ, "TMPDIR": str(scratch)}) as process:
        children = psutil.Process(process.pid).children
        until(children)
        if moment == "working":
            next(line for line in process.stderr if "Training the" in line)
        started = children(recursive=True)
        os.killpg(process.pid, number)  # as a terminal does
        _, stderr = process.communicate()
    assert process.returncode == 1 and f"Stopped by {number.name}" in stderr and "Traceback" not in stderr
    assert not any(map(is_alive, started)) and not list(scratch.glob("twindex-*"))
    if moment == "working":
        report = build(pictures, index, hasher="lsh")
        assert report.extracted == 0 and report.resumed == report.items
        build(pictures, tmp_path / "unbroken")
        assert_same_codes(index, tmp_path / "unbroken")


def test_a_driver_that_exits_during_the_start_leaves_no_credentials(tmp_path):
    """The thread that starts the cluster may be cut off as it deletes the folder. Here it always is."""
    script = """
import atexit, sys, tempfile, threading, time
from twindex.cluster.local import local_cluster

def hold_up(event, _):
    if event == "shutil.rmtree" and threading.current_thread().daemon:
        deleting.set()
        threading.Event().wait()

deleting = threading.Event()
sys.addaudithook(hold_up)
tempfile.TemporaryDirectory().cleanup()  # registers tempfile's exit handler, which so runs after the next
atexit.register(deleting.wait)
threading.Thread(target=local_cluster(1).__enter__, daemon=True).start()
while "distributed" not in sys.modules:
    time.sleep(0.01)
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with running([sys.executable, "-c", script], env=environment) as process:
        assert process.wait(120) == 0
    assert not list(tmp_path.glob("twindex-*"))


def test_results_beyond_a_workers_memory_spill_to_disk_and_it_works_on(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(  # far less than a worker needs just to start
        "import sys\n"
        "if 'twindex.cluster.local_host' in sys.orig_argv:\n"
        "    import distributed.system; distributed.system.MEMORY_LIMIT = 20_000_000\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with open_executor(1) as executor:
        pid = executor.result(executor.submit("pid", os.getpid))
        blocks = [executor.submit("block", os.urandom, 5_000_000) for _ in range(8)]
        assert executor.gather([executor.submit("size", len, block) for block in blocks]) == [5_000_000] * 8
        (spilled,) = executor.client.run(lambda dask_worker: len(dask_worker.data.slow)).values()
        assert spilled >= 5 and executor.result(executor.submit("pid", os.getpid)) == pid


def test_the_driver_keeps_no_arguments_or_results():
    with open_executor(1) as executor:
        parts.add(executor)
        tracemalloc.start()
        try:
            futures = [executor.submit("copy", bytes, os.urandom(300_000)) for _ in range(100)]
            executor.gather(futures)
            until(lambda: tracemalloc.get_traced_memory()[0] < 3_000_000)  # a tenth of what was sent
        finally:
            tracemalloc.stop()
