"""Filling a template. Every value is escaped, and the page may run and load nothing but what it came with."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twindex.locations import Location
from twindex.reports.target import replace
from twindex.wording import counted, visible

_WITH_CARDS = ("gallery", "server")


def write_page(path: Location, name: str, **values: Any) -> None:
    """Save a page that needs no other file."""
    replace(path, render_page(name, "img-src data:", **values)[0])


def render_page(name: str, may_load: str, **values: Any) -> tuple[Iterator[str], str]:
    """The parts of `templates/NAME.html`, with its style and script inside, and its Content-Security-Policy.

    `may_load` is the policy's directives for all else that the page uses.
    """
    assets = ["page", *(["cards"] if name in _WITH_CARDS else []), name]
    style, script = ("".join(_asset(each + suffix) for each in assets) for suffix in (".css", ".js"))
    policy = (
        f"default-src 'none'; {may_load}; style-src {_allowance(style)}; script-src {_allowance(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template(f"{name}.html")
    own = {"policy": Markup(policy), "style": Markup(style), "script": Markup(script)}
    return template.generate(values | own), policy


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("twindex.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"visible": visible, "counted": counted}
    return environment


def _asset(name: str) -> str:
    asset = files("twindex.reports") / "templates" / name
    return asset.read_text(encoding="utf-8") if asset.is_file() else ""


def _allowance(text: str) -> str:
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return f"'sha256-{digest}'" if text else "'none'"
