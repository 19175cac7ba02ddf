"""The routes give what the Python API gives, and refuse the rest in words."""

import io
import json
import os
import shutil
import tarfile
from urllib.parse import quote, urlencode

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from PIL import Image

import twindex
from tests.server.parts import JSON, answers, serving
from tests.support import clustered, noise_picture
from twindex.sources import pictures as picture_sources

VECTORS = clustered(3, seed=9).astype(float)


def test_keys_and_vectors(rows, rows_server):
    index = twindex.open(rows)
    keys = index.keys()[[7, 19_999]].tolist()
    for _ in range(2):  # from the store, and then from memory
        assert rows_server.search(key=keys[0]).json == answers(index.search_keys(keys[0]))
        assert rows_server.search(VECTORS[:1].tolist(), k=3).json == answers(index.search(VECTORS[0], 3))
    assert rows_server.search(key=keys, k=1000).json == answers(index.search_keys(keys, 1000))
    found = rows_server.search(VECTORS.tolist(), where="key=*7").json
    assert found == answers(index.search(VECTORS, where=["key=*7"]))
    assert [(each["query"], each["version"], len(each["results"])) for each in found] == [
        (query, 1, 10) for query in "012"
    ]


def test_uploads_filters_and_columns(album, album_server, pictures):
    index, picture = twindex.open(album), (pictures / "reef/03.jpg").read_bytes()
    found = album_server.search(picture, {"Content-Type": "image/jpeg"}).json
    assert found == answers(index.search(picture)) and found[0]["results"][0]["key"] == "reef/03.jpg"
    where = ["year>=2020", "label=reef", "label=city"]
    found = album_server.search(picture, where=where, column="*").json
    assert found == answers(index.search(picture, where=where), "*")
    assert sorted((each["label"], each["year"]) for each in found[0]["results"]) == [
        (label, year) for label in ("city", "reef") for year in (2020, 2021)
    ]


def test_a_body_need_not_declare_its_type(rows_server):
    body, as_curl = json.dumps({"vectors": VECTORS.tolist()}, indent=1), "application/x-www-form-urlencoded"
    assert rows_server.search(body, {"Content-Type": as_curl}).json == rows_server.search(body, JSON).json
    assert rows_server.search(body + " " * (2 << 20)).refused(413, "the JSON is over the limit of 2 MiB")
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert rows_server.search(b"--x", form).refused(400, "--data-binary")


def test_an_offer_of_http_2_is_ignored(rows_server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert rows_server.search(VECTORS.tolist(), offer).json == rows_server.search(VECTORS.tolist()).json


def test_a_sample_is_steady_and_keeps_to_its_filter(album_server):
    def keys(**parameters):
        (answer,) = album_server.get("/api/sample", **parameters).json
        assert all(each["distance"] is None for each in answer["results"])
        return [each["key"] for each in answer["results"]]

    assert keys(k=30)[:10] == keys() != keys(seed=1) and len(set(keys(k=1000))) == 102
    assert sorted(keys(k=50, where="label=reef")) == [f"reef/{number:02}.jpg" for number in range(12)]
    assert keys(where="year>3000") == []


def test_info(album, album_server, rows_server):
    info = album_server.get("/api/info").json
    assert json.loads(json.dumps(twindex.info(album))).items() <= info.items()
    assert (info["name"], info["text"], info["columns"]["year"]) == ("album.twx", False, "int64")
    assert rows_server.get("/api/info").json["features"] == 24
    assert album_server.health() == {"status": "ok", "version": 1, "problem": None}


def test_odd_keys_work(album, album_server):
    index = twindex.open(album)
    odd = [key for key in index.keys().tolist() if key.startswith("odd/")]
    assert len(odd) == 6
    for key in odd:
        assert album_server.search(key=key).json == answers(index.search_keys(key))
        assert Image.open(io.BytesIO(album_server.get("/api/thumbnail", key=key).body)).format == "WEBP"
    assert album_server.get("/api/search?key=odd/latin%E9.png").json[0]["query"] == r"odd/latin\xe9.png"


def test_a_request_can_name_only_a_key(album, album_server):
    outside = noise_picture(album.parent / "outside.png", 0)
    inside = album.parent / "in/reef/03.jpg"
    for name in (
        outside,
        inside,
        "../outside.png",
        "reef/../reef/03.jpg",
        inside.as_uri(),
        album_server.url,
        "",
    ):
        assert album_server.get("/api/thumbnail", key=name).refused(404, "no item of this index has the key")
        assert album_server.search(key=name).refused(404, "no item of this index has the key")
    assert album_server.search(os.fsencode(inside)).refused(400, "not an image")
    assert album_server.search(json.dumps({"vectors": [str(inside)]}), JSON).refused(400, "valid array")


def test_thumbnails_show_only_what_was_indexed(build, pictures, tmp_path, monkeypatch, settle):
    shutil.copytree(pictures / "reef", tmp_path / "in")
    Image.new("RGB", (1600, 800), "red").save(tmp_path / "in/wide.png")
    with tarfile.open(tmp_path / "in/more.tar", "w") as archive:
        archive.add(pictures / "city", "city")
    settle()
    build(tmp_path / "in", tmp_path / "x.twx")
    (tmp_path / "in/00.jpg").unlink()
    noise_picture(tmp_path / "in/01.jpg", 0)
    listed, list_archive = [], picture_sources.list_archive
    monkeypatch.setattr(
        picture_sources, "list_archive", lambda *given: listed.append(1) or list_archive(*given)
    )
    with serving(tmp_path / "x.twx") as server:
        reply = server.get("/api/thumbnail", key="wide.png")
        image = Image.open(io.BytesIO(reply.body))
        assert image.size == (384, 192) and image.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)
        assert (reply.headers["Content-Type"], reply.headers["Twindex-Version"]) == ("image/webp", "1")
        known = {"If-None-Match": reply.headers["ETag"]}
        assert server.get("/api/thumbnail", known, key="wide.png").status == 304
        for number in range(3):
            assert server.get("/api/thumbnail", known, key=f"more.tar/city/0{number}.jpg").status == 200
        assert len(listed) == 1
        assert server.get("/api/thumbnail", key="00.jpg").refused(404, "File not found")
        assert server.get("/api/thumbnail", key="01.jpg").refused(404, "Changed since indexing")


