"""Finding the features in an HDF5 file, and the ids and labels beside them."""

import posixpath
from typing import Any

from twindex.errors import InputError
from twindex.locations import DEFAULT_DATASET
from twindex.sources.matrices.base import Column, Matrix
from twindex.sources.matrices.files import FileChangedError, FileVersion
from twindex.sources.matrices.references import Address, Resolver, declared_shape

_COLUMNS = ("ids", "labels")
_MOST_LISTED = 20


def inspect_hdf5(file: FileVersion, dataset: str | None) -> Matrix:
    """Describe that dataset, or else the file's only table. No values are read."""
    resolver = Resolver()
    with resolver.open(file) as root:
        path = dataset or root.attrs.get(DEFAULT_DATASET) or _only_table(resolver, file, root)
        path = path.decode() if isinstance(path, bytes) else str(path)
        if (address := resolver.locate(file, path)) is None:
            raise InputError(f"{file.name} has no dataset {path!r}; it holds {_listed(_datasets(root))}")
        values = resolver.array(address)
        columns = []
        for title in _COLUMNS:
            column = _column(resolver, Address(file, path), title)
            if column is None and address.file != file:
                # Beside a linked table's target there may be columns too, unless they are another table's.
                column = _column(resolver, address, title)
                if (
                    column
                    and not isinstance(column.array, str)
                    and column.array.shape[:1] != values.shape[:1]
                ):
                    column = None
            columns.append(column)
    ids, labels = columns
    return Matrix(Address(file, path).name, values, file.stamp, ids, labels, tuple(resolver.stamps.items()))


def _column(resolver: Resolver, table: Address, title: str) -> Column | None:
    """The dataset of that title in the table's group, if there is one."""
    wanted = Address(table.file, posixpath.join(posixpath.dirname(table.path), title))
    try:
        if (address := resolver.locate(*wanted)) is None:
            return None
        with resolver.open(address.file) as root:
            dataset = root[address.path]
            fill_is_value = not dataset.is_virtual and not dataset.external
            fill_is_value = fill_is_value and (dataset.dtype.kind not in "biuf" or bool(dataset.fillvalue))
            return Column(wanted.name, resolver.array(address), fill_is_value)
    except FileChangedError:
        raise
    except InputError as error:
        return Column(wanted.name, str(error))


def _only_table(resolver: Resolver, file: FileVersion, root: Any) -> str:
    datasets = _datasets(root)
    tables = _tables(datasets) or _tables(_linked_datasets(resolver, file, root))
    if not tables:
        raise InputError(
            f"{file.name} has no 2-D dataset of numbers, a row for each item; it holds {_listed(datasets)}"
        )
    if len(tables) > 1:
        # The files of ann-benchmarks hold `train`, `test`, `neighbors` and `distances`.
        likeliest = max(tables, key=lambda path: (posixpath.basename(path) == "train", tables[path]))
        raise InputError(
            f"{file.name} has several 2-D datasets: {', '.join(list(tables)[:_MOST_LISTED])}. "
            f"Choose one, as in {file.name}::{likeliest}"
        )
    return next(iter(tables))


def _datasets(root: Any) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape of each dataset, and its NumPy kind if it is 2-D, by path. Links are not followed."""
    import h5py

    found = {}

    def note(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shape = declared_shape(node)
            found[path] = shape, node.dtype.kind if len(shape) == 2 else ""

    root.visititems(note)
    return found


def _linked_datasets(
    resolver: Resolver, file: FileVersion, root: Any
) -> dict[str, tuple[tuple[int, ...], str]]:
    """The same for the datasets that external links lead to."""
    from h5py import h5l

    paths: list[str] = []

    def note(path: bytes, link: Any) -> None:
        if link.type == h5l.TYPE_EXTERNAL:
            paths.append(path.decode(errors="surrogateescape"))

    root.id.links.visit(note, info=True)
    found: dict[str, tuple[tuple[int, ...], str]] = {}
    for path in paths:
        if posixpath.basename(path) not in _COLUMNS and (address := resolver.locate(file, path)):
            array = resolver.array(address)
            found[path] = array.shape, array.dtype.kind
    return found


def _tables(datasets: dict[str, tuple[tuple[int, ...], str]]) -> dict[str, tuple[int, ...]]:
    return {
        path: shape
        for path, (shape, kind) in datasets.items()
        if len(shape) == 2 and kind in "biuf" and posixpath.basename(path) not in _COLUMNS
    }


def _listed(datasets: dict[str, tuple[tuple[int, ...], str]]) -> str:
    some = list(datasets.items())[:_MOST_LISTED]
    return ", ".join(f"{path} {shape}" for path, (shape, _) in some) or "no dataset"
