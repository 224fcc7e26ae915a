"""Place the project files that `run` steps use in a folder, which each step removes again."""

from collections.abc import Sequence

from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Entry, Kind
from topstitch.layers.view import LayeredView
from topstitch.recipe.dockerfile import StepCommand
from topstitch.recipe.local_files import list_files
from topstitch.recipe.step_model import RunStep, working_name


def with_files(steps: Sequence[RunStep]) -> tuple[list[StepCommand], Overlay]:
    """The steps' commands, and the files that they expect."""
    commands, files = [], Overlay(LayeredView([]))
    for number, step in enumerate(steps, 1):
        # The folder is at the root, since overlayfs lists a leftover whiteout in a folder that only
        # one layer has.
        folder = f"/.topstitch-{'late' if step.after else 'run'}-{number}"
        commands.append(StepCommand(step.script, folder if step.files else None))
        for path in step.files:
            for file in list_files(path):
                name = f"{folder}/{working_name(path)}/{file.name}".rstrip("/")
                if file.link:
                    files.put(name, Write(Entry(Kind.SYMLINK, 0o777, link=file.link)))
                else:
                    entry = Entry(Kind.FILE, 0o755 if file.is_executable else 0o644, size=file.size)
                    files.put(name, Write(entry, file.chunks))
    return commands, files
