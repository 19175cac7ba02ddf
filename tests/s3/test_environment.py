"""The variables in docs/s3.md. Every client has dummy keys or signs nothing, and a loopback endpoint."""

import json
import os
import sys

import pytest
from obstore.exceptions import GenericError

from twindex.errors import InputError, StoreError
from twindex.s3 import as_os_errors, connect
from twindex.sources import open_source
from twindex.store.backends import open_files


@pytest.fixture
def profiles(proxy, monkeypatch, tmp_path):
    """Moves the dummy keys from the environment into AWS configuration files."""
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    keys = {"Version": 1, "AccessKeyId": "dummy-process", "SecretAccessKey": "dummy-secret"}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "credentials").write_text(
        "".join(
            f"[{name}]\naws_access_key_id = dummy-{name}\naws_secret_access_key = dummy-secret\n"
            for name in ("default", "work")
        )
    )
    (tmp_path / "config").write_text(
        f"[profile work]\nregion = eu-west-3\nendpoint_url = {endpoint}\n"
        f"[profile process]\ncredential_process = {sys.executable} {tmp_path}/keys.py\n"
        "[profile role]\nsource_profile = work\nrole_arn = arn:aws:iam::123456789012:role/dummy\n"
        "[profile keyless]\nregion = eu-west-3\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    # Should a profile ever be ignored, either library's search for other keys stays on loopback.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", endpoint)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint)
    monkeypatch.setenv("https_proxy", endpoint)  # and so does a call to STS that missed the endpoint
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "signer"), [("work", "dummy-work/"), ("process", "dummy-process/"), ("role", "ASIA")]
)
def test_a_profile_signs_the_requests(bucket, proxy, profiles, monkeypatch, name, signer):
    monkeypatch.setenv("AWS_PROFILE", name)
    assert open_files(bucket).create("a", b"x")
    headers = proxy.requests[-1].headers
    assert f"Credential={signer}" in headers["Authorization"]
    assert ("x-amz-security-token" in headers) == (name == "role")


def test_a_profile_gives_the_region_and_the_endpoint_unless_variables_do(bucket, profiles, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "work")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_REGION", "us-west-1")
        assert connect(bucket).config.keys() == {"bucket"}
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # connecting sends no request
    assert connect(bucket).config == {"bucket": bucket[5:], "region": "eu-west-3", "endpoint": endpoint}


@pytest.mark.parametrize(("name", "cause"), [("absent", "could not be found"), ("keyless", "no credentials")])
def test_an_unusable_profile_is_not_replaced_by_other_keys(bucket, proxy, profiles, monkeypatch, name, cause):
    monkeypatch.setenv("AWS_PROFILE", name)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", os.environ["AWS_ENDPOINT_URL"])
    with pytest.raises(InputError, match=f"AWS_PROFILE={name}: .*{cause}"):
        connect(bucket)
    assert not proxy.requests


def test_a_public_bucket_is_read_without_a_signature(bucket, server, proxy, monkeypatch):
    server.put_object(Bucket=bucket[5:], Key="in/a.jpg", Body=b"public", ACL="public-read")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert open_source(f"{bucket}/in").scan().keys == ["a.jpg"]
    assert open_files(bucket).read("in/a.jpg") == b"public"
    assert not any("Authorization" in request.headers for request in proxy.requests)


def test_a_requester_pays_bucket(bucket, proxy, monkeypatch):
    proxy.choose_fault = lambda request: (
        None if request.headers["x-amz-request-payer"] == "requester" else 403
    )
    files = open_files(bucket)
    with pytest.raises(StoreError, match="AWS_REQUEST_PAYER=true"):
        files.names()
    monkeypatch.setenv("AWS_REQUEST_PAYER", "true")
    assert files.create("in/a.jpg", b"paid")
    assert open_source(f"{bucket}/in").scan().keys == ["a.jpg"]
    assert (files.size("in/a.jpg"), files.read("in/a.jpg")) == (4, b"paid")
    files.delete(["in/a.jpg"])
    assert files.names() == []


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_PROFILE", "work", "AWS_PROFILE and AWS_ACCESS_KEY_ID are both set"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9000", "AWS_ENDPOINT_URL is not a URL"),
        ("AWS_ALLOW_HTTP", "false", "set AWS_ALLOW_HTTP=true"),
        ("AWS_ACCESS_KEY_ID", "dummy-key\r", "AWS_ACCESS_KEY_ID holds a space, a line end"),
        ("AWS_CONNECT_TIMEOUT", "soon", "soon"),
    ],
)
def test_a_wrong_variable_is_refused_before_any_request(bucket, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=cause):
        connect(bucket)


def test_https_to_a_plain_server_is_not_retried(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].replace("http:", "https:"))
    with pytest.raises(StoreError, match="no TLS connection to https://127"):
        open_files(bucket).names()


def test_a_failed_search_for_keys_is_explained():
    """From the error's text alone, as no test may run a client without keys."""
    failure = "Error performing PUT\n\nDebug source:\nuri: Some(\n    http://127.0.0.1/latest/api/token,\n)"
    with pytest.raises(OSError, match="no credentials were found"), as_os_errors():
        raise GenericError(failure)
