"""Import a folder of Compose projects, with one recipe for each distinct set of files."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from topstitch.authoring.patch_files import numbered
from topstitch.deploy.rendering.deployment import Deployment
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import InputError, TopstitchError
from topstitch.files.view import Kind
from topstitch.importing.changes.comparison import compare_files
from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.compose.projects import ComposeProgram
from topstitch.importing.compose.service import ComposeService
from topstitch.importing.compose.service_target import service_image
from topstitch.importing.recipe_text import plain_name, require_free
from topstitch.importing.target import ImportTarget
from topstitch.oci.parallel import in_parallel
from topstitch.oci.reference import ArchiveReference, ImageReference, LayoutReference


@dataclass
class Fleet:
    """The services of several Compose projects.

    A service that cannot be imported is reported, and does not stop the others.
    """

    services: list[ComposeService] = field(default_factory=list)
    omissions: Omissions = field(default_factory=Omissions)
    errors: list[TopstitchError] = field(default_factory=list)

    def read(
        self, projects: Sequence[Deployment], base: ImageReference | None, name: str | None
    ) -> None:
        """Read the projects' services. `base` and `name` keep only those that match."""
        compose = ComposeProgram()

        def services_of(project: Deployment) -> list[ComposeService] | InputError:
            """Return a project's services, or the error if Compose cannot read it."""
            try:
                return compose.services(project)
            except InputError as error:
                return error

        answers = in_parallel(services_of, projects, os.cpu_count() or 1)
        for project, answer in zip(projects, answers, strict=True):
            if isinstance(answer, InputError):
                if base is None or _may_run(project, base):
                    self._name(str(project.file), answer)
            else:
                named = (each for each in answer if name in (None, each.name))
                self.services += (each for each in named if base is None or _is_on(each, base))

    def targets(
        self, target_of: Callable[[ComposeService], ImportTarget], folder: Path
    ) -> dict[Path, ImportTarget]:
        """Group the services by their files, as one target for each recipe file to write.

        Each service of a group becomes one of its target's profiles.
        """
        groups: dict[str, ImportTarget] = {}
        for service, name in zip(self.services, _profile_names(self.services), strict=True):
            try:
                target = _as_profile(target_of(service), name)
            except TopstitchError as error:
                self._name(str(service), error)
                continue
            first = groups.setdefault(key := _fingerprint(target), target)
            first.omissions.extend(target.omissions)
            groups[key] = replace(
                first,
                profiles={**first.profiles, **target.profiles},
                secrets=replace(first.secrets, known=first.secrets.known | target.secrets.known),
            )
        if not groups:
            raise self.errors[0]
        targets: dict[Path, ImportTarget] = {}
        for target in groups.values():
            files = (folder / f"{name}.yaml" for name in numbered(_recipe_name(target)))
            require_free(file := next(each for each in files if each not in targets))
            is_one = len(target.profiles) == 1
            source = target.source if is_one else f"{len(target.profiles)} Compose services"
            targets[file] = replace(target, source=source)
        return targets

    def _name(self, what: str, error: TopstitchError) -> None:
        """Record that a project or a service was not imported, and why."""
        self.errors.append(error)
        said = " ".join(error.problems[0].message.split())
        self.omissions.differences.append(Omission(what, f"it was not imported: {said}"))


def _may_run(project: Deployment, base: ImageReference) -> bool:
    """Whether a project that Compose cannot read may have a service on this image."""
    text = "\n".join(map(text_of, project.inputs))
    images = re.findall(r"""\bimage["']?:\s*(.*)""", text)
    is_open = not images or any(re.search(r"^\W*\$(?!\{\w+:?-)|^[*|>]", each) for each in images)
    values = (os.environ.get(name, "") for name in re.findall(r"\$\{?(\w+)", " ".join(images)))
    name = re.split("[/:]", base.name)[-1]
    return is_open or any(name in each for each in (text, *values))


def _is_on(service: ComposeService, base: ImageReference) -> bool:
    """Whether a service runs this image."""
    try:
        image = service_image(service)
    except InputError:
        return False
    has_digest = base.digest is not None and base.digest == image.digest
    is_same_tag = base.digest is None and (base.tag or "latest") == (image.tag or "latest")
    return _repository(image) == _repository(base) and (has_digest or is_same_tag)


def _repository(image: ImageReference) -> object:
    """Return an image's repository name, or the path of its layout or archive."""
    if isinstance(image, LayoutReference):
        return image.folder.resolve()
    return image.file.resolve() if isinstance(image, ArchiveReference) else image.name


def _profile_names(services: Sequence[ComposeService]) -> Iterator[str]:
    """A profile name for each service: its own, with parts of its file's path if it is shared."""
    counts = Counter(service.name for service in services)
    for service in services:
        own = service.place.file.with_suffix("").parts
        files = [each.place.file for each in services if each.name == service.name]
        common = set.intersection(*(set(file.with_suffix("").parts) for file in files))
        telling = [part for part in own if part not in common] or own[-1:]
        yield service.name if counts[service.name] == 1 else "-".join([service.name, *telling])


def _as_profile(target: ImportTarget, name: str) -> ImportTarget:
    """Rename a target's one profile, and put the new name before each of its differences."""
    own = target.omissions
    named = {each: Omission(f"{name}: {each.name}", each.reason) for each in own.differences}
    omissions = replace(
        own,
        differences=list(named.values()),
        held_back=[named.get(each, each) for each in own.held_back],
    )
    (profile,) = target.profiles.values()
    return replace(target, profiles={name: profile}, omissions=omissions)


def _fingerprint(target: ImportTarget) -> str:
    """A hash that two targets share exactly if they have the same base and the same files."""
    before, after = target.base_files, target.files
    changed = compare_files(
        before, after, target.paths, partial(target.noise.of_change, before, after)
    )
    digest = hashlib.sha256(f"{target.base.reference} {target.config.digest}".encode())
    for path in changed.paths:
        entry = after.entry(path)
        digest.update(repr((path, entry)).encode())
        digest.update(after.read(path) if entry and entry.kind is Kind.FILE else b"")
    return digest.hexdigest()


def _recipe_name(target: ImportTarget) -> str:
    """The image's name with those of the patches, such as vllm-openai-pr48375."""
    steps = dict.fromkeys(step.name or "mounted" for step in target.steps)
    return plain_name(" ".join([plain_name(target.named.name), *steps])).rstrip("-")
