"""Write the file of `--junit`, which may replace an earlier report and nothing else."""

import re
from pathlib import Path

from topstitch.errors import InputError, Place
from topstitch.files.atomic import write_atomically
from topstitch.files.guard import checksums_now

_REPORT_START = re.compile(rb"(<\?xml[^>]*>\s*)?<testsuites\b")


def require_replaceable(file: Path) -> None:
    """Raise if the path is a folder, or a file with content other than a JUnit report.

    This guards against `--junit recipes/*.yaml`, where the shell gives the option the first recipe.
    """
    if file.is_dir():
        raise InputError("--junit needs a file, and this is a folder", None, Place(file))
    if file.is_file():
        with file.open("rb") as content:
            start = content.read(256)
        if start and not _REPORT_START.match(start):
            raise InputError(
                "--junit would replace this file, which is not a JUnit report",
                "Give --junit a name of its own, such as tests.xml.",
                Place(file),
            )


def write_junit(file: Path, report: bytes) -> None:
    """Write a JUnit report. Raise if that would replace a file which is no such report."""
    if file.exists() and not file.is_file():
        file.write_bytes(report)  # A pipe or a device, such as /dev/stdout, must stay one.
        return
    as_read = checksums_now([file])
    require_replaceable(file)
    write_atomically(file, [report], as_read)
