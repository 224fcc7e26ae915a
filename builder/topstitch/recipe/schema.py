"""JSON Schemas for editors, generated from the models."""

from typing import Any, Literal

from topstitch.recipe.model import RecipeFile
from topstitch.recipe.patch import PatchFile


def json_schema(kind: Literal["recipe", "patch"]) -> dict[str, Any]:
    schema = (RecipeFile if kind == "recipe" else PatchFile).model_json_schema()
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "title": f"Topstitch {kind}"}
