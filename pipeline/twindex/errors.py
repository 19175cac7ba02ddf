"""The errors that twindex raises on purpose. Each message says what was wrong, where, and what to do."""


class TwindexError(Exception):
    """A failure or refusal that the user can act on. The CLI prints it without a traceback."""


class InputError(TwindexError, ValueError):
    """A source, query or setting cannot be used as given."""


class BadImageError(InputError):
    """Some bytes are not a usable picture. The message is the reason, without the file's name."""


class UnknownKeyError(InputError):
    """No item of the index has the key that a search was to start from."""


class StoreError(TwindexError):
    """The index cannot be opened or written."""


class DamageError(StoreError):
    """A file of the index is missing or differs from what was written."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return (
            f"{self.path} {self.problem}. Restore it from a backup, roll back to a version that "
            "`twindex verify` finds whole, or build a new index"
        )


class ClusterError(TwindexError):
    """The Dask cluster cannot do the work."""
