"""Find an unpatched copy of a patched package in the folder in which the server starts."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from topstitch.edits.outcome import Target
from topstitch.files.view import LARGEST_READ, FileView, Kind, kind_at, read_file, real_path
from topstitch.plan.patching import PatchedImage, PreparedImage
from topstitch.python_env.locate import LivePackage
from topstitch.python_env.startup import StandIn, trace_startup
from topstitch.results.build import Result
from topstitch.results.findings import Finding, FindingKind, Severity


def with_second_copies(
    result: Result, platforms: Sequence[PatchedImage], finished: Sequence[PreparedImage]
) -> Result:
    """Add a finding for each patched package with an unpatched copy in the working folder.

    The findings belong to the image and not to a patch, since the remedy lies in the recipe.
    """
    found = (each for pair in zip(platforms, finished, strict=True) for each in _of_image(*pair))
    return replace(result, findings=tuple(dict.fromkeys([*result.findings, *found])))


def _of_image(patched: PatchedImage, image: PreparedImage) -> Iterator[Finding]:
    """The findings for unpatched copies in the working folder, on one platform."""
    python = patched.prepared.python
    by_package: dict[str, list[Target]] = {}
    for target in patched.targets:
        if not target.name.startswith("/") and target.path in patched.files.changes:
            by_package.setdefault(target.name.partition("/")[0], []).append(target)
    if python.launch.setting("PYTHONSAFEPATH"):
        return
    # A step that is not built yet may remove the copy.
    severity = Severity.WARNING if image.lacks_run_steps else Severity.ERROR
    for top, targets in by_package.items():
        if not (package := python.package(top)):
            continue
        folder = _server_folder(patched, package)
        copy = posixpath.join(folder, top)
        marker = copy if top.endswith(".py") else f"{copy}/__init__.py"
        # Proving that there is no copy means reading every layer. An image that names no working
        # folder is spared that: a checkout at the root is left to the built-in test.
        views = [package.seen_in] if folder == "/" else patched.files.top_views()
        if not any(kind_at(view, marker) is Kind.FILE for view in views):
            continue
        stale = (it for it in targets if _is_unpatched(patched, image.files, folder, it))
        if kind_at(image.files, marker) and (first := next(stale, None)):
            path = posixpath.join(folder, first.name)
            message = (
                f"the working folder holds a second copy, {copy}, which `python -m` imports in "
                f"place of the patched one; start the server in another folder, as with "
                f"`config.workdir`, or patch {path} too"
            )
            yield Finding(severity, FindingKind.SHADOWED, None, None, message)


def _server_folder(patched: PatchedImage, package: LivePackage) -> str:
    """The folder in which the server starts, after any `cd` in its start-up scripts.

    Only the layers that were read to find the package are searched for those scripts.
    """
    launch = patched.prepared.python.launch
    depth = sum(1 for _ in package.seen_in.top_views())
    files = list(patched.files.top_views())[depth - 1]
    startup = trace_startup(files, patched.prepared.python.config, StandIn())
    return launch.absolute(startup.workdir) if startup.entry else launch.workdir


def _is_unpatched(patched: PatchedImage, files: FileView, folder: str, target: Target) -> bool:
    """Whether the copy of a patched file in `folder` differs from it, and is not patched too."""
    path = real_path(files, posixpath.join(folder, target.name))
    if path in patched.files.changes or kind_at(files, target.path) is Kind.FOLDER:
        return False
    entries = [files.entry(real_path(files, each)) for each in (path, target.path)]
    if any(each and each.size > LARGEST_READ for each in entries):
        return True
    return read_file(files, path) != read_file(files, target.path)
