"""How an index is made. These settings are stored with it."""

from typing import Literal

from pydantic import Field

from twindex.limits import MAX_BITS
from twindex.settings.base import Settings
from twindex.settings.table import TableSettings
from twindex.settings.twin import TwinSettings

FOLDERS = "folders"
"""The value of `labels` that labels each item by its folder."""

Metric = Literal["l2", "cosine", "ip"]


class MethodSettings(Settings):
    descriptor: str = "mobilenet"
    """Left unset for a new index, it becomes `classic` if mobilenet's weights cannot be had."""
    hasher: str = "twin"
    bits: int = Field(default=256, ge=1, le=MAX_BITS)
    metric: Metric = "l2"
    labels: str | None = None
    """`folders`, or the path of a CSV file. Without it, a feature file's own labels are used."""
    metadata: str | None = None
    """The path of a CSV or Parquet file, whose columns are joined to the items by key."""
    ids: str | None = None
    """The path of a file that gives the rows of a .npy source their keys."""
    exclude: tuple[str, ...] = ()
    """Patterns of the keys to leave out."""
    key_column: str | None = None
    """The title of the column that names the items. Without it, each table must make that plain."""
    label_column: str | None = None
    """The same for the column of labels."""
    allow_zeros: bool = False
    """Take every row of zeros in a feature file as real, even where it looks unwritten."""
    supervised: bool = False
    recall: float = Field(default=0.95, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    twin: TwinSettings = TwinSettings()
    table: TableSettings = TableSettings()

    def trains_like(self, other: "MethodSettings") -> bool:
        """Whether a model trained under `other` is one that these settings could give."""
        free: dict[str, bool | set[str]] = {"recall": True, "table": {"probed"}}
        free |= {"key_column": True, "label_column": True, "allow_zeros": True}
        free |= {"metadata": True, "ids": True, "exclude": True}
        if not self.supervised:
            free["labels"] = True
        return self.model_dump(exclude=free) == other.model_dump(exclude=free)

    def searches_like(self, other: "MethodSettings") -> bool:
        """Whether the numbers of probes that were tuned under `other` suit these settings."""
        return (self.recall, self.table.probed) == (other.recall, other.table.probed)
