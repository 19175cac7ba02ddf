import os

import pytest

from tests.s3.proxy import faulty_proxy


@pytest.fixture
def bucket(s3):
    return s3()


@pytest.fixture
def server(s3):
    """A second client, which goes straight to moto and shows what is really stored."""
    import boto3

    return boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])


@pytest.fixture
def proxy(server, monkeypatch):
    with faulty_proxy(monkeypatch) as proxy:
        yield proxy
