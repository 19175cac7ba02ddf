"""How a new index comes by `mobilenet`, or settles for `classic`. The Hub here is a server on loopback."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import twindex
from tests.support import clustered, noise_picture, saved, twindex_command
from twindex.descriptors.mobilenet.weights import FILE, REPOSITORY, REVISION
from twindex.errors import InputError
from twindex.progress import Progress
from twindex.stages import pipeline, pretrained


class Hub(ThreadingHTTPServer):
    """Sends `pieces`, with `pause` seconds before each. With `hangs`, it then keeps the client waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.status, self.pieces, self.pause, self.hangs = 200, [], 0, False
        self.requests, self.closing = [], threading.Event()
        self.address = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """The client may hang up."""


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path.startswith("/api/"):  # the Hub's client asks things of its own
            self.send_error(404)
            return
        hub.requests.append(self.path)
        if hub.status:
            self.send_response(hub.status)
            self.end_headers()
        for piece in hub.pieces:
            hub.closing.wait(hub.pause)
            self.wfile.write(piece)
        if hub.hangs:
            hub.closing.wait()

    def log_message(self, *arguments):
        pass


class Recorder(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The only Hub that this process and its commands know, with an empty cache."""
    server, cache = Hub(), tmp_path / "cache"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("HF_")] + ["TWINDEX_WEIGHTS"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", server.address)
    monkeypatch.setenv("HF_HOME", str(cache))
    for name, value in {
        "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_CACHE": str(cache / "hub"),
        "HF_ASSETS_CACHE": str(cache / "assets"),
    }.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def source(tmp_path):
    for number in range(5):
        noise_picture(tmp_path / f"in/{number}.png", number)
    return tmp_path / "in"


@pytest.fixture
def index(tmp_path):
    return tmp_path / "x.twx"


def descriptor_of(index):
    return twindex.info(index)["settings"]["descriptor"]


def test_one_download_serves_the_workers_updates_searches_and_later_indexes(
    weights, hub, build, source, index, tmp_path
):
    hub.pieces = [weights.read_bytes()]
    printed = twindex_command("index", source, index, "--hasher=lsh", "--workers=2").stderr
    assert "Downloading weights" in printed
    assert "classic" not in printed
    build(source, tmp_path / "second.twx")
    assert descriptor_of(index) == descriptor_of(tmp_path / "second.twx") == "mobilenet"

    shutil.rmtree(tmp_path / "cache")
    added = noise_picture(source / "new.png", 99)
    assert build(source, index).extracted == 1
    hits = twindex.open(index).search(added, 1)
    assert (hits.keys.tolist(), hits.distances.tolist()) == ([["new.png"]], [[0]])
    assert hub.requests == [f"/{REPOSITORY}/resolve/{REVISION}/{FILE}"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"status": None, "hangs": True}, "nothing came from the Hub"),
        ({"pieces": [bytes(100_000)], "hangs": True}, "nothing came from the Hub"),
        ({"status": 503}, "status 503"),
        ({"status": None}, "disconnected"),
        ({"pieces": [b"<html>Sign in to the Wi-Fi</html>"]}, "fails its checksum"),
        ({"pieces": [bytes(1 << 20)] * 16, "hangs": True}, "fails its checksum"),
    ],
)
def test_without_the_weights_an_unnamed_descriptor_becomes_classic(
    hub, build, source, index, monkeypatch, answer, reason
):
    vars(hub).update(answer)
    if "nothing" in reason:
        monkeypatch.setattr(pretrained, "_FALLBACK_TIMEOUT", 0.5)
    progress = Recorder()
    build(source, index, progress=progress)
    (warning,) = progress.warnings
    assert reason in warning
    assert "--descriptor mobilenet" in warning
    assert descriptor_of(index) == "classic"


def test_a_slow_download_goes_on_for_as_long_as_it_makes_progress(
    weights, hub, build, source, index, monkeypatch
):
    monkeypatch.setattr(pretrained, "_FALLBACK_TIMEOUT", 2)
    content = weights.read_bytes()
    hub.pieces, hub.pause = [*(content[at : at + 1] for at in range(25)), content[25:]], 0.1
    build(source, index)
    assert descriptor_of(index) == "mobilenet"


def test_offline_a_job_says_so_in_one_line_and_a_dry_run_too(hub, source, index, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "job.toml").write_text('source = "in"\nindex = "x.twx"\n[method]\nhasher = "lsh"\n')
    for flags in (["--dry-run"], []):
        assert not index.exists()
        printed = twindex_command("run", tmp_path / "job.toml", *flags).stderr
        (line,) = [line for line in printed.splitlines() if "classic" in line or "weights" in line]
        assert "offline mode" in line
    assert (descriptor_of(index), hub.requests) == ("classic", [])


def test_python_callers_are_warned_without_setting_up_logging(build, source, index, caplog):
    build(source, index)
    assert [record.levelname for record in caplog.records if "classic" in record.message] == ["WARNING"]


def test_a_named_descriptor_never_falls_back(hub, build, source, index):
    hub.status = 404
    with pytest.raises(InputError, match=r"status 404.*TWINDEX_WEIGHTS.*--descriptor classic"):
        build(source, index, descriptor="mobilenet")
    assert not index.exists()
    build(source, index)
    with pytest.raises(InputError, match="status 404"):
        build(source, index, descriptor="mobilenet")
    assert (descriptor_of(index), twindex.open(index).version) == ("classic", 1)


def test_an_index_changes_its_descriptor_only_when_told_to(weights, hub, build, source, index):
    build(source, index)
    hub.pieces, hub.requests = [weights.read_bytes()], []
    noise_picture(source / "new.png", 99)
    assert (build(source, index).extracted, descriptor_of(index), hub.requests) == (1, "classic", [])
    assert (build(source, index, descriptor="mobilenet").extracted, descriptor_of(index)) == (6, "mobilenet")


def test_features_and_other_descriptors_ask_for_nothing(hub, build, source, index, tmp_path):
    progress = Recorder()
    build(saved(tmp_path / "rows.npy", clustered(50)), index, progress=progress)
    build(source, tmp_path / "classic.twx", descriptor="classic", progress=progress)
    assert (hub.requests, progress.warnings) == ([], [])


def test_a_first_build_resumes_without_the_hub(mobilenet, build, source, index, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "index_segments", interrupt)
        build(source, index)
    monkeypatch.setenv("TWINDEX_WEIGHTS", "none")
    report = build(source, index)
    assert (report.resumed, report.extracted, descriptor_of(index)) == (5, 0, "mobilenet")


def test_the_hubs_own_cache_is_used_and_a_damaged_copy_is_replaced(weights, hub, build, source, tmp_path):
    name = REPOSITORY.replace("/", "--")
    cached = Path(constants.HF_HUB_CACHE, f"models--{name}", "snapshots", REVISION, FILE)
    cached.parent.mkdir(parents=True)
    shutil.copy(weights, cached)
    build(source, tmp_path / "x.twx", descriptor="mobilenet", dry_run=True)
    assert not hub.requests

    hub.pieces = [weights.read_bytes()]
    cached.write_bytes(hub.pieces[0][::-1])
    for _ in range(2):
        build(source, tmp_path / "x.twx", descriptor="mobilenet", dry_run=True)
    assert len(hub.requests) == 1


def test_a_cache_that_cannot_be_written_does_no_harm(weights, hub, build, source, index, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    hub.pieces = [weights.read_bytes()]
    build(source, index)
    assert descriptor_of(index) == "mobilenet"


def test_a_wrong_folder_of_weights_is_an_error_and_no_reason_to_fall_back(
    hub, build, source, index, tmp_path, monkeypatch
):
    monkeypatch.setenv("TWINDEX_WEIGHTS", str(tmp_path))
    with pytest.raises(
        InputError, match=r"cannot read .*model.safetensors, from TWINDEX_WEIGHTS.*hf download"
    ):
        build(source, index)
    (tmp_path / FILE).write_bytes(np.arange(9).tobytes())
    with pytest.raises(InputError, match="not the file that mobilenet needs"):
        build(source, index)
    assert (index.exists(), hub.requests) == (False, [])
