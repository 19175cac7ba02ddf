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
    """How the twin hasher is trained. The stages run in this order: pool, FAST, PSO, GA, weight training.

    A count left at None is chosen from the code length and the size of the sample.
    """

    preset: Literal["default", "paper"] = "default"
    """The values of the settings that are not given. "paper" follows Emara et al. (2016)."""

    pool: int | None = Field(default=None, ge=1, le=16_384)
    """The paper's J: how many random neurons there are to select from. It is raised to the bits if lower."""
    orthogonal: bool = True
    """Draw the pool in blocks of orthogonal neurons. Otherwise every weight is an independent Gaussian."""
    neighbours: int = Field(default=50, ge=1)
    """The paper's C. Without labels, items are neighbours within the mean distance to the C-th nearest."""
    guard: bool = True
    """Keep a stage's result only if it scores better on validation rows that no stage has trained on."""

    fast: bool = True
    """Select neurons by FAST, which scores each on its own."""
    matches: int = Field(default=1, ge=1, le=100)
    """FAST pairs each item with this many of its nearest items, and as many of its farthest."""
    drop_correlated: bool = True
    """FAST skips a neuron whose output correlates with a better one's by more than `max_correlation`."""
    max_correlation: float = Field(default=0.5, ge=0, le=1)

    fitness: Literal["precision", "agreement"] = "precision"
    """What PSO and the GA maximise: average precision over Hamming radius, or the paper's Eq. 11."""
    partners: int = Field(default=96, ge=0)
    """How many training items the fitness compares each query with. 0 takes them all."""
    islands: int = Field(default=4, ge=1, le=256)
    """How many swarms, and GA populations, evolve side by side. Each is one task in each round."""
    rounds: int = Field(default=2, ge=1, le=1000)
    """An island's steps are divided among this many rounds. Between rounds, the best candidate migrates."""

    pso: bool = True
    """Tune the neurons' thresholds by particle swarm optimisation."""
    pso_steps: int | None = Field(default=None, ge=1)
    particles: int = Field(default=6, ge=2, le=1024)
    """In each swarm."""
    inertia: float = Field(default=0.9, ge=0)
    """The share of its velocity that a particle keeps at each step."""
    c1: float = Field(default=1.0, ge=0)
    """How strongly a particle is pulled towards its own best position."""
    c2: float = Field(default=2.0, ge=0)
    """How strongly it is pulled towards its swarm's best position."""

    ga: bool = True
    """Select neurons by a genetic algorithm, which scores whole codes."""
    generations: int | None = Field(default=None, ge=1)
    chromosomes: int = Field(default=4, ge=3, le=1024)
    """In each population."""
    crossover: float = Field(default=0.6, ge=0, le=1)
    """The chance that two parents are crossed, and not just copied."""
    mutation: float = Field(default=0.05, ge=0, le=1)
    """The chance that a gene swaps places with another."""

    train_weights: bool = True
    """Train the selected neurons' weights by gradient descent."""
    training_steps: int | None = Field(default=None, ge=1)
    hidden: int | None = Field(default=None, ge=0, le=8192)
    """Width of the nonlinear layer that weight training adds. With 0, the result is a `LinearHasher`."""

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("preset") == "paper":
            return _PAPER | values
        return values
