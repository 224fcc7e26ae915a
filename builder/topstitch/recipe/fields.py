"""Field types that accept values as people type them."""

import posixpath
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

T = TypeVar("T")


class Section(BaseModel):
    """A mapping that refuses unknown keys. A key with nothing after it counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: object) -> object:
        """Remove the known keys that have no value, so that their defaults apply."""
        if not isinstance(data, dict):
            return data
        known = cls.keys()
        return {key: value for key, value in data.items() if value is not None or key not in known}

    @classmethod
    def keys(cls) -> list[str]:
        """List the section's keys as they are written in YAML."""
        return [field.alias or name for name, field in cls.model_fields.items()]


class _OneOrMany:
    """A pydantic annotation that accepts a single item in place of a list."""

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(as_list, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


def as_list(value: object) -> list[object]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _no_nul(text: str) -> str:
    """Refuse text that holds a NUL character."""
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character")
    return text


def _env_name(name: str) -> str:
    """Validate the name of an environment variable."""
    if not re.fullmatch(r"[^=\s\0]+", name):
        raise ValueError(f"{name!r} is not a variable's name")
    return name


def _pairs(value: object) -> object:
    """Convert Compose's list of NAME=VALUE to a mapping, and null values to empty text."""
    items = as_list(value)
    if all(isinstance(item, str) and "=" in item for item in items):
        pairs: dict[str, str] = {}
        for name, text in (str(item).split("=", 1) for item in items):
            if pairs.setdefault(name, text) != text:
                raise ValueError(f"{name} has two values; keep one of them")
        return pairs
    if isinstance(value, dict):
        return {name: "" if text is None else text for name, text in value.items()}
    return value


def _regex(pattern: str) -> str:
    """Validate that a text is a regular expression."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _command(value: object) -> object:
    """Turn a command that is written as one string into `sh -ec TEXT`."""
    if not isinstance(value, str) or not value.strip():
        return value
    return ["sh", "-ec", value]


def _image_path(path: str) -> str:
    """Validate and normalise a path in the image. It may hold no `..` or backslash."""
    if "\\" in path:
        raise ValueError(f"paths in an image use /; write {path.replace(chr(92), '/')}")
    if ".." in path.split("/"):
        raise ValueError(f"{path} holds `..`; write the path without it")
    normal = posixpath.normpath(re.sub("/+", "/", path.strip()))
    if normal in ("/", "."):
        raise ValueError("name a file in the image")
    return normal


def _local_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the folder of the file that names it. It must exist."""
    folder: Path = (info.context or {})["folder"]
    if not (folder / path).exists():
        raise ValueError(f"there is no {path} in {folder}")
    return folder / path


_SCALAR = {"type": ["string", "number", "boolean"]}
_WORDS = {"type": "array", "items": _SCALAR}

Many = Annotated[tuple[T, ...], _OneOrMany()]
Text = Annotated[str, AfterValidator(_no_nul), WithJsonSchema(_SCALAR)]
Regex = Annotated[Text, AfterValidator(_regex)]
Seconds = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Pairs = Annotated[
    dict[Annotated[str, AfterValidator(_env_name)], Text],
    BeforeValidator(_pairs),
    WithJsonSchema({"anyOf": [{"type": "object", "additionalProperties": _SCALAR}, _WORDS]}),
]
# A string is for `sh -c`; a list is executed directly.
Command = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(_command),
    WithJsonSchema({"anyOf": [{"type": "string"}, _WORDS]}),
]
ImagePath = Annotated[Text, AfterValidator(_image_path)]
# Relative to the file that names it.
LocalPath = Annotated[Path, AfterValidator(_local_path), WithJsonSchema({"type": "string"})]
