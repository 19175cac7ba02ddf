"""The HTTP API and the page."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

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
from twindex.server.thumbnails import Thumbnails
from twindex.version import VERSION

Endpoint = Callable[[Request], Awaitable[Response]]

_QUICK_K = 100  # a search for more is not tried on the event loop
_JSON = "application/json"
_JSON_START = re.compile(rb"\s*[{\[]")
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


def create_app(follower: Follower, access: Access, searches: Dispatcher, thumbnails: Thumbnails) -> ASGIApp:
    # FastAPI's pages of documentation load their scripts from other hosts.
    app = FastAPI(title="twindex", version=VERSION, docs_url=None, redoc_url=None, responses=_REFUSALS)
    app.router.redirect_slashes = False
    uploads = Quota(limits.MAX_UPLOADS, "uploads")
    answered = list[schemas.Answer]

    def reply(found: answers.Answers) -> Response:
        thumbnails.expect(found)
        return json_response(found)

    @app.get("/api/ping", status_code=204)
    async def ping(request: Request) -> Response:
        """Does nothing, for checking a token or timing a round trip."""
        return Response(status_code=204)

    @app.get("/api/search", response_model=answered, openapi_extra=described(schemas.Search))
    async def search_by_key_or_text(request: Request) -> Response:
        """The items nearest to each `key`, apart from that item itself, and then to each `text`."""
        asked = parameters(request, schemas.Search)
        if not (asked.key or asked.text):
            raise InputError("give a key=KEY or a text=PHRASE, or POST a picture or vectors")
        plain = _check_size(len(asked.key) + len(asked.text), asked) and not asked.text

        def is_quick(index: Index) -> bool:
            return plain and index.lookup.has_read(asked.key[0])  # suggestions for an unknown key take long

        return reply(await searches.run(lambda index: answers.by_key_and_text(index, asked), is_quick))

    @app.post(
        "/api/search",
        response_model=answered,
        openapi_extra=described(schemas.Options) | {"requestBody": _SEARCH_BODY},
    )
    async def search_by_picture_or_vectors(request: Request) -> Response:
        """The items nearest to the image file that is the body, or to each of some vectors as JSON."""
        asked, headers = parameters(request, schemas.Options), dict(request.scope["headers"])
        kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        declared = int(headers.get(b"content-length", 0))
        if kind == b"multipart/form-data":
            raise InputError("send the picture itself as the body, not a form: curl --data-binary @FILE")
        if kind == b"application/json":
            body = await read_body(request.receive, declared, limits.MAX_JSON_BYTES, "the JSON")
        else:
            with uploads:
                body = await read_body(request.receive, declared, limits.MAX_UPLOAD_BYTES, "the picture")
                if not _JSON_START.match(body):  # which `curl -d` sends as a form's type
                    return reply(await searches.run(lambda index: answers.by_picture(index, body, asked)))
            if len(body) > limits.MAX_JSON_BYTES:
                raise too_large("the JSON", limits.MAX_JSON_BYTES)
        vectors = schemas.vectors(body)
        plain = _check_size(len(vectors), asked)
        found = await searches.run(lambda index: answers.by_content(index, vectors, asked), lambda _: plain)
        return reply(found)

    @app.get("/api/sample", response_model=answered, openapi_extra=described(schemas.Sample))
    async def sample(request: Request) -> Response:
        """Items at random, among those that meet the conditions."""
        asked = parameters(request, schemas.Sample)
        return reply(await searches.run(lambda index: answers.sample(index, asked)))

    @app.get(
        "/api/thumbnail",
        response_class=Response,
        responses={200: {"content": {"image/webp": _BINARY}}, 304: {"description": "It has that ETag."}},
        openapi_extra=described(schemas.Item),
    )
    async def thumbnail(request: Request) -> Response:
        """A small picture of an item. 404 if its original has gone or changed."""
        key = parameters(request, schemas.Item).key
        return await thumbnails.response(key, request.headers.get("if-none-match"))

    @app.get("/api/info", response_model=schemas.Info)
    async def info() -> Response:
        """What the current version holds, and how it can be searched."""
        return Response(json.dumps(await searches.run(answers.info)), media_type=_JSON)

    @app.get(HEALTH, response_model=schemas.Health, openapi_extra={"security": []})
    async def health(request: Request) -> Response:
        """200 whenever the server can answer, even from an older version. It needs no token."""
        status, problem = follower.health()
        details = {"version": follower.index.version, "problem": problem}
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

    @app.exception_handler(404)
    async def refuse_path(*_: object) -> Response:
        return refused(
            Refusal(404, "there is no such route; the page is at /, and /openapi.json lists the rest")
        )

    @app.exception_handler(405)
    async def refuse_method(request: Request, _: Exception) -> Response:
        """Starlette would name the methods of only the first route that has the path."""
        routes = [route for route in app.routes if isinstance(route, Route)]
        methods = [
            name for each in routes if each.path == request.scope["path"] for name in each.methods or ()
        ]
        allowed = ", ".join(sorted(methods))
        return refused(Refusal(405, f"this route takes only {allowed}", {"allow": allowed}))

    if access.needs_token:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    direct: dict[tuple[str, str], Endpoint] = {
        ("GET", "/api/ping"): ping,  # so that its round trip is a search's, without the search
        ("GET", "/api/search"): search_by_key_or_text,
        ("POST", "/api/search"): search_by_picture_or_vectors,
    }
    return _guarded(access, direct, app)


def _guarded(access: Access, direct: dict[tuple[str, str], Endpoint], app: FastAPI) -> ASGIApp:
    """Apply `access` before all else, such as reading a body. Then call a `direct` endpoint, or the app.

    FastAPI only describes the direct endpoints, as its work for a request would take longer than a search.
    """

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp
        try:
            access.check(scope["path"], dict(scope["headers"]))
            endpoint = direct.get((scope["method"], scope["path"]))
            answer = await endpoint(Request(scope, receive)) if endpoint else app
        except (Refusal, TwindexError) as error:
            answer = refused(error)
        await answer(scope, receive, send)

    return serve


def _check_size(queries: int, asked: schemas.Options) -> bool:
    """Refuse a request that is too large. Returns whether it is one plain query."""
    if queries > limits.MAX_QUERIES or queries * asked.k > limits.MAX_RESULTS:
        raise InputError(
            f"{queries} queries with k={asked.k} are over the limit of {limits.MAX_QUERIES} queries and "
            f"{limits.MAX_RESULTS:,} results; send them in several requests"
        )
    return queries == 1 and asked.k <= _QUICK_K and not (asked.where or asked.column)
