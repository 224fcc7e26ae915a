"""The containers that run a pinned image: as their tools render them, or else as written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile, finder_for
from topstitch.deploy.pinning.line_formats import unit_uses
from topstitch.deploy.pinning.verification import VerifiedEdits
from topstitch.deploy.pinning.words import without_comments
from topstitch.deploy.pinning.yaml_format import yaml_uses
from topstitch.deploy.rendering.manifests import (
    DeployedContainer,
    command_words,
    load_documents,
    text_of,
    workloads_in,
)

_PATH = r"(/[^\s:,\"']*)"
# In Quadlet's keys, and in the flags of `docker run`, `podman run` and `srun`.
_UNIT_MOUNT = re.compile(
    rf"(?:^[ \t]*Volume[ \t]*=[ \t]*|(?<![\w-])(?:-v|--volume)[= ]+)[\"']?(?:[^\s:]+:)?{_PATH}"
    rf"|(?:^[ \t]*Tmpfs[ \t]*=[ \t]*|--tmpfs[= ]+)[\"']?{_PATH}"
    rf"|\b(?:destination|dst|target)={_PATH}"
    rf"|--container-mounts[= ]+[\"']?[^\s:]+:{_PATH}|(?<=[\w/]),/[^\s:,]+:{_PATH}",
    re.MULTILINE,
)
_UNIT_VARIABLE = re.compile(
    r"""(?:^Environment=|(?<!\S)(?:-e|--env)[= ] *)["']?(\w+)=([^\s"']*)""", re.M
)


@dataclass(frozen=True)
class PinnedContainer:
    """A container that runs a pinned digest, with the files that configure it."""

    container: DeployedContainer
    digest: str
    files: Sequence[Path]  # Those that may hold its settings.


def pinned_containers(
    verified: VerifiedEdits, documents: Sequence[DeploymentFile]
) -> list[PinnedContainer]:
    """List the rendered containers that would run one of the newly pinned digests."""
    digests = {str(each.new.digest) for edit in verified.edits for each in edit.edits}
    return [
        PinnedContainer(container, digest, files)
        for container, files in _containers(verified, documents)
        for digest in digests
        if digest in container.image
    ]


def _containers(
    verified: VerifiedEdits, documents: Sequence[DeploymentFile]
) -> Iterator[tuple[DeployedContainer, Sequence[Path]]]:
    """Yield each container with its files: as rendered, or else as an edited file writes it."""
    for deployment, containers in verified.workloads.items():
        yield from ((container, deployment.inputs) for container in containers)
    rendered = {real for each in verified.workloads for real in each.real_inputs}
    images = {edit.document.file.name: str(edit.edits[0].new) for edit in verified.edits}
    for edit in verified.edits:
        file, finder = edit.document.file, finder_for(edit.document.file)
        if edit.document.real in rendered:
            continue
        if finder in (unit_uses, None):
            yield _unit(file, edit.text, str(edit.edits[0].new))
        elif finder is yaml_uses:
            yield from ((each, [file]) for each in workloads_in(load_documents(edit.text)))
    for document in documents:
        # Quadlet's `Image=` may name another unit.
        unit = re.search(r"^Image=(\S+\.image)\s*$", document.text_with_line_feeds, re.MULTILINE)
        if unit and unit[1] in images:
            yield _unit(document.file, document.text_with_line_feeds, images[unit[1]])


def _unit(file: Path, text: str, image: str) -> tuple[DeployedContainer, Sequence[Path]]:
    """Read the container that a script or systemd unit starts, and list the files read.

    `file` may be the unit or one of its drop-ins; all of them are read.
    """
    is_drop_in = file.suffix == ".conf" and file.parent.suffix == ".d"
    unit = file.parent.with_suffix("") if is_drop_in else file
    folders = [unit.parent / f"{name}.d" for name in (unit.name, unit.suffix[1:])]
    files = [file, unit, *(each for folder in folders for each in sorted(folder.glob("*.conf")))]
    whole = "\n".join([text, *(text_of(each) for each in dict.fromkeys(files) if each != file)])
    code = re.sub(r"(?m)^[ \t]*;.*|\\\r?\n", " ", without_comments(whole))
    mounts = tuple("".join(groups) for groups in _UNIT_MOUNT.findall(code))
    args = re.search(rf"""(?m)^Exec=(.*)|\brun .*{re.escape(image)}\}}?["']?([^;&|\n]*)""", code)
    entrypoint = re.search(r"(?m)(?:^Entrypoint=|--entrypoint[= ] *)(\S+)", code)
    container = DeployedContainer(
        "the container",
        image,
        mounts,
        command_words(entrypoint[1]) if entrypoint else None,
        command_words(args[1] or args[2] or "") if args else (),
        tuple(_UNIT_VARIABLE.findall(code)),
    )
    return container, files
