"""Find, read and write deployment files, byte for byte."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from topstitch.deploy.pinning.line_formats import dockerfile_uses, env_uses, script_uses, unit_uses
from topstitch.deploy.pinning.uses import Use, with_line_feeds
from topstitch.deploy.pinning.words import without_template_comments
from topstitch.deploy.pinning.yaml_format import yaml_uses
from topstitch.errors import InputError, Place, Problem
from topstitch.files.transaction import all_or_nothing

LARGEST_FILE = 8 << 20
IGNORE_MARK = "topstitch: ignore"

Finder = Callable[[str], Iterable[Use]]

_TEMPLATE_SUFFIX = r"(?:\.(?:j2|jinja2?|tpl|tmpl|gotmpl|template|in|example))?"
_FORMATS: dict[str, Finder] = {
    r".*\.(?:ya?ml|json)|kustomization": yaml_uses,
    r".*\.(?:container|image|volume|service|conf)": unit_uses,
    r"(?:.*\.)?(?:docker|container)file(?:[._-].*)?": dockerfile_uses,
    r".*\.env|\.env[._-].*": env_uses,
}
_SLIPS = {
    "```": "Remove the Markdown fence.",
    "\u00a0": "Replace the no-break spaces with plain ones.",
    "\n\t": "Indent YAML with spaces, not tabs; in JSON, check quotes and commas.",
}
_NOT_DEPLOYED = re.compile(r".*(?:\.(?:bak|orig|rej|swp|partial|md|dockerignore)|~)")
# Environments and image layouts are full of JSON and YAML that is nobody's deployment.
_FOREIGN_FOLDER_MARKS = ("pyvenv.cfg", "oci-layout")


@dataclass(frozen=True)
class DeploymentFile:
    file: Path
    text: str
    uses: tuple[Use, ...]

    @cached_property
    def lined(self) -> str:
        return with_line_feeds(self.text)

    def place(self, use: Use) -> Place:
        return Place(self.file, self.lined.count("\n", 0, use.offset) + 1)


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_documents(paths: Iterable[Path], words: Collection[str] = ("",)) -> list[DeploymentFile]:
    """Of the files in a folder, only those that hold one of `words` are parsed."""
    found: dict[Path, tuple[Path, Collection[str]]] = {}
    for path in paths:
        if path.is_dir():
            for file in _files_in(path):
                found.setdefault(file.resolve(), (file, words))
        else:
            found[path.resolve()] = (path, ("",))
    documents, problems = [], list[Problem]()
    for file, wanted in found.values():
        try:
            documents.append(_read(file, wanted))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError.of(problems)
    return documents


def digests_in(file: Path, text: str) -> set[str | None]:
    """Those that `file` would name if it held `text`; none if that cannot be parsed."""
    try:
        return {use.digest for use in _uses(file, text)}
    except InputError:
        return set()


def write_documents(texts: Mapping[DeploymentFile, str]) -> None:
    with all_or_nothing() as transaction:
        transaction.write_all({document.file: encoded(text) for document, text in texts.items()})


def _files_in(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        if Path(parent) != folder and any(mark in names for mark in _FOREIGN_FOLDER_MARKS):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        for name in sorted(names):
            file = Path(parent, name)
            if _finder(file) and not _NOT_DEPLOYED.fullmatch(name) and file.is_file():
                yield file


def _finder(file: Path) -> Finder | None:
    for pattern, finder in _FORMATS.items():
        if re.fullmatch(f"(?:{pattern}){_TEMPLATE_SUFFIX}", file.name.lower()):
            return finder
    return None


def _read(file: Path, wanted: Collection[str]) -> DeploymentFile:
    try:
        with file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        message = f"cannot read it: {error.strerror}"
        raise InputError(message, "Check the path.", Place(file)) from None
    if len(raw) > LARGEST_FILE:
        remedy = "Split it, or name only the deployment files."
        raise InputError("the file is past the limit of 8 MiB", remedy, Place(file))
    text = raw.decode(errors="surrogateescape")
    if not any(word in text.replace("\0", "") for word in wanted):
        return DeploymentFile(file, text, ())
    if "\0" in text:
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", Place(file))
    uses = {(use.offset, use.written): use for use in _uses(file, text)}
    lined = with_line_feeds(text)
    kept = (use for _, use in sorted(uses.items()) if not _is_ignored(lined, use))
    return DeploymentFile(file, text, tuple(kept))


def _uses(file: Path, text: str) -> list[Use]:
    finder = _finder(file) or script_uses
    code = without_template_comments(text)
    # PyYAML passes over a byte order mark without counting a column.
    code = code if finder is yaml_uses else with_line_feeds(code).replace("\ufeff", " ")
    try:
        return list(finder(code))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise InputError(
            f"not valid YAML or JSON: {error.problem}",
            next((say for sign, say in _SLIPS.items() if sign in text), "Check quotes and commas."),
            Place(file, mark.line + 1 if mark else None),
        ) from None
    except yaml.YAMLError:
        raise InputError("the file holds control characters", "Remove them.", Place(file)) from None
    except RecursionError:
        raise InputError("its values nest too deeply", "Flatten them.", Place(file)) from None


def _is_ignored(text: str, use: Use) -> bool:
    """By a mark on its line, or in a comment that is the line above."""
    start = text.rfind("\n", 0, use.offset) + 1
    end = text.find("\n", use.offset)
    above = text[text.rfind("\n", 0, max(start - 1, 0)) + 1 : start].lstrip("\ufeff \t")
    own = text[start : end if end >= 0 else None]
    return IGNORE_MARK in own or (above.startswith(("#", ";")) and IGNORE_MARK in above)
