"""Filters: what each way of writing one means, and that filtered results are those of brute force."""

import csv
import io
import json
import operator
import random
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from fnmatch import fnmatchcase

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import twindex
from tests.support import brute_force, clustered, saved
from twindex.cli import app
from twindex.errors import InputError
from twindex.search.rules import EVERY_LIST, WIDEST_MARGIN, calibrated, stopping_rule

APART = unicodedata.normalize("NFD", "café")
KEYS = [
    "val/a.jpg",
    "val/a[1].jpg",
    "val/a1.jpg",
    "trip [2020]/b?.jpg",
    "trip [2020]/bc.jpg",
    f"{APART}/d.jpg",
]
TIMES = [
    datetime(2020, 5, 31),
    datetime(2020, 5, 31, 23, 30),
    datetime(2020, 6, 1),
    datetime(1969, 12, 31, 12),
]
COLUMNS = {
    "split": ["train", "val", "train", "null", "", None],
    "year": [2019, 2020, 2021, -(2**63), 2**63 - 1, None],
    "hash": pa.array([0, 1, 2**64 - 1, 2**64 - 2, 2**63, None], pa.uint64()),
    "score": pa.array([0.1, 0.2, 0.0, np.inf, np.nan, None], pa.float32()),
    "good": [True, False, True, False, False, None],
    "code": ["007", "7", "10", "9", "100", None],
    "Place Name": ["café", APART, "a=b", "<b>", "=1+1\n\x1b[2J", None],
    "day": [date(2020, 5, 31), date(2020, 6, 1), date(2021, 1, 1), date(1969, 12, 31), None, None],
    "taken": [*TIMES, None, None],
    "sent": pa.array([*TIMES, None, None], pa.timestamp("us", "UTC")),
    "w>h": [True, False, False, False, False, False],
    "distance": [1.5, 2.5, 3.5, 4.5, 5.5, 6.5],
    "ID": [1, 2, 3, 4, 5, 6],
    "Id": [6, 5, 4, 3, 2, 1],
}
VECTORS = np.arange(6.0)[:, None] * [1, 0]  # so that results for the first come in this order


def write_source(folder, keys, vectors, labels, columns):
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"], file["ids"], file["labels"] = vectors, keys, labels
    pq.write_table(pa.table({"key": keys, **columns}), folder / "metadata.parquet")
    return {"metadata": folder / "metadata.parquet", "key_column": "key"}


