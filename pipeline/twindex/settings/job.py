"""A job: all that one run needs. The flags of `twindex index` and a TOML file both fill it."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, ValidationError, field_validator

from twindex.errors import InputError
from twindex.settings.base import Settings
from twindex.settings.cluster import ClusterSettings
from twindex.settings.method import MethodSettings

_LABEL_WORDS = ("folders", "none")


class GcSettings(Settings):
    """What is left at None is as in `twindex gc`."""

    keep: int | None = Field(default=None, ge=1)
    grace_hours: float | None = Field(default=None, ge=0)


class Job(Settings):
    source: str | list[str]
    index: str = Field(min_length=1)
    allow_removals: bool = False
    method: MethodSettings = MethodSettings()
    cluster: ClusterSettings = ClusterSettings()
    gc: GcSettings | None = None
    """If given, old data is collected after the update."""

    @field_validator("source", mode="plain")
    @classmethod
    def _one_or_several(cls, source: Any) -> Any:
        paths = source if isinstance(source, list) else [source]
        if not (paths and all(isinstance(path, str) and path for path in paths)):
            raise ValueError("should be a path in quotes, or a list of one or more")
        return source

    @property
    def given_method(self) -> dict[str, Any]:
        """The method settings that the job names. The others keep their stored values."""
        return self.method.model_dump(exclude_unset=True)


def load_job(location: str | os.PathLike[str]) -> Job:
    """Read a job file. Relative paths in it start at the file's own folder."""
    path = Path(location).absolute()
    try:
        text = path.read_text(encoding="utf-8-sig")
        # As JSON, where strict validation still reads a table as settings, and an unquoted time is text.
        document = json.dumps(tomllib.loads(text), default=str)
    except OSError as error:
        raise InputError(f"cannot read the job file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_line_of(error, text)}") from None
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:  # a number with thousands of digits
        raise InputError(f"{path} is not valid TOML: {str(error).partition(';')[0]}") from None
    try:
        Job.model_validate_json(document, strict=True)  # or `true` would pass for 1
    except ValidationError as error:
        if "recursion limit" in error.errors()[0]["msg"]:  # pydantic's parser has a lower one than Python
            raise _too_deep(path) from None
        raise InputError(f"{path}: {'; '.join(map(_explained, error.errors()))}") from None

    values = json.loads(document)
    _anchor(values, path)
    return Job.checked(**values)


def _too_deep(path: Path) -> InputError:
    return InputError(
        f"{path} nests its arrays or tables too deeply; no setting lies deeper than those of [cluster.slurm]"
    )


def _anchor(values: dict[str, Any], file: Path) -> None:
    """Make every path absolute, in place."""

    def beside(key: str, text: str) -> str:
        if "\0" in text:
            raise InputError(f"{file}: `{key}` holds a NUL character, which no path can")
        return str(file.parent / os.path.expanduser(text))  # noqa: PTH111 (never raises)

    method, slurm = values.get("method", {}), values.get("cluster", {}).get("slurm", {})
    paths = [(values, "index"), (slurm, "folder")]
    if isinstance(sources := values["source"], list):
        values["source"] = [each if "://" in each else beside("source", each) for each in sources]
    else:
        paths += [(values, "source")]
    paths += [(values.get("cluster", {}), "dask_report")]
    paths += [] if method.get("labels") in _LABEL_WORDS else [(method, "labels")]
    paths += [(method, name) for name in ("metadata", "ids") if method.get(name) != "none"]
    paths += [(slurm, "python")] if "/" in slurm.get("python", "") else []
    for table, key in paths:
        if table.get(key) and "://" not in table[key]:
            table[key] = beside(key, table[key])
    # A model is a folder if it looks like one or is one, and otherwise a name on the Hub.
    kind, _, model = method.get("descriptor", "").partition(":")
    if kind == "hf" and model:
        folder = beside("descriptor", model)
        if model.startswith(".") or Path(folder).is_dir():
            method["descriptor"] = f"hf:{folder}"


def _line_of(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Escaped, so that a curly quote or a no-break space shows."""
    found, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
    return f": {lines[int(found[1]) - 1 if found else -1][:120]!a}"


def _explained(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"`{key}` is missing; it goes above the first [table]"
    if problem["type"] != "extra_forbidden":
        return f"`{key}`: {problem['msg'].removeprefix('Value error, ')}"
    known = list(_keys(Job))
    name = str(problem["loc"][-1]).lower()
    table = key.rpartition(".")[0]
    siblings = [each for each in known if each.rpartition(".")[0] == table]
    hints = (
        [each for each in siblings if each.rpartition(".")[2] == name]
        or [each for each in known if each.rpartition(".")[2] == name]
        or get_close_matches(key, siblings, n=1, cutoff=0.75)
    )
    return f"unknown key `{key}`" + (f" (did you mean `{hints[0]}`?)" if hints else "")


def _keys(group: type[Settings], prefix: str = "") -> Iterator[str]:
    """Every dotted key, those of a table before those of the tables in it."""
    yield from (prefix + name for name in group.model_fields)
    for name, field in group.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                yield from _keys(kind, f"{prefix}{name}.")
