"""`topstitch init`: write a starter recipe."""

import json
import os
import platform
import re
from dataclasses import replace
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.errors import InputError, Place, os_errors_as_outside
from topstitch.files.atomic import write_atomically
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ArchiveReference, LayoutReference, parse_argument

_STARTER = """\
# A Topstitch recipe. Paths are relative to this file; `topstitch schema` lists every key.

# The first build records the base's digest in {stem}.lock. Commit both files.
base: {base}

# Only what your tests can run on is published. Without this key, every platform of the base is.
platforms: [{platform}]

# Where `topstitch publish` sends the image. This is a folder; for a registry, write for example
# registry.example.com/serving/{name}
image: oci:../images/{name}

# Packages change before the patches go on. Nothing else is upgraded with them.
# uninstall: [triton]
# install: [transformers==5.8.0]

# Folders with a patch.yaml, or diffs, in order. To make one, change the files that
# `topstitch edit` gives you and run `topstitch capture`; `topstitch add` takes a pull request.
patches: []

# config:
#   env: {{VLLM_LOGGING_LEVEL: INFO}}

# Every test must pass before the image is published.
# smoke:
#   - name: imports
#     run: python3 -c "import vllm"
"""


@os_errors_as_outside()
def init(base: str, *, output: StrPath | None = None) -> Path:
    """Write a starter recipe, by default recipes/NAME.yaml, and return its path."""
    reference = parse_argument(base)
    words = re.findall(r"[a-z0-9]+", re.split(r"[/:]", reference.name.rstrip("/"))[-1].lower())
    name = "-".join(words) or "image"
    file = Path(output or f"recipes/{name}.yaml")
    if file.exists():
        raise InputError("it exists already", "Name another file with --output.", Place(file))
    if isinstance(reference, LayoutReference | ArchiveReference):
        path = reference.folder if isinstance(reference, LayoutReference) else reference.file
        written = str(path) if path.is_absolute() else os.path.relpath(path, file.parent)
        base = str(replace(reference, written=written))
    scalar = base if re.fullmatch(r"\w[\w./:@-]*\w", base) else json.dumps(base)
    text = _STARTER.format(base=scalar, name=name, stem=file.stem, platform=_tester())
    write_atomically(file, [text.encode()], as_read={})
    return file


def _tester() -> Platform:
    """Return the platform that tests will likely run on: this machine's, if it runs Linux.

    Any other system is assumed to be a laptop whose tests run on linux/amd64.
    """
    is_server = platform.system() == "Linux"
    return Platform.parse(f"linux/{platform.machine() if is_server else 'amd64'}")
