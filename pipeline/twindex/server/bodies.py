"""Receiving a request's body, up to a size. `connections` limits the time that it takes."""

from starlette.types import Receive

from twindex.server.limits import Refusal


async def read_body(receive: Receive, declared: int, most: int, what: str) -> bytes:
    """At most `most` bytes. One that declares more is refused unread, and a chunked one when it has more."""
    if declared <= most:
        body = bytearray()
        while len(body) <= most:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise Refusal(400, f"the connection was closed before {what} had arrived")
            body += message["body"]
            if not message["more_body"] and len(body) <= most:
                return bytes(body)
    raise too_large(what, most)


def too_large(what: str, most: int) -> Refusal:
    return Refusal(413, f"{what} is over the limit of {most >> 20} MiB; send a smaller one")
