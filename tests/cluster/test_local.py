import asyncio
import http.client
import operator
import os
import signal
import socket
import ssl
import stat
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest
from distributed import Security
from distributed.comm import connect

from tests.cluster import parts
from tests.cluster.parts import assert_same_codes, driver, is_alive, listening, running, until
from twindex.api.building import open_workers
from twindex.cluster.credentials import new_credentials, security_from, write_credentials
from twindex.cluster.local import local_cluster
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
        tls = {
            int(each.rpartition(":")[2])
            for each in [cluster.client.scheduler.address, *cluster.client.nthreads()]
        }
        assert len(ports) == 6 and {host for host, _ in ports} == {"127.0.0.1"}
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


def test_the_parent_of_the_workers_has_one_thread_and_is_replaced_if_killed():
    others = set(psutil.Process().children())
    with open_workers(1) as workers:
        ((first, _),) = workers.map("count", parts.count_uses, [], [0])
        (parent,) = set(psutil.Process().children()) - others
        assert parent.num_threads() == 1  # or forking would not be safe
        worker = psutil.Process(first)
        parent.kill()
        until(lambda: not is_alive(worker))
        assert workers.call("count", parts.count_uses, [], 0)[0] != first


def test_workers_that_cannot_start_give_an_error():
    with pytest.raises(ClusterError, match="keep ending as they start"), local_cluster(1, ["no_such_module"]):
        pass


def test_workers_in_the_middle_of_a_task_leave_with_a_killed_driver(tmp_path):
    script = (
        "import sys; from tests.cluster.parts import hang; from twindex.api.building import open_workers\n"
        "open_workers(2).call('hang', hang, sys.argv[1], None)"
    )
    (tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(parts.ROOT)}
    with running([sys.executable, "-c", script, tmp_path / "busy"], env=environment) as process:
        until((tmp_path / "busy").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        until(lambda: not any(map(is_alive, started)))
    assert len(started) == 3 and not list((tmp_path / "tmp").glob("twindex-*"))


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
            next(line for line in process.stderr if "Fitting PCA" in line)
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


def test_the_driver_does_not_keep_the_jobs_that_it_has_sent():
    with open_workers(1) as workers:
        workers.call("warm", operator.is_, None, None)
        tracemalloc.start()
        try:
            list(workers.map("jobs", operator.is_, None, (os.urandom(300_000) for _ in range(100))))
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert held < 15_000_000  # half of what was sent
