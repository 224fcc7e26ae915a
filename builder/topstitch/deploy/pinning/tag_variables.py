"""The tags that a reference can get from the variables of its own file."""

import re

from topstitch.deploy.pinning.documents import DeploymentFile
from topstitch.deploy.pinning.pins import command_before
from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.uses import UNKNOWN, ImageUse, split_reference
from topstitch.deploy.pinning.words import with_defaults

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_ASSIGNED_TO = re.compile(r"""(\w+)\s*[:?]?=\s*["']?(?:\$\{\w+:?[-=])?$""")


def possible_tags(document: DeploymentFile, use: ImageUse, wanted: str) -> list[str]:
    """The tags of a reference whose tag is not written out. They may hold UNKNOWN.

    A bare name can get the `wanted` tag if that stands anywhere else in the file.
    """
    if use.tag and UNKNOWN not in use.tag:
        return []
    code = without_prose(document.lined)
    if use.tag:
        written = split_reference(use.written)[1]
        expanded = _expanded(written, code) if written and "$" in written else None
        return [expanded if expanded and ":" not in expanded else use.tag]
    tags = []
    if variable := _ASSIGNED_TO.search(command_before(document, use.offset)):
        added = re.findall(rf"""\$\{{?{variable[1]}\}}?"?:"?([^\s"']+)""", code)
        tags = [_expanded(each, code) for each in added]
    is_written = re.search(rf"(?<![\w.:-]){re.escape(wanted)}(?![\w.-])", code)
    return [*tags, wanted] if is_written else tags


def _expanded(text: str, code: str) -> str:
    """Fill in each variable that the file sets exactly once."""

    def value(variable: re.Match[str]) -> str:
        """Return a variable's value if the file assigns it just one, or else leave it as
        written.
        """
        name = variable[1] or variable[2]
        values = set(re.findall(rf"""(?<![\w$-]){name}=["']?([^\s"']*)""", code))
        return values.pop() if len(values) == 1 else variable[0]

    filled = with_defaults(_VARIABLE.sub(value, text))
    # What is left of `$(command)` or a backquote is unknown too.
    return re.sub(r"[$`].*", UNKNOWN, filled)
