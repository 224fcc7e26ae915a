"""Make an import target of a Compose service: its image, mounts, start-up commands and profile."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from topstitch.authoring.snapshot import LiveFiles
from topstitch.container import CannotStartError, ContainerSpec
from topstitch.engine.client import NoDockerError
from topstitch.errors import InputError
from topstitch.importing.changes.noise import noise
from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.changes.secret_values import without_secrets
from topstitch.importing.compose.commands import Role
from topstitch.importing.compose.mounted_code import (
    is_named_in,
    linked_mounts,
    unexamined_launchers,
    untaken_code,
)
from topstitch.importing.compose.overlays import Overlays, with_overlays
from topstitch.importing.compose.profile import ProfileDraft
from topstitch.importing.compose.service import ComposeService, ServiceMount
from topstitch.importing.compose.startup import StartupResult, not_run, tried_startup
from topstitch.importing.compose.startup_text import StartupText
from topstitch.importing.compose.trial import StartupTrial
from topstitch.importing.compose.trial_image import TrialImages, with_mounts
from topstitch.importing.steps import ImportStep, shortened
from topstitch.importing.target import ImportTarget, code_paths
from topstitch.oci.config import Config
from topstitch.oci.reference import ImageReference, parse_reference
from topstitch.progress import Progress
from topstitch.python_env.locate import PythonEnvironment

# The value that start-up scripts get in place of a secret. It counts as a secret itself, so that a
# file to which a script wrote it is held back.
_STAND_IN = "topstitch-held-back"
_SETS_CODE_PATH = re.compile(r"\b(?:PYTHONPATH|LD_LIBRARY_PATH|LD_PRELOAD|PATH)=\S+")


def service_image(service: ComposeService) -> ImageReference:
    """Parse the image that a service names. Raise if it names none, or an invalid one."""
    written = str(service.keys.get("image") or "").strip()
    unset = "".join(f" ${name} is not set." for name in service.unset)
    if not written:
        raise InputError(
            f"the service {service.name} names no image.{unset}",
            "If Compose builds it, name that image and its base: "
            "`topstitch import docker-daemon:IMAGE --base BASE --compose FILE`.",
            service.place,
        )
    try:
        return parse_reference(written, service.place.file.parent)
    except ValueError as error:
        message = f"{written!r} does not name an image: {error}"
        raise InputError(message, f"Correct `image`.{unset}", service.place) from None


@contextmanager
def service_importer(folder: Path, progress: Progress) -> Iterator["ServiceImporter"]:
    """Open an importer, whose targets can be read until the block ends.

    `folder` is where the recipes go.
    """
    with ExitStack() as cleanup:
        yield ServiceImporter(folder, cleanup, progress)


class ServiceImporter:
    """Turns services into import targets. It needs Docker only for start-up commands."""

    def __init__(self, folder: Path, cleanup: ExitStack, progress: Progress):
        self._folder = folder
        self._cleanup = cleanup
        self._progress = progress

    def target(self, image: ImportTarget, service: ComposeService) -> ImportTarget:
        """Extend an image's target with a service's code mounts, start-up changes and profile."""
        entrypoint, args = _command(service, image.config)
        workdir = service.keys.get("working_dir") or image.config.workdir
        text = StartupText([*entrypoint, *args], workdir, service)
        whole = "\n".join(text.texts())
        env = {name: value for name, value in service.environment.items() if value is not None}
        loaded = code_paths(env, [*_SETS_CODE_PATH.findall(whole), *filter(_is_python, args)])
        secrets = image.secrets.with_variables(service.variables).with_variables(env)
        image = replace(
            image,
            noise=replace(image.noise, code_paths=(*image.noise.code_paths, *loaded)),
            secrets=replace(secrets, known=secrets.known | {_STAND_IN}),
        )
        live = LiveFiles(image.files, PythonEnvironment(image.files, image.config, None).locate)
        overlays = with_overlays(live, service, loaded)
        startup = self._startup(image, text, overlays)

        groups = text.without(startup.removed)
        launch = [_joined(groups[: len(entrypoint)]), _joined(groups[len(entrypoint) :])]
        linked = linked_mounts(startup.steps, overlays.kept)
        rest = "\n".join([*launch[0], *launch[1], *env.values()])
        spent = [m for m in overlays.kept if m not in linked and _is_spent(m, startup, rest)]
        profile = ProfileDraft(service, image.secrets, self._folder)
        keys = profile.keys(
            launch[0] if launch[0] != entrypoint or "entrypoint" in service.keys else None,
            launch[1] if launch != [entrypoint, args] or "command" in service.keys else [],
            [mount for mount in overlays.kept if mount not in spent],
        )
        differences = [
            *startup.differences,
            *untaken_code(service, overlays.kept, live, whole, loaded),
            *unexamined_launchers(text, overlays.kept, overlays.files),
            *(Omission(f"the mount on {m.target}", "a patch links to it") for m in linked),
        ]
        omissions = Omissions(differences=[_masked(each, image) for each in differences])
        omissions.extend(image.omissions)
        omissions.extend(profile.omissions)
        omissions.notes += _clean_up_note([*overlays.converted, *spent], startup)
        mounted = ImportStep(
            overlays.files, frozenset(overlays.paths), f"Files that {service} mounted"
        )
        return replace(
            image,
            source=str(service),
            steps=(*image.steps, *([mounted] if overlays.paths else []), *startup.steps),
            omissions=omissions,
            profiles={service.name: keys},
        )

    def _startup(self, image: ImportTarget, text: StartupText, overlays: Overlays) -> StartupResult:
        """Run a service's start-up commands in a container, and decide which become patches."""
        commands, service = text.commands(), text.service
        if all(command.role is Role.SERVER for command in commands):
            return StartupResult()
        if self._images is None:
            return not_run(commands, "it was not run, since Docker is not reachable")
        self._progress.step(f"Running the start-up of {service}")
        files = with_mounts(overlays.files, overlays.kept, " ".join(c.text for c in commands))
        # The scripts learn that a secret is set, but not its value.
        env = {
            name: _STAND_IN if value and image.secrets.is_secret(name, value) else value
            for name, value in service.environment.items()
            if value is not None
        }
        user = str(service.keys.get("user") or "") or None
        image_id = self._images.load(image.image, files)
        spec = ContainerSpec(image_id, env=env, user=user, workdir=text.workdir)
        engine, spool = self._images.engine, self._spool
        trial = StartupTrial(engine, spec, text, overlays.files, overlays.kept, image.noise, spool)
        try:
            return tried_startup(trial, service, image.secrets.known)
        except CannotStartError as error:
            return not_run(commands, f"the image cannot start it: {error.problems[0].message}")

    @cached_property
    def _images(self) -> TrialImages | None:
        """The loader of trial images, or None if Docker does not answer."""
        try:
            images = TrialImages(self._progress)
        except NoDockerError:
            return None
        self._cleanup.callback(images.close)
        return images

    @cached_property
    def _spool(self) -> Path:
        """A temporary folder for files that are copied out of containers."""
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="topstitch-")))


