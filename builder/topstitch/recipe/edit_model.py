"""The edits of a patch.yaml. Each section's first key names its kind."""

import difflib
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from topstitch.edits.diff import Diff
from topstitch.edits.diff_parser import read_diff
from topstitch.edits.outcome import Edit
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.recipe.fields import Count, ImagePath, LocalPath, Many, Section, Text


def _dotted_name(text: str) -> str:
    name = text.strip().removesuffix("()")
    if not re.fullmatch(r"[\w.()]+", name):
        raise ValueError(f"{text!r} is not a dotted name, such as logger.info")
    return name


DottedName = Annotated[str, AfterValidator(_dotted_name)]


class DiffSection(Section):
    diff: LocalPath
    """A unified diff, as Git, diff or quilt write it."""
    root: Literal["/"] | ImagePath | None = None
    """Where its paths start: a package's name or an absolute folder. Usually worked out."""
    exclude: Many[Text] = ()
    """Globs for paths of the diff that are left out."""

    def edit(self) -> Edit:
        return Diff(read_diff(self.diff), self.root, self.exclude)


class ReplaceSection(Section):
    replace: Annotated[Text, Field(min_length=1)]
    """The exact text to replace."""
    file: ImagePath
    with_: Text = Field(alias="with")
    count: Count = 1

    def edit(self) -> Edit:
        return Replace(self.file, self.replace, self.with_, self.count)


class RemoveCallSection(Section):
    remove_call: DottedName
    """The function whose calls go, as it is written in the source."""
    file: ImagePath
    within: DottedName | None = None
    """Only in this class or function, such as `Class.method`."""
    count: Count = 1

    def edit(self) -> Edit:
        return RemoveCall(self.file, self.remove_call, self.within, self.count)


_KINDS = ("diff", "replace", "remove_call")


def _kind(fields: object) -> str | None:
    """A misspelt kind still selects its section, which then names the correction."""
    keys = list(fields) if isinstance(fields, dict) else []
    close = (kind for key in keys for kind in difflib.get_close_matches(key, _KINDS, 1, 0.75))
    kind = next((key for key in keys if key in _KINDS), None) or next(close, None)
    return kind and f"[{kind}]"


EditSection = Annotated[
    Annotated[DiffSection, Tag("[diff]")]
    | Annotated[ReplaceSection, Tag("[replace]")]
    | Annotated[RemoveCallSection, Tag("[remove_call]")],
    Discriminator(
        _kind,
        custom_error_type="edit_kind",
        custom_error_message=f"an edit needs one of the keys {', '.join(_KINDS)}",
    ),
]
