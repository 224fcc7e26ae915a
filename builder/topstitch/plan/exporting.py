"""A plan as a Dockerfile and its context, which build the image without Topstitch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from topstitch.errors import InputError
from topstitch.files.changes import Overlay, Removal, Write
from topstitch.files.view import FileView, Kind, kind_at
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.config import Config
from topstitch.oci.image import Blob
from topstitch.oci.platform import Platform
from topstitch.oci.reference import DaemonReference, ImageReference, Reference
from topstitch.plan.assembly import assemble, config_changes
from topstitch.plan.plan import Plan
from topstitch.plan.step_files import with_files
from topstitch.python_env.launch import read_launch
from topstitch.recipe.dockerfile import LayerSteps, StepGroup, render_dockerfile
from topstitch.recipe.export_folder import HEADER


@dataclass(frozen=True)
class DockerfileExport:
    """A Dockerfile's text, and the archives that it adds, by their file names."""

    text: str
    archives: Mapping[str, Blob]
    start: ImageReference  # The default of its build argument BASE.


def dockerfile_export(plan: Plan, platform: str | None) -> DockerfileExport:
    """Write a plan as a Dockerfile, for the base's only platform or the one that is named."""
    keys = plan.recipe.keys
    position = _chosen_platform([image.platform for image in plan.base.images.images], platform)
    patched, original = plan.platforms[position], plan.base.images.images[position]
    built = assemble(plan).images.images[position]
    overlays = {"packages": patched.prepared.package_files, "patches": patched.files}
    parts = {f"{name}.tar.gz": each for name, each in overlays.items() if each and each.changes}
    written = {name: _only_writes(changed) for name, changed in parts.items()}
    layers = [
        LayerSteps(_removal(changed, original.config), name if written[name].changes else None)
        for name, changed in parts.items()
    ]
    own_labels = {name: built.config.labels[name] for name in keys.config.labels}
    groups = []
    for name, steps in (("run", keys.early_steps), ("late-run", keys.late_steps)):
        commands, files = with_files(steps)
        groups.append(StepGroup(commands, f"{name}.tar.gz" if files.changes else None))
        written |= {f"{name}.tar.gz": files} if files.changes else {}
    # The manifest of a recovered base is made up, so no registry knows its digest.
    start = plan.base.reference
    start = start if plan.base.is_recovered else start.at(original.manifest.digest)
    text = render_dockerfile(
        "${BASE}",
        original.config,
        groups[0],
        layers,
        config_changes(plan.recipe, own_labels),
        [HEADER, *_base_argument(start)],
        groups[1],
    )
    time = file_time(original)
    archives = {name: write_layer(files, time).blob for name, files in written.items()}
    return DockerfileExport(text, archives, start)


def _chosen_platform(platforms: Sequence[Platform], wanted: str | None) -> int:
    """Return the index of the one platform that `wanted` selects."""
    try:
        asked = Platform.parse(wanted) if wanted else None
    except ValueError as error:
        raise InputError(str(error)) from None
    chosen = [at for at, each in enumerate(platforms) if asked is None or asked.selects(each)]
    if len(chosen) != 1:
        listed = ", ".join(map(str, platforms))
        raise InputError(f"the base's platforms are {listed}", "Choose one with --platform.")
    return chosen[0]


def _base_argument(base: ImageReference) -> list[str]:
    """Return the Dockerfile lines that declare the build argument BASE."""
    if isinstance(base, Reference):
        return [f"ARG BASE={base}"]
    if isinstance(base, DaemonReference):
        return [f"ARG BASE={base.image}"]
    return ["# Load the base into Docker, and pass --build-arg BASE=ITS_NAME.", "ARG BASE"]


def _only_writes(changed: Overlay) -> Overlay:
    """Return the overlay without its removals, since `ADD` gives whiteouts no meaning."""
    files = Overlay(changed)
    for path, change in sorted(changed.changes.items()):
        if isinstance(change, Write):
            files.put(path, replace(change, opaque=False))
    return files


def _removal(changed: Overlay, config: Config) -> list[str]:
    """Return the `rm` command for the base's paths that the overlay removes, if any."""
    paths = [
        path
        for path, change in sorted(changed.changes.items())
        if (isinstance(change, Removal) or change.opaque) and changed.base.entry(path)
    ]
    if paths and not _has_rm(changed.base, config):
        raise InputError(
            f"a Dockerfile cannot remove {paths[0]}, because the image has no `rm`",
            "Use `topstitch build --output DIR`, which writes the image itself.",
        )
    return ["rm", "-rf", *paths] if paths else []


def _has_rm(files: FileView, config: Config) -> bool:
    """Whether the image has the `rm` program on its PATH."""
    return any(
        kind_at(files, f"{folder}/rm") is Kind.FILE for folder in read_launch(config).search_path
    )
