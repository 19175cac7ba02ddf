"""twindex's side, through its public functions and with default settings. Earlier releases can run it."""

import json
import logging
import shutil
import tempfile
import time
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from distributed import Client, LocalCluster

import twindex
from benchmarks.search.contenders import Calls, Contender, Searcher, Setting, one_process
from benchmarks.search.datasets import DataSet, K


class Built(NamedTuple):
    path: Path
    cpu_seconds: float  # of the driver, the scheduler and all workers
    package: Path | None  # the folder of the release that built it; None for this one

    def contender(self, dataset: DataSet) -> Contender:
        return Contender(partial(open_searcher, self.path), dataset, self.package)


class Builder(AbstractContextManager):
    """Builds indexes with one release, on one cluster. An index is built at most once in a run.

    This release's indexes are built anew in each run, unless `reuse` is set. Another release's are kept.
    """

    def __init__(self, package: Path | None = None, reuse: bool = False) -> None:
        self._package, self._reuse = package, reuse or package is not None
        self._process, self._done = one_process(package), set[Path]()

    def index(self, dataset: DataSet, first_rows: int | None = None) -> Built:
        """With `first_rows`, so many rows are indexed first, and an update adds the others."""
        path = dataset.folder / ("other-release.twx" if self._package else "index.twx")
        note = path.with_suffix(".json")
        if not (note.exists() and (self._reuse or path in self._done)):
            note.unlink(missing_ok=True)
            note.write_text(json.dumps(self._process.submit(_build, dataset, path, first_rows).result()))
            self._done.add(path)
        return Built(path, json.loads(note.read_text()), self._package)

    def stop_cluster(self) -> None:
        """Free its memory and its cores for the timings. The next build starts another."""
        self._process.submit(_stop_cluster).result()

    def __exit__(self, *exception: object) -> None:
        self.stop_cluster()
        self._process.shutdown()


def open_searcher(path: Path, dataset: DataSet) -> Searcher:
    """The index has no settings to choose. An item's key is its row number."""
    index = twindex.open(path)

    def calls(_: Setting, among: str | None) -> Calls:
        label = among and [str(each) for each in dataset.kept_labels(among)]

        def search(queries: np.ndarray) -> np.ndarray:
            return index.search(queries, K, label=label).keys

        return Calls(search, search)

    return calls


_client: Client | None = None


def _cluster() -> Client:
    """A worker for each core, each of which has loaded its kernels in a small build."""
    global _client
    if _client is None:
        cluster = LocalCluster(
            threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=logging.ERROR
        )
        _client = Client(cluster)
        with tempfile.TemporaryDirectory() as folder:
            np.save(
                source := Path(folder, "rows.npy"), np.random.default_rng(0).random((3000, 16), np.float32)
            )
            twindex.build(source, Path(folder, "rows.twx"), client=_client, hasher="lsh")
    return _client


def _stop_cluster() -> None:
    global _client
    if _client is not None:
        # The scheduler tells a closed client that it has closed, and logs the failure as critical.
        logging.getLogger("distributed.scheduler").disabled = True
        cluster = _client.cluster
        _client.close()
        cluster.close()
        _client = None


def _build(dataset: DataSet, path: Path, first_rows: int | None) -> float:
    def cpu_seconds() -> float:
        return time.process_time() + sum(_cluster().run(time.process_time).values())

    shutil.rmtree(path, ignore_errors=True)
    metric = {} if dataset.metric == "l2" else {"metric": dataset.metric}
    if first_rows:
        np.save(first := dataset.path("first-items"), dataset["items"][:first_rows])
        twindex.build(first, path, client=_cluster(), **metric)
    source, client = _source(dataset), _cluster()
    start = cpu_seconds()
    twindex.build(source, path, client=client, **metric)
    return cpu_seconds() - start


def _source(dataset: DataSet) -> Path:
    """The items' file. If they have classes, it is an HDF5 copy that also holds the filters' labels."""
    if not dataset.path("classes").exists():
        return dataset.path("items")
    if not (path := dataset.folder / "labelled.h5").exists():
        with h5py.File(unfinished := path.with_suffix(".part"), "w") as file:
            file["items"], file["labels"] = dataset["items"], dataset.labels()
        unfinished.replace(path)
    return path
