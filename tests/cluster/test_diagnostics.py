"""Dask's dashboard and performance report."""

import http.client
import os
from pathlib import Path

import numpy as np
import psutil
import pytest

import twindex
from tests.cluster import parts
from tests.support import twindex_command
from twindex.cluster.opening import open_executor
from twindex.errors import InputError


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32))
    return tmp_path / "rows.npy"


def websocket_status(port, origin):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    connection.request("GET", "/status/ws", headers=upgrade | {"Origin": origin})
    status = connection.getresponse().status
    connection.close()
    return status


def test_the_dashboard_is_on_loopback_and_the_report_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    me, progress, report = psutil.Process(), parts.Listener(), tmp_path / "report.html"
    others = set(me.children(recursive=True))
    with open_executor(1, progress=progress, dashboard=True, dask_report=report) as executor:
        executor.result(
            executor.submit("marigold-round1", os.getenv, "AWS_SECRET_ACCESS_KEY", "dummy-secret")
        )
        assert "Bokeh" in parts.dashboard_page(progress.heard)
        ports = parts.listening(set(me.children(recursive=True)) - others)
        assert {host for host, _ in ports} == {"127.0.0.1"}
        port = executor.client.scheduler_info()["services"]["dashboard"]
        assert websocket_status(port, "http://another-site.invalid") == 403
        assert websocket_status(port, f"http://127.0.0.1:{port}") != 403
        key = Path(executor.client.security.tls_client_key).read_text()
    html = report.read_text()
    assert "marigold-round1" in html
    for secret in ("dummy-secret", "PRIVATE KEY", key.splitlines()[1]):
        assert secret not in html


def test_the_options_of_index_and_run(rows, tmp_path):
    report = tmp_path / "report.html"
    options = "--hasher", "lsh", "--workers", 1, "--dashboard", "--dask-report", report
    result = twindex_command("index", rows, tmp_path / "index", *options)
    assert "dashboard is at http://127.0.0.1:" in result.stderr and "Task Stream" in report.read_text()

    job = tmp_path / "job.toml"
    job.write_text('source = "rows.npy"\nindex = "index"\n[cluster]\ndask_report = "job.html"\n')
    for more, path in (((), tmp_path / "job.html"), (("--dask-report", report), report)):
        result = twindex_command("run", job, "--dashboard", *more)
        assert f"No task ran, so there is no Dask report to write to {path}." in result.stderr
    assert not (tmp_path / "job.html").exists()


def test_a_failed_run_on_a_callers_client_still_writes_its_report(client, tmp_path):
    with pytest.raises(ValueError), open_executor(client=client, dask_report=tmp_path / "x.html") as executor:
        executor.result(executor.submit("marigold", abs, 1))
        executor.result(executor.submit("fail", int, "x"))
    assert "marigold" in (tmp_path / "x.html").read_text()


def test_a_report_that_cannot_be_written_at_the_end_does_not_fail_the_run(client, tmp_path):
    progress, folder = parts.Listener(), tmp_path / "reports"
    folder.mkdir()
    with open_executor(client=client, progress=progress, dask_report=folder / "x.html") as executor:
        parts.add(executor)
        folder.rmdir()
    assert progress.heard[-1].startswith("Warning: could not write Dask's report")


@pytest.mark.parametrize("target", [".", "absent/report.html", "s3://bucket/report.html"])
def test_a_bad_report_path_is_refused_before_any_work(target, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot write the Dask report"):
        twindex.build(rows, "index", dask_report=target)
    assert not (tmp_path / "index").exists()


def test_a_running_cluster_has_its_own_dashboard(client):
    for kind in ({"client": client}, {"scheduler": client.scheduler.address}):
        with pytest.raises(InputError, match="scheduler's own dashboard"):
            open_executor(dashboard=True, **kind)
