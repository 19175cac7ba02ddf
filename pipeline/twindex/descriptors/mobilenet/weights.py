"""The publisher's file of weights: from a folder, from this machine's cache, or from the Hugging Face Hub."""

import hashlib
import os
import queue
import secrets
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from twindex.errors import InputError
from twindex.progress import Progress

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
FILE = "model.safetensors"
FOLDER_VARIABLE = "TWINDEX_WEIGHTS"
"""The environment variable that names a folder with that file, to be used in place of the Hub.

The value `none` rules out the Hub and the cache, and offers nothing in their place."""

TIMEOUT = 60

_BYTES = 15_223_016
_SHA256 = "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"


class DownloadError(InputError):
    """The Hub did not deliver the file. The message is the reason."""


def read_weights(progress: Progress, timeout: float = TIMEOUT) -> bytes:
    """The file's content, checked against its SHA-256.

    A download may take any time, but is given up once nothing has arrived for `timeout` seconds.
    """
    if (folder := os.environ.get(FOLDER_VARIABLE)) == "none":
        raise DownloadError(f"{FOLDER_VARIABLE} is none")
    if folder:
        return _from_folder(Path(os.path.expanduser(folder)))  # noqa: PTH111 (never raises)
    from huggingface_hub import constants

    # Besides twindex's own copy, there may be one that timm or `hf download` fetched.
    own = Path(constants.HF_ASSETS_CACHE, "twindex", REPOSITORY.replace("/", "--"), REVISION, FILE)
    shared = Path(constants.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}", "snapshots", REVISION)
    for path in (own, shared / FILE):
        with suppress(OSError):
            if weights := _read_if_pinned(path):
                return weights
    weights = _download(progress, timeout)
    _keep(weights, own)
    return weights


def _from_folder(folder: Path) -> bytes:
    path = folder if folder.is_file() else folder / FILE
    advice = (
        f"Fill the folder with `hf download {REPOSITORY} {FILE} --revision {REVISION} --local-dir FOLDER`, "
        "or unset the variable"
    )
    try:
        weights = _read_if_pinned(path)
    except OSError as error:
        raise InputError(f"cannot read {path}, from {FOLDER_VARIABLE}: {error.strerror}. {advice}") from None
    if weights is None:
        raise InputError(f"{path}, from {FOLDER_VARIABLE}, is not the file that mobilenet needs. {advice}")
    return weights


def _read_if_pinned(path: Path) -> bytes | None:
    weights = path.read_bytes() if path.stat().st_size == _BYTES else b""
    return weights if _is_pinned(weights) else None


def _is_pinned(weights: bytes) -> bool:
    return hashlib.sha256(weights).hexdigest() == _SHA256


def _keep(weights: bytes, path: Path) -> None:
    """Add the file to the cache, whole or not at all. Without a writable cache, the next index downloads."""
    partial = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(weights)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _download(progress: Progress, timeout: float) -> bytes:
    with closing(_pieces(timeout)) as pieces:
        received = bytearray(next(pieces, b""))  # a Hub that is out of reach gets no progress bar
        with progress.stage("download", _BYTES // 1000) as advance:
            shown = 0
            for piece in pieces:
                received += piece
                if len(received) > _BYTES:
                    break
                advance(len(received) // 1000 - shown)
                shown = len(received) // 1000
    if not _is_pinned(weights := bytes(received)):
        raise DownloadError("what arrived fails its checksum")
    return weights


def _pieces(timeout: float) -> Generator[bytes, None, None]:
    """The file, in pieces as they arrive.

    `hf_hub_download` cannot tell a slow link from a dead one: it reports progress every 10 MB, and retries
    for minutes. So this asks through the same client, which knows the Hub's address, token and offline
    mode. It does so in a thread, as the client's timeout leaves out looking up the host, and starts anew
    for each of the host's addresses.
    """
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    arrivals: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()
    abandoned = threading.Event()

    def receive() -> None:
        try:
            url, headers = hf_hub_url(REPOSITORY, FILE, revision=REVISION), build_hf_headers()
            with get_session().stream("GET", url, headers=headers, timeout=2 * timeout) as response:
                if not response.is_success:
                    raise DownloadError(f"{response.url.host} answered with status {response.status_code}")
                for piece in response.iter_bytes():
                    if abandoned.is_set():
                        return
                    arrivals.put(piece)
            arrivals.put(None)
        except Exception as error:  # those of the Hub's client and of its HTTP library share no base class
            arrivals.put(error)

    threading.Thread(target=receive, name="twindex-download", daemon=True).start()
    try:
        while (arrival := arrivals.get(timeout=timeout)) is not None:
            if isinstance(arrival, Exception):
                raise DownloadError(_reason(arrival))
            yield arrival
    except queue.Empty:
        raise DownloadError(f"nothing came from the Hub for {timeout:g} seconds") from None
    finally:
        abandoned.set()


def _reason(error: Exception) -> str:
    from huggingface_hub.errors import OfflineModeIsEnabled

    if isinstance(error, OfflineModeIsEnabled):
        return "the Hub's offline mode is on"
    return str(error).strip().partition("\n")[0] or type(error).__name__
