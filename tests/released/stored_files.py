"""Keep files that a release wrote in this repository, and take them out again."""

import re
from pathlib import Path

# Git would not track a `.git` folder, and would obey a `.gitignore`.
_DOT = "dot."


def store(source, target):
    _copy(source, target, lambda name: re.sub(r"^\.", _DOT, name))


def restore(source, target):
    _copy(source, target, lambda name: re.sub(f"^{re.escape(_DOT)}", ".", name))


def without_addresses(text):
    """The ports of loopback servers mean nothing after the run."""
    return re.sub(r"127\.0\.0\.1:\d+(/t[0-9a-f]{10})?", "example.test", text)


def _copy(source, target, renamed):
    for file in filter(Path.is_file, source.rglob("*")):
        copy = target.joinpath(*map(renamed, file.relative_to(source).parts))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
