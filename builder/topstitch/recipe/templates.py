"""The templates in tags and labels."""

from collections.abc import Mapping
from functools import cache

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from topstitch.oci.reference import ImageReference, check_tag

_EXAMPLE = {
    "base": {"name": "example", "tag": "1.0", "digest": "sha256:" + "0" * 64},
    "inputs": "0" * 12,
    "recipe": "example",
}


def template_names(recipe: str, base: ImageReference, inputs: str) -> dict[str, object]:
    described = {"name": base.name, "tag": base.tag or "latest", "digest": base.digest}
    return {"base": described, "inputs": inputs, "recipe": recipe}


def render(template: str, names: Mapping[str, object]) -> str:
    """Raise ValueError with the reason."""
    try:
        return _environment().from_string(template).render(names)
    except Exception as error:  # An expression in a template can raise anything.
        raise ValueError(
            f"cannot render {template!r}: {error}; "
            "the names are base.name, base.tag, base.digest, inputs and recipe"
        ) from None


def checked_template(template: str) -> str:
    render(template, _EXAMPLE)
    return template


def checked_tag_template(template: str) -> str:
    check_tag(render(template, _EXAMPLE))
    return template


@cache
def _environment() -> SandboxedEnvironment:
    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.globals.clear()  # `lipsum` is random and `range` invites long loops.
    del environment.filters["random"]
    # Neither is of use in a tag, and both can fill the memory.
    environment.intercepted_binops = frozenset(("*", "**"))
    del environment.binop_table["*"], environment.binop_table["**"]
    return environment