@pytest.fixture(scope="module")
def path(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    settings = write_source(folder, KEYS, VECTORS, ["cat", "dog", "cat", "5", APART, ""], COLUMNS)
    twindex.build(folder / "x.h5", folder / "x.twx", client=client, hasher="lsh", bits=8, **settings)
    return folder / "x.twx"


@pytest.fixture(scope="module")
def index(path):
    return twindex.open(path)


def passing(index, where, **options):
    """The items that pass, as a string of their positions."""
    (keys,) = index.search(VECTORS[0], where=where, **options).keys
    return "".join(str(KEYS.index(key)) for key in keys)


def cases(text):
    """Lines of conditions, which are joined by " & ", and of the items that pass."""
    lines = [line.strip().rpartition("->") for line in text.strip().splitlines()]
    return [pytest.param(where.split(" & "), items.strip(), id=where) for where, _, items in lines]


TYPED = """
    split=train -> 02
    SPLIT == 'train' -> 02
    split=Train ->
    split=train & split=val -> 012
    split!=train -> 134
    split<>train & split!=val -> 34
    split=null -> 5
    split="null" -> 3
    split="" -> 4
    split!=null -> 01234
    split=null & split=val -> 15
    split>train -> 1
    split=__import__('os') ->
    year >= 2020 & year<2022 -> 12
    year=2020.0 -> 1
    year=2020.5 ->
    year!=2020.5 -> 01234
    year>=2020.5 -> 24
    year<=2020.5 -> 013
    year<1e999999999 -> 01234
    year=99999999999999999999 ->
    year>-inf -> 01234
    year=9223372036854775806 ->
    year>9223372036854775806 -> 4
    hash=18446744073709551614 -> 3
    hash>-1 -> 01234
    hash=-1 ->
    score=0.1 -> 0
    score<=0.1 -> 02
    score>0.1 -> 13
    score>1e300 -> 3
    score=1e-60 ->
    score=null -> 45
    good=True -> 02
    good=false -> 134
    good!=1 -> 134
    code=007 -> 0
    code=7 -> 1
    code>=9 -> 234
    code>="9" -> 3
    place name=café -> 01
    "Place Name"=a=b -> 2
    Place Name=<b> -> 3
    w>h=true -> 0
    Id=1 -> 5
    day=2020-05-31 -> 0
    day=2020 -> 01
    day>2020-05 -> 12
    day>=2020-05-31T12:00 -> 12
    day<=1969-12-31 12:00 -> 3
    taken=2020-05-31 -> 01
    taken<=2020-05-31 -> 013
    taken>2020-05-31 -> 2
    taken=2020-05-31 23:30 -> 1
    taken=1969-12-31 -> 3
    sent=2020-05-31 -> 01
    sent=2020-06-01T01:30+02:00 -> 1
    sent>=2020-06-01T00:00:00Z -> 2
    label=cat & label=café -> 024
    label!=cat -> 134
    label=null -> 5
    label=bird ->
    key=val/* -> 012
    key!=val/* -> 345
    key=*/?.jpg -> 05
    key=val/a[1].jpg -> 1
    key=val/a[0-4].jpg -> 2
    key=val/a[!0-4]* -> 01
    key=val/a[[]* -> 1
    key=val/a[4-0]* ->
    key=val/a[* -> 1
    key=trip [2020]/* -> 34
    key=trip [2020]/b?.jpg -> 3
    key=caf?/* -> 5
    key=val ->
    key=val/a.jpg & key=café/* -> 05
"""


@pytest.mark.parametrize(("where", "items"), cases(TYPED))
def test_conditions_as_people_type_them(index, where, items):
    assert passing(index, where) == items
    assert index.count(where=where) == len(items)


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ({}, "012345"),
        ("year=2020", "1"),
        ({"split": "train", "label": ["cat", "dog"]}, "02"),
        ({"split": ["null", None]}, "35"),
        ({"split": []}, ""),
        ({"label": 5}, "3"),
        ({"label": ""}, "5"),
        ({"Place Name": APART}, "01"),
        ({"year": range(2020, 2030)}, "12"),
        ({"year": np.array([2019.0, np.nan])}, "05"),
        ({"year": pd.Series([2019, None], dtype="Int64")}, "05"),
        ({"year": pa.array([2019, None])}, "05"),
        ({"year": np.array(2020)}, "1"),
        ({"year": "2020", "good": np.False_}, "1"),
        ({"year": 10**5000}, ""),
        ({"hash": 2.0**63}, "4"),
        ({"score": {0.1, np.float32(0.2)}}, "01"),
        ({"day": date(2020, 5, 31), "taken": date(2020, 5, 31)}, "0"),
        ({"taken": [pd.Timestamp(TIMES[1]), np.datetime64(TIMES[2], "ns"), pd.NaT]}, "1245"),
        ({"sent": TIMES[1].replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5)))}, "1"),
        ({"key": KEYS[1:4]}, "123"),
        ({"key": "val/*"}, "012"),
        ((pc.field("year") > 2020) | pc.field("label").isin(["dog"]), "124"),
        (pc.field("Place Name").is_null() | (pc.field("ID") == 1), "05"),
        (pc.field("split") != "train", "134"),
        (pc.scalar(True), "012345"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_filters_from_python(index, where, items):
    assert passing(index, where) == items


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("yaer=2020", r"no column 'yaer'; its columns are key \(text\), label \(text\), .*year \(integers\)"),
        ("id=1", "could mean 'ID' or 'Id'"),
        ("train", "has no operator"),
        ("=train", "names no column"),
        ("split!=val and year>2019", "looks like several conditions"),
        ("split='val' OR split='train'", "looks like several conditions"),
        ("split!=a,b,Place Name = c", "looks like several conditions"),
        ("key!=val/* && (year<5)", "looks like several conditions"),
        ("split=", "has no value; write split=null"),
        ("year<null", "null goes only with"),
        ("year=new", r"year: 'new' is not a number; its columns are .*year \(integers\)"),
        ("year=>2020", "'>2020' is not a number"),
        ("score>nan", "is not a number"),
        ("good=maybe", "neither true nor false"),
        ("split>5", "not all numbers"),
        ("day=31/05/2020", "write it as 2020-05-31"),
        ("day=2020-02-30", "write it as 2020-05-31"),
        ("taken>2020-05-31T12:00Z", "has a time zone"),
        ("split=\udce9", "not UTF-8"),
        pytest.param("split=" + "x" * 10_000, "over the limit", id="long"),
        ([f"key={number}*" for number in range(101)], "limit of 100"),
        ([["year", ">", 2020]], "a condition must be a string"),
        ({"split": 1.5}, "the float '1.5' is not text"),
        ({"year": {">": 2020}}, "the dict .* is not a number"),
        ({"year": [[2020]]}, "the list .* is not a number"),
        ({3: 4}, "a column's name must be a string"),
        (len, "where must be a dictionary"),
        (pc.field("yaer") > 2020, r"yaer.*its columns are .*year \(integers\)"),
        (pc.field("year") > "new", r"its columns are .*year \(integers\)"),
        (pc.field("year"), r"its columns are .*year \(integers\)"),
    ],
)
def test_a_wrong_filter_names_the_cause(index, where, cause):
    with pytest.raises(InputError, match=cause):
        index.search(VECTORS[0], where=where)


