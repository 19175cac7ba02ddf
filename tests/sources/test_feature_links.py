"""Dangling links in a folder of feature files."""

import numpy as np
import pytest

from twindex.errors import InputError
from twindex.sources import open_source


@pytest.mark.parametrize("name", ["model.pt", "last.CKPT", "train.log", "notes.txt"])
def test_a_dangling_side_file_is_passed_over(tmp_path, name):
    np.save(tmp_path / "a.npy", np.ones((2, 4)))
    (tmp_path / name).symlink_to("nowhere")
    assert open_source(tmp_path).scan().keys == ["a.npy/0", "a.npy/1"]


@pytest.mark.parametrize("name", ["shards", "shards.v2", "2024.trip", "b.npy"])
def test_a_dangling_link_that_may_have_held_rows_is_refused(tmp_path, name):
    np.save(tmp_path / "a.npy", np.ones((2, 4)))
    (tmp_path / name).symlink_to("nowhere")
    with pytest.raises(InputError, match=f"{name}/?: a link that leads nowhere"):
        open_source(tmp_path)
