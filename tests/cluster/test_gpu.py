"""Routing to GPU workers, with real workers that are given the resource and run the model on their CPUs."""

import io
import os
import shutil
import sys
import tarfile
from collections import Counter
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from distributed import Client

import twindex
from tests import models
from tests.cluster.parts import DaskCluster, until
from tests.support import noise_picture
from twindex.cluster.local import local_cluster
from twindex.descriptors.neural import Neural
from twindex.errors import ClusterError
from twindex.images import decode
from twindex.store import versions
from twindex.store.backends import open_files
from twindex.store.reading import Reader

pytestmark = models.needs_extra
SPY = "--preload", "tests.cluster.spy"
GPU = "--resources", "GPU=1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    models.save(folder)
    return Neural.fit(f"hf:{folder}")


@contextmanager
def mixed_cluster(folder, nanny=True):
    with ExitStack() as stack:
        cluster = DaskCluster(stack, folder / "dask")
        for options in (SPY, SPY + GPU):
            cluster.add_worker(*options, nanny=nanny, SPY=str(folder))
        client = stack.enter_context(Client(cluster.address, set_as_default=False))
        client.wait_for_workers(2)
        yield client, folder


@pytest.fixture(scope="module")
def _mixed(tmp_path_factory):
    with mixed_cluster(tmp_path_factory.mktemp("spy")) as cluster:
        yield cluster


@pytest.fixture
def disposable(tmp_path):
    with mixed_cluster(tmp_path, nanny=False) as cluster:
        yield cluster


@pytest.fixture
def mixed(_mixed):
    """The client of one CPU worker and one GPU worker, and their spy's folder."""
    client, folder = _mixed
    client.wait_for_workers(2)
    for name in ("log", "noise"):
        (folder / name).unlink(missing_ok=True)
    return _mixed


def logged(folder):
    return [
        (what, who, int(count))
        for what, who, count in map(str.split, (folder / "log").read_text().splitlines())
    ]


def totals(folder):
    counts = Counter()
    for what, who, count in logged(folder):
        counts[what, who] += count
    return counts


def noise_folder(folder, count):
    folder.mkdir()
    for number in range(count):
        noise_picture(folder / f"{number:03}.png", number)
    return folder


def assert_features_are_the_cpus(index, folder, model):
    """Each stored row has its own picture's features, as a CPU makes them in float32."""
    assert not twindex.verify(index).faults
    files, checked = open_files(index), 0
    for segment in versions.resolve(files).segments:
        keys, features = (Reader(files, segment.array(name)).read() for name in ("keys", "features"))
        for key, row in zip(keys, features.astype(np.float32), strict=True):
            if row.any():
                with (folder / key.rpartition("/")[2]).open("rb") as file:
                    (expected,) = model.describe([decode(file, model.side)])
                assert np.linalg.norm(row - expected) < 0.02, key
                checked += 1
    assert checked >= len(twindex.open(index))


def test_cpu_workers_decode_and_only_the_gpu_worker_embeds(mixed, model, tmp_path, caplog):
    client, spy = mixed
    source, index = noise_folder(tmp_path / "source", 40), tmp_path / "index"
    (source / "005x.png").write_bytes(b"no picture")
    caplog.set_level("INFO", "twindex")
    options = {"client": client, "descriptor": model.name, "hasher": "lsh"}
    report = twindex.build(source, index, **options)
    assert (report.items, [problem.key for problem in report.skipped]) == (40, ["005x.png"])
    assert totals(spy) == {("prepare", "cpu"): 40, ("embed", "gpu"): 40}
    assert "The model runs on" in caplog.text or "sees no GPU" in caplog.text

    shutil.copy(source / "003.png", source / "003-copy.png")
    noise_picture(source / "003-new.png", 99)
    assert twindex.build(source, index, **options).items == 42
    assert totals(spy) == {("prepare", "cpu"): 41, ("embed", "gpu"): 41}
    assert_features_are_the_cpus(index, source, model)


def test_a_compressed_tar_is_not_decoded_far_ahead_of_the_gpu(mixed, model, tmp_path):
    client, spy = mixed
    folder = noise_folder(tmp_path / "pictures", 300)
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(folder, "pictures")
    twindex.build(
        tmp_path / "all.tar.gz", tmp_path / "index", client=client, descriptor=model.name, hasher="lsh"
    )
    ahead = np.cumsum([count if what == "prepare" else -count for what, _, count in logged(spy)])
    assert 10 <= ahead.max() <= 20 and ahead[-1] == 0
    assert totals(spy) == {("prepare", "cpu"): 300, ("embed", "gpu"): 300}
    assert_features_are_the_cpus(tmp_path / "index", folder, model)


