"""Source and index in S3, on moto's server."""

import io
import itertools

import h5py
import numpy as np
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

import twindex
from tests.s3.proxy import faulty_proxy
from tests.support import clustered, noise_picture
from twindex.errors import DamageError, InputError, StoreError
from twindex.s3 import connect
from twindex.sources import open_source


@pytest.fixture
def flaky(s3, monkeypatch):
    """A proxy that fails every seventh request, half of them after the server acted. Yields those."""
    failures, count = [], itertools.count()

    def choose(request):
        fault = {6: 503, 13: "503 after"}.get(next(count) % 14)
        if fault:
            failures.append(request.command)
        return fault

    with faulty_proxy(monkeypatch) as proxy:
        proxy.choose_fault = choose
        yield failures


def test_an_index_lives_its_whole_life_in_s3_despite_passing_errors(s3, flaky, build, tmp_path):
    root = s3()
    bucket, index = connect(root), f"{root}/photos/inside.twx"
    for number in range(20):
        path = noise_picture(tmp_path / f"in/a b/{number}+é.png", number)
        bucket.put(f"photos/a b/{path.name}", path.read_bytes())
    first = twindex.build(f"{root}/photos", index, workers=2, hasher="lsh")
    build(tmp_path / "in", tmp_path / "local.twx")
    assert first.items == 20
    np.testing.assert_array_equal(twindex.open(index).keys(), twindex.open(tmp_path / "local.twx").keys())
    np.testing.assert_array_equal(twindex.open(index).codes(), twindex.open(tmp_path / "local.twx").codes())
    assert not twindex.build(f"{root}/photos/", index, workers=2).published

    bucket.put("photos/a b/0+é.png", noise_picture(tmp_path / "edited.png", 99).read_bytes())
    second = twindex.build(f"{root}/photos", index, workers=2)
    assert (second.changed, second.extracted) == (1, 1)
    assert twindex.open(index).search(tmp_path / "edited.png", k=1).keys.tolist() == [["a b/0+é.png"]]
    twindex.rollback(index, 1)
    assert twindex.gc(index, keep=1, grace_hours=0).files > 0
    assert twindex.verify(index).whole == [3]
    assert {"GET", "PUT"} <= set(flaky)

    keys = next(entry["path"] for entry in bucket.list().collect() if entry["path"].endswith("keys/c.0"))
    bucket.delete(keys)
    with pytest.raises(DamageError, match=f"{keys} is missing"):
        twindex.open(index).keys()


def test_a_listing_of_several_pages_is_whole(s3):
    root = s3()
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]  # a thousand requests would take seconds
    names = sorted([f"{number}.jpg" for number in range(1010)] + ["odd #?%41[1]~.jpg"])
    for name in [*names, "", "folder/", ".Trashes/x.jpg"]:
        backend.put_object(root.removeprefix("s3://"), f"in/{name}", name.encode())
    backend.put_object(root.removeprefix("s3://"), "inner/x.jpg", b"")
    source = open_source(f"{root}/in")
    listing = source.scan()
    assert (listing.keys, listing.unreadable) == (names, [])
    with source.reading() as open_item:
        assert open_item(listing.places[-1]).read() == names[-1].encode()


@pytest.mark.parametrize("name", ["x.npy", "x.h5"])
@pytest.mark.usefixtures("no_garbage_collection")
def test_features_are_read_in_slices(s3, name):
    root, rows, buffer = s3(), clustered(20_000), io.BytesIO()
    if name == "x.npy":
        np.save(buffer, rows)
    else:
        with h5py.File(buffer, "w") as file:
            file["x"] = rows
    connect(root).put(name, buffer.getvalue())
    np.testing.assert_array_equal(
        open_source(f"{root}/{name}").read(np.arange(15_000, 15_100))[0], rows[15_000:15_100]
    )


def test_mistakes_are_named(s3, pictures):
    root = s3()
    connect(root).put("mine/thesis.tex", b"precious")
    with pytest.raises(StoreError, match="not an index"):
        twindex.build(pictures, f"{root}/mine")
    with pytest.raises(InputError, match="there is nothing at"):
        open_source(f"{root}/absent")
    with pytest.raises(StoreError, match=r"(?i)bucket"):
        twindex.open("s3://no-such-one/x.twx")
