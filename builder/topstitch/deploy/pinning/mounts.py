"""Volumes that cover a patched file, so that the server never sees the patch."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile, finder_for
from topstitch.deploy.pinning.line_formats import unit_uses
from topstitch.deploy.pinning.verification import Verified
from topstitch.deploy.pinning.words import without_comments
from topstitch.deploy.pinning.yaml_format import yaml_uses
from topstitch.deploy.rendering.deployment import shown
from topstitch.deploy.rendering.manifests import Workload, load_documents, text_of, workloads_in
from topstitch.errors import Place

_PATH = r"(/[^\s:,\"']*)"
# In Quadlet's keys, and in the flags of `docker run` and `podman run`.
_UNIT_MOUNT = re.compile(
    rf"(?:^[ \t]*Volume[ \t]*=[ \t]*|(?<![\w-])(?:-v|--volume)[= ]+)[\"']?(?:[^\s:]+:)?{_PATH}"
    rf"|(?:^[ \t]*Tmpfs[ \t]*=[ \t]*|--tmpfs[= ]+)[\"']?{_PATH}"
    rf"|\b(?:destination|dst|target)={_PATH}",
    re.MULTILINE,
)


def covered_patches(
    verified: Verified,
    documents: Sequence[DeploymentFile],
    patched_files: Callable[[str], Collection[str]],
) -> Iterator[str]:
    """A warning for each such mount. `patched_files` takes a pinned digest."""
    digests = {str(each.new.digest) for edit in verified.edits for each in edit.edits}
    for workload, files in _workloads(verified, documents):
        for digest in (each for each in digests if each in workload.image):
            for mount in workload.mounts:
                folder = posixpath.normpath(mount).rstrip("/") + "/"
                covered = sorted(f for f in patched_files(digest) if f"{f}/".startswith(folder))
                if covered:
                    what = "this file" if f"{covered[0]}/" == folder else covered[0]
                    more = f" and {len(covered) - 1} more" if covered[1:] else ""
                    yield (
                        f"{_place_of(mount, files)}: the mount on {mount} hides {what}{more}, "
                        f"which the image patches; remove it from {workload.name}"
                    )


def _workloads(
    verified: Verified, documents: Sequence[DeploymentFile]
) -> Iterator[tuple[Workload, Sequence[Path]]]:
    """Each with the files that may hold its mounts: as rendered, or else as written."""
    for deployment, workloads in verified.workloads.items():
        yield from ((workload, deployment.inputs) for workload in workloads)
    rendered = {real for each in verified.workloads for real in each.real_inputs}
    images = {edit.document.file.name: str(edit.edits[0].new) for edit in verified.edits}
    for edit in verified.edits:
        file, finder = edit.document.file, finder_for(edit.document.file)
        if edit.document.real in rendered:
            continue
        if finder in (unit_uses, None):
            yield _unit(file, str(edit.edits[0].new))
        elif finder is yaml_uses and re.search("volume|tmpfs|target", edit.text):
            yield from ((each, [file]) for each in workloads_in(load_documents(edit.text)))
    for document in documents:
        # Quadlet's `Image=` may name another unit.
        unit = re.search(r"^Image=(\S+\.image)\s*$", document.lined, re.MULTILINE)
        if unit and unit[1] in images:
            yield _unit(document.file, images[unit[1]])


def _unit(file: Path, image: str) -> tuple[Workload, Sequence[Path]]:
    """A unit with its drop-ins, from any one of those files."""
    is_drop_in = file.suffix == ".conf" and file.parent.suffix == ".d"
    unit = file.parent.with_suffix("") if is_drop_in else file
    folders = [unit.parent / f"{name}.d" for name in (unit.name, unit.suffix[1:])]
    files = [file, unit, *(each for folder in folders for each in sorted(folder.glob("*.conf")))]
    text = "\n".join(map(text_of, dict.fromkeys(files)))
    code = re.sub(r"(?m)^[ \t]*;.*", "", without_comments(text))
    mounts = ("".join(groups) for groups in _UNIT_MOUNT.findall(code))
    return Workload("the container", image, tuple(mounts)), files


def _place_of(mount: str, files: Sequence[Path]) -> Place:
    pattern = re.compile(rf"(?<![\w./-]){re.escape(mount.rstrip('/'))}/?(?![\w./-])")
    for file in files:
        code = without_comments(text_of(file))
        if found := pattern.search(code):
            return Place(shown(file), code.count("\n", 0, found.start()) + 1)
    return Place(shown(files[0]))
