import tomllib

import pytest

from twindex.errors import InputError
from twindex.settings.twin import TwinSettings


def test_the_paper_preset_loads_from_toml_and_given_values_win():
    settings = TwinSettings.checked(**tomllib.loads('preset = "paper"\npool = 8000'))
    assert (settings.pool, settings.fitness, settings.train_weights) == (8000, "agreement", False)
    assert (settings.inertia, settings.c1, settings.c2) == (0.9, 1, 2)
    assert (settings.chromosomes, settings.crossover, settings.mutation) == (4, 0.6, 0.05)
    assert TwinSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize("values", [{"preset": "book"}, {"mutation": 2}, {"islands": 0}, {"ilands": 2}])
def test_a_bad_value_is_named(values):
    with pytest.raises(InputError, match=next(iter(values))):
        TwinSettings.checked(**values)
