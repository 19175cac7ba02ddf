import numpy as np

from twindex.numerics.halves import widened


def test_float16_is_widened_exactly_and_other_types_are_left_alone():
    halves = np.array([[0, -6e-8, 0.1], [65504, -np.inf, np.nan]], np.float16).T
    np.testing.assert_array_equal(widened(halves), halves.astype(np.float32), strict=True)
    whole = np.arange(3, dtype=np.uint16)
    assert widened(whole) is whole
