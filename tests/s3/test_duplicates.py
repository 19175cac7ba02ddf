import io
import tarfile

import numpy as np

import twindex
from benchmarks.copies import scene
from tests.support import twindex_command
from twindex.cluster.local import local_cluster


def test_copies_are_found_in_a_bucket_and_dropped_by_their_urls(bucket, server, tmp_path):
    name, image = bucket.removeprefix("s3://").partition("/")[0], scene(np.random.default_rng(0), (96, 64))
    files = {"a.png": image, "b same.png": image, "half.png": image.reduce(2), "gone.png": image.rotate(180)}
    for key, picture in files.items():
        picture.save(tmp_path / key)
        server.upload_file(str(tmp_path / key), name, f"old/{key}")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.add(tmp_path / "half.png", "packed.png")
    server.put_object(Bucket=name, Key="old/more.tgz", Body=packed.getvalue())
    image.convert("L").save(tmp_path / "grey.png")
    server.upload_file(str(tmp_path / "grey.png"), name, "new/grey.png")

    index, old = tmp_path / "index", f"s3://{name}/old"
    with local_cluster(1) as cluster:
        twindex.build(old, index, client=cluster.client, hasher="lsh")
        server.delete_object(Bucket=name, Key="old/gone.png")
        (copy,) = twindex.duplicates(index, other=f"s3://{name}/new", client=cluster.client)
    assert (copy.query, copy.match, copy.drop) == ("grey.png", "near", True)
    result = twindex_command(
        "duplicates", index, "--format=drop", "--workers=1", "--html", tmp_path / "page.html"
    )
    assert result.stdout.splitlines() == [
        f"{old}/{key}" for key in ("b same.png", "half.png", "more.tgz/packed.png")
    ]
    assert "gone.png: no longer in the source" in result.stderr
    assert (tmp_path / "page.html").read_text().count("data:image/webp") == 2
