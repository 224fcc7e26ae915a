"""The edits of a patch.yaml. Each section's first key names its kind."""

import difflib
import re
import textwrap
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from topstitch.edits.add import Add
from topstitch.edits.attributes import MakeFolder, SetMode, SetOwner
from topstitch.edits.delete import Delete
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.parser import read_diff
from topstitch.edits.outcome import Edit
from topstitch.edits.patterns import check_rewrite
from topstitch.edits.regex_replace import RegexReplace
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.edits.rewrite import Rewrite
from topstitch.recipe.fields import Count, ImagePath, Many, Section, Text
from topstitch.recipe.local_files import ProjectPath, list_files
from topstitch.syntax.tree import language_of


def _dotted_name(text: str) -> str:
    """Validate a dotted name such as logger.info, dropping a final `()`."""
    name = text.strip().removesuffix("()")
    if not re.fullmatch(r"[\w.()]+", name):
        raise ValueError(f"{text!r} is not a dotted name, such as logger.info")
    return name


def _code(text: str) -> str:
    """Validate that a piece of code is not empty, and strip its common indentation."""
    if not text.strip():
        raise ValueError("it is empty; to take a statement away, write `pass` or use `remove_call`")
    return textwrap.dedent(text).strip()


def _mode(value: object) -> int:
    """Parse a file mode that is written in octal."""
    if not isinstance(value, str) or not re.fullmatch(r"(0o?)?[0-7]{3,4}", value.strip()):
        raise ValueError("write it in octal, such as 755")
    return int(value, 8)


def _sha256(text: str) -> str:
    """Validate a SHA-256, and return its 64 hex digits in lower case."""
    digits = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("write all 64 hexadecimal digits, as `sha256sum` prints them")
    return digits


def _true(value: bool, info: ValidationInfo) -> bool:
    """Refuse `false` for a key such as `delete`, which makes sense only as `true`."""
    if not value:
        raise ValueError(f"write `{info.field_name}: true`, or remove the edit")
    return value


def _owner(text: str) -> str:
    """Validate an owner that is written as UID:GID."""
    if not re.fullmatch(r"\d{1,9}:\d{1,9}", text.strip()):
        raise ValueError("write the numbers of a user and a group, such as 1000:1000")
    return text.strip()


def _root(value: object, as_image_path: ValidatorFunctionWrapHandler) -> object:
    """Validate `root` as a path in the image, where `/` is allowed too."""
    return value if value == "/" else as_image_path(value)


Root = Annotated[ImagePath, WrapValidator(_root)]
DottedName = Annotated[str, AfterValidator(_dotted_name)]
Code = Annotated[Text, AfterValidator(_code)]
Mode = Annotated[int, BeforeValidator(_mode), WithJsonSchema({"type": ["string", "integer"]})]
ImagePaths = Annotated[Many[ImagePath], Field(min_length=1)]
Sha256 = Annotated[Text, AfterValidator(_sha256)]


class DiffSection(Section):
    diff: ProjectPath
    """A unified diff, as Git, diff or quilt write it."""
    root: Root | None = None
    """Where the diff's paths start: a package's name or an absolute folder. Usually detected."""
    exclude: Many[Text] = ()
    """Globs for the diff's own paths that are left out. `*` also matches `/`, and a folder covers
    all that is in it.
    """

    def edit(self) -> Edit:
        """Read the diff's file, and return the edit that applies it."""
        return Diff(read_diff(self.diff), self.root, self.exclude)


class ReplaceSection(Section):
    replace: Annotated[Text, Field(min_length=1)]
    """The exact text to replace."""
    file: ImagePath
    """The file to change: an absolute path, or one that starts with a Python package."""
    with_: Text = Field(alias="with")
    """The new text."""
    count: Count = 1
    """The exact number of matches."""
    regex: bool = False
    """Read `replace` as a Python regular expression, in which `^` and `$` match at each line.
    `with` can then name its groups.
    """

    @model_validator(mode="before")
    @classmethod
    def _has_a_replacement(cls, data: object) -> object:
        """Refuse a `with:` that has nothing after it."""
        if isinstance(data, dict) and data.get("with", "") is None:
            raise ValueError('nothing follows `with:`; to delete the text, write `with: ""`')
        return data

    @model_validator(mode="after")
    def _can_change_something(self) -> Self:
        """Refuse an invalid regular expression, or a replacement that is the same text."""
        if self.regex:
            try:
                re.sub(self.replace, self.with_, "")
            except (re.error, IndexError, RecursionError, OverflowError) as error:
                raise ValueError(f"not a regular expression and its replacement: {error}") from None
        elif self.replace == self.with_:
            raise ValueError("`replace` and `with` are the same text")
        return self

    def edit(self) -> Edit:
        """Return the edit that replaces the text, or the regular expression's matches."""
        kind = RegexReplace if self.regex else Replace
        return kind(self.file, self.replace, self.with_, self.count)


