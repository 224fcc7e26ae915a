"""The templates in tags and labels."""

import re
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from topstitch.oci.reference import ImageReference, check_tag

_EXAMPLE = {
    "base": {"name": "example", "tag": "1.0", "digest": "sha256:" + "0" * 64},
    "inputs": "0" * 12,
    "recipe": "example",
}
_VARIABLE = re.compile(r"\{\{ *(base\.(?:name|tag|digest)|inputs|recipe) *\}\}")


def template_names(recipe: str, base: ImageReference, inputs: str) -> dict[str, object]:
    """The variables that a tag or label template can use."""
    described = {"name": base.name, "tag": base.tag or "latest", "digest": base.digest}
    return {"base": described, "inputs": inputs, "recipe": recipe}


def render(template: str, names: Mapping[str, Any]) -> str:
    """Render a tag or label template. Raise ValueError with the reason if that fails."""
    # Jinja is slow to load. In plain text it changes only line ends, and bare variables need none.
    if not re.search("[{\r]", _VARIABLE.sub("", template)):
        return _VARIABLE.sub(lambda it: str(reduce(getitem, it[1].split("."), names)), template)
    from topstitch.recipe.template_sandbox import render_in_sandbox

    return render_in_sandbox(template, names)


def checked_template(template: str) -> str:
    """Return a template if it renders with example values, and raise if not."""
    render(template, _EXAMPLE)
    return template


def checked_tag_template(template: str) -> str:
    """Return a template if it renders to a valid tag with example values, and raise if not."""
    check_tag(render(template, _EXAMPLE))
    return template
