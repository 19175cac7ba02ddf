"""A prefix is the literal start of objects' names."""

from pathlib import Path

import pytest
from obstore.store import S3Store

import twindex
from tests.support import noise_picture, twindex_json
from twindex.errors import InputError, StoreError
from twindex.locations import MARKER
from twindex.s3 import connect
from twindex.sources import open_source
from twindex.store import versions
from twindex.store.backends import open_files

PREFIXES = [
    "a",
    "a#1",
    "a#2",
    "a?x=1",
    "a%20b",
    "a b",
    "a b ",
    "a+b",
    "a%2Fb",
    "50%",
    "a%FF",
    "a*",
    "a[1]",
    "~",
]
PREFIXES += ["é猫", "a\\b", "a&b;c", "me@home", 'a{^}`|<>"']


def stored_names(server, bucket):
    return {each["Key"] for each in server.list_objects_v2(Bucket=bucket[5:]).get("Contents", [])}


def test_index_files_get_exactly_the_names_given(bucket, server):
    for prefix in PREFIXES:
        assert open_files(f"{bucket}/{prefix}").create("data/file", prefix.encode())
    assert stored_names(server, bucket) == {f"{prefix}/data/file" for prefix in PREFIXES}
    for prefix in PREFIXES:
        files = open_files(f"{bucket}/{prefix}")
        assert (files.names(), files.read("data/file")) == (["data"], prefix.encode())
        assert [entry.path for entry in files.walk("data")] == ["data/file"]
        files.delete(["data/file"])
    assert stored_names(server, bucket) == set()


def test_a_source_lists_only_its_own_prefix(bucket, server):
    for number, prefix in enumerate(PREFIXES):
        server.put_object(Bucket=bucket[5:], Key=f"{prefix}/{number}.jpg", Body=b"x")
    for number, prefix in enumerate(PREFIXES):
        assert open_source(f"{bucket}/{prefix}").scan().keys == [f"{number}.jpg"]


def test_a_list_labels_an_index_and_a_query_under_an_odd_prefix(bucket, server, tmp_path):
    folder, names = "shoot#2 %41?+é", [f"{number}#%20.png" for number in range(6)]
    objects = {name: noise_picture(tmp_path / name, seed).read_bytes() for seed, name in enumerate(names)}
    objects["list#1.txt"] = "\n".join([f"{bucket}/{folder}/{names[0]}", *names[1:]]).encode()
    objects["labels?.csv"] = "".join(["path,label\n", *(f"{name},n{name[0]}\n" for name in names)]).encode()
    for name, data in objects.items():
        server.put_object(Bucket=bucket[5:], Key=f"{folder}/{name}", Body=data)
    root, index = f"{bucket}/{folder}", f"{bucket}/run#1%20.twx"
    twindex.build(f"{root}/list#1.txt", index, labels=f"{root}/labels?.csv", workers=1, hasher="lsh")
    assert {name.partition("/")[0] for name in stored_names(server, bucket)} == {folder, "run#1%20.twx"}
    (answer,) = twindex_json("search", index, f"{root}/{names[3]}", "-k", "1", "--json")
    assert [hit["key"] for hit in answer["results"]] == [names[3]]
    opened = twindex.open(index)
    assert dict(zip(opened.keys(), opened.labels(), strict=True)) == {name: f"n{name[0]}" for name in names}


def test_a_list_with_tabs_is_read(bucket):
    connect(bucket).put("a.jpg", b"x")
    connect(bucket).put("list.tsv", b"a.jpg\tcat\n")
    assert open_source(f"{bucket}/list.tsv").scan().keys == ["a.jpg"]


@pytest.mark.parametrize(("given", "actual"), [("run#1.twx", "run"), ("a%20b", "a b"), ("x?y/z", "x")])
def test_an_index_stored_under_a_parsed_prefix_is_pointed_out(bucket, pictures, given, actual):
    S3Store.from_url(f"{bucket}/{given}").put(MARKER, b"{}")
    for use in (twindex.open, lambda index: twindex.build(pictures, index)):
        with pytest.raises(StoreError, match=f"read that name as {bucket}/{actual}, where there is one"):
            use(f"{bucket}/{given}")


def test_such_an_index_opens_under_either_name_that_the_message_offers(bucket, server):
    old, parsed = (
        Path(__file__).parents[1] / "formats/format-1/features.twx",
        S3Store.from_url(f"{bucket}/run#1"),
    )
    for path in filter(Path.is_file, old.rglob("*")):
        parsed.put(path.relative_to(old).as_posix(), path.read_bytes())
    keys = twindex.open(old).keys().tolist()
    assert twindex.open(f"{bucket}/run").keys().tolist() == keys
    for name in stored_names(server, bucket):
        server.copy_object(
            CopySource={"Bucket": bucket[5:], "Key": name},
            Bucket=bucket[5:],
            Key=name.replace("run", "run#1", 1),
        )
    assert twindex.open(f"{bucket}/run#1").keys().tolist() == keys


def test_an_index_of_this_release_does_not_block_a_similar_name(bucket):
    versions.claim(open_files(f"{bucket}/run"))
    assert open_files(f"{bucket}/run#2").names() == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://", "bucket's name"),
        ("s3://my bucket/x", "bucket's name"),
        ("s3://127.0.0.1:9000/x", "AWS_ENDPOINT_URL"),
        ("s3://id:sec/ret@bucket/x", "cannot hold credentials"),
        ("s3://bucket//x", "`//`"),
        ("s3://bucket/a/../x", "`..`"),
        ("s3://bucket/a\tb", "control character"),
        ("s3://bucket/a\udcff", "not UTF-8"),
    ],
)
def test_a_name_that_cannot_be_kept_literally_is_refused(s3, url, cause):
    with pytest.raises(InputError, match=cause):
        open_files(url)
