"""The types of the fields that are read from an image's JSON, checked once when it is parsed."""

from collections.abc import Iterator

# `str`, a list of one shape, or a dict of shapes in which the key `*` stands for every key.
Shape = type[str] | list["Shape"] | dict[str, "Shape"]

_TEXTS: Shape = {"*": str}
_PLATFORM: dict[str, Shape] = {"os": str, "architecture": str, "variant": str}
_DESCRIPTOR: Shape = {"mediaType": str, "annotations": _TEXTS, "platform": _PLATFORM}

MANIFEST: Shape = {
    "mediaType": str,
    "annotations": _TEXTS,
    "config": _DESCRIPTOR,
    "layers": [_DESCRIPTOR],
    "manifests": [_DESCRIPTOR],
}
CONFIG: Shape = {
    **_PLATFORM,
    "config": {
        "Env": [str],
        "Entrypoint": [str],
        "Cmd": [str],
        "Shell": [str],
        "Labels": _TEXTS,
        "User": str,
        "WorkingDir": str,
    },
    "rootfs": {"diff_ids": [str]},
    "history": [{}],
}


def type_errors(value: object, shape: Shape, where: str = "") -> Iterator[str]:
    """Yield a message for each field of the wrong type.

    A field may be absent or null; a list's item may not.
    """
    if isinstance(shape, dict) and isinstance(value, dict):
        for key, field in value.items():
            inner = shape.get(key, shape.get("*"))
            if inner is not None and field is not None:
                yield from type_errors(field, inner, f"{where}.{key}")
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from type_errors(item, shape[0], f"{where}[{index}]")
    elif not (shape is str and isinstance(value, str)):
        wanted = "text" if shape is str else "a list" if isinstance(shape, list) else "an object"
        yield f"{where.removeprefix('.')} is not {wanted}"
