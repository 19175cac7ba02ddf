"""What the user says of a source, beyond where it is."""

from dataclasses import dataclass

from twindex.settings.method import FOLDERS, MethodSettings

ROW_NUMBERS = "none"
"""The `key_column` that gives rows their numbers as keys, whatever ids they have."""


@dataclass(frozen=True)
class SourceOptions:
    ids: str | None = None  # the absolute path of the file that names the rows of .npy files
    key_column: str | None = None
    label_column: str | None = None
    shared_columns: bool = False  # those titles may be another file's, so the source need not have them

    @classmethod
    def of(cls, settings: MethodSettings) -> "SourceOptions":
        """The options with which an index reads its source."""
        shared = settings.labels not in (None, FOLDERS) or settings.metadata is not None
        return cls(settings.ids, settings.key_column, settings.label_column, shared)


NO_OPTIONS = SourceOptions()
