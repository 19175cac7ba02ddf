"""Search results and exports are written in the same way, to disk or to S3."""

import io
import os

import boto3
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import twindex
from twindex.cli import app
from twindex.errors import InputError


def test_results_go_to_s3_and_replace_only_results(picture_index, s3):
    bucket, key, service = s3(), twindex.open(picture_index).keys()[0], boto3.client("s3")

    def search(name, k):
        arguments = ["search", str(picture_index), "--key", key, f"-k{k}", "--output", f"{bucket}/{name}"]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
        stored = service.get_object(Bucket=bucket.removeprefix("s3://"), Key=name)
        return pq.read_table(io.BytesIO(stored["Body"].read()))

    for k in (2, 3):
        assert search("out/found.parquet", k) == twindex.open(picture_index).search_keys(key, k).to_arrow()
    twindex.export(picture_index, f"{bucket}/items.parquet")
    with pytest.raises(InputError, match="something other than search results"):
        search("items.parquet", 2)


def test_an_export_is_written_through_a_link_and_stays_private(picture_index, tmp_path):
    link, file = tmp_path / "latest.parquet", tmp_path / "items.parquet"
    file.touch(0o600)
    link.symlink_to(file)
    items = twindex.export(picture_index, link, overwrite=True)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)
    assert len(pq.read_table(file)) == items

    file.unlink()
    os.mkfifo(file)
    with pytest.raises(InputError, match="not a regular file"):
        twindex.export(picture_index, link, overwrite=True)