def _command(service: ComposeService, config: Config) -> tuple[list[str], list[str]]:
    """The entrypoint and the arguments that the service's container gets."""
    entrypoint, args = _words(service, "entrypoint"), _words(service, "command")
    if entrypoint is None:
        entrypoint, args = config.runtime.get("Entrypoint"), args or config.runtime.get("Cmd")
    return [word for word in entrypoint or () if entrypoint != [""]], list(args or ())


def _words(service: ComposeService, key: str) -> list[str] | None:
    """Return a service's `command` or `entrypoint` as words, splitting it if it is a string."""
    written = service.keys.get(key)
    try:
        return shlex.split(written) if isinstance(written, str) else written
    except ValueError as error:
        message = f"`{key}` cannot be read: {error}"
        raise InputError(message, "Check its quotes.", service.place) from None


def _joined(groups: Sequence[Sequence[str]]) -> list[str]:
    """Flatten groups of words into one list."""
    return [word for group in groups for word in group]


def _is_python(word: str) -> bool:
    """Whether an argument is the absolute path of a `.py` file, alone or as a flag's value."""
    return re.fullmatch(r"(?:--[\w-]+=)?/\S+\.py", word) is not None


def _is_spent(mount: ServiceMount, startup: StartupResult, rest: str) -> bool:
    """Whether a mount served only commands that became patches. `rest` is the profile's text."""
    is_used = is_named_in(mount, re.sub(r"(?m)^\s*#.*", "", rest)) or noise(mount.target)
    return mount.kind == "bind" and not is_used and any(map(mount.holds, startup.scripts))


def _clean_up_note(mounts: Sequence[ServiceMount], startup: StartupResult) -> list[str]:
    """A note on what to remove from the service once it runs the new image."""
    targets = "".join(f"\n  {mount.target}" for mount in mounts)
    parts = ["start it as its profile does, without the scripts"] if startup.removed else []
    parts += [f"remove its mounts on{targets}"] if mounts else []
    return [f"once a service runs the new image, {', and '.join(parts)}"] if parts else []


def _masked(omission: Omission, image: ImportTarget) -> Omission:
    """Return an omission with known secrets hidden, and its name shortened."""
    name, reason = (without_secrets(text, image.secrets.known) for text in astuple(omission))
    return Omission(shortened(name), reason)
