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
    takes_first: bool = False  # of several columns that could hold the ids, as no option can name one

    @classmethod
    def of(cls, settings: MethodSettings) -> "SourceOptions":
        """The options with which an index reads its source."""
        shared = settings.labels not in (None, FOLDERS) or settings.metadata is not None
        return cls(settings.ids, settings.key_column, settings.label_column, shared)

    @classmethod
    def for_queries(cls, settings: MethodSettings) -> "SourceOptions":
        """Those for a source that is compared with an index: the same column of keys, if it has that."""
        key_column = None if settings.key_column == ROW_NUMBERS else settings.key_column
        return cls(key_column=key_column, shared_columns=True, takes_first=True)


NO_OPTIONS = SourceOptions()
