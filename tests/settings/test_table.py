import tomllib

import pytest

from twindex.errors import InputError
from twindex.settings.table import TableSettings


def shape(settings):
    return settings.bits, settings.filed, settings.probed


def test_the_preset_fills_only_what_is_not_given():
    assert shape(TableSettings()) == (None, 1, None)
    assert shape(TableSettings.checked(**tomllib.loads('preset = "paper"'))) == (10, 2, 2)
    assert shape(TableSettings(preset="paper", bits=512, filed=1)) == (512, 1, 2)
    assert shape(TableSettings(preset="paper", bits=1)) == (1, 1, 1)


@pytest.mark.parametrize(
    "values", [{}, {"preset": "paper"}, {"preset": "paper", "probed": None}, {"steps": 0}]
)
def test_settings_survive_a_round_trip(values):
    settings = TableSettings(**values)
    assert TableSettings(**settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"bits": 0}, "bits"),
        ({"bits": 65_537}, "bits"),
        ({"bits": 4, "filed": 5}, "filed is 5, but the table has only 4 bits"),
        ({"preset": "paper", "probed": 11}, "probed is 11"),
        ({"preset": "other"}, "preset"),
    ],
)
def test_impossible_tables_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        TableSettings.checked(**values)
