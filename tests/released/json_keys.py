"""The keys of JSON documents, and those that a JSON Schema allows."""

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean"}


def keys_of(path, document):
    """The items of an array are pooled, since one may hold what another leaves null."""
    surface = {path: {} if document is None else {"type": _TYPES.get(type(document), "number")}}
    if isinstance(document, dict):
        for key, item in document.items():
            surface |= keys_of(f"{path}.{key}", item)
    elif isinstance(document, list):
        for item in document:
            for below, facts in keys_of(f"{path}[]", item).items():
                # Whether a list of plain values is empty may depend on timing.
                if below != f"{path}[]":
                    surface[below] = surface.get(below) or facts
    return surface


def keys_allowed(path, schema, definitions):
    """References are followed, since their names are those of private classes."""
    surface = {path: {}}
    if "$ref" in schema:
        surface |= keys_allowed(path, definitions[schema["$ref"].split("/")[-1]], definitions)
    inner = (schema.get("items"), schema.get("additionalProperties"))
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *inner):
        if isinstance(each, dict):
            surface |= keys_allowed(path, each, definitions)
    for key, each in schema.get("properties", {}).items():
        surface |= keys_allowed(f"{path}.{key}", each, definitions)
    return surface
