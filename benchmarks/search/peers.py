"""The other libraries: how each form of index is built, saved, opened and called. All use one thread."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from benchmarks.search.contenders import Calls, Searcher, Setting
from benchmarks.search.datasets import DataSet, K

SHORTLISTS = (20, 30, 45, 70, 110, 180, 300)
_POINTS_PER_LIST = 64  # for k-means


@dataclass(frozen=True)
class Form(ABC):
    """One way to build a peer's index. The fields of a subclass are what the library is told."""

    module: ClassVar[str]
    shortlists: ClassVar[tuple[int, ...]] = SHORTLISTS

    @property
    @abstractmethod
    def peer(self) -> str:
        """Its row in the tables, which the fastest of that row's forms fills."""

    @property
    def name(self) -> str:
        return ", ".join(f"{field} {value}" for field, value in vars(self).items() if value)

    def folder(self, dataset: DataSet) -> Path:
        return dataset.folder / "peers" / re.sub(r"\W+", "-", f"{self.module} {self.name}")

    @abstractmethod
    def build(self, items: np.ndarray) -> object:
        """The library's index of (n, d) float32 items."""

    def save(self, index, folder: Path) -> None:
        index.save(str(folder / "index"))

    @abstractmethod
    def open(self, dataset: DataSet) -> Searcher:
        """Load the index that was saved for this data set."""


@dataclass(frozen=True)
class Faiss(Form):
    module = "faiss"
    factory: str
    refine: str = "Flat"  # how the vectors are stored for re-ranking; "" for none

    @property
    def peer(self) -> str:
        if "HNSW" in self.factory:
            return "faiss HNSW"
        if "RaBitQ" in self.factory:
            return "faiss IVF-RaBitQ"
        return "faiss IVF-PQ with PCA" if "PCA" in self.factory else "faiss IVF-PQ"

    @property
    def name(self) -> str:
        return self.factory + (f",Refine({self.refine})" if self.refine else "")

    @property
    def shortlists(self) -> tuple[int, ...]:
        return SHORTLISTS if self.refine else (0,)

    def build(self, items: np.ndarray) -> object:
        import faiss

        index = faiss.index_factory(items.shape[1], self.factory)
        inner = faiss.downcast_index(index.index) if isinstance(index, faiss.IndexPreTransform) else index
        if "HNSW" in self.factory:
            inner.hnsw.efConstruction = 80
        count = min(max(_POINTS_PER_LIST * getattr(inner, "nlist", 0), 30_000), 160_000)
        index.train(items[np.random.default_rng(0).choice(len(items), count, replace=False)])
        index.add(items)
        return index

    def save(self, index, folder: Path) -> None:
        import faiss

        faiss.write_index(index, str(folder / "index"))

    def open(self, dataset: DataSet) -> Searcher:
        import faiss

        index, items = faiss.read_index(str(self.folder(dataset) / "index")), dataset["items"]
        count = len(items)
        if self.refine:  # added here, to keep a copy of the vectors out of each form's file
            vectors = faiss.index_factory(items.shape[1], self.refine)
            vectors.add(items)
            index = faiss.IndexRefine(index, vectors)

        def calls(setting: Setting, among: str | None) -> Calls:
            selector = None
            if among:
                mask = np.bincount(dataset.kept_rows(among), minlength=count).astype(bool)
                selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))
            if "HNSW" in self.factory:
                parameters = faiss.SearchParametersHNSW(efSearch=setting.breadth, sel=selector)
            else:
                parameters = faiss.SearchParametersIVF(nprobe=setting.breadth, sel=selector)
            if self.refine:
                parameters = faiss.IndexRefineSearchParameters(
                    k_factor=setting.shortlist / K, base_index_params=parameters
                )

            def search(queries: np.ndarray) -> np.ndarray:
                return index.search(queries, K, params=parameters)[1]

            return Calls(search, search)

        return calls


@dataclass(frozen=True)
class Scann(Form):
    module, peer = "scann", "ScaNN"
    distance: str  # "dot_product" suits only vectors of length 1, and allows anisotropic quantization
    leaves: int
    pca: int = 0
    soar: float = 0

    def build(self, items: np.ndarray) -> object:
        import scann

        builder = scann.scann_ops_pybind.builder(items, K, self.distance)
        builder.set_n_training_threads(1)
        if self.pca:
            builder.pca(self.pca, pca_significance_threshold=None)
        by_product = self.distance == "dot_product"
        builder.tree(
            self.leaves,
            1,
            training_sample_size=_POINTS_PER_LIST * self.leaves,
            spherical=by_product,
            quantize_centroids=True,
            soar_lambda=self.soar or None,
        )
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if by_product else float("nan"))
        precision = scann.ReorderType.BFLOAT16 if by_product else scann.ReorderType.FLOAT32
        return builder.reorder(K, quantize=precision).build()

    def save(self, index, folder: Path) -> None:
        index.serialize(str(folder), relative_path=True)

    def open(self, dataset: DataSet) -> Searcher:
        import scann

        index = scann.scann_ops_pybind.load_searcher(str(self.folder(dataset)))
        return lambda setting, _: Calls(
            lambda queries: index.search_batched(queries, K, setting.shortlist, setting.breadth)[0],
            lambda queries: index.search(queries[0], K, setting.shortlist, setting.breadth)[0],
        )


