"""Who may ask: the rules on the address, the Host header, other origins and the token.

Without a token, the server trusts whoever can reach its loopback port. A web page in that user's browser can
reach it too, directly or by pointing a name of its own at 127.0.0.1 (DNS rebinding). The checks of the origin
and of the Host header refuse those two.
"""

import hmac
import re
import socket
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

from twindex.errors import InputError
from twindex.server.limits import Refusal
from twindex.wording import quoted

PAGE, HEALTH = "/", "/api/health"
"""The paths that need no token. The page holds nothing of the index, and health then hides its details."""

ON_EVERY_ANSWER = [("cross-origin-resource-policy", "same-origin"), ("x-content-type-options", "nosniff")]

_MAKE_ONE = "Make one with `openssl rand -hex 32`, and give it in TWINDEX_TOKEN or with --token-file"
_TOKEN = re.compile(r"[!-~]{16,1000}")
_NAME = re.compile(r"[a-z0-9._-]+")
_HOST = re.compile(rf"(?:\[([0-9a-f:.]+)\]|({_NAME.pattern}))(?::\d*)?")


class Access:
    """The rules for a server that listens on the IP `address`, and also answers to the host `names`."""

    def __init__(self, address: str, token: str | None = None, names: Iterable[str] = ()) -> None:
        self._names = {name.lower() for name in names}
        if token is None and not ip_address(address).is_loopback:
            raise InputError(f"other machines can reach {address}, so the server needs a token. {_MAKE_ONE}")
        if token is None and self._names:
            raise InputError(f"--allow-host lets other machines in, so the server needs a token. {_MAKE_ONE}")
        if token is not None and not _TOKEN.fullmatch(token):
            raise InputError(f"a token must be 16 to 1,000 ASCII characters, without spaces. {_MAKE_ONE}")
        for name in self._names:
            if not _NAME.fullmatch(name):
                raise InputError(f"--allow-host takes a name without a scheme or a port, not {quoted(name)}")
        self._token = token.encode() if token else None
        self._names |= {"localhost", socket.gethostname().lower()} if token else {"localhost"}
        self._is_own_host = lru_cache(64)(self._names_this_server)

    @property
    def needs_token(self) -> bool:
        return self._token is not None

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        """Raise a `Refusal` unless a request with these lower-case headers may be answered."""
        host = headers.get(b"host", b"").lower()
        if not self._is_own_host(host):
            raise Refusal(
                403,
                f"this server does not answer to the name {quoted(host.decode('latin-1'))}; "
                "use its address, or start it with a token and --allow-host NAME",
            )
        # Browsers send Origin with a POST or a script's request, and Sec-Fetch-Site with an image's too.
        origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site", b"none")
        own_origin = origin is None or origin in (b"http://" + host, b"https://" + host)
        if path != PAGE and not (own_origin and site in (b"same-origin", b"none")):
            raise Refusal(403, "pages of other origins may not use this server; open its own page")
        if path not in (PAGE, HEALTH) and not self.trusts(headers.get(b"authorization", b"")):
            message = "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`"
            raise Refusal(401, message, {"www-authenticate": "Bearer"})

    def trusts(self, authorization: bytes) -> bool:
        """Whether that Authorization header has the token, or none is needed."""
        if self._token is None:
            return True
        scheme, _, given = authorization.partition(b" ")
        return hmac.compare_digest(given, self._token) and scheme.lower() == b"bearer"

    def _names_this_server(self, host: bytes) -> bool:
        if not (match := _HOST.fullmatch(host.decode("latin-1"))):
            return False
        name = match[1] or match[2]
        try:
            # An address cannot be rebound. Kubernetes probes a pod by its address, which nobody knows before.
            return ip_address(name).is_loopback or self.needs_token
        except ValueError:
            return name in self._names
