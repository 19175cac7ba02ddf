"""How the keys of an index's current version relate to those that a run will list.

Keys change when a second source is added, or when a source needs a longer name. An item's old key is then
translated before the two are compared, so that it is renamed without being read, and is never taken for lost.
"""

import glob
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.sources.combined import NamedSource, SourceSet
from twindex.sources.exclusion import matches
from twindex.sources.roots import leading_name, path_parts, source_names

if TYPE_CHECKING:
    import pyarrow as pa

# These start the translated keys of items that must leave the index, so that no listed key equals one.
_LEFT_OFF = "\0-"
_EXCLUDED = "\0x"


class FormerSource(NamedTuple):
    """A source of the current version."""

    location: str
    name: str
    successor: NamedSource | None  # None if this run leaves it off

    @property
    def prefixes(self) -> tuple[str, str]:
        """What its keys start with, and what takes the place of that."""
        if self.successor is None:
            return "", _LEFT_OFF
        return self.successor._replace(name=self.name).prefix, self.successor.prefix

    @property
    def is_renamed(self) -> bool:
        """Whether it stays, and its items get other keys."""
        old, new = self.prefixes
        return self.successor is not None and old != new


@dataclass(frozen=True)
class Succession:
    """The current version's sources, which may be none, and what this run makes of their keys."""

    former: tuple[FormerSource, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, locations: Sequence[str], sources: SourceSet, exclude: tuple[str, ...] = ()) -> "Succession":
        """A source succeeds the one at its location. If it has moved, it goes by the last part of that."""
        if len(locations) == len(sources.members) == 1:
            return cls((FormerSource(locations[0], "", sources.members[0]),), exclude)
        new = {member.source.location: member for member in sources.members}
        successors = {location: new.pop(location, None) for location in locations}
        gone = _by_last_part(location for location, successor in successors.items() if not successor)
        for last, location in _by_last_part(new).items():
            if last in gone:
                successors[gone[last]] = new[location]
        return cls(tuple(map(FormerSource, locations, source_names(locations), successors.values())), exclude)

    @property
    def renames(self) -> bool:
        """Whether some source that stays gets other keys."""
        return any(each.is_renamed for each in self.former)

    @property
    def changes_nothing(self) -> bool:
        return not self.exclude and all(old == new for old, new in self._prefixes.values())

    def translated(self, keys: Sequence[str]) -> list[str]:
        """The current version's keys as this run would list them, or marked if it will not."""
        new_keys = []
        for key in keys:
            old, new = self._prefixes.get(leading_name(key, self._prefixes), ("", _LEFT_OFF))
            new_keys.append(new + key[len(old) :])
        for at in np.flatnonzero(matches(self.exclude, new_keys).any(axis=0)).tolist():
            if not new_keys[at].startswith(_LEFT_OFF):
                new_keys[at] = _EXCLUDED + new_keys[at]
        return new_keys

    def source_numbers(self, keys: "pa.ChunkedArray") -> Array:
        """(n,) each translated key's source in `former`; `len(former)` if that is new, or it is excluded."""
        import pyarrow.compute as pc

        if len(self.former) == 1 and self.changes_nothing and not self._several:
            return np.zeros(len(keys), np.int64)
        # Only a key's mark and first folders tell its source, and few of those differ.
        depth = max((name.count("/") + 1 for some in self._numbers for name in some if name), default=0)
        starts = pc.extract_regex(keys, rf"^(?P<start>(?:\x00.)?(?:[^/]*/){{0,{depth}}})")
        encoded = starts.combine_chunks().field(0).dictionary_encode()
        numbers = np.array(list(map(self._number_of, encoded.dictionary.to_pylist())), np.int64)
        indices: Array = encoded.indices.to_numpy()
        return numbers[indices]

    def count(self, numbers: Array) -> list[int]:
        """How often each of the `former` sources occurs among some `source_numbers`."""
        counts: list[int] = np.bincount(numbers, minlength=len(self.former) + 1)[:-1].tolist()
        return counts

    def are_renamed(self, keys: "pa.ChunkedArray") -> Array:
        """(n,) bool: which translated keys belong to a source that the version has under another name."""
        renamed = np.array([*(each.is_renamed for each in self.former), False])
        return renamed.take(self.source_numbers(keys)) if self.renames else np.zeros(len(keys), bool)

    def carried_over(self, patterns: Iterable[str]) -> tuple[str, ...]:
        """Patterns of the current version's keys, as patterns that match the same items' new keys."""
        prefixes = {glob.escape(name): some for name, some in self._prefixes.items() if name is not None}
        carried = []
        for pattern in patterns:
            name = None if pattern.startswith("*") else leading_name(pattern, prefixes)
            old, new = ("", "") if name is None else prefixes[name]
            if new != _LEFT_OFF:
                carried.append(glob.escape(new) + pattern.removeprefix(glob.escape(old)))
        return tuple(carried)

    def _number_of(self, key: str) -> int:
        if key.startswith(_EXCLUDED):
            return len(self.former)
        numbers = self._numbers[key.startswith(_LEFT_OFF)]
        return numbers.get(leading_name(key.removeprefix(_LEFT_OFF), numbers), len(self.former))

    @property
    def _several(self) -> bool:
        return any(each.successor and each.successor.name for each in self.former)

    @cached_property
    def _numbers(self) -> tuple[dict[str | None, int], dict[str | None, int]]:
        """The sources that stay, by their new names, and those that are left off, by their old ones."""
        return (
            {each.successor.name: number for number, each in enumerate(self.former) if each.successor},
            {each.name: number for number, each in enumerate(self.former) if not each.successor},
        )

    @cached_property
    def _prefixes(self) -> dict[str | None, tuple[str, str]]:
        return {each.name: each.prefixes for each in self.former}


def _by_last_part(locations: Iterable[str]) -> dict[str, str]:
    """Without those that share theirs."""
    lasts = {location: path_parts(location)[-1] for location in locations}
    counts = Counter(lasts.values())
    return {last: location for location, last in lasts.items() if counts[last] == 1}