@dataclass(frozen=True)
class Lorann(Form):
    module, peer = "lorann", "LoRANN"
    shortlists = (*SHORTLISTS[2:], 500, 800)
    clusters: int
    dimensions: int
    rank: int = 32

    def build(self, items: np.ndarray) -> object:
        import lorann

        index = lorann.LorannIndex(items, self.clusters, self.dimensions, rank=self.rank, distance=lorann.L2)
        index.build(n_threads=1)
        return index

    def open(self, dataset: DataSet) -> Searcher:
        import lorann

        index = lorann.LorannIndex.load(str(self.folder(dataset) / "index"))
        return lambda setting, _: Calls(
            lambda queries: index.search(queries, K, *setting, n_threads=1),
            lambda queries: index.search(queries[0], K, *setting, n_threads=1),
        )


@dataclass(frozen=True)
class SymphonyQG(Form):
    module, peer = "rabitqlib", "SymphonyQG"
    shortlists = (0,)
    degree: int = 32
    bits: int = 32  # of each value of a stored vector

    def build(self, items: np.ndarray) -> object:
        import rabitqlib

        index = rabitqlib.SymqgIndex(items.shape[1], nbits=self.bits, max_degree=self.degree, seed=0)
        index.add(items, num_threads=1)
        return index

    def open(self, dataset: DataSet) -> Searcher:
        import rabitqlib

        index = rabitqlib.SymqgIndex.load(self.folder(dataset) / "index")

        def calls(setting: Setting, _: str | None) -> Calls:
            def search(queries: np.ndarray) -> np.ndarray:
                return index.search(queries, K, setting.breadth)[0]

            return Calls(search, search)

        return calls


def open_scan(dataset: DataSet) -> Searcher:
    """A brute-force scan of the rows that a filter keeps, whose numbers it knows in advance.

    One query measures those rows where they lie. A batch first copies them together, for a matrix product.
    """
    import faiss

    items = dataset["items"].copy()

    def calls(_: Setting, among: str | None) -> Calls:
        rows = dataset.kept_rows(among)
        distances, found = np.empty(K, np.float32), np.empty(K, np.int64)

        def single(query: np.ndarray) -> np.ndarray:
            inputs, outputs = (
                map(faiss.swig_ptr, (query, items, rows)),
                map(faiss.swig_ptr, (distances, found)),
            )
            faiss.knn_L2sqr_by_idx(*inputs, items.shape[1], 1, len(items), len(rows), K, *outputs)
            return found

        return Calls(lambda queries: rows[faiss.knn(queries, items[rows], K)[1]], single)

    return calls


# A random rotation (RR, or the R of PCAR) evens out the variance that PCA puts in the first dimensions.
_NARROW = (
    Faiss("RR128,IVF2048,PQ64x4fs"),
    Faiss("RR128,IVF2048,PQ64x4fsr"),
    Faiss("RR128,IVF1024,PQ64x4fs"),
    Faiss("PCAR96,IVF2048,PQ48x4fs"),
    Faiss("RR128,IVF2048,RaBitQfs"),
    Lorann(2048, 128),
    Scann("squared_l2", 2048),
    SymphonyQG(),
    Faiss("HNSW16", refine=""),
)
_WIDE = (
    Faiss("PCAR256,IVF1024,PQ128x4fs", "SQfp16"),
    Faiss("PCAR256,IVF512,PQ128x4fs"),
    Faiss("PCAR384,IVF1024,PQ192x4fs", "SQfp16"),
    Faiss("IVF512,PQ320x4fs", "SQfp16"),
    Faiss("PCAR512,IVF1024,RaBitQfs", "SQfp16"),
    Lorann(1024, 256),
    Scann("dot_product", 1024, pca=256, soar=1.5),
    SymphonyQG(bits=8),
    Faiss("PCA256,HNSW16,SQ8", "SQfp16"),
)
FORMS: dict[str, tuple[Form, ...]] = {"digits": _NARROW, "jpegs": _NARROW, "wide": _WIDE}
SELECTOR_FORMS = {"digits": (_NARROW[0], _NARROW[-1]), "wide": (_WIDE[0], _WIDE[-1])}
"""Those that are also swept with an id selector: one IVF-PQ index and HNSW."""
