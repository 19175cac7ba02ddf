"""What obstore's errors mean. They carry the HTTP status and the socket's error only as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EIO, ENOENT
from http import HTTPStatus

from obstore.exceptions import BaseError

# 409 means that another write to the object is under way. It may yet fail, so the object need not exist.
_TRANSIENT_STATUSES = {408, 409, 429, *range(500, 600)} - {501, 505}
_TRANSIENT_CODES = {"RequestTimeout", "InternalError", "SlowDown"}  # these also come with 400 or 200
_STATUS_ADVICE = {
    401: "Check the credentials",
    403: "Check the credentials and their permissions. A requester-pays bucket needs AWS_REQUEST_PAYER=true",
    501: "For an index, the server must support conditional puts",
}


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raise obstore's errors as the `OSError` that a local disk would give."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(ENOENT, "No such object") from None
    except BaseError as error:
        raise OSError(EIO, describe(error)) from None
    except ValueError as error:
        if not str(error).startswith("Could not parse path"):
            raise
        raise OSError(EIO, "its name holds a control character, `//`, or a part `.` or `..`") from None


def is_transient(error: BaseError) -> bool:
    """Whether the same request may well succeed later."""
    details = _details(error)
    if _field(r'(?:<Code>|code: ")(\w+)', details) in _TRANSIENT_CODES:
        return True
    if status := _status(error):
        return status in _TRANSIENT_STATUSES
    return "HttpError {" in details and "kind: Builder" not in details and not _tls_problem(details)


def is_credential_lookup(error: BaseError) -> bool:
    """Whether obstore, given no keys, failed to get some from the machine's metadata service."""
    return bool(re.search(r"//[^/\s]+/latest/(api/token|meta-data/)", _details(error)))


def describe(error: BaseError) -> str:
    """One line with the cause and the remedy. A server's answer is not quoted whole: it may echo a token."""
    details = _details(error)
    server = _field(r"^ +(https?://[^/\s?,]+)", details) or "the server"
    if is_credential_lookup(error):
        return (
            "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or AWS_SKIP_SIGNATURE=true for a public bucket"
        )
    if status := _status(error):
        reason = ": ".join(re.findall(r"<(?:Code|Message)>([^<]+)", details))
        reason = reason or next((known.phrase for known in HTTPStatus if known == status), "")
        answer = f"{server} answered {status} {reason}".rstrip(". ")
        return f"{answer}. {_STATUS_ADVICE[status]}" if status in _STATUS_ADVICE else answer
    if "BareRedirect" in details:
        return "the bucket is in another region. Set AWS_REGION to the bucket's"
    if problem := _tls_problem(details):
        return (
            f"no TLS connection to {server} ({problem}). Check AWS_ENDPOINT_URL and the server's certificate"
        )
    if is_transient(error) and "HttpError {" in details:
        cause = "timed out" if "TimedOut" in details else _field(r'(?:message|error): "(.+)"', details)
        return (
            f"the connection to {server} failed ({cause or 'closed early'}). "
            "Check the network, AWS_ENDPOINT_URL and AWS_REGION"
        )
    return str(error).partition("\n\nDebug source")[0].replace("\n", " ")


def _details(error: BaseError) -> str:
    """The dump of the Rust error that ends the message."""
    return str(error).rpartition("\n\nDebug source:\n")[2]


def _status(error: BaseError) -> int:
    """The HTTP status, or 0 if there was no answer."""
    return int(_field(r"^ +status: (\d+),$", _details(error)) or 0)


def _tls_problem(details: str) -> str:
    return _field(r"error: (?:InvalidCertificate|InvalidMessage)\(\s*(\w+)", details)


def _field(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""
