"""Metadata files as people save them: the same values, or a message that names the cause."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from twindex.column_types import from_records, merged_types, to_records
from twindex.errors import InputError
from twindex.sources.metadata import MetadataFile, match_rows

KEYS = ["cats/1.jpg", "cats/2.jpg", "dogs/3.jpg"]
CLEAN = [
    {"split": "train", "year": 2020, "score": 1.5, "ok": True, "day": dt.date(2020, 1, 31), "code": "007"},
    {"split": "val", "year": None, "score": 1234.25, "ok": False, "day": dt.date(2021, 2, 3), "code": "12"},
    {"split": "NA", "year": 1999, "score": None, "ok": None, "day": None, "code": None},
]


def read(path, keys=KEYS, key_column=None):
    """Each key's values, and the file."""
    root = str(path.parent / "images")
    file = MetadataFile(str(path), root, keys, key_column, shared=False, label_column="label")
    rows = pa.concat_tables(file.rows())
    row_of_key, _ = match_rows(rows, keys, str(path), root)
    records = [rows["metadata"][row].as_py() if row >= 0 else "" for row in row_of_key]
    return from_records(records, file.types).to_pylist(), file


def written(tmp_path, text):
    (path := tmp_path / "metadata.csv").write_text(text, newline="")
    return path


@pytest.mark.parametrize(
    "text",
    [
        "path,split,year,score,ok,day,code\ncats/1.jpg,train,2020,1.5,true,2020-01-31,007\n"
        "cats/2.jpg,val,,1234.25,false,2021-02-03,12\ndogs/3.jpg,NA,1999,,,,\n",
        # A German spreadsheet, with a title, empty rows and an empty column
        "\ufeffMeine Fotos;;;;;;;\r\n\r\nFile;split;year;score;ok;day;code;\r\n"
        "3.jpg;NA;1999;;;;;\r\n;;;;;;;\r\n;;;EUR\r\n"
        "1.JPG; train ;2020;1,5;TRUE;31.01.2020;007;\r\n2.jpg;val;#N/A;1.234,25;FALSE;3.2.2021;12;\r\n",
        # An American one, whose column of names has no known title
        "split,shot,year,score,ok,day,code\ntrain,cats\\1.jpg,2020,1.50,True,1/31/20,007\n"
        'val,cats\\2.jpg,NA,"1,234.25",False,2/3/21,12\nNA,dogs\\3.jpg,1999,N/A\n',
        # pandas, with its row numbers
        "\tkey\tsplit\tyear\tscore\tok\tday\tcode\n"
        "0\tcats/1.jpg\ttrain\t2020.0\t1.5\tTrue\t31 Jan 2020\t007\n"
        "1\tcats/2.jpg\tval\tnan\t1.23425e3\tFalse\t3 Feb 2021\t12\n2\tdogs/3.jpg\tNA\t1999.0\t\t\t\t\n",
    ],
)
def test_spellings_of_one_table_give_the_same_values(tmp_path, text):
    values, file = read(written(tmp_path, text))
    assert (values, file.remarks) == (CLEAN, [])
    assert list(file.types.values()) == ["string", "int64", "float64", "bool", "date", "string"]


def test_parquet_keeps_its_types_and_leaves_out_lists(tmp_path):
    table = pa.Table.from_pylist(CLEAN).append_column("embedding", [[[1.0], [2.0], [3.0]]])
    pq.write_table(table.append_column("id", [[7, 8, 9]]), path := tmp_path / "m.parquet")
    assert read(path, ["7", "8", "9"])[0] == CLEAN
    pd.DataFrame({"year": [1, 2]}, index=["007", "7"]).to_parquet(path)
    assert read(path, ["7", "007"])[0] == [{"year": 2}, {"year": 1}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (
            ["2020-01-31T10:00:00+01:00", "2020-01-31 09:00Z"],
            [dt.datetime(2020, 1, 31, 9, tzinfo=dt.UTC)] * 2,
        ),
        (["2020-01-31 00:00:00.0", "2020-01-31"], [dt.datetime(2020, 1, 31)] * 2),
        (["2020:01:31 10:00:00", "2020:01:31 10:00:00"], [dt.datetime(2020, 1, 31, 10)] * 2),
        (["1/31/2020 1:05 PM", "01/31/2020 01:05 PM"], [dt.datetime(2020, 1, 31, 13, 5)] * 2),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["9007199254740993", "-1"], [9007199254740993, -1]),
        (["\u22121.5", "(\uff12)"], [-1.5, -2]),
        (["#DIV/0!", "7"], [None, 7]),
        (["+4912345", "12"], ["+4912345", "12"]),
        (["1.250", "2.5"], [1.25, 2.5]),
        (["2020-02-30", "2020-02-01"], ["2020-02-30", "2020-02-01"]),
        (["today", "2020-02-01"], ["today", "2020-02-01"]),
    ],
)
def test_a_column_has_a_type_only_if_all_its_cells_fit(tmp_path, cells, values):
    path = written(tmp_path, "path;x\n" + "".join(map("{};{}\n".format, KEYS, cells)))
    assert [row["x"] for row in read(path)[0][:2]] == values


