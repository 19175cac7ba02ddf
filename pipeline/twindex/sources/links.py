"""Which links to folders a walk follows, so that each folder is listed once and no loop is entered.

Folders are told apart by their real paths. Inode numbers would not do: Btrfs subvolumes share one over NFS.
"""

import os
from collections.abc import Iterable, Iterator

from twindex.sources.files import FolderLink
from twindex.sources.ignored import is_ignored_path


def real_folder(path: str) -> str:
    return os.path.realpath(path).rstrip("/") + "/"


def follow(
    root: str, links: Iterable[FolderLink], earlier: Iterable[FolderLink]
) -> tuple[list[FolderLink], tuple[str, ...]]:
    """Choose among all the links that were found below the root, or below the links followed last.

    A link is passed over if its folder is listed anyway, or lies above the root. Of several links to one
    folder, the one nearest the root wins, and then the first by name. `earlier` are those followed so far.

    Returns the links to follow, and the folders below them that are listed under another name.
    """
    real_root = real_folder(root)
    names = {real_root: ""} | {link.target: link.path for link in earlier}

    def path_through_parent(target: str) -> tuple[str, str] | None:
        """The nearest listed folder above `target`, and the path by which its walk would get there."""
        for parent in folders_above(target):
            if parent in names:
                return parent, names[parent] + target.removeprefix(parent)
        return None

    chosen = []
    for link in sorted(links, key=lambda link: (link.path.count("/"), link.path)):
        if link.target in names or real_root.startswith(link.target):
            continue
        route = path_through_parent(link.target)
        if route is None or is_ignored_path(route[1], root):
            names[link.target] = link.path
            chosen.append(link)
    entered = {link.target for link in chosen}
    routes = filter(None, map(path_through_parent, names))
    return sorted(chosen), tuple(sorted(path for parent, path in routes if parent in entered))


def folders_above(path: str) -> Iterator[str]:
    """The folders that hold a path, nearest first, each ending in "/". The last is ""."""
    while path:
        path = path[: path.rfind("/", 0, -1) + 1]
        yield path
