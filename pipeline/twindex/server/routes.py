"""The HTTP API and the page."""

import json
import re
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.routing import Route

from twindex.errors import InputError, TwindexError
from twindex.reports.pages import render_page
from twindex.search.index import Index
from twindex.server import answers, limits, schemas
from twindex.server.access import HEALTH, PAGE, Access
from twindex.server.bodies import read_body, too_large
from twindex.server.dispatch import Dispatcher
from twindex.server.following import Follower
from twindex.server.limits import Quota, Refusal
from twindex.server.responses import json_response, refused
from twindex.server.schemas import described, parameters
from twindex.server.thumbnails import Thumbnails, identify
from twindex.version import VERSION

_QUICK_K = 100  # a search for more is not tried on the event loop
_JSON = "application/json"
_JSON_OBJECT = re.compile(rb"\s*\{")
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_PAGE_MAY_LOAD = "img-src data: blob:; connect-src 'self'"
_PAGE_HEADERS = {"cross-origin-opener-policy": "same-origin", "cache-control": "no-cache"}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Error, "description": "The request is refused."},
    503: {"model": schemas.Error, "description": "The server is busy, or cannot read the index."},
}
_SEARCH_BODY = {
    "required": True,
    "content": {_JSON: {"schema": schemas.Vectors.model_json_schema()}, "application/octet-stream": _BINARY},
}


def create_app(
    follower: Follower, access: Access, searches: Dispatcher, pictures: Dispatcher, thumbnails: Thumbnails
) -> FastAPI:
    """The routes, without the `Guard`. `searches` runs the searches, and `pictures` makes the thumbnails."""
    # FastAPI's pages of documentation load their scripts from other hosts.
    app = FastAPI(title="twindex", version=VERSION, docs_url=None, redoc_url=None, responses=_REFUSALS)
    app.router.redirect_slashes = False
    uploads = Quota(limits.MAX_UPLOADS, "uploads")
    answered = list[schemas.Answer]

    @app.get("/api/ping", status_code=204)
    async def ping() -> Response:
        """Does nothing, for checking a token or timing a round trip."""
        return Response(status_code=204)

    first_search = len(app.router.routes)

    @app.get("/api/search", response_model=answered, openapi_extra=described(schemas.Search))
    async def search_by_key_or_text(request: Request) -> Response:
        """The items nearest to each `key`, apart from that item itself, and then to each `text`."""
        asked = parameters(request, schemas.Search)
        if not (asked.key or asked.text):
            raise InputError("give a key=KEY or a text=PHRASE, or POST a picture or vectors")
        plain = _check_size(len(asked.key) + len(asked.text), asked) and not asked.text

        def is_quick(index: Index) -> bool:
            return plain and index.lookup.has_read(asked.key[0])  # suggestions for an unknown key take long

        return json_response(
            await searches.run(lambda index: answers.by_key_and_text(index, asked), is_quick)
        )

    @app.post(
        "/api/search",
        response_model=answered,
        openapi_extra=described(schemas.Options) | {"requestBody": _SEARCH_BODY},
    )
    async def search_by_picture_or_vectors(request: Request) -> Response:
        """The items nearest to the image file that is the body, or to each of some vectors as JSON."""
        asked = parameters(request, schemas.Options)
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind == "multipart/form-data":
            raise InputError("send the picture itself as the body, not a form: curl --data-binary @FILE")
        if kind == _JSON:
            body = await read_body(request, limits.MAX_JSON_BYTES, "the JSON")
        else:
            with uploads:
                body = await read_body(request, limits.MAX_UPLOAD_BYTES, "the picture")
                if not _JSON_OBJECT.match(body):  # which `curl -d` sends as a form's type
                    found = await searches.run(lambda index: answers.by_content(index, body, asked))
                    return json_response(found)
            if len(body) > limits.MAX_JSON_BYTES:
                raise too_large("the JSON", limits.MAX_JSON_BYTES)
        vectors = schemas.vectors(body)
        plain = _check_size(len(vectors), asked)
        found = await searches.run(lambda index: answers.by_content(index, vectors, asked), lambda _: plain)
        return json_response(found)

    # FastAPI's routes only describe the searches. Starlette's, which match first, run them: FastAPI would
    # parse the query string a second time, and its other work for a request takes half as long as a search.
    app.router.routes[first_search:first_search] = [
        Route("/api/search", search_by_key_or_text, methods=["GET"]),
        Route("/api/search", search_by_picture_or_vectors, methods=["POST"]),
    ]

    @app.get("/api/sample", response_model=answered, openapi_extra=described(schemas.Sample))
    async def sample(request: Request) -> Response:
        """Items at random, among those that meet the conditions."""
        asked = parameters(request, schemas.Sample)
        return json_response(await searches.run(lambda index: answers.sample(index, asked)))

    @app.get(
        "/api/thumbnail",
        response_class=Response,
        responses={200: {"content": {"image/webp": _BINARY}}, 304: {"description": "It has that ETag."}},
        openapi_extra=described(schemas.Item),
    )
    async def thumbnail(request: Request) -> Response:
        """A small picture of an item. 404 if its original has gone or changed."""
        given, known = parameters(request, schemas.Item).key, request.headers.get("if-none-match")

        def answer(index: Index) -> Response:
            key, digest = identify(index, given)
            headers = {"etag": f'"{digest.hex()}"', "cache-control": "private, no-cache"}
            headers["twindex-version"] = str(index.version)
            if known == headers["etag"]:
                return Response(None, 304, headers)
            return Response(thumbnails.webp(index, key, digest), 200, headers, "image/webp")

        return await pictures.run(answer)

    @app.get("/api/info", response_model=schemas.Info)
    async def info() -> Response:
        """What the current version holds, and how it can be searched."""
        return Response(json.dumps(await searches.run(answers.info)), media_type=_JSON)

    @app.get(HEALTH, response_model=schemas.Health, openapi_extra={"security": []})
    async def health(request: Request) -> Response:
        """200 whenever the server can answer, even from an older version. It needs no token."""
        details = {"version": follower.index.version, "problem": follower.problem}
        status = "stale" if details["problem"] else "ok"
        trusted = access.trusts(request.headers.get("authorization", "").encode("latin-1"))
        return json_response({"status": status} | (details if trusted else dict.fromkeys(details)))

    parts, policy = render_page("server", _PAGE_MAY_LOAD, title="Search", max_k=limits.MAX_K)
    html = "".join(parts)

    @app.get(PAGE, include_in_schema=False)
    async def page() -> Response:
        headers = {"content-security-policy": f"{policy}; frame-ancestors 'none'", **_PAGE_HEADERS}
        return Response(html, 200, headers, "text/html")

    @app.exception_handler(Refusal)
    @app.exception_handler(TwindexError)
    async def refuse(_: Request, error: Refusal | TwindexError) -> Response:
        return refused(error)

    if access.needs_token:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return app


def _check_size(queries: int, asked: schemas.Options) -> bool:
    """Refuse a request that is too large. Returns whether it is one plain query."""
    if queries > limits.MAX_QUERIES or queries * asked.k > limits.MAX_RESULTS:
        raise InputError(
            f"{queries} queries with k={asked.k} are over the limit of {limits.MAX_QUERIES} queries and "
            f"{limits.MAX_RESULTS:,} results; send them in several requests"
        )
    return queries == 1 and asked.k <= _QUICK_K and not (asked.where or asked.column)
