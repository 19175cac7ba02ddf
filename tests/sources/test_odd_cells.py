"""Cells that look like something else, and must stay as they were written."""

import numpy as np
import pyarrow as pa
import pytest

from tests.support import saved
from twindex.sources import SourceOptions, open_source
from twindex.sources.cell_types import CellTypes, choose_spellings, typed


@pytest.mark.parametrize("header", ["", "id\n"])
@pytest.mark.parametrize("odd", ["b|2", "b;2", "Smith, J"])
def test_an_id_in_a_table_of_one_column_is_never_split(tmp_path, header, odd):
    (tmp_path / "ids.csv").write_text(f'{header}a\n{odd}\n"c,3"\nd\ne\n')
    features = saved(tmp_path / "x.npy", np.ones((5, 2), np.float32))
    keys = open_source(features, SourceOptions(str(tmp_path / "ids.csv"))).scan().keys
    assert keys == ["a", odd, "c,3", "d", "e"]


@pytest.mark.parametrize("name", ["ids.csv", "ids.txt"])
def test_all_the_ids_under_a_header_may_hold_a_separator(tmp_path, name):
    (tmp_path / name).write_text("id\na|1\na|2\nb|1\n")
    features = saved(tmp_path / "x.npy", np.ones((3, 2), np.float32))
    assert open_source(features, SourceOptions(str(tmp_path / name))).scan().keys == ["a|1", "a|2", "b|1"]


def test_a_power_is_not_read_as_more_digits():
    cells, column = pa.array(["10", "10²", "10³"]), CellTypes()
    column.see(cells, np.arange(3))
    assert typed(cells, choose_spellings("x.csv", {"dilution": column}, ",").get("dilution")) == cells