def test_killed_workers_and_a_gpu_that_rounds_anew_leave_a_valid_index(mixed, model, tmp_path):
    client, spy = mixed
    source = noise_folder(tmp_path / "source", 32)
    for name in ("noise", "kill-in-embed", "kill-before-receipt"):
        (spy / name).touch()
    report = twindex.build(source, tmp_path / "index", client=client, descriptor=model.name, hasher="lsh")
    assert (report.items, report.skipped) == (32, []) and not list(spy.glob("kill-*"))
    assert totals(spy)["embed", "gpu"] > 32 and set(totals(spy)) == {("prepare", "cpu"), ("embed", "gpu")}
    assert_features_are_the_cpus(tmp_path / "index", source, model)


async def become_gpu_worker(dask_worker):
    await dask_worker.set_resources(GPU=1)


def test_a_run_gives_up_on_a_lost_gpu_worker_and_resumes_on_gpu_workers_alone(disposable, model, tmp_path):
    client, spy = disposable
    source, index = noise_folder(tmp_path / "source", 48), tmp_path / "index"
    options = {"client": client, "descriptor": model.name, "hasher": "lsh"}

    (spy / "lose-gpu-after-a-shard").touch()
    with pytest.raises(ClusterError, match="no worker with the resource GPU for 2 seconds"):
        twindex.build(source, index, wait=2, **options)
    until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))

    client.run(become_gpu_worker)
    report = twindex.build(source, index, **options)
    assert (report.items, report.resumed) == (48, 16)
    assert totals(spy)["prepare", "gpu"] == 32
    assert_features_are_the_cpus(index, source, model)


def test_a_local_cluster_adds_a_pinned_worker_for_each_usable_gpu(tmp_path, monkeypatch):
    (torch := tmp_path / "torch").mkdir()
    (torch / "version.py").write_text("cuda = '12.8'")
    (torch / "__init__.py").write_text("class cuda:\n is_available = lambda: True\n device_count = lambda: 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab12,-1")
    with local_cluster(1, gpus=True) as cluster:
        seen = cluster.client.run(
            lambda dask_worker: (
                os.environ["CUDA_VISIBLE_DEVICES"],
                dask_worker.state.total_resources,
                "torch" in sys.modules,
            )
        )
    assert sorted(seen.values()) == [
        ("3", {"GPU": 1}, False),
        ("3,GPU-ab12,-1", {}, False),
        ("GPU-ab12", {"GPU": 1}, False),
    ]


@pytest.fixture
def prepared(model, pictures):
    files = sorted(pictures.rglob("*.jpg"))[::5][:11]
    return model.prepare([decode(io.BytesIO(path.read_bytes()), model.side) for path in files])


def test_a_batch_that_overflows_half_precision_runs_in_float32(prepared, tmp_path):
    network = models.save(tmp_path)
    network.vit.embeddings.patch_embeddings.projection.weight.data *= 1e6
    network.save_pretrained(tmp_path)
    model = Neural.fit(f"hf:{tmp_path}")
    np.testing.assert_allclose(model.embed_on_gpu(model.stack(prepared)), model.embed(prepared), atol=1e-5)


def test_a_batch_is_halved_until_it_fits_in_memory(model, prepared):
    import torch

    expected, sizes = model.embed(prepared), []

    def limit(module, arguments):
        if isinstance(module, torch.nn.Conv2d):
            sizes.append((len(arguments[0]), arguments[0].dtype))
            if len(arguments[0]) > 3:
                raise torch.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(limit):
        features = model.embed_on_gpu(model.stack(prepared))
    assert sizes == [(size, torch.float16) for size in (11, 5, 2, 2, 2, 2, 2, 1)]
    assert np.linalg.norm(features - expected, axis=1).max() < 0.02


def test_only_the_gpu_path_asks_for_cuda(model, prepared, monkeypatch):
    import torch

    model.embed_on_gpu(model.stack(prepared))  # so that the CPU's model is loaded anew
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    model.embed(prepared)
    assert model._backbone().device == "cpu"
