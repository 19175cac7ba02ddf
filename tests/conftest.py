import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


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
    """The index of `pictures`, labelled by folder and otherwise as by default. No test changes it."""
    import twindex

    index = tmp_path_factory.mktemp("index") / "pictures.twx"
    twindex.build(pictures, index, client=client, labels="folders")
    return index
