"""Why a rendered deployment does not run what was pinned."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from topstitch.deploy.pinning.expectation import Expectation
from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.pinning.uses import is_same_repository, rendered_use
from topstitch.deploy.rendering.deployment import COMPOSE, Deployment, Rendering
from topstitch.deploy.rendering.manifests import DeployedContainer, load_documents, workloads_in
from topstitch.oci.reference import DOCKER_HUB, Reference


@dataclass(frozen=True)
class RenderFault:
    """One way in which a deployment, rendered with the pins, is wrong."""

    message: str
    image: str | None = None  # The rendered image, where it is valid but not the pinned one.
    is_side_effect: bool = False  # The pin would change an image that it should leave.


def faults_in(
    deployment: Deployment,
    before: Rendering,
    after: Rendering,
    edits: Sequence[FileEdit],
    pinned: Collection[Reference],
    expectation: Expectation,
) -> Iterator[RenderFault]:
    """Compare a deployment's renderings before and after pinning, and yield what is wrong.

    `edits` are the changes to its own files. `pinned` holds the new references of all files.
    """
    if after.failure:
        yield RenderFault(f"with the pin, `{deployment.tool}` fails:{after.failure}")
        return
    for label in sorted(after.invalid_labels - before.invalid_labels):
        yield RenderFault(f"the pin gets into a label, which a cluster would refuse: {label}")
    if side_effects := list(_side_effects(before, after, expectation)):
        yield from side_effects
        return
    earlier = {workload.image for workload in before.workloads}
    digests = {str(each.digest) for each in pinned}
    meant = _services_pinned(edits, digests) if deployment.tool == COMPOSE else set()
    takes_effect = any(rendered_use(each.image).digest in digests for each in after.workloads)
    for workload in dict.fromkeys(after.workloads):
        use = rendered_use(workload.image)
        if (
            workload.image not in earlier
            or workload.name in meant
            or any(digest.partition(":")[2] in workload.image for digest in digests)
            or expectation.must_be_pinned(use)
            or (edits and not takes_effect and expectation.is_vendors(use))
        ):
            yield from _image_faults(workload, pinned, expectation)


def _side_effects(
    before: Rendering, after: Rendering, expectation: Expectation
) -> Iterator[RenderFault]:
    """Yield a fault for each container that should keep its image but would change repository.

    That happens when an override selects the old name, or sets only a tag, and the name changes.
    """
    if len(before.workloads) != len(after.workloads):
        return
    for old, new in zip(before.workloads, after.workloads, strict=True):
        was, now = rendered_use(old.image), rendered_use(new.image).repository
        if was.repository and now and not (was.may_name(now) or expectation.must_be_pinned(was)):
            message = f"{old.name} runs {old.image}, which is to stay, but would run {new.image}"
            yield RenderFault(message, is_side_effect=True)


def _services_pinned(edits: Sequence[FileEdit], digests: Collection[str]) -> set[str]:
    """The Compose services whose `image` holds a pinned digest, even if only as a default."""
    texts = [edit.text for edit in edits if "services" in edit.text]
    return {
        service.name
        for text in texts
        for service in workloads_in(load_documents(text))
        if any(digest in service.image for digest in digests)
    }


def _image_faults(
    workload: DeployedContainer, pinned: Collection[Reference], expectation: Expectation
) -> Iterator[RenderFault]:
    """Yield a fault unless the container's image has a pinned digest, with its name and tag."""
    runs = f"{workload.name} would run {workload.image}"
    try:
        image = Reference.parse(workload.image)
    except ValueError:
        yield RenderFault(f"{runs}, which is not a valid reference")
        return
    same = [each for each in pinned if each.digest == image.digest]
    tags = {None, *(each.tag for each in same), *expectation.tags.get(str(image.digest), ())}
    if not same:
        yield RenderFault(f"{runs}, not the pinned digest", workload.image)
    elif not any(is_same_repository(image.name, each) or _mirrors(image, each) for each in same):
        yield RenderFault(f"{runs}, but that digest is of {same[0].name}", workload.image)
    elif image.tag not in tags:
        yield RenderFault(f"{runs}, but that digest is of the tag {same[0].tag}", workload.image)


def _mirrors(image: Reference, pinned: Reference) -> bool:
    """Whether `image` looks like a mirror's copy of `pinned`: its name ends in the same word.

    A stale registry field gives a name such as `docker.io/host/name`, which is no mirror.
    """
    if image.registry == DOCKER_HUB or image.repository.endswith(pinned.name):
        return False
    return image.repository.rpartition("/")[2] == pinned.repository.rpartition("/")[2]
