"""A user's project folder, and the command line run on it."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.images import TestLayout
from topstitch.bases.reader import BaseReader
from topstitch.cli import main
from topstitch.oci.reference import parse_argument
from topstitch.progress import SILENT
from topstitch.store.cache import Cache

# For tests that need a process of its own, to signal it or to change its environment.
TOPSTITCH = [sys.executable, "-m", "topstitch"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def result(self):
        (result,) = self.json["results"]
        return result

    @property
    def states(self):
        return {patch["name"]: patch["state"] for patch in self.result["patches"]}

    @property
    def outcomes(self):
        return {test["name"]: test["outcome"] for test in self.result["tests"]}


def topstitch(*arguments, expect=0):
    """Run the command line in this process, and assert its exit code unless `expect` is None."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        code = main.run([str(argument) for argument in arguments])
    assert expect in (None, code), f"exit code {code}\n{stdout.getvalue()}\n{stderr.getvalue()}"
    return Run(code, stdout.getvalue(), stderr.getvalue())


def image_files(reference):
    """The `FileView` of an image's first platform."""
    reader = BaseReader(Cache.default(), SILENT)
    return reader.files(reader.open(parse_argument(str(reference))).images.images[0])


class Project:
    """recipes/app.yaml builds on `self.base`, tag 1.0, and publishes to the layout `out`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.base = TestLayout(self.folder / "base")
        self.file = self.folder / "recipes/app.yaml"
        self.lock = self.file.with_suffix(".lock")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (
            content
            if isinstance(content, str | bytes)
            else yaml.safe_dump(content, sort_keys=False)
        )
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def patch(self, name, *edits, **keys):
        """Write a patch folder, and return its entry for the recipe."""
        self.write(f"patches/{name}/patch.yaml", {"edits": list(edits), **keys})
        return f"../patches/{name}"

    def recipe(self, *patches, **keys):
        defaults = {"base": "oci:../base:1.0", "image": "oci:../out", "patches": list(patches)}
        return self.write("recipes/app.yaml", {**defaults, **keys})

    def run(self, command, *arguments, expect=0):
        return topstitch(command, self.file, *arguments, "--json", expect=expect)

    def built_files(self):
        """Publish without Docker, and return the `FileView` of the result."""
        result = self.run("publish", "--untested").result
        image = result["image"].replace("oci:..", f"oci:{self.folder}")
        return image_files(f"{image}@{result['digest']}")
