"""What the `AWS_*` variables say, where obstore would ignore them or crash on them."""

import os
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from twindex.errors import InputError

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_HEADER_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN")
_ENDPOINT = re.compile(
    r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[\w./~%-]*)?", re.ASCII | re.IGNORECASE
)

# obstore reads these from the environment only if it is given no client option at all.
_CLIENT_OPTIONS = (
    *(
        "allow_http",
        "allow_invalid_certificates",
        "default_content_type",
        "randomize_addresses",
        "user_agent",
    ),
    *("connect_timeout", "read_timeout", "timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("http1_only", "http2_only", "http2_max_frame_size"),
    *("http2_keep_alive_interval", "http2_keep_alive_timeout", "http2_keep_alive_while_idle"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)


def store_arguments() -> dict[str, Any]:
    """Keyword arguments for `S3Store`, beside what it reads from the environment itself."""
    for variable in _HEADER_VARIABLES:
        if re.search(r"[^!-~]", os.environ.get(variable, "")):
            raise InputError(f"{variable} holds a space, a line end or another stray character; remove it")
    variables = {option: f"AWS_{option.upper()}" for option in _CLIENT_OPTIONS}
    arguments: dict[str, Any] = {
        "client_options": {
            option: os.environ[name] for option, name in variables.items() if name in os.environ
        }
    }
    origin = next((name for name in _ENDPOINT_VARIABLES if name in os.environ), None)
    if origin:
        _check_endpoint(os.environ[origin], origin)
    if (name := os.environ.get("AWS_PROFILE")) and not _is_on("AWS_SKIP_SIGNATURE"):
        if os.environ.get("AWS_ACCESS_KEY_ID"):
            raise InputError(
                "AWS_PROFILE and AWS_ACCESS_KEY_ID are both set; unset the one that is not meant"
            )
        profile = _load_profile(name, os.getenv("AWS_CONFIG_FILE"), os.getenv("AWS_SHARED_CREDENTIALS_FILE"))
        arguments["credential_provider"] = profile.credentials
        if profile.region and not (os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")):
            arguments["region"] = profile.region
        if profile.endpoint and not origin:
            _check_endpoint(profile.endpoint, f"endpoint_url in the AWS profile {name}")
            arguments["endpoint"] = profile.endpoint
    return arguments


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")


def _check_endpoint(url: str, origin: str) -> None:
    if not _ENDPOINT.fullmatch(url):
        raise InputError(f"{origin} is not a URL of the form https://host or https://host:port; correct it")
    if url.lower().startswith("http:") and not _is_on("AWS_ALLOW_HTTP"):
        raise InputError(f"{origin} is plain HTTP; use https://, or set AWS_ALLOW_HTTP=true")


class _Profile:
    """A profile in the AWS configuration files, as botocore reads it: keys, SSO, a role or a process."""

    def __init__(self, name: str) -> None:
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.session import Session

        session = Session(profile=name)
        settings = session.get_scoped_config()
        self.region: str | None = settings.get("region")
        self.endpoint: str | None = ConfiguredEndpointProvider(
            session.full_config, settings, client_name="s3", environ={}
        ).provide()
        # Assuming a role needs a region, and botocore neither reads AWS_REGION nor has a default.
        session.set_config_variable(
            "region", os.getenv("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
        )
        # botocore would fall back on these, which are the machine's credentials and not the profile's.
        for provider in ("ec2-credentials-file", "boto-config", "container-role", "iam-role"):
            session.get_component("credential_provider").remove(provider)
        self._credentials = session.get_credentials()
        if self._credentials is None:
            raise LookupError("it holds no credentials")
        self.credentials()  # so that an expired login is reported before any work starts

    def credentials(self) -> dict[str, Any]:
        """The current keys. botocore renews temporary ones at least ten minutes before they expire."""
        keys = self._credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=10),
        }


@lru_cache(maxsize=4)
def _load_profile(name: str, *_files: str | None) -> _Profile:
    """Cached, so that a role is assumed once for all prefixes. `_files` is only part of the cache's key."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        return _Profile(name)
    except (BotoCoreError, ClientError, LookupError, OSError, ValueError) as error:
        raise InputError(
            f"cannot use AWS_PROFILE={name}: {str(error).strip().rstrip('.')}. "
            "Set the profile up or log in with the `aws` command, or unset the variable"
        ) from None
