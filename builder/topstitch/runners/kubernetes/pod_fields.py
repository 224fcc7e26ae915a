"""A profile's `kubernetes` key: give its values their types, and merge it into a pod's spec."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from kubernetes import client

from topstitch.errors import InputError
from topstitch.oci.manifest import Json

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"-?\d{1,18}")


def pod_fields(written: Mapping[str, object]) -> Json:
    """Validate a profile's `kubernetes` key, and return it as typed fields of a pod's spec."""
    pod_metadata(written)
    spec = {key: value for key, value in written.items() if key != "metadata"}
    fields: Json = _typed(spec, "V1PodSpec", "kubernetes")
    _refuse(fields, "kubernetes", "restartPolicy")
    for container in fields.get("containers", []):
        if "image" not in container:
            _refuse(container, "kubernetes.containers", "command", "args")
    return fields


def pod_metadata(written: Mapping[str, object]) -> Json:
    """The labels and annotations for the Job and its pod, such as a queue's name."""
    where = "kubernetes.metadata"
    metadata: Json = _typed(written.get("metadata") or {}, "V1ObjectMeta", where)
    for key in metadata.keys() - {"labels", "annotations"}:
        raise InputError(f"`{where}.{key}` is Topstitch's to set", "Give labels and annotations.")
    return metadata


def own_container(fields: Json) -> Json:
    """Merge the `containers` entries without an image, which configure the test's container.

    Entries with an image are sidecars.
    """
    own: Json = {}
    for container in fields.get("containers", []):
        if "image" not in container:
            own = merged(own, {key: value for key, value in container.items() if key != "name"})
    return own


def merged(ours: Any, theirs: Any) -> Any:
    """Merge `theirs` over `ours`: mappings key by key, and lists by appending.

    A list entry replaces an earlier one with the same mount path or name.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: merged(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        replaced = list(map(_identity, theirs))
        return [entry for entry in ours if _identity(entry) not in replaced] + theirs
    return theirs


def _identity(entry: object) -> object:
    """What identifies a list entry in a merge: its mount path, its name, or itself."""
    return (
        entry.get("mountPath") or entry.get("name") or entry if isinstance(entry, dict) else entry
    )


def _refuse(fields: Json, where: str, *keys: str) -> None:
    """Raise InputError if the fields set one of `keys`, which Topstitch sets itself."""
    for key in fields.keys() & keys:
        raise InputError(
            f"`{where}.{key}` is Topstitch's to set",
            "Remove it. A profile's `entrypoint` and `args` say what runs, and it runs once.",
        )


def _typed(value: object, kind: str, where: str) -> Any:
    """Validate a value and convert it to `kind`, a type name from the client library's models.

    The spelling of list and dict types varies between the library's releases.
    """
    if inner := re.fullmatch(r"[Ll]ist\[(.+)\]", kind):
        entries = value if isinstance(value, list) else [value]
        return [_typed(entry, inner[1], where) for entry in entries]
    if kind in ("str", "int", "bool", "object", "datetime"):
        return _scalar(value, kind, where)
    if not isinstance(value, dict):
        raise _wrong(where, "a mapping", value)
    if inner := re.fullmatch(r"[Dd]ict[\[(]str, (.+)[\])]", kind):
        return {key: _typed(each or "", inner[1], f"{where}.{key}") for key, each in value.items()}
    model = getattr(client, kind)
    kinds = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
    for key in value.keys() - kinds.keys():
        close = get_close_matches(key, list(kinds), 1)
        remedy = f"Did you mean `{close[0]}`?" if close else "See `kubectl explain pod.spec`."
        if kind == "V1PodSpec" and key in ("resources", "volumeMounts", "env", "envFrom"):
            remedy = f"It is a container's field: write `containers: [{{{key}: ...}}]`."
        elif kind == "V1PodSpec" and key in ("labels", "annotations"):
            remedy = f"Write `metadata: {{{key}: ...}}`."
        raise InputError(f"`{where}.{key}` is not a field of a pod's spec", remedy)
    given = {key: each for key, each in value.items() if each is not None}
    return {key: _typed(each, kinds[key], f"{where}.{key}") for key, each in given.items()}


def _scalar(value: object, kind: str, where: str) -> object:
    """Convert a value from YAML to the type that a pod's field takes, or raise."""
    if isinstance(value, dict | list):
        raise _wrong(where, "one value", value)
    text = str(value)
    if kind == "bool":
        if text.lower() not in _BOOLEANS:
            raise _wrong(where, "true or false", value)
        return _BOOLEANS[text.lower()]
    # An "object" is a port, which is a number or a name.
    if kind in ("int", "object") and _NUMBER.fullmatch(text):
        # File modes are written in octal, as 0644.
        return int(text, 8 if re.fullmatch(r"0[0-7]+", text) else 10)
    if kind == "int":
        raise _wrong(where, "a whole number", value)
    return text


def _wrong(where: str, wanted: str, value: object) -> InputError:
    """Make the error for a pod's field whose value has the wrong type."""
    kinds: dict[type, str] = {dict: "a mapping", list: "a list"}
    found = kinds.get(type(value), repr(value))
    return InputError(f"`{where}` takes {wanted}, not {found}", "See `kubectl explain pod.spec`.")
