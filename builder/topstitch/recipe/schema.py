"""JSON Schemas for editors, generated from the models."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from topstitch.recipe.fields import Section
from topstitch.recipe.model import RecipeFile
from topstitch.recipe.patch import PatchFile


def json_schema(kind: Literal["recipe", "patch"]) -> dict[str, Any]:
    """Generate the JSON Schema of a recipe, or of a patch.yaml."""
    model = RecipeFile if kind == "recipe" else PatchFile
    schema = model.model_json_schema(schema_generator=_DescribingGenerator)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "title": f"Topstitch {kind}"}


class _DescribingGenerator(GenerateJsonSchema):
    """A schema generator that uses the docstring under each field as its description.

    Pydantic's `use_attribute_docstrings` would read the sources at every command's start.
    """

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        """Generate a model's schema, with each field's docstring as its description."""
        described, model = super().model_schema(schema), schema["cls"]
        for name, text in _docstrings(model):
            key = model.model_fields[name].alias or name
            described["properties"][key]["description"] = text
        return described


def _docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield the name and docstring of each field that has one, inherited fields first."""
    for owner in (each for each in reversed(model.__mro__) if issubclass(each, Section)):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, " ".join(text.split())
