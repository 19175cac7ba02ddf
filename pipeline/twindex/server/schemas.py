"""What requests and answers hold. The same models check a request and describe it in OpenAPI.

FastAPI's own handling of parameters takes longer than a search, so routes call `parameters` and `vectors`.
"""

from functools import cache, lru_cache
from typing import Annotated, Any, Literal, TypeVar, cast, get_origin
from urllib.parse import parse_qs

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, Strict, ValidationError
from starlette.requests import Request

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.server import limits
from twindex.wording import quoted


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)  # a misspelt filter must not pass for none


_Model = TypeVar("_Model", bound=_Request)
_Condition = Annotated[str, Field(max_length=limits.MAX_CONDITION_CHARACTERS)]


def _repeatable(most: int, description: str) -> Any:
    return Field(default_factory=list, max_length=most, description=f"{description} Repeatable.")


class Options(_Request):
    k: int = Field(10, ge=1, le=limits.MAX_K, description="Results for each query.")
    where: list[_Condition] = _repeatable(limits.MAX_CONDITIONS, "A condition, such as `year>=2020`.")
    column: list[str] = _repeatable(limits.MAX_COLUMNS, "Add `label` or metadata to results; `*` for all.")


class Search(Options):
    key: list[str] = _repeatable(limits.MAX_QUERIES, "Find the items most like this one.")
    text: list[str] = _repeatable(limits.MAX_QUERIES, "Find pictures of this; needs a text model.")


class Sample(Options):
    seed: int = Field(0, ge=0, lt=2**32, description="Within a version, one seed gives one sample.")


class Item(_Request):
    key: str = Field(description="The item's key, as a search gave it.")


class Vectors(_Request):
    vectors: list[list[Annotated[float, Strict()]]] = Field(min_length=1, max_length=limits.MAX_QUERIES)


class Result(BaseModel):
    """An item. It also has each `column` that was asked for."""

    model_config = ConfigDict(extra="allow")
    key: str
    distance: float | None = Field(description="null in a sample, or if it is too large for a float64.")


class Answer(BaseModel):
    query: str = Field(description="The key or the phrase, `image 0`, a vector's position, or `sample`.")
    results: list[Result]
    version: int = Field(description="The version of the index that answered.")


class Info(BaseModel):
    """It also has the other fields of `twindex info --json`."""

    model_config = ConfigDict(extra="allow")
    name: str = Field(description="That of the index's folder.")
    version: int
    items: int
    descriptor: str | None = Field(description="null for supplied features, which have no pictures.")
    text: bool = Field(description="Whether the index can be searched by text.")
    features: int = Field(description="How many numbers a query's vector must have.")
    columns: dict[str, str] = Field(description="The type of each column of the metadata.")


class Health(BaseModel):
    status: Literal["ok", "stale", "failing"] = Field(
        description="`stale` if the newest version cannot be opened. "
        "`failing` if a request in the last minute could not read the version that is served."
    )
    version: int | None = Field(description="The version that answers. null without the token.")
    problem: str | None = Field(description="Why it is not `ok`. null without the token.")


class Error(BaseModel):
    detail: str = Field(description="What was wrong, and what to do.")


def parameters(request: Request, model: type[_Model]) -> _Model:
    """The query string. A byte that is not UTF-8 is spelt as in a key."""
    return cast(_Model, _parsed(request.scope["query_string"], model))


@lru_cache(64)  # a client that posts vectors sends the same one each time
def _parsed(query: bytes, model: type[_Request]) -> _Request:
    text = query.decode(errors="backslashreplace")
    given: dict[str, Any] = parse_qs(text, keep_blank_values=True, errors="backslashreplace")
    for name in _single_valued(model):
        if name in given:
            if len(given[name]) > 1:
                raise InputError(f"the parameter {name} is given more than once; give one")
            given[name] = given[name][0]
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(_explained(error, model, "the parameter {}")) from None


def vectors(body: bytes) -> Array:
    """The (q, d) float64 vectors of a JSON body."""
    try:
        return np.array(Vectors.model_validate_json(body).vectors, np.float64)
    except ValidationError as error:
        problem = _explained(error, Vectors, "the body at {}")
        raise InputError(f'{problem}. Send {{"vectors": [[...]]}}, with a list of numbers for each') from None
    except ValueError:
        raise InputError("the vectors differ in length; each needs as many numbers as the features") from None


def described(model: type[_Request]) -> dict[str, Any]:
    """The OpenAPI description of the query string that `parameters` reads with this model."""
    schema = model.model_json_schema()
    return {
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in schema.get("required", ()),
                "description": each.pop("description"),
                "schema": each,
            }
            for name, each in schema["properties"].items()
        ]
    }


@cache
def _single_valued(model: type[_Request]) -> list[str]:
    return [name for name, field in model.model_fields.items() if get_origin(field.annotation) is not list]


def _explained(errors: ValidationError, model: type[_Request], template: str) -> str:
    """The first error in words. `template` names a part of the request, given its place."""
    error = errors.errors(include_input=False)[0]
    what = template.format(quoted(".".join(map(str, error["loc"])))) if error["loc"] else "the body"
    if error["type"] == "extra_forbidden":
        return f"{what} is unknown; the names are {', '.join(model.model_fields)}"
    if error["type"] == "missing":
        return f"{what} must be given"
    return f"{what} cannot be used: {error['msg'][0].lower()}{error['msg'][1:]}"
