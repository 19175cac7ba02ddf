"""Label files in whole builds, and searches among labelled items."""

import numpy as np
import pytest
from typer.testing import CliRunner

import twindex
from tests.support import clustered, noise_picture, saved
from twindex.cli import app
from twindex.errors import InputError


def test_a_row_for_a_sibling_folder_labels_nothing_and_is_counted(build, tmp_path):
    for seed, part in enumerate(["train", "val"]):
        noise_picture(tmp_path / part / "images/0.jpg", seed)
    (file := tmp_path / "labels.csv").write_text("path,label\ntrain/images/0.jpg,bus\n")
    report = build(tmp_path / "val/images", tmp_path / "x.twx", labels=file)
    assert (twindex.open(tmp_path / "x.twx").labels().tolist(), report.unmatched_labels) == ([""], 1)
    file.write_text("path,label\n")
    with pytest.raises(InputError, match=r"no row .* gives a label to an item"):
        build(tmp_path / "val/images", tmp_path / "x.twx")


def test_columns_are_stored_until_no_label_file_is_used(build, tmp_path):
    source, index = saved(tmp_path / "x.npy", clustered(30)), tmp_path / "x.twx"
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"n,label,colour\n7,plain,{name}\n")

    def update(**settings):
        trained = build(source, index, **settings).trained
        return set(twindex.open(index).labels().tolist()) - {""}, trained

    assert update(labels=tmp_path / "a.csv", key_column="n", label_column="colour") == ({"a"}, True)
    assert update(labels=tmp_path / "b.csv") == ({"b"}, False)
    assert update(label_column="") == ({"plain"}, False)
    assert update(label_column="colour") == ({"b"}, False)
    assert update(labels="none", allow_removals=True) == (set(), False)
    with pytest.raises(InputError, match="--key-column names a column of a label file"):
        update(key_column="n")
    assert update(labels=tmp_path / "a.csv") == ({"plain"}, False)


def test_several_labels_mean_any_of_them(picture_index, pictures):
    index, query = twindex.open(picture_index), next(pictures.rglob("*.jpg"))
    wanted = sorted(set(index.labels().tolist()))[:2]
    members = sorted(index.keys()[np.isin(index.labels().tolist(), wanted)].tolist())
    assert sorted(index.search(query, k=999, label=wanted).keys[0].tolist()) == members
    assert sorted(index.within(query, index.bits, label=iter(wanted * 2)).keys[0].tolist()) == members
    options = ["-k", "999", "--format", "csv", "--label", wanted[0], "--label", wanted[1]]
    printed = CliRunner().invoke(app, ["search", str(picture_index), str(query), *options]).stdout
    assert sorted(line.split(",")[2] for line in printed.splitlines()[1:]) == members
    with pytest.raises(InputError, match="has the label 'absent'"):
        index.search(query, label=[wanted[0], "absent"])
    with pytest.raises(InputError, match="list of labels is empty"):
        index.search(query, label=[])


@pytest.mark.parametrize("option", ["--labels", "--key-column", "--label-column"])
def test_a_second_label_file_or_column_is_refused(tmp_path, option):
    result = CliRunner().invoke(
        app, ["index", str(tmp_path), str(tmp_path / "x.twx"), option, "a", option, "b"]
    )
    assert (result.exit_code, f"give {option} once" in result.output) == (2, True)
