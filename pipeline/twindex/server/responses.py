"""Answers and refusals as JSON."""

from pydantic_core import to_json
from starlette.responses import Response

from twindex.errors import InputError, TwindexError, UnknownKeyError
from twindex.server.limits import Refusal


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """JSON has no infinity and no NaN, so they become null."""
    return Response(to_json(value, inf_nan_mode="null"), status, headers, "application/json")


def refused(error: Refusal | TwindexError) -> Response:
    """Bad input is the client's to correct. Any other of twindex's errors is the index's, and may pass."""
    detail = {"detail": printable(error)}
    if isinstance(error, Refusal):
        return json_response(detail, error.status, error.headers)
    if isinstance(error, UnknownKeyError):
        return json_response(detail, 404)
    return json_response(detail, 400 if isinstance(error, InputError) else 503)


def printable(value: object) -> str:
    """Its text, with an escape for each byte of a path that is not UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()
