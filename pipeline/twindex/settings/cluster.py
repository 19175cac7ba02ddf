"""Where the work runs. These settings are never stored."""

from typing import Self

from pydantic import Field, model_validator

from twindex.settings.base import Settings


class ClusterSettings(Settings):
    workers: int | None = Field(default=None, ge=1)
    """Worker processes to start. None is one for each core, as far as memory allows."""

    scheduler: str | None = Field(default=None, min_length=1)
    """The address of a running Dask scheduler to use instead."""

    wait: float = Field(default=600, gt=0)
    """Seconds without any worker after which a run gives up."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("give either workers or scheduler, not both")
        return self