def test_a_kept_filter_never_answers_for_another(index):
    where = {"year": [2019]}
    assert passing(index, where) == "0"
    where["year"].append(2020)
    assert [passing(index, where, label=label) for label in (None, "cat", "dog")] == ["01", "0", "1"]
    assert passing(index, {"ID": 1}) == "0"
    with pytest.raises(InputError, match="the bool 'True' is not a number"):
        passing(index, {"ID": True})
    assert [passing(index, pc.field("distance") < limit) for limit in (1.5, 1.5 + 1e-9)] == ["", "0"]


def test_threads_share_more_filters_than_are_kept(path):
    index = twindex.open(path)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda at: passing(index, f"ID<={at % 50 / 10}"), range(200)))
    assert found == ["012345"[: at % 50 // 10] for at in range(200)]


def search(*arguments):
    return CliRunner().invoke(app, ["search", *map(str, arguments)], catch_exceptions=False)


def test_the_command_shows_columns_in_every_format(path):
    asked = path, "--key", KEYS[5], "--where=good=false", "--max-distance=2"
    (answer,) = json.loads(search(*asked, "--show=*", "--json").stdout, parse_constant=pytest.fail)
    assert answer["query"] == KEYS[5]
    assert answer["results"][1] == {
        **{name: pa.array(values)[3].as_py() for name, values in COLUMNS.items()},
        **{"key": KEYS[3], "distance": 2.0, "distance_": 4.5, "label": "5", "score": "inf"},
        **{"day": "1969-12-31", "taken": "1969-12-31T12:00:00", "sent": "1969-12-31T12:00:00Z"},
    }
    shown = *asked, "--show=place name", "--show=good", "--show=day"
    assert list(csv.reader(io.StringIO(search(*shown, "--format=csv").stdout))) == [
        ["query", "rank", "key", "distance", "Place Name", "good", "day"],
        [KEYS[5], "1", KEYS[4], "1.0", "'=1+1\n\\x1b[2J", "false", ""],
        [KEYS[5], "2", KEYS[3], "2.0", "<b>", "false", "1969-12-31"],
    ]
    assert search(*shown).stdout.splitlines()[1:] == [
        "  rank  distance     Place Name   good         day  key",
        r"     1    1.0000  =1+1\n\x1b[2J  false              trip [2020]/bc.jpg",
        "     2    2.0000            <b>  false  1969-12-31  trip [2020]/b?.jpg",
    ]
    (answer,) = json.loads(search(path, "--key", KEYS[1], "-k1", "--show=score", "--json").stdout)
    assert answer["results"] == [{"key": KEYS[0], "distance": 1.0, "score": 0.1}]


def test_the_command_says_when_nothing_matches(path):
    result = search(path, "--key", KEYS[0], "--where=split=trian", "--where=year>0", "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, [{"query": KEYS[0], "results": []}])
    assert "No item matches 'split=trian', so" in result.stderr
    assert "conditions together" in search(path, "--key", KEYS[0], "--where=split=val", "--label=cat").stderr


def test_the_command_writes_parquet_and_replaces_only_results(path, index, tmp_path):
    query, output = saved(tmp_path / "q.npy", VECTORS[:2]), tmp_path / "out.parquet"
    result = search(path, query, "--key", KEYS[3], "-k2", "--output", output)
    assert (result.stdout, result.stderr) == ("", f"Wrote 6 results to {output}\n")
    tables = index.search(query, 2).to_arrow(), index.search_keys(KEYS[3], 2).to_arrow()
    assert pq.read_table(output) == pa.concat_tables(tables)
    assert tables[1]["distance_"].to_pylist() == [3.5, 5.5]

    printed = search(path, "--key", KEYS[3], "--radius=8", "--show=year", "--json", "--output", output).stdout
    assert pq.read_table(output).column_names == ["query", "rank", "key", "distance", "year", "version"]
    assert len(pq.read_table(output)) == len(json.loads(printed)[0]["results"]) == 5

    precious = shutil.copy(path.parent / "metadata.parquet", tmp_path)
    for target, cause in [
        (precious, "something other than search results"),
        (query, r"must end in \.parquet"),
    ]:
        with pytest.raises(InputError, match=cause):
            search(path, query, "--output", target)


def test_a_gallery_shows_the_picture_of_a_key(picture_index, tmp_path):
    search(
        picture_index, "--key", twindex.open(picture_index).keys()[0], "-k2", "--html", tmp_path / "x.html"
    )
    assert (tmp_path / "x.html").read_text().count("<img ") == 3


OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS[">="] = operator.ge
CHOICES = {
    "label": ["cat", "dog", "emu"],
    "split": ["test", "train", "val"],
    "year": range(2015, 2025),
    "score": [number / 10 for number in range(10)],
    "day": [date(2020, month, 15) for month in range(1, 13)],
}


def random_values(rng):
    return {name: rng.choice(some) if rng.random() < 0.9 else None for name, some in CHOICES.items()}


def random_condition(rng):
    if rng.random() < 0.2:
        return "key", rng.choice(["=", "!="]), rng.choice(["a/*", "*7", "?/1*[0-4]", "*/??"])
    name = rng.choice(list(CHOICES))
    if rng.random() < 0.1:
        return name, rng.choice(["=", "!="]), None
    return name, rng.choice([*OPERATORS, "="]), rng.choice(CHOICES[name])


def meets(item, conditions):
    """The rules of the manual, for one item."""

    def holds(name, sign, value):
        if name == "key":
            return fnmatchcase(item["key"], value) == (sign == "=")
        if value is None:
            return (item[name] is None) == (sign == "=")
        return item[name] is not None and OPERATORS[sign](item[name], value)

    return all(
        any(holds(*other) for other in conditions if other[:2] == each[:2])
        if each[1] == "="
        else holds(*each)
        for each in conditions
    )


def recalls_through_the_lists(index, queries, options, expected):
    """So few items are searched exactly, so this makes the same search take the way of a large index."""
    among, k = index.filters.matching(options["label"], options["where"]), expected.shape[1]
    if not k:
        return []
    snapshot, vectors = index.snapshot, index.snapshot.models.vectors(queries)
    rule = stopping_rule(snapshot, calibrated(snapshot, k), among.count / len(index))
    exhaustive = rule._replace(clearance=EVERY_LIST, margin=WIDEST_MARGIN)
    every, tuned = (index.rankings.with_work(vectors, k, 1, among, each)[1] for each in (exhaustive, rule))
    assert index.table.keys[every].tolist() == expected.tolist(), options
    assert among.allowed[tuned].all(), options
    return [np.isin(*rows).mean() for rows in zip(every, tuned, strict=True)]


def check_filters(index, items, vectors, rng):
    keys, queries = index.keys().tolist(), clustered(3, seed=rng.randrange(99))
    assert sorted(keys) == sorted(items)
    stored = np.array([vectors[key] for key in keys])
    by_bits = index.search(queries, len(keys), rank="hamming")
    recalls = []
    for _ in range(25):
        conditions = [random_condition(rng) for _ in range(rng.randint(1, 3))]
        label, k = rng.choice([None, None, ["cat", "emu"]]), rng.choice([1, 10, 400])
        where = [f"{name}{sign}{'null' if value is None else value}" for name, sign, value in conditions]
        options = {"label": label, "where": where}
        chosen = [
            meets(items[key], conditions) and (not label or items[key]["label"] in label) for key in keys
        ]
        allowed = np.array(keys)[chosen]
        distances, rows = brute_force(stored[chosen], queries, k)
        for found in (index.search(queries, k, **options), index.search(queries, k, exact=True, **options)):
            assert found.keys.tolist() == allowed[rows].tolist(), options
            np.testing.assert_allclose(found.distances, distances)
        assert index.search(queries[0], k, **options).keys.tolist() == allowed[rows[:1]].tolist()
        recalls += recalls_through_the_lists(index, queries, options, allowed[rows])
        for row in found.to_arrow().slice(0, 5).to_pylist():
            expected = items[row["key"]]
            assert {name: row[name] for name in expected} == pytest.approx(expected)

        own = rng.choice(keys)
        nearest = allowed[brute_force(stored[chosen], vectors[own][None], k + 1)[1][0]]
        assert index.search_keys(own, k, **options).keys[0].tolist() == nearest[nearest != own][:k].tolist()

        passed = np.isin(by_bits.keys[0].astype(str), allowed)
        ranked, bits = by_bits.keys[0][passed], by_bits.distances[0][passed]
        assert index.search(queries, k, rank="hamming", **options).keys[0].tolist() == ranked[:k].tolist()
        assert index.within(queries, 9, **options).keys[0].tolist() == ranked[bits <= 9].tolist()
        scored = set(index.search(queries[0], k, rank="surrogate", **options).keys[0])
        assert (len(scored), scored <= set(allowed)) == (min(k, len(allowed)), True)
    assert len(recalls) >= 30 and np.mean(recalls) >= 0.95


def test_filtered_results_are_those_of_brute_force_across_updates(build, client, tmp_path):
    rng, path = random.Random(0), tmp_path / "x.twx"
    vectors = {f"{'abc'[row % 3]}/{row}": vector for row, vector in enumerate(clustered(1500))}
    unused, items = list(vectors), {}
    for added, removed, changed in [(1200, 0, 0), (150, 100, 0), (0, 0, 200), (150, 100, 100)]:
        for key in rng.sample(list(items), removed):
            del items[key]
        for key in rng.sample(list(items), changed) + [unused.pop() for _ in range(added)]:
            items[key] = {"key": key, **random_values(rng)}
        columns = {name: [item[name] for item in items.values()] for name in CHOICES}
        labels = [label or "" for label in columns.pop("label")]
        columns["score"] = pa.array(columns["score"], pa.float32())
        settings = write_source(tmp_path, list(items), [vectors[key] for key in items], labels, columns)
        build(tmp_path / "x.h5", path, bits=32, **settings)
        check_filters(twindex.open(path), items, vectors, rng)
    assert twindex.compact(path, client=client).published
    check_filters(twindex.open(path), items, vectors, rng)


@pytest.mark.parametrize("value", ["'val and year>2019'", "salt and pepper", "a?b=1&c=2", "for year=1"])
def test_a_value_is_not_mistaken_for_several_conditions(index, value):
    assert passing(index, f"split!={value}") == passing(index, "split!=null")
