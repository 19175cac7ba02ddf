"""Who is answered. Nothing here binds or contacts anything but loopback."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from tests.cluster.parts import listening, running
from tests.server.parts import TOKEN, Client, serving
from tests.support import COMMAND, contents
from twindex.cli import app
from twindex.errors import InputError
from twindex.server.access import Access
from twindex.server.running import open_server

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1234", "127.0.0.1:80", "[::1]:8000"])
def test_loopback_names_are_answered_on_any_port(album_server, host):
    assert album_server.get("/api/ping", {"Host": host}).status == 204


@pytest.mark.parametrize(
    "host",
    ["rebound.example", "localhost.rebound.example", "127.0.0.1.example", "192.0.2.1", "a@localhost", ""],
)
def test_other_names_are_refused(album_server, host):
    for path in ("/", "/api/health", "/api/info"):
        assert album_server.get(path, {"Host": host}).refused(403, "does not answer to the name")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_origins_may_only_link_to_the_page(album_server, headers):
    assert album_server.search(b"x", headers | {"Content-Type": "text/plain"}).refused(403, "other origins")
    assert album_server.get("/api/thumbnail", headers, key="reef/03.jpg").refused(403, "other origins")
    preflight = album_server.request("OPTIONS", "/api/search", None, headers)
    assert preflight.status == 403 and "Access-Control-Allow-Origin" not in preflight.headers
    page = album_server.get("/", headers)
    policy = page.headers["Content-Security-Policy"]
    assert page.status == 200 and "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and page.headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_a_token_guards_all_but_the_empty_page_and_bare_health(album):
    with serving(album, token=TOKEN, names=["Pictures.example"]) as server:
        paths = set(server.get("/openapi.json", BEARER).json["paths"]) - {"/api/health"} | {"/openapi.json"}
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
            for path in paths:
                assert server.get(path, {"Authorization": wrong}).refused(401, "token")
        assert (
            server.search(b"x").refused(401, "token") and server.get("/api/ping", token=TOKEN).status == 401
        )
        assert server.search(None, BEARER, key="reef/03.jpg").status == 200
        assert server.get("/openapi.json", BEARER).json["security"] == [{"token": []}]
        assert b"album" not in server.get("/").body

        probe = server.get("/api/health", {"Host": "192.0.2.7:8000"})  # as Kubernetes sends it
        assert (probe.status, probe.json) == (200, {"status": "ok", "version": None, "problem": None})
        assert server.get("/api/health", BEARER).json["version"] == 1
        behind_a_proxy = {"Host": "pictures.example", "Origin": "https://pictures.example"}
        assert server.get("/api/ping", BEARER | behind_a_proxy).status == 204
        assert server.get("/api/ping", BEARER | {"Host": "other.example"}).status == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_any_other_address_needs_a_token_before_it_is_bound(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have been bound"))
    with pytest.raises(InputError, match="needs a token"), open_server("unused", host, 0, print):
        pass
    assert Access(host, TOKEN).needs_token


@pytest.mark.parametrize(
    ("token", "names", "words"),
    [
        (None, ["proxy.example"], "needs a token"),
        ("", [], "16 to 1,000"),
        ("short", [], "16 to 1,000"),
        (TOKEN, ["https://proxy.example"], "without a scheme"),
    ],
)
def test_unsafe_settings_are_refused(token, names, words):
    with pytest.raises(InputError, match=words):
        Access("127.0.0.1", token, names)


def test_a_port_in_use_and_a_missing_index_are_refused(rows_server, tmp_path):
    with (
        pytest.raises(InputError, match=r"in use.*--port"),
        open_server(tmp_path, *rows_server.address, print),
    ):
        pass
    with pytest.raises(Exception, match="there is no index at"), serving(tmp_path):
        pass


def test_without_the_extra_the_command_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    error = CliRunner().invoke(app, ["serve", "x.twx"]).exception
    assert isinstance(error, InputError) and 'pip install ".[serve]"' in str(error)


def test_the_command_binds_loopback_keeps_its_token_to_itself_and_only_reads(album, pictures):
    before = contents(album), sorted(path.stat().st_mtime_ns for path in album.rglob("*"))
    options = {"env": os.environ | {"TWINDEX_TOKEN": TOKEN}, "stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` ignores it
    with running([*COMMAND, "serve", album, "--port", "0"], **options) as process:
        line = process.stderr.readline()
        assert line.startswith("Serving version 1 of") and "102 items, with a token" in line
        server = Client(line.split()[-1])
        assert server.get("/api/ping").status == 401
        assert server.search((pictures / "reef/03.jpg").read_bytes(), BEARER).status == 200
        (decoder,) = psutil.Process(process.pid).children()
        assert listening([psutil.Process(process.pid), decoder]) == {("127.0.0.1", server.address[1])}
        assert "TWINDEX_TOKEN" not in decoder.environ()
        process.send_signal(signal.SIGHUP)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert TOKEN not in line and not decoder.is_running()
    assert before == (contents(album), sorted(path.stat().st_mtime_ns for path in album.rglob("*")))
