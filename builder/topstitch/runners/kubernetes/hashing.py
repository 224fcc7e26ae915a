"""Hash files in a container. A cluster can do that only with a program of the image."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from topstitch.container import CannotRunError, CannotStartError, Container, ContainerSpec
from topstitch.runners.kubernetes.pod_fields import merged

_SECONDS = 600
_BATCH = 1000
# Each prints one line for each path, and none for a path that its user may not read.
_SHELL = """
for path; do
  if [ -f "$path" ] && [ ! -L "$path" ]; then
    echo "= $({ sha256sum || busybox sha256sum; } 2>/dev/null < "$path")"
  elif [ -e "$path" ] || [ -L "$path" ]; then echo "= other"
  else
    while path=${path%/*}; [ ! -d "$path/" ]; do :; done
    [ -x "$path/" ] && echo "= absent"
  fi
done
"""
_PYTHON = """
import hashlib, os, stat, sys
for path in sys.argv[1:]:
    try:
        is_file = stat.S_ISREG(os.lstat(path).st_mode)
        print("=", hashlib.sha256(open(path, "rb").read()).hexdigest() if is_file else "other")
    except (FileNotFoundError, NotADirectoryError):
        print("= absent")
"""
_PROGRAMS = (["/bin/sh", "-c", _SHELL, "sh"], ["python3", "-I", "-c", _PYTHON])
_AS_ROOT = {"securityContext": {"runAsUser": "0", "runAsNonRoot": "false"}}
_WORDS = {"absent": None, "other": ""}

Create = Callable[[ContainerSpec], AbstractContextManager[Container]]


def hash_files(
    create: Create, image: str, paths: Sequence[str], placing: Mapping[str, object]
) -> dict[str, str | None]:
    """Hash files by running a program in the image, as `Runner.file_hashes` describes.

    With no paths it still runs a pod, which shows that a node can pull and unpack the image.
    """
    hashes: dict[str, str | None] = {}
    for start in range(0, len(paths) or 1, _BATCH):
        batch = paths[start : start + _BATCH]
        words = _first_whole_answer(create, image, batch, placing)
        hashes |= {path: _WORDS.get(word, word) for path, word in zip(batch, words, strict=True)}
    return hashes


def _first_whole_answer(
    create: Create, image: str, paths: Sequence[str], placing: Mapping[str, object]
) -> list[str]:
    """Return a hash, `absent` or `other` for each path, trying sh and then Python."""
    # Try as root only as a last resort, since a namespace's policy may forbid it.
    for fields in (placing, merged(dict(placing), _AS_ROOT)):
        for program in _PROGRAMS:
            spec = ContainerSpec(image, program, paths, network=False, kubernetes=fields)
            words = re.findall(r"(?m)^= ([0-9a-f]{64}|absent|other)\b", _output(create, spec))
            if len(words) == len(paths):
                return words
    raise CannotRunError(
        "in a cluster, checking the patched files needs sh and sha256sum, or python3, in the image",
        "Test this image with --runner docker.",
    )


def _output(create: Create, spec: ContainerSpec) -> str:
    """Run a container and return its output. Empty if the image lacks the program."""
    with create(spec) as container:
        try:
            container.start()
        except CannotStartError:
            return ""
        container.wait(_SECONDS)
        return container.output()
