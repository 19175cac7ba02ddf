"""`twindex compact`, and what is left of a deleted item afterwards."""

import shutil
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr

import twindex
from tests.support import clustered, contents, noise_picture, saved, twindex_command
from twindex.progress import Progress


def everything_in(index):
    """All bytes of the index, with its compressed strings and tables unpacked."""
    found = list(contents(index).values())
    for path in index.rglob("zarr.json"):
        if isinstance(node := zarr.open(path.parent, mode="r"), zarr.Array) and node.dtype.kind == "T":
            found.append("".join(node[:].tolist()).encode())
    for data in list(found):
        with suppress(pa.ArrowException, OSError):
            found.append(str(pa.ipc.open_stream(data).read_all().to_pydict()).encode())
        with suppress(zlib.error):
            found.append(zlib.decompressobj().decompress(data))
    return b"".join(found)


class StopAtPublish(Progress):
    def stage(self, name, total):
        if name == "publish":
            raise KeyboardInterrupt
        return super().stage(name, total)


def test_after_compact_and_gc_no_file_holds_a_deleted_pictures_key_or_features(
    build, client, tmp_path, settle
):
    folder, index = tmp_path / "in", tmp_path / "x.twx"
    for number in range(60):
        noise_picture(folder / f"{number}.png", number)
    noise_picture(folder / "private-file.png", 100)
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(noise_picture(tmp_path / "member.png", 101), "private-member.png")
    settle()
    with pytest.raises(KeyboardInterrupt):  # so that there are leftovers and a saved listing too
        build(folder, index, progress=StopAtPublish())
    build(folder, index)
    opened = twindex.open(index)
    private = np.char.find(opened.keys().astype(str), "private") >= 0
    traces = [
        row.tobytes()
        for name in ("features", "vectors", "hashes")
        for row in opened.snapshot.columns.read(name)[private]
    ]
    traces += [b"private-file", b"private-member"]

    (folder / "private-file.png").unlink()
    (folder / "a.tar").unlink()
    assert build(folder, index).removed == 2
    twindex.gc(index, keep=1, grace_hours=0)
    assert all(trace in everything_in(index) for trace in traces)

    before = twindex.open(index)
    expected = before.keys().tolist(), before.codes().tobytes(), before.search(folder).keys.tolist()
    shutil.move(folder, tmp_path / "away")  # the source is not needed
    result = twindex.compact(index, client=client)
    assert (result.version, result.items, result.dropped, result.trained) == (3, 60, 2, False)
    twindex.gc(index, keep=1, grace_hours=0)
    assert not any(trace in everything_in(index) for trace in traces)
    shutil.move(tmp_path / "away", folder)
    after = twindex.open(index)
    assert (after.keys().tolist(), after.codes().tobytes(), after.search(folder).keys.tolist()) == expected
    assert twindex.verify(index).whole == [3]
    assert set(build(folder, index).stages) == {"scan"}
    assert (
        twindex_command("compact", index).stdout == "Nothing to compact. Version 3: 60 items in 1 segment.\n"
    )


@pytest.mark.parametrize("hasher", ["lsh", "bre"])
def test_a_model_that_stores_a_deleted_vector_is_trained_again(build, client, tmp_path, hasher):
    rows = clustered(4000 if hasher == "lsh" else 200, width=16)
    table = {"bits": 1500} if hasher == "lsh" else {}  # so many lists that some have one training point
    index = tmp_path / "x.twx"
    build(saved(tmp_path / "x.npy", rows), index, hasher=hasher, bits=8, table=table)
    assert hasher == "bre" or twindex.info(index)["training"]["network"]["lone_centroids"]
    assert not twindex.compact(index, client=client).published
    assert not build(saved(tmp_path / "x.npy", rows[:-10]), index).trained
    assert twindex.compact(index, client=client).trained
    assert not twindex.compact(index, client=client).published


def test_an_emptied_index_is_compacted_to_nothing_and_fills_again(build, client, tmp_path):
    def write(ids):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file["x"], file["ids"] = clustered(len(ids)), np.array(ids, "S")
        return build(tmp_path / "x.h5", tmp_path / "x.twx", allow_removals=True)

    write([f"private{number}" for number in range(50)])
    assert write([]).items == 0
    twindex.compact(tmp_path / "x.twx", client=client)
    twindex.gc(tmp_path / "x.twx", keep=1, grace_hours=0)
    assert b"private" not in everything_in(tmp_path / "x.twx")
    assert twindex.open(tmp_path / "x.twx").search(clustered(1)).keys.shape == (1, 0)
    assert write(["a", "b"]).items == 2
    assert twindex.open(tmp_path / "x.twx").search(clustered(2)[:1], k=1).keys.tolist() == [["a"]]


def test_compaction_brings_format_1_up_to_date(client, tmp_path):
    index = shutil.copytree(Path(__file__).parents[1] / "formats/format-1/features.twx", tmp_path / "x.twx")
    before = twindex.open(index)
    assert twindex.compact(index, client=client).segments == 1
    after = twindex.open(index)
    assert (after.keys().tolist(), after.codes().tobytes()) == (
        before.keys().tolist(),
        before.codes().tobytes(),
    )
    assert after.snapshot.manifest.segments[0].array("features").tagged