@pytest.mark.parametrize(
    ("body", "parameters", "words"),
    [
        (None, {}, "give a key=KEY"),
        (None, {"text": "a tulip"}, "no text model"),
        (None, {"key": "x", "k": 1001}, "'k' cannot be used: input should be less than or equal to 1000"),
        (None, {"key": "x", "k": [1, 2]}, "more than once"),
        (None, {"key": "x", "wher": "a=1"}, "'wher' is unknown; the names are k, where"),
        (None, {"key": ["x"] * 65}, "at most 64"),
        (None, {"key": ["x"] * 11, "k": 1000}, "10,000 results"),
        (None, {"key": "x", "where": ["key=*"] * 33}, "at most 32"),
        (None, {"key": "x", "where": "key=" + "x" * 1000}, "at most 1000 characters"),
        (None, {"key": "x", "where": "year=1"}, "no column 'year'"),
        ([[1.0] * 24] * 65, {}, "at most 64"),
        ([[1.0] * 23], {}, "23 dimensions"),
        ([[1.0] * 24, [1.0]], {}, "differ in length"),
        ([[float("nan")] * 24], {}, "query 0"),
        ([["1"] * 24], {}, "at 'vectors.0.0'"),
        ([], {}, "at least 1"),
        (b'{"vectors": []}', {}, "at least 1"),
        (b"[[1.0]]", {}, 'should be an object. Send {"vectors": [[...]]}'),
        (b"{}", {}, "'vectors' must be given"),
        (b"GIF89a", {}, "built from features, not pictures; search it by key or by vectors"),
    ],
)
def test_bad_requests_are_told_why(rows_server, body, parameters, words):
    assert rows_server.search(body, **parameters).refused(400, words)


def test_a_wrong_route_or_method_is_told_the_right_ones(rows_server):
    assert rows_server.get("/search").refused(404, "/openapi.json lists")
    reply = rows_server.request("PUT", "/api/search")
    assert reply.refused(405, "GET, POST") and reply.headers["Allow"] == "GET, POST"


def test_a_vector_that_overflows_the_pca_is_refused(album_server):
    width = album_server.get("/api/info").json["features"]
    assert album_server.search([[1e300] * width]).refused(400, "too large")