class RemoveCallSection(Section):
    remove_call: DottedName
    """The function whose calls are removed, as it is written in the source."""
    file: ImagePath
    """The file to change: an absolute path, or one that starts with a Python package."""
    within: DottedName | None = None
    """Only in this class or function, such as `Class.method`."""
    count: Count = 1
    """The exact number of matches."""

    def edit(self) -> Edit:
        """Return the edit that removes the calls."""
        return RemoveCall(self.file, self.remove_call, self.within, self.count)


class RewriteSection(Section):
    rewrite: Code
    """A syntax pattern: code in which `$NAME` is one node and `$$$NAME` any number of them."""
    file: ImagePath
    """The file to change. Its extension chooses the language: Python, C, C++, CUDA, Go, JavaScript,
    TypeScript or Rust.
    """
    with_: Code = Field(alias="with")
    """The new code, which is indented to fit. Brackets for precedence are yours to write."""
    within: DottedName | None = None
    """Only in this class or function, such as `Class.method`."""
    count: Count = 1
    """The exact number of matches."""

    @model_validator(mode="after")
    def _is_valid_rewrite(self) -> Self:
        """Refuse a bad pattern, a rewrite to the same code, or `within` outside Python."""
        check_rewrite(self.file, self.rewrite, self.with_)
        if self.rewrite == self.with_:
            raise ValueError("`rewrite` and `with` are the same code")
        if self.within and language_of(self.file) != "python":
            raise ValueError("`within` is for Python files only")
        return self

    def edit(self) -> Edit:
        """Return the edit that rewrites the pattern's matches."""
        return Rewrite(self.file, self.rewrite, self.with_, self.within, self.count)


class AddSection(Section):
    add: ProjectPath
    """A file or folder of the project. A folder is merged into the image's. Its links stay links,
    and `__pycache__`, `.git`, empty folders and editors' leftovers are left out.
    """
    file: ImagePath
    """Where it goes in the image. A new file belongs to the owner of its folder, and an overwritten
    one keeps its owner.
    """
    mode: Mode | None = None
    """The mode in octal. By default an overwritten file's own, else 644 (755 if executable)."""
    replaces_sha256: Many[Sha256] = ()
    """The hash of each file in the image that may be overwritten, so that a copy from one version
    is never laid over the next. The conflict prints the hash.
    """

    def edit(self) -> Edit:
        """List the local files, and return the edit that adds them."""
        return Add(self.file, list_files(self.add), self.mode, self.replaces_sha256)


class DeleteSection(Section):
    delete: Annotated[bool, AfterValidator(_true)]
    """Delete `file`, which may be a folder, or a link itself."""
    file: ImagePath
    """The path in the image."""

    def edit(self) -> Edit:
        """Return the edit that deletes the path."""
        return Delete(self.file)


class MkdirSection(Section):
    mkdir: Annotated[bool, AfterValidator(_true)]
    """Make the folder `file`, and those above it."""
    file: ImagePaths
    """One path in the image, or several."""

    def edit(self) -> Edit:
        """Return the edit that creates the folders."""
        return MakeFolder(self.file)


class ChownSection(Section):
    chown: Annotated[Text, AfterValidator(_owner)]
    """The new owner of `file`, as UID:GID."""
    file: ImagePaths
    """One path in the image, or several."""
    recursive: bool = False
    """Also change all that is in a folder."""

    def edit(self) -> Edit:
        """Return the edit that sets the owner."""
        uid, gid = map(int, self.chown.split(":"))
        return SetOwner(self.file, uid, gid, self.recursive)


class ChmodSection(Section):
    chmod: Mode
    """The new mode of `file`, in octal."""
    file: ImagePaths
    """One path in the image, or several."""

    def edit(self) -> Edit:
        """Return the edit that sets the mode."""
        return SetMode(self.file, self.chmod)


_KINDS = ("diff", "replace", "remove_call", "rewrite", "add", "delete", "mkdir", "chown", "chmod")


def _kind(fields: object) -> str | None:
    """Return the union tag for an edit's kind, which one of its keys names.

    A misspelt kind still selects its section, whose error then suggests the correction.
    """
    keys = list(fields) if isinstance(fields, dict) else []
    close = (kind for key in keys for kind in difflib.get_close_matches(key, _KINDS, 1, 0.75))
    kind = next((key for key in keys if key in _KINDS), None) or next(close, None)
    return kind and f"[{kind}]"


EditSection = Annotated[
    Annotated[DiffSection, Tag("[diff]")]
    | Annotated[ReplaceSection, Tag("[replace]")]
    | Annotated[RemoveCallSection, Tag("[remove_call]")]
    | Annotated[RewriteSection, Tag("[rewrite]")]
    | Annotated[AddSection, Tag("[add]")]
    | Annotated[DeleteSection, Tag("[delete]")]
    | Annotated[MkdirSection, Tag("[mkdir]")]
    | Annotated[ChownSection, Tag("[chown]")]
    | Annotated[ChmodSection, Tag("[chmod]")],
    Discriminator(
        _kind,
        custom_error_type="edit_kind",
        custom_error_message=f"an edit needs one of the keys {', '.join(_KINDS)}",
    ),
]
