"""Validate a document against a model, and report each mistake with its line and a remedy."""

import difflib
from collections.abc import Iterator, Sequence
from typing import TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from topstitch.errors import Problem
from topstitch.recipe.fields import Section
from topstitch.recipe.yaml_document import Document

S = TypeVar("S", bound=Section)

_EXPECTED = {
    "string_type": "text",
    "path_type": "a path",
    "dict_type": "a mapping of `name: value`",
    "model_type": "a mapping of `key: value`",
    "tuple_type": "a list",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


def validate(document: Document, model: type[S]) -> S | None:
    """Validate the document as `model`. On failure, add to its problems and return None."""
    try:
        return model.model_validate(document.data, context={"folder": document.file.parent})
    except ValidationError as failure:
        errors = failure.errors()
    misspelt = {
        (*error["loc"][:-1], _correction(model, error["loc"]))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    for error in errors:
        follows_from_another = any(
            other is not error and other["loc"][: len(error["loc"])] == error["loc"]
            for other in (errors if error["type"] == "too_short" else ())
        )
        if not (follows_from_another or (error["type"] == "missing" and error["loc"] in misspelt)):
            document.problems.append(_problem(document, model, error))
    return None


def _problem(document: Document, model: type[Section], error: ErrorDetails) -> Problem:
    """Turn one of pydantic's errors into a problem with its line and a remedy."""
    location, kind = error["loc"], error["type"]
    place = document.place(location)
    names = [part for part in location if isinstance(part, str) and not part.startswith("[")]
    key = f"`{names[-1]}`" if names else "the file"
    if kind == "extra_forbidden":
        close = _correction(model, location)
        keys = ", ".join(_keys_at(model, location[:-1]))
        remedy = f"Did you mean `{close}`?" if close else f"The keys here are: {keys}."
        return Problem(f"unknown key {key}", remedy, place)
    if kind == "missing":
        return Problem(f"{key} is missing", "Add it.", place)
    if kind == "too_short" or kind == "string_too_short":
        return Problem(f"{key} is empty", "Fill it in, or remove the key.", place)
    if kind in _EXPECTED:
        is_split_text = kind == "string_type" and isinstance(error["input"], dict)
        remedy = "Quote text that holds `: `." if is_split_text else f"Write {_EXPECTED[kind]}."
        return Problem(
            f"{key} must be {_EXPECTED[kind]}, not {_shown(error['input'])}", remedy, place
        )
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return Problem(f"{key}: {reason}", None, place)


def _shown(value: object) -> str:
    """Describe a wrong value briefly, for a message."""
    kinds = {dict: "a mapping", list: "a list", type(None): "empty"}
    return kinds.get(type(value)) or repr(value)[:60]


def _correction(model: type[Section], location: Sequence[str | int]) -> str | None:
    """The valid key that is closest to the unknown key at `location`, if any is close."""
    typed = str(location[-1]).lower().strip()
    return next(iter(difflib.get_close_matches(typed, _keys_at(model, location[:-1]), 1)), None)


def _keys_at(model: type[Section], location: Sequence[str | int]) -> list[str]:
    """The keys that the model accepts in the mapping at `location`."""
    sections = [model]
    for part in location:
        fields = [
            field
            for section in sections
            for name, field in section.model_fields.items()
            if part == (field.alias or name)
        ]
        inner = [section for field in fields for section in _sections_in(field.annotation)]
        # A member of a union shows in the location as its tag, which is "[its first key]".
        tagged = [section for section in sections if part == f"[{section.keys()[0]}]"]
        sections = inner or tagged or sections
    return list(dict.fromkeys(key for section in sections for key in section.keys()))  # noqa: SIM118


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    """Yield the Section classes that a type annotation mentions, at any depth."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