def test_a_lone_picture_is_found_under_cosine(build, tmp_path):
    """It is the collection's mean, which PCA takes away."""
    picture = noise_picture(tmp_path / "in/only.png", 0)
    build(picture.parent, tmp_path / "x.twx", metric="cosine")
    with serving(tmp_path / "x.twx") as server:
        assert server.search(picture.read_bytes()).json[0]["results"] == [{"key": "only.png", "distance": 0}]
        assert server.search(key="only.png").json[0]["results"] == []
    index = twindex.open(tmp_path / "x.twx")
    assert index.search(picture, exact=True).distances.tolist() == [[0]]
    assert index.search(noise_picture(tmp_path / "other.png", 1)).distances[0, 0] > 0.1


def test_only_the_description_is_served_of_the_documentation(album_server):
    assert [album_server.get(path).status for path in ("/docs", "/redoc", "/openapi.json")] == [404, 404, 200]


@pytest.mark.parametrize("name", ["album", "rows"])
def test_requests_drawn_from_the_openapi_description_get_the_answers_that_it_describes(name, request):
    """Each part of a request is valid, or is one that this index knows, or is anything at all."""
    server, index = request.getfixturevalue(f"{name}_server"), twindex.open(request.getfixturevalue(name))
    description, width = server.get("/openapi.json").json, server.get("/api/info").json["features"]
    columns = st.sampled_from(["key", "label", "year", "note", "serial", "*"])
    values = st.text(max_size=8) | st.integers().map(str) | st.floats().map(str) | st.just("null")
    conditions = st.tuples(columns, st.sampled_from(["=", "!=", "<", ">="]), values).map("".join)
    known = {"key": st.sampled_from(index.keys()[:50].tolist()), "where": conditions, "column": columns}
    numbers = st.floats(-9, 9) | st.floats()
    vectors = st.lists(
        st.tuples(numbers, numbers).map(lambda two: two * (width // 2)), min_size=1, max_size=3
    )
    picture = noise_picture(request.getfixturevalue("tmp_path") / "a.png", 0).read_bytes()
    damaged = st.tuples(st.integers(0, len(picture)), st.binary()).map(lambda cut: picture[: cut[0]] + cut[1])
    operations = [(path, *each) for path, methods in description["paths"].items() for each in methods.items()]
    assert len(operations) == 7

    for path, method, operation in operations:
        valid = {each["name"]: from_schema(each["schema"]) for each in operation.get("parameters", [])}
        fitting = {name: known.get(name, each) for name, each in valid.items() if name != "text"}
        queries = st.one_of(
            st.fixed_dictionaries({"key": fitting.pop("key")} if "key" in fitting else {}, optional=fitting),
            st.fixed_dictionaries({}, optional=valid),
            st.dictionaries(st.sampled_from([*valid, "other"]), values | st.binary()),
        ).map(lambda each: urlencode(each, doseq=True, quote_via=quote))
        bodies = st.just((None, {}))
        if content := operation.get("requestBody", {}).get("content"):
            documents = from_schema(content["application/json"]["schema"]) | from_schema({})
            documents |= st.fixed_dictionaries({"vectors": vectors})
            bodies = st.tuples(documents.map(json.dumps) | st.binary(), st.just(JSON))
            bodies |= st.tuples(st.just(picture) | damaged, st.just({}))
        statuses = statuses_of(server, description, path, method, queries, bodies)
        assert max(statuses) < 500 and (min(statuses) < 300 or (name, path) == ("rows", "/api/thumbnail"))


def statuses_of(server, description, path, method, queries, bodies):
    responses, statuses = description["paths"][path][method]["responses"], set()

    @settings(max_examples=100 if path in ("/api/search", "/api/sample") else 15)
    @given(queries, bodies)
    def check(query, body):
        reply = server.request(method.upper(), f"{path}?{query}", *body)
        assert reply.status < 500, reply.body
        statuses.add(reply.status)
        if reply.body:
            described = responses["4XX" if reply.status >= 400 else str(reply.status)]["content"]
            schema = described[reply.headers["Content-Type"]]["schema"]
            if schema.get("format") != "binary":
                jsonschema.Draft202012Validator(schema | description).validate(reply.json)

    check()
    return statuses


def test_a_bug_in_a_search_is_logged_and_fails_only_its_request(rows_server, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("twindex.server.answers.by_key_and_text", lambda *_: 1 / 0)
        assert [rows_server.search(key="1", k=k).status for k in (1, 1000)] == [500, 500]
    assert "ZeroDivisionError" in caplog.text and rows_server.search(key="1").status == 200
