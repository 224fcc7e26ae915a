"""What a Compose service runs: its image, the files mounted over that, and its launch."""

from dataclasses import replace
from pathlib import Path

from topstitch.authoring.snapshot import LiveFiles
from topstitch.errors import InputError
from topstitch.importing.compose_overlays import with_overlays
from topstitch.importing.compose_profile import ProfileDraft
from topstitch.importing.compose_service import ComposeService
from topstitch.importing.target import ImportTarget
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.oci.reference import ImageReference, parse_reference
from topstitch.python_env.locate import PythonEnvironment


def service_image(service: ComposeService) -> ImageReference:
    written = str(service.keys.get("image") or "").strip()
    if not written:
        unset = "".join(f"; ${name} is not set" for name in service.unset)
        raise InputError(
            f"the service {service.name} names no image{unset}",
            "If Compose builds it, name that image and its base: "
            "`topstitch import docker-daemon:IMAGE --base BASE --compose FILE`.",
            service.place,
        )
    try:
        return parse_reference(written, service.place.file.parent)
    except ValueError as error:
        unset = "".join(f" ${name} is not set." for name in service.unset)
        message = f"{written!r} does not name an image: {error}"
        raise InputError(message, f"Correct `image`.{unset}", service.place) from None


def with_service(target: ImportTarget, service: ComposeService, recipe: Path) -> ImportTarget:
    """A profile has no user or working folder, so those go into the image's config."""
    user, workdir = (service.keys.get(key) for key in ("user", "working_dir"))
    changes = ConfigChanges(user=str(user or "") or None, workdir=str(workdir or "") or None)
    config = with_config(replace(target.base_image, config=target.config), changes).config
    live = LiveFiles(target.files, PythonEnvironment(target.files, config, None).locate)
    overlays = with_overlays(live, service.mounts, service.place)
    profile = ProfileDraft(service, overlays.kept, recipe)
    notes = [*target.notes, *profile.notes]
    if overlays.converted:
        targets = "".join(f"\n  {mount.target}" for mount in overlays.converted)
        notes.append(f"once the service runs the new image, remove its mounts on{targets}")
    return replace(
        target,
        source=f"the service {service.name} of {service.place.file.name}",
        files=overlays.files,
        config=config,
        paths=target.paths | overlays.paths,
        profiles={service.name: profile.keys},
        not_expressed=(*target.not_expressed, *profile.omitted),
        notes=tuple(notes),
    )