def test_another_column_settles_a_doubtful_spelling(tmp_path):
    values, file = read(written(tmp_path, "path;day;size;end;x\n1.jpg;01/02/2020;1,234;31/12/2020;0,5\n"))
    assert (values[0]["day"], values[0]["size"], file.remarks) == (dt.date(2020, 2, 1), 1.234, [])


def test_one_odd_cell_far_down_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("twindex.sources.metadata._BATCH_ROWS", 50)
    rows = "".join(f"k{row},{'unknown' if row == 140 else row}\n" for row in range(149))
    values, file = read(written(tmp_path, "key,year\n" + rows), ["k1", "k140"])
    assert values == [{"year": "1"}, {"year": "unknown"}]
    assert "'unknown' is unlike its other values" in file.remarks[0]


def test_row_numbers_titled_id_do_not_take_the_place_of_file_names(tmp_path):
    path = written(tmp_path, "id,filename,split\n1,2.jpg,two\n2,1.jpg,one\n")
    assert read(path)[0][:2] == [{"id": 2, "split": "one"}, {"id": 1, "split": "two"}]


@pytest.mark.parametrize(
    ("text", "key_column", "message"),
    [
        ("1.jpg,train\n2.jpg,val\n", None, "has no header"),
        ("path,a,a\n1.jpg,1,2\n", None, "2 columns titled `a`"),
        ("path,a\n1.jpg,1\ncats/1.jpg,2\n", None, "lines 2 and 3: both are about cats/1.jpg"),
        ("path,a\n1.jpg,1,2\n", None, "line 2: more than the 2 cells"),
        ("path,a\n1.jpg,1\n", "uid", "no column `uid` .* it has `path`, `a`"),
        (
            "path,day\n1.jpg,\n2.jpg,01/02/2020\n",
            None,
            "line 3: '01/02/2020' under `day` may start with the day",
        ),
        ("path;size\n1.jpg;12\n2.jpg;1.234\n", None, "line 3: '1.234' under `size` may have a decimal mark"),
        ("path\tsize\n1.jpg\t1,234\n", None, "'1,234' under `size` may have a decimal mark"),
        ("left,right\n1.jpg,2.jpg\n", None, "cannot tell which column"),
        ('path,a\n1.jpg,"open\n2.jpg,x\n', None, "quote is never closed"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, key_column, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, text), key_column=key_column)


def test_records_give_back_every_value():
    texts = ['a "quote", a \\ and a\nline,', "\0\u2028é😀", ""]
    table = pa.table(
        {
            'odd "name",': texts,
            "small": pa.array([0.1, float("inf"), None], pa.float32()),
            "large": [0.1 + 0.2, 5e-324, -1.7976931348623157e308],
            "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "when": pa.array([0, 1, None], pa.timestamp("us", "UTC")),
        }
    )
    records, types = to_records(table)
    assert from_records(records.to_pylist(), types).equals(table)


def test_parts_with_different_types_are_read_in_one_that_holds_all():
    first = pa.table({"n": [1], "x": [1], "key": [1], "took": [dt.timedelta(milliseconds=1500)]})
    parts = [to_records(first), to_records(pa.table({"n": [0.5], "x": ["a"], "nan": [float("nan")]}))]
    table = from_records([records[0].as_py() for records, _ in parts], merged_types(t for _, t in parts))
    expected = {"n": [1, 0.5], "x": ["1", "a"], "key_": [1, None], "took": [1.5, None], "nan": [None, None]}
    assert table.to_pydict() == expected
