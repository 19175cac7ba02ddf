"""Filling a template. Every value is escaped, and the page may run and load nothing but what it came with."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twindex.locations import Location
from twindex.reports.target import replace
from twindex.wording import counted, visible


def write_page(path: Location, name: str, **values: Any) -> None:
    """Render `templates/NAME.html` with `NAME.css`, and with `NAME.js` if there is one."""
    style, script = _asset("page.css") + _asset(f"{name}.css"), _asset(f"{name}.js")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_allowance(style)}; script-src {_allowance(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template(f"{name}.html")
    own = {"policy": Markup(policy), "style": Markup(style), "script": Markup(script)}
    replace(path, template.generate(values | own))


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
