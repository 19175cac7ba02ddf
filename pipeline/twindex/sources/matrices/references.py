"""Following an HDF5 file's references to other files: links, virtual datasets and external storage."""

import itertools
import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from twindex.errors import InputError
from twindex.locations import is_s3
from twindex.sources.listing import UNKNOWN_STAMP
from twindex.sources.matrices.base import FileArray
from twindex.sources.matrices.datasets import (
    ExternalDataset,
    InternalDataset,
    RawExtent,
    load_filters,
    open_hdf5,
)
from twindex.sources.matrices.files import FileChangedError, FileVersion, as_input_errors
from twindex.sources.matrices.virtual import (
    Mapping,
    Selection,
    VirtualDataset,
    is_unlimited,
    map_source,
    selection_of,
    size_of,
)

_DEEPEST = 16  # links in a row, as in HDF5, and virtual datasets within virtual datasets


class MissingError(InputError):
    """A file or a dataset that something refers to does not exist."""


class Address(NamedTuple):
    """A dataset, by a path that has only hard links."""

    file: FileVersion
    path: str

    @property
    def name(self) -> str:
        return f"{self.file.name}::{self.path.lstrip('/')}"


class Resolver:
    """Describes datasets as `FileArray`s, and notes every file that this takes."""

    def __init__(self) -> None:
        self.stamps: dict[str, int] = {}  # of the files referred to; UNKNOWN_STAMP for one that was not found
        self._roots: dict[FileVersion, Any] = {}
        self._arrays: dict[Address, FileArray] = {}
        self._enclosing: list[Address] = []

    @contextmanager
    def open(self, file: FileVersion) -> Iterator[Any]:
        """The `h5py.File`. One that an enclosing block has open is used again."""
        if file in self._roots:
            yield self._roots[file]
            return
        with open_hdf5(file) as (self._roots[file], _):
            try:
                yield self._roots[file]
            finally:
                del self._roots[file]

    def locate(
        self, file: FileVersion, path: str, links: int = 0, beyond: int | None = None
    ) -> Address | None:
        """Where soft and external links lead. None if there is no dataset of that name.

        A link that leads nowhere is an error. `links` counts those followed so far, and `beyond` the names
        at the end of `path` that do not come from one.
        """
        import h5py

        if links > _DEEPEST:
            raise InputError(f"the links to {path} in {file.name} form a loop")
        names = [name for name in path.split("/") if name not in ("", ".")]
        promised = 0 if beyond is None else len(names) - beyond
        with self.open(file) as node:
            for depth, name in enumerate(names):
                if not isinstance(node, h5py.Group) or (link := node.get(name, getlink=True)) is None:
                    if depth < promised:
                        raise InputError(f"a link leads to {file.name}::{'/'.join(names)}, which is missing")
                    return None
                if isinstance(link, h5py.HardLink):
                    node = node[name]
                    continue
                if isinstance(link, h5py.ExternalLink):
                    other, base = self._find(file, link.filename, "HDF5_EXT_PREFIX"), "/"
                else:
                    other, base = file, node.name
                target = posixpath.join(base, link.path, *names[depth + 1 :])
                beyond = len(names) - max(depth + 1, promised)
                return self.locate(other, target, links + 1, beyond)
            return Address(file, node.name) if isinstance(node, h5py.Dataset) else None

    def array(self, address: Address) -> FileArray:
        if address in self._enclosing or len(self._enclosing) > _DEEPEST:
            raise InputError(f"the sources of the virtual dataset {address.name} form a loop")
        if address not in self._arrays:
            self._enclosing.append(address)
            try:
                with self.open(address.file) as root:
                    self._arrays[address] = self._describe(address, root[address.path])
            finally:
                self._enclosing.pop()
        return self._arrays[address]

    def _describe(self, address: Address, dataset: Any) -> FileArray:
        if dataset.is_virtual:
            return self._virtual(address, dataset)
        shape = dataset.shape or ()
        if not dataset.external:
            load_filters(dataset, address.name)
            return InternalDataset(address.file, address.path, shape, dataset.dtype)
        if dataset.dtype.hasobject:
            raise InputError(f"{address.name} has strings in external storage; store them in the file itself")
        extents, start, total = [], 0, math.prod(shape) * dataset.dtype.itemsize
        for name, offset, size in dataset.external:
            file: FileVersion | str
            try:
                file = self._find(address.file, name, "HDF5_EXTFILE_PREFIX")
            except MissingError as error:
                file = str(error)
            extents.append(RawExtent(file, offset, start, min(size, total - start)))
            start += extents[-1].size
        return ExternalDataset(tuple(extents), shape, dataset.dtype)

    def _virtual(self, address: Address, dataset: Any) -> VirtualDataset:
        shape, grows = declared_shape(dataset), False
        mappings: list[Mapping] = []
        properties = dataset.id.get_create_plist()
        for number in range(properties.get_virtual_count()):
            space = properties.get_virtual_vspace(number)
            if not is_unlimited(space) and not space.get_select_npoints():
                continue
            names = properties.get_virtual_filename(number), properties.get_virtual_dsetname(number)
            source_space = properties.get_virtual_srcspace(number)
            grows |= is_unlimited(space)
            if is_unlimited(space) and not is_unlimited(source_space):
                found = list(self._series(address, shape, space, names))
            else:
                source, name = self._source(address.file, *names, must_read=is_unlimited(space))
                rows = None
                if is_unlimited(space) and not isinstance(source, str):
                    row_size = size_of(selection_of(space, shape, address.name)[1:])
                    rows = size_of(selection_of(source_space, source.shape, address.name)) // row_size
                found = [(selection_of(space, shape, address.name, rows), source, name)]
            mappings += [map_source(*one, source_space, dataset.dtype, address.name) for one in found]
        if grows:
            ends = [int(mapping.target[0][-1]) + 1 for mapping in mappings if len(mapping.target[0])]
            shape = (max(ends, default=0), *shape[1:])
        return VirtualDataset(mappings, shape, dataset.dtype)

    def _series(
        self, owner: Address, shape: tuple[int, ...], space: Any, names: tuple[str, str]
    ) -> Iterator[tuple[Selection, FileArray | str, str]]:
        """The target, source and source's name of each block, for a mapping whose names hold `%b`."""
        columns = selection_of(space, shape, owner.name)[1:]
        first, stride, _, length = (axes[0] for axes in space.get_regular_hyperslab())
        for block, start in enumerate(itertools.count(first, stride)):
            try:
                source, name = self._source(owner.file, *names, block, must_read=start >= shape[0])
            except MissingError:  # past the recorded length, the first absent source ends the series
                return
            yield (range(start, start + length), *columns), source, name

    def _source(
        self, owner: FileVersion, file_name: str, path: str, block: int = 0, *, must_read: bool
    ) -> tuple[FileArray | str, str]:
        """A virtual dataset's source, or why it cannot be read, and its name.

        `must_read` raises the error instead. It is for a source that decides how many rows there are.
        """
        file_name, path = _expanded(file_name, block), _expanded(path, block)
        try:
            file = owner if file_name == "." else self._find(owner, file_name, "HDF5_VDS_PREFIX")
            with self.open(file):
                if (address := self.locate(file, path)) is None:
                    raise MissingError(f"{file.name} has no dataset {path!r}")
                return self.array(address), address.name
        except InputError as error:
            if must_read or isinstance(error, FileChangedError):
                raise
            return str(error), file_name

    def _find(self, owner: FileVersion, name: str, variable: str) -> FileVersion:
        """The file that `owner` calls `name`. `variable` is HDF5's setting of further folders to search."""
        places = _places(owner.name, name, variable)
        for place in places:
            if stamp := self.stamps.get(place, UNKNOWN_STAMP):
                return FileVersion(place, "", stamp)
            with as_input_errors(place):
                try:
                    file = FileVersion(place, "", UNKNOWN_STAMP).settled()
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError:
                    self.stamps[place] = UNKNOWN_STAMP
                    raise
            self.stamps[place] = file.stamp
            return file
        self.stamps[places[0]] = UNKNOWN_STAMP
        raise MissingError(f"{owner.name} refers to {name}, which is missing")


