import numpy as np
import pytest

from twindex.numerics.scaling import fit_scaling, lengths, unit_rows

ROWS = np.random.default_rng(0).standard_normal((300, 8))


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9), (1e-3, -1e6)])
def test_scale_and_offset_do_not_change_the_result(factor, offset):
    moved = ROWS * factor + offset
    np.testing.assert_allclose(fit_scaling(moved).apply(moved), fit_scaling(ROWS).apply(ROWS), atol=1e-5)


def test_a_wild_row_neither_moves_the_others_nor_overflows():
    wild = np.vstack([ROWS, np.full(8, 1e300)])
    scaled = fit_scaling(wild).apply(wild)
    np.testing.assert_allclose(scaled[:-1], fit_scaling(ROWS).apply(ROWS), atol=0.02)
    assert np.isfinite((scaled * scaled).sum())


@pytest.mark.parametrize("value", [0, 7])
def test_identical_rows_become_zero(value):
    rows = np.full((5, 3), value)
    assert not fit_scaling(rows).apply(rows).any()


@pytest.mark.parametrize("factor", [1e-300, 1, 1e300])
def test_lengths_and_unit_rows_at_any_scale(factor):
    rows = np.array([[3.0, 4.0], [0.0, 0.0]]) * factor
    np.testing.assert_allclose(lengths(rows), [5 * factor, 0])
    np.testing.assert_allclose(unit_rows(rows), [[0.6, 0.8], [0, 0]])
