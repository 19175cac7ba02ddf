"""Shared fixtures.

No test meets the Hugging Face Hub, or this machine's cache of it, by accident: a new index whose descriptor
is not named gets `classic`, as it does offline, which is also the quickest. Tests of the real default ask for
`mobilenet`.
"""

import gc
import logging
import os
import secrets
import time
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

os.environ["TWINDEX_WEIGHTS"] = "none"

# Idle threads of OpenBLAS and OpenMP would spin, on cores that other tests need. Their number stays the same.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

pytest_plugins = ["tests.scheduling"]


@pytest.fixture(scope="session")
def weights_folder(tmp_path_factory):
    """A folder with mobilenet's weights, from the Hub or its cache. None if neither has them."""
    from twindex.descriptors.mobilenet import weights
    from twindex.progress import Progress

    folder = tmp_path_factory.mktemp("weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TWINDEX_WEIGHTS")
        try:
            (folder / weights.FILE).write_bytes(weights.read_weights(Progress(), timeout=30))
        except weights.DownloadError:
            return None
    return folder


@pytest.fixture(scope="session")
def weights(weights_folder):
    """The path of mobilenet's weights."""
    if weights_folder is None:
        pytest.skip("mobilenet's weights need the Hugging Face Hub")
    return weights_folder / "model.safetensors"


@pytest.fixture
def mobilenet(weights, monkeypatch):
    """Makes `mobilenet` the default, for this process and the commands that it starts."""
    monkeypatch.setenv("TWINDEX_WEIGHTS", str(weights.parent))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("TWINDEX_DATA")
    if not folder:
        pytest.skip("set TWINDEX_DATA to the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def client():
    """Two real worker processes, shared by the tests that do not harm them."""
    from twindex.cluster.local import local_cluster

    with local_cluster(2) as cluster:
        yield cluster.client


@pytest.fixture
def build(client):
    """`twindex.build` on the shared workers, with the quickest hasher unless a test names another."""
    import twindex

    def run(source, index, **settings):
        if not Path(index, "versions").exists():
            settings.setdefault("hasher", "lsh")
        return twindex.build(source, index, client=client, **settings)

    return run


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """A drawn collection, `kind/NN.jpg`. Tests that change it work on a copy."""
    from twindex.drawing import draw_collection

    folder = tmp_path_factory.mktemp("drawn") / "pictures"
    draw_collection(folder, per_kind=12)
    return folder


@pytest.fixture(scope="session")
def picture_index(client, pictures, tmp_path_factory):
    """The index of `pictures`, labelled by folder and otherwise as by default offline. No test changes it."""
    import twindex

    index = tmp_path_factory.mktemp("index") / "pictures.twx"
    twindex.build(pictures, index, client=client, labels="folders")
    return index


@pytest.fixture(scope="session")
def s3():
    """moto's S3 server on loopback, with dummy credentials. Yields a function that makes a fresh bucket.

    Only workers that start after it know of the server, so the shared `client` is of no use with it.
    """
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://127.0.0.1:{1}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        service = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")

        def new_bucket():
            name = f"bucket-{secrets.token_hex(6)}"
            service.create_bucket(Bucket=name)
            return f"s3://{name}"

        yield new_bucket
    server.stop()


@pytest.fixture
def no_garbage_collection():
    """For a test that reads HDF5 from `s3`, whose server runs in this process.

    h5py holds a global lock while it reads. If the server's thread collected a dead h5py object meanwhile, it
    would wait for that lock until the request timed out.
    """
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def settle():
    """Waits until files just written are old enough for their time stamps to be trusted."""
    return lambda: time.sleep(0.05)
