"""The renderings of deployments before and after pinning, each made once."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile, encoded
from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.pinning.uses import ImageUse, rendered_use
from topstitch.deploy.rendering.deployment import (
    COMPOSE,
    HELM,
    KUSTOMIZE,
    Deployment,
    Rendering,
    program_for,
    render,
)
from topstitch.deploy.rendering.manifests import text_of
from topstitch.progress import Progress

_PROGRAMS = {HELM: "Helm", KUSTOMIZE: "Kustomize", COMPOSE: "Docker Compose"}

_Changes = tuple[tuple[Path, str], ...]


class Renderer:
    """Renders deployments with and without edits, and caches the results.

    `working` lists the deployments that render without any edit.
    """

    def __init__(
        self, deployments: Sequence[Deployment], words: Collection[str], progress: Progress
    ):
        """Render the unedited deployments whose files contain one of `words`."""
        self.deployments = [each for each in deployments if _mentions(each, words)]
        self._programs = {tool: program_for(tool) for tool in {d.tool for d in self.deployments}}
        self._renderings: dict[tuple[Deployment, _Changes], Rendering] = {}
        possible = [d for d in self.deployments if self._programs[d.tool] and not d.obstacle]
        if possible:
            more = f" and {len(possible) - 1} more" if possible[1:] else ""
            progress.step(f"Rendering {possible[0].file}{more}")
        with ThreadPoolExecutor(4) as pool:
            failures = [each.failure for each in pool.map(self.before, possible)]
        self.working = [d for d, failure in zip(possible, failures, strict=True) if not failure]

    def before(self, deployment: Deployment) -> Rendering:
        """Render a deployment as its files are now."""
        return self.after(deployment, ())

    def after(self, deployment: Deployment, edits: Sequence[FileEdit]) -> Rendering:
        """Render a deployment as it would be with the edits."""
        changes = tuple((edit.document.real, edit.text) for edit in edits if edit.splices)
        if (deployment, changes) not in self._renderings:
            program = self._programs[deployment.tool]
            assert program, "only working deployments are rendered"
            changed = {file: encoded(text) for file, text in changes}
            self._renderings[deployment, changes] = render(deployment, program, changed)
        return self._renderings[deployment, changes]

    def why_not(self, deployment: Deployment) -> str:
        """Explain why a deployment that is not in `working` cannot be rendered."""
        if not self._programs[deployment.tool]:
            return f"{_PROGRAMS[deployment.tool]} is not installed"
        if deployment.obstacle:
            return f"rendering could need the network: {deployment.obstacle}"
        failure = self.before(deployment).failure
        return f"`{deployment.tool}` fails on {deployment.file} without the pin too:{failure}"

    def images_from(self, document: DeploymentFile) -> set[str]:
        """The images that the deployments which read this file render now."""
        own = [each for each in self.working if document.real in each.real_inputs]
        return {workload.image for each in own for workload in self.before(each).workloads}

    def with_implied_tags(self, document: DeploymentFile, *, assume: bool) -> DeploymentFile:
        """Give each empty tag the one that the chart makes of its `appVersion`, such as `v1.2`.

        Where no rendering shows it, `assume` takes the `appVersion` as it is.
        """
        if not any(use.tag == "" and use.app_version for use in document.uses):
            return document
        rendered = [rendered_use(image) for image in sorted(self.images_from(document), key=len)]

        def completed(use: ImageUse) -> ImageUse:
            """Fill in an empty tag, from what the chart rendered or else from its appVersion."""
            if use.tag != "" or not use.app_version:
                return use
            tags = (
                each.tag
                for each in rendered
                if each.repository == use.repository and use.app_version in (each.tag or "")
            )
            tag = next(tags, use.app_version if assume else "")
            written = f"{use.written}:{tag}" if tag and not use.digest else use.written
            return replace(use, tag=tag, written=written)

        return replace(document, uses=tuple(map(completed, document.uses)))


def _mentions(deployment: Deployment, words: Collection[str]) -> bool:
    """Whether any of a deployment's files may contain one of `words`."""
    # A packed chart may hold anything.
    return any(
        file.suffix == ".tgz" or any(map(text_of(file).__contains__, words))
        for file in deployment.inputs
    )
