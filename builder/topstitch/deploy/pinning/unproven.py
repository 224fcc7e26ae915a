"""Decide which pins stop a run because no rendering shows that they take effect."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.rendering.deployment import HELM, KUSTOMIZE, Deployment
from topstitch.deploy.rendering.manifests import load_documents, mapping, text_of
from topstitch.errors import Place, Problem

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*["']?([^\s"']*)""", re.MULTILINE)
_INNERMOST_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^${}]*)|:?\?[^${}]*)?\}|\$(\w+)")


def without_rendering(edit: FileEdit, deployment: Deployment, reason: str) -> Iterator[Problem]:
    """Yield a problem if a change to a chart or a kustomization that did not render is in doubt."""
    if edit.splices and not deployment.obstacle:
        values = ", with --values for what the chart needs" * (deployment.tool == HELM)
        yield _problem(edit, reason, f"Make `{deployment.tool}` work here{values}")
        return
    # Kustomize applies the `images` of the top kustomization last, whatever its remote parts do.
    is_top = deployment.tool == KUSTOMIZE and edit.document.real == deployment.file.resolve()
    first = (each for each in edit.edits if each.splices and not each.use.digest)
    if any(not (is_top and each.use.overrides) for each in first):
        yield _problem(edit, reason, "Copy the remote parts here")


def without_chart(edit: FileEdit) -> Iterator[Problem]:
    """Yield a problem if an image's fields get their first digest, and their chart is not here.

    Only the chart knows where it reads a digest. A later digest takes the place of the first.
    """
    if any(each.splices and each.use.alternatives and not each.use.digest for each in edit.edits):
        reason = "only its chart knows where a digest may go"
        yield _problem(edit, reason, "Name a local copy of the chart with --chart")


def without_compose(
    edit: FileEdit, project: Deployment, edits: Sequence[FileEdit], reason: str
) -> Iterator[Problem]:
    """Yield a problem if another file or a variable may give a pinned service another image.

    `edits` are those of all the project's files.
    """
    edited = {each.document.real: each.text for each in edits}
    texts = {file: edited.get(real) or text_of(file) for real, file in project.real_inputs.items()}
    from_files: dict[str, str] = {}
    for file in project.env_files:
        from_files |= _ASSIGNMENT.findall(texts.get(file, "").lstrip("\ufeff"))
    digests = {str(each.new.digest) for one in edits for each in one.edits}

    def is_pinned(image: str) -> bool:
        """Whether an image holds one of the pinned digests."""
        return any(digest in image for digest in digests)

    own = {str(each.new.digest) for each in edit.edits}
    compose_texts = [text for file, text in texts.items() if file not in project.env_files]
    for name, images in _images_by_service(compose_texts).items():
        written = " ".join([*images, *(_expanded(each, from_files) for each in images)])
        chosen = (_expanded(each, {**from_files, **os.environ}) for each in images)
        if any(digest in written for digest in own) and not all(map(is_pinned, chosen)):
            doubt = f"another file or a variable sets the image of service {name}, and {reason}"
            yield _problem(edit, doubt, f"Remove that setting, make `{project.tool}` work here")


def _images_by_service(texts: Sequence[str]) -> dict[str, list[str]]:
    """Each `image` that the files give to a service. One that is built counts as empty."""
    images: dict[str, list[str]] = defaultdict(list)
    for document in (each for text in texts for each in load_documents(text)):
        for name, value in mapping(mapping(document).get("services")).items():
            service = mapping(value)
            images[name] += [str(service["image"])] if "image" in service else []
            images[name] += [""] if "build" in service else []
    return images


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """The text with the value, or else the default, in place of each variable."""

    def value(found: re.Match[str]) -> str:
        """Return a variable's value, or else its default."""
        return variables.get(found[1] or found[3], "").replace("$", "") or found[2] or ""

    while (expanded := _INNERMOST_VARIABLE.sub(value, text)) != text:
        text = expanded
    return text


def _problem(edit: FileEdit, reason: str, remedy: str) -> Problem:
    """Make the problem for a file where nothing shows that its pin takes effect."""
    message = f"nothing shows that the pin takes effect: {reason}"
    return Problem(message, f"{remedy}, or pass --unverified.", Place(edit.document.file))
