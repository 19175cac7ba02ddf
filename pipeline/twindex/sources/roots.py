"""The names of an index's sources, and the way from a key back to the source and path that it came from."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from twindex.errors import InputError
from twindex.sources.keys import key_of


class TableRoot(str):
    """The root of pictures that are rows of a table. Their keys are no paths below it."""


@dataclass(frozen=True, eq=False)
class Roots:
    """Where the keys of several sources start."""

    by_name: dict[str, tuple[str, str]]  # what stands before a source's own keys, and its root


Root = str | Roots
"""The folder at which the paths in an index's keys start, or one for each of its sources."""


def split_key(root: Root, key: str) -> tuple[str, str]:
    """The root of a key's source, and the key that the source alone gives. The root is "" for no source."""
    if isinstance(root, str):
        return root, key
    if (name := leading_name(key, root.by_name)) is None:
        return "", key
    prefix, folder = root.by_name[name]
    return folder, key[len(prefix) :]


def folders_of(root: Root) -> list[str]:
    return [root] if isinstance(root, str) else sorted({folder for _, folder in root.by_name.values()})


def leading_name(key: str, names: Container[str | None] | Container[str]) -> str | None:
    """The one of `names` that is the key's first folder, or its first few. The name "" leads every key."""
    end = key.find("/")
    while end > 0:
        if key[:end] in names:
            return key[:end]
        end = key.find("/", end + 1)
    return "" if "" in names else None


def source_names(locations: Sequence[str]) -> list[str]:
    """A name for each of some different absolute paths and URLs; "" if there is only one.

    A name is the last part of the path. Where names would be equal, or one would be a folder of another,
    they take in the folders above: `2023/photos` and `2024/photos`. So every key has only one source.
    """
    if len(locations) == 1:
        return [""]
    parts, lengths = list(map(path_parts, locations)), [1] * len(locations)
    while True:
        names = ["/".join(some[-length:]) for some, length in zip(parts, lengths, strict=True)]
        if not (clashing := _clashing(names)):
            return names
        if not (longer := [number for number in clashing if lengths[number] < len(parts[number])]):
            first, second = (locations[number] for number in sorted(clashing)[:2])
            raise InputError(f"{first} and {second} cannot be told apart by their names; rename one")
        for number in longer:
            lengths[number] += 1


def path_parts(location: str) -> list[str]:
    """The names in a path or URL, as keys spell them. The last keeps any `::dataset`, slashes and all."""
    path, separator, dataset = key_of(location).partition("::")
    parts = [part for part in path.split("/") if part] or ["root"]
    return [*parts[:-1], parts[-1] + separator + dataset]


def folders_above(path: str) -> Iterable[str]:
    """`a/b/c` gives `a` and `a/b`."""
    return accumulate(path.split("/")[:-1], "{}/{}".format)


def _clashing(names: list[str]) -> set[int]:
    first = {name: number for number, name in reversed(list(enumerate(names)))}
    clashing: set[int] = set()
    for number, name in enumerate(names):
        for other in (name, *folders_above(name)):
            if first.get(other, number) != number:
                clashing |= {number, first[other]}
    return clashing