def declared_shape(dataset: Any) -> tuple[int, ...]:
    """The shape that the file records. `dataset.shape` opens the sources of a virtual dataset that grows."""
    if dataset.is_virtual and (properties := dataset.id.get_create_plist()).get_virtual_count():
        return tuple(properties.get_virtual_vspace(0).shape)
    return dataset.shape or ()


def _expanded(name: str, block: int) -> str:
    return re.sub("%[b%]", lambda found: str(block) if found[0] == "%b" else "%", name)


def _places(owner: str, name: str, variable: str) -> list[str]:
    """Where to look for a file, in HDF5's order. A file in S3 can refer only to its own bucket."""
    relative = posixpath.basename(name) if posixpath.isabs(name) else name
    folder = posixpath.dirname(owner)
    if is_s3(owner):
        _, _, bucket, *prefix = folder.split("/")
        return [f"s3://{bucket}{posixpath.normpath(posixpath.join('/', *prefix, relative))}"]
    prefixes = [text.replace("${ORIGIN}", folder) for text in os.environ.get(variable, "").split(":") if text]
    folders = [*prefixes, folder, ".", posixpath.dirname(os.path.realpath(owner))]
    places = [name] * posixpath.isabs(name) + [posixpath.join(folder, relative) for folder in folders]
    return [posixpath.join(os.path.realpath(head), tail) for head, tail in map(posixpath.split, places)]
