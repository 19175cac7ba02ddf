"""Settings of the IVF index, which Jin et al. call a surrogate table."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from twindex.settings.base import Settings

MAX_LISTS = 65_536

_PAPER = {"bits": 10, "filed": 2, "probed": 2}


class TableSettings(Settings):
    """How many IVF lists there are, how they are used, and how long the quantizer trains."""

    bits: int | None = Field(default=None, ge=1, le=MAX_LISTS)
    """The number of IVF lists: faiss's nlist, and the paper's bits. None suits it to the collection."""

    filed: int = Field(default=1, ge=1, le=MAX_LISTS)
    """How many lists hold each item."""

    probed: int | None = Field(default=None, ge=1, le=MAX_LISTS)
    """How many lists a query scans: faiss's nprobe. None lets each query decide."""

    steps: int | None = Field(default=None, ge=0)
    """Steps of fine-tuning after k-means, or the cap on the paper's training. None is 0, or its cap."""

    preset: Literal["paper"] | None = None
    """The network, table and stopping rule of Jin, Wang and Gedeon (2000), for whatever is not given."""

    @model_validator(mode="before")
    @classmethod
    def _fill_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("preset") != "paper":
            return values
        bits = values.get("bits")
        # The preset's own values must not make an index of one list invalid.
        return {**_PAPER, **({"filed": 1, "probed": 1} if bits == 1 else {}), **values}

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for name, count in (("filed", self.filed), ("probed", self.probed)):
            if self.bits is not None and count is not None and count > self.bits:
                raise ValueError(f"{name} is {count}, but the table has only {self.bits} bits")
        return self
