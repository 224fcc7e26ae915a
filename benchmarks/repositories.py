"""Read a benchmark's material from a Git repository."""

import io
import re
import subprocess
import tarfile
from pathlib import Path


def git(repository: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", repository, *arguments])


def files_at(repository: Path, commit: str, folder: str) -> dict[str, bytes]:
    """A folder's files, by paths that start with its name."""
    name, archive = Path(folder).name, git(repository, "archive", f"{commit}:{folder}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {f"{name}/{it.name}": tar.extractfile(it).read() for it in tar if it.isfile()}


def built_files(name: str, sources: dict[str, bytes]) -> dict[str, bytes]:
    """Stand-ins for what a vLLM plug-in's build makes. The binary has the operators it calls."""
    operators = re.findall(rb"torch\.ops\.\w+\.(\w+)", b"".join(sources.values()))
    return {
        f"{name}/{name}_C.so": b" ".join(operators),
        f"{name}/_build_info.py": b"globals().update()",
    }


def vllm_version(repository: Path, commit: str) -> str:
    """The version of vLLM that a plug-in's Dockerfile names. Empty for a branch or a commit."""
    dockerfile = git(repository, "show", f"{commit}:Dockerfile").decode()
    found = re.search(r"(?m)^ARG VLLM_TAG=v(\S+)", dockerfile)
    return found[1] if found else ""
