"""The steps that lead from a base to what is imported. Each becomes a patch."""

import posixpath
import re
from dataclasses import dataclass

from topstitch.files.view import FileView
from topstitch.importing.recipe_text import plain_name

_INTERPRETER = re.compile(r"(?:ba)?sh|python[\d.]*")
_LONGEST_COMMAND = 120


@dataclass(frozen=True)
class ImportStep:
    """A layer of an image, a service's mounts, or one of its start-up commands."""

    files: FileView  # After the step.
    paths: frozenset[str]  # The paths that may differ from the step before.
    summary: str  # The summary of its patch.
    # The name of its patch. Without one, the step gives a patch for each package that it changes.
    name: str | None = None
    is_layer: bool = False


def command_name(command: str) -> str | None:
    """A name from a command's first program and the file that it works on, such as `sed-envs`."""
    words = re.split(r" (?:&&|\|\||;) ", command)[0].split()
    if not words:
        return None
    program = posixpath.basename(words[0])
    plain = [word for word in words[1:] if re.fullmatch(r"[\w/.][\w/.-]*", word)]
    files = [word for word in plain if re.search(r"\w\.[a-z]+$", word)]
    files = files or [word for word in plain if word.startswith("/")]
    subject = [posixpath.basename(files[-1].rstrip("/")).partition(".")[0]] if files else plain[:3]
    parts = subject if subject and _INTERPRETER.fullmatch(program) else [program, *subject]
    return plain_name(" ".join(parts).replace("/", " "))[:50].rstrip("-")


def shortened(command: str) -> str:
    """Cut a command to the length of a summary.

    Mask its secrets first, since half of a secret is not recognised.
    """
    return f"{command[:_LONGEST_COMMAND]}..." if len(command) > _LONGEST_COMMAND else command
