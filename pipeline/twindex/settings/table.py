"""Settings of the surrogate table and of the network behind it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from twindex.settings.base import Settings

MAX_TABLE_BITS = 65_536

_PAPER = {"bits": 10, "filed": 2, "probed": 2}


class TableSettings(Settings):
    """The size of the table, how it is used, and how long its network trains."""

    bits: int | None = Field(default=None, ge=1, le=MAX_TABLE_BITS)
    """Table bits, each with one posting list. None sizes the table to the collection."""

    filed: int = Field(default=1, ge=1, le=MAX_TABLE_BITS)
    """How many of its strongest bits an item is filed under."""

    probed: int | None = Field(default=None, ge=1, le=MAX_TABLE_BITS)
    """How many of its strongest bits a query looks under. None tunes it for recall."""

    steps: int | None = Field(default=None, ge=0)
    """Steps of fine-tuning, or the cap on the paper's training. None sizes it to the work."""

    preset: Literal["paper"] | None = None
    """The network, table and stopping rule of Jin, Wang and Gedeon (2000), for whatever is not given."""

    @model_validator(mode="before")
    @classmethod
    def _fill_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("preset") != "paper":
            return values
        bits = values.get("bits")
        # The preset's own values must not make a one-bit table invalid.
        return {**_PAPER, **({"filed": 1, "probed": 1} if bits == 1 else {}), **values}

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for name, count in (("filed", self.filed), ("probed", self.probed)):
            if self.bits is not None and count is not None and count > self.bits:
                raise ValueError(f"{name} is {count}, but the table has only {self.bits} bits")
        return self
