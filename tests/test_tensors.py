import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from twindex.errors import InputError
from twindex.tensors import as_array

ROWS = np.array([[1, -2.5, 0.125], [3, 0, 96]], np.float32)


def test_tensors_of_any_kind_give_their_values():
    torch = pytest.importorskip("torch")
    plain = torch.tensor(ROWS)
    learning = plain.clone().requires_grad_() * 1
    for given in (
        plain.bfloat16(),
        plain.to(torch.float8_e4m3fn),
        plain.to_sparse(),
        learning,
        list(learning.bfloat16()),
    ):
        np.testing.assert_array_equal(as_array(given, "the rows"), ROWS, strict=True)
    assert as_array(plain.half(), "the rows").dtype == np.float16
    with pytest.raises(InputError, match="the rows cannot be read as numbers"):
        as_array(plain.to("meta"), "the rows")


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (ROWS.astype(ml_dtypes.bfloat16), np.float32),
        (ROWS.astype(np.longdouble), np.float64),
        (pd.DataFrame(ROWS).astype("Float64"), np.float64),
        (pd.Series(list(ROWS)), np.float32),
        (pa.array(list(ROWS), pa.list_(pa.float32(), 3)), np.float32),
    ],
)
def test_other_libraries_arrays_give_their_values(given, dtype):
    np.testing.assert_array_equal(as_array(given, "the rows"), ROWS.astype(dtype), strict=True)


def test_an_array_is_not_copied():
    assert as_array(ROWS, "the rows") is ROWS


def test_a_data_frame_with_a_column_of_vectors_is_told_which_column_to_pass():
    with pytest.raises(InputError, match="column 'embedding' holds vectors; pass that column alone"):
        as_array(pd.DataFrame({"id": range(len(ROWS)), "embedding": list(ROWS)}), "the rows")


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(InputError, match="their rows differ in length"):
        as_array([[1, 2], [3]], "the rows")
    if np.finfo(np.longdouble).max > np.finfo(np.float64).max:
        with pytest.raises(InputError, match="beyond the range of float64"):
            as_array(ROWS.astype(np.longdouble) * np.finfo(np.float64).max, "the rows")
