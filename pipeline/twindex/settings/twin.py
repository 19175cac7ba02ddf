"""Settings of the twin hasher."""

from typing import Any, Literal

from pydantic import Field, model_validator

from twindex.settings.base import Settings

# The paper gives no swarm size and no step counts, so the preset leaves those alone.
_PAPER: dict[str, Any] = {
    "pool": 200,
    "orthogonal": False,
    "drop_correlated": False,
    "fitness": "agreement",
    "partners": 0,
    "islands": 1,
    "guard": False,
    "train_weights": False,
    "hidden": 0,
}


class TwinSettings(Settings):
    """The stages run in this order: pool, FAST, PSO, GA, weight training.

    A count left at None is chosen from the code length and the size of the sample.
    `hidden=0` makes sure of a `LinearHasher`.
    """

    preset: Literal["default", "paper"] = "default"
    """Where the other settings start. Any that are given still win."""

    pool: int | None = Field(default=None, ge=1, le=16_384)
    """J, the number of random neurons. Never fewer than the bits."""
    orthogonal: bool = True
    """Draw the pool in orthogonal blocks. Otherwise every weight is an independent Gaussian."""
    neighbours: int = Field(default=50, ge=1)
    """C. Items are neighbours within the mean distance to the C-th nearest."""
    guard: bool = True
    """Keep a stage only if it scores better on rows that no stage has seen."""

    fast: bool = True
    matches: int = Field(default=1, ge=1, le=100)
    """How many nearest, and how many farthest, matches of each item FAST scores."""
    drop_correlated: bool = True
    max_correlation: float = Field(default=0.5, ge=0, le=1)

    fitness: Literal["precision", "agreement"] = "precision"
    """Average precision over Hamming radius, or the paper's Eq. 11."""
    partners: int = Field(default=96, ge=0)
    """Training items that the fitness samples for each query. 0 takes them all."""
    islands: int = Field(default=4, ge=1, le=256)
    """Swarms, and GA populations, that evolve side by side: one job each."""
    rounds: int = Field(default=2, ge=1, le=1000)
    """Jobs that an island's steps are split into. Islands trade their best between rounds."""

    pso: bool = True
    pso_steps: int | None = Field(default=None, ge=1)
    particles: int = Field(default=6, ge=2, le=1024)
    inertia: float = Field(default=0.9, ge=0)
    c1: float = Field(default=1.0, ge=0)
    c2: float = Field(default=2.0, ge=0)

    ga: bool = True
    generations: int | None = Field(default=None, ge=1)
    chromosomes: int = Field(default=4, ge=3, le=1024)
    crossover: float = Field(default=0.6, ge=0, le=1)
    mutation: float = Field(default=0.05, ge=0, le=1)

    train_weights: bool = True
    training_steps: int | None = Field(default=None, ge=1)
    hidden: int | None = Field(default=None, ge=0, le=8192)
    """Width of the nonlinear layer that weight training puts ahead of the neurons."""

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("preset") == "paper":
            return _PAPER | values
        return values
