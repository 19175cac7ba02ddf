import os
import shutil

import pytest

import twindex
from tests.server.parts import serving
from tests.support import clustered, noise_picture, saved
from twindex.server import following

ODD_NAMES = [
    "<img src=x onerror=alert(1)>.png",
    "a b/100% &k=1#+?.png",
    "up..%2F..%2Fsecret.png",
    "\x1b[31m\u202egnp\n.png",
    "é猫.png",
    os.fsdecode(b"latin\xe9.png"),
]


@pytest.fixture(scope="session", autouse=True)
def _quick_polling():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "POLL_SECONDS", 0.1)
        patch.setattr(following, "RETRY_SECONDS", 0.1)
        yield


@pytest.fixture(scope="session")
def album(client, pictures, tmp_path_factory):
    """An index of the drawn pictures and of some with odd names, with labels and metadata."""
    folder = tmp_path_factory.mktemp("album")
    shutil.copytree(pictures, folder / "in")
    for seed, name in enumerate(ODD_NAMES):
        noise_picture(folder / "in/odd" / name, seed)
    keys = sorted(path.relative_to(pictures) for path in pictures.rglob("*.jpg"))
    lines = [f"{key},{2010 + int(key.stem)},<b>{key.parent}</b>,{2**62 + 1}\n" for key in keys]
    (folder / "facts.csv").write_text("key,year,note,serial\n" + "".join(lines))
    method = {"labels": "folders", "hasher": "lsh", "metadata": folder / "facts.csv"}
    twindex.build(folder / "in", folder / "album.twx", client=client, **method)
    return folder / "album.twx"


@pytest.fixture(scope="session")
def rows(client, tmp_path_factory):
    """An index of 20,000 rows of 24 features, which is enough for IVF search. No test changes it."""
    folder = tmp_path_factory.mktemp("rows")
    twindex.build(
        saved(folder / "rows.npy", clustered(20_000)), folder / "rows.twx", client=client, hasher="lsh"
    )
    return folder / "rows.twx"


@pytest.fixture(scope="module")
def album_server(album):
    with serving(album) as server:
        yield server


@pytest.fixture(scope="module")
def rows_server(rows):
    with serving(rows) as server:
        yield server
