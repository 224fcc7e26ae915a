"""Ask each deployment's own tool whether the pins take effect, before any file is written."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from topstitch.deploy.pinning.diffs import diff_of
from topstitch.deploy.pinning.documents import (
    IGNORE_MARK,
    TEMPLATE_SUFFIX,
    DeploymentFile,
    finder_for,
    read_document,
)
from topstitch.deploy.pinning.expectation import Expectation
from topstitch.deploy.pinning.faults import RenderFault, faults_in
from topstitch.deploy.pinning.line_formats import env_uses
from topstitch.deploy.pinning.pins import FileEdit, PinnedFile, Pinning, write_edits
from topstitch.deploy.pinning.renderer import Renderer
from topstitch.deploy.pinning.tracing import unrendered
from topstitch.deploy.pinning.unproven import without_chart, without_compose, without_rendering
from topstitch.deploy.pinning.uses import ImageUse, rendered_use
from topstitch.deploy.rendering.deployment import COMPOSE, HELM, KUSTOMIZE, Deployment, shown
from topstitch.deploy.rendering.manifests import DeployedContainer
from topstitch.errors import CheckError, InputError, Place, Problem
from topstitch.progress import Progress

_REMEDIES = {
    HELM: "No way of writing the digest into the values takes effect. Make the chart read a "
    "`digest` field, or set the image with a post-renderer: `helm upgrade --post-renderer`.",
    KUSTOMIZE: "Add an entry for this image to `images` in the kustomization, and pin again.",
    COMPOSE: "Check the variables of your shell, the `.env` file and the override files.",
}
_SIDE_EFFECT_REMEDIES = {
    HELM: "Set its `repository` beside its tag in this file, or leave the file out with --exclude.",
    KUSTOMIZE: "An `images` entry selects it by the old name. Put the new name into that entry's "
    "`name`, and the one that is to stay into `newName`.",
    COMPOSE: _REMEDIES[COMPOSE],
}
# Each image that needs its own way costs several renderings.
_MOST_TRIED_APART = 8


@dataclass(frozen=True)
class VerifiedEdits:
    """The edits after verification, and what rendering them showed."""

    edits: list[FileEdit]  # Written in the way that takes effect.
    files: list[PinnedFile]
    workloads: dict[Deployment, tuple[DeployedContainer, ...]]  # Of those that rendered.
    unpatched: list[tuple[Deployment, DeployedContainer]]
    # The pins whose effect is in doubt, since no rendering showed it.
    unproven: list[Problem]

    def finish(self, journal_folder: Path, *, write: bool) -> Pinning:
        """Write the edits if `write` is set, and return the result of the run."""
        is_written = write and any(edit.splices for edit in self.edits)
        if is_written:
            write_edits(self.edits, journal_folder)
        pins = tuple(pin for edit in self.edits for pin in edit.pins)
        return Pinning(pins, diff_of(self.edits), is_written, tuple(self.files))


class Verifier:
    """Renders the deployments with the planned edits, to check that each pin takes effect."""

    def __init__(
        self,
        planned: Sequence[FileEdit],
        renderer: Renderer,
        expectation: Expectation,
        progress: Progress,
    ):
        self._renderer, self._expectation, self._progress = renderer, expectation, progress
        self._planned = {edit.document.real: edit for edit in planned}
        self._pinned = {each.new for edit in planned for each in edit.edits}
        self._chosen = {id(each.use) for edit in planned for each in edit.edits}
        self._unverified: dict[str, list[Path]] = {}  # By the reason.
        self._unproven: list[Problem] = []
        self._sources: dict[Path, DeploymentFile | None] = {
            real: edit.document for real, edit in self._planned.items()
        }

    def verify(self) -> VerifiedEdits:
        """Verify the edits, choosing for each Helm chart a way to write the digest that works.

        Raises CheckError if a pin does not take effect, however it is written.
        """
        edits, deployments = dict(self._planned), self._renderer.working
        for deployment in deployments:
            if deployment.tool == HELM:
                edits |= self._best_way(deployment, _own(deployment, edits))
        with ThreadPoolExecutor(4) as pool:
            renderings = pool.map(lambda d: self._renderer.after(d, _own(d, edits)), deployments)
            workloads = {d: each.workloads for d, each in zip(deployments, renderings, strict=True)}
        problems = [
            self._problem(deployment, fault)
            for deployment in deployments
            for fault in self._faults(deployment, _own(deployment, edits))
        ]
        if problems:
            raise CheckError.of(problems)
        unpatched = [
            (deployment, workload)
            for deployment, rendered in workloads.items()
            for workload in rendered
            if self._expectation.is_unpatched(rendered_use(workload.image))
            and not self._is_ignored(deployment, workload.image)
        ]
        files = [self._outcome(edit, workloads) for edit in edits.values()]
        for reason, same in self._unverified.items():
            more = f" and {len(same) - 1} more files" if same[1:] else ""
            self._progress.warn(f"{same[0]}{more}: not verified: {reason}")
        return VerifiedEdits(list(edits.values()), files, workloads, unpatched, self._unproven)

    def _faults(self, deployment: Deployment, edits: Sequence[FileEdit]) -> list[RenderFault]:
        """Render a deployment with the edits, and return what is wrong with its images."""
        before, after = self._renderer.before(deployment), self._renderer.after(deployment, edits)
        found = faults_in(deployment, before, after, edits, self._pinned, self._expectation)
        return [
            fault
            for fault in dict.fromkeys(found)
            if not (fault.image and self._may_stay(deployment, fault.image))
        ]

    def _best_way(self, deployment: Deployment, edits: list[FileEdit]) -> dict[Path, FileEdit]:
        """Find edits with which a chart renders without faults.

        Empty if there are none. Each way of writing a digest is tried for all images at once, then
        for each image alone.
        """

        def cost(candidate: list[FileEdit]) -> float:
            """Score a set of edits by the faults that it renders. A failure to render is worst."""
            broken = self._renderer.after(deployment, candidate).failure
            return float("inf") if broken else len(self._faults(deployment, candidate))

        uses = [each.use for edit in edits for each in edit.edits if each.use.alternatives]
        apart = uses if 1 < len(uses) <= _MOST_TRIED_APART else []
        best, lowest = edits, cost(edits)
        for only in (None, *apart):
            start = best
            for number in range(len(uses[0].alternatives) if uses else 0):
                if lowest:
                    candidate = [edit.with_alternative(number, only) for edit in start]
                    if (price := cost(candidate)) < lowest:
                        best, lowest = candidate, price
        return {} if lowest else {edit.document.real: edit for edit in best}

    def _documents(self, deployment: Deployment) -> Iterator[DeploymentFile]:
        """Yield the parsed input files of a deployment, skipping those that cannot be parsed."""
        for real, file in deployment.real_inputs.items():
            if real not in self._sources:
                self._sources[real] = None
                with suppress(InputError):
                    self._sources[real] = read_document(shown(file)) if finder_for(file) else None
            if document := self._sources[real]:
                yield document

    def _may_stay(self, deployment: Deployment, image: str) -> bool:
        """Whether a rendered image may stay unpinned, because the user marked or chose it."""
        return self._is_ignored(deployment, image) or self._is_own_choice(deployment, image)

    def _is_own_choice(self, deployment: Deployment, image: str) -> bool:
        """Whether a chart's further values file names another version of the base in full."""
        use = rendered_use(image)
        is_other = self._expectation.is_vendors(use) and not self._expectation.is_unpatched(use)
        if deployment.tool != HELM or not is_other:
            return False
        source = self._source_of(deployment, image)
        return source is not None and source.file.resolve() == deployment.file.resolve()

    def _is_ignored(self, deployment: Deployment, image: str) -> bool:
        """Whether a rendered image may come from a line marked `topstitch: ignore`."""
        documents = self._documents(deployment)
        return any(_may_give(use, image) for document in documents for use in document.ignored)

    def _problem(self, deployment: Deployment, fault: RenderFault) -> Problem:
        """Turn a fault into a problem, with the remedy that fits its cause."""
        place, remedy = Place(deployment.file), _REMEDIES[deployment.tool]
        if fault.is_side_effect:
            remedy = _SIDE_EFFECT_REMEDIES[deployment.tool]
        elif fault.image and (source := self._source_of(deployment, fault.image)):
            remedy = f"It comes from {source}. Pin that file too, or mark it `# {IGNORE_MARK}`."
            if self._expectation.is_unpatched(rendered_use(fault.image)):
                remedy = f"It comes from {source}. Move that with --replace-base."
            elif not self._expectation.must_be_pinned(rendered_use(fault.image)):
                remedy = f"It comes from {source}. Remove that, or mark it `# {IGNORE_MARK}`."
        elif deployment.file.resolve() in _values_files(deployment) - self._planned.keys():
            remedy = "This file overrides the image. Pin it too, or leave it out with --exclude."
        return Problem(fault.message, remedy, place)

    def _source_of(self, deployment: Deployment, image: str) -> Place | None:
        """The place of a reference to the image that this run does not pin, if there is one."""
        for document in self._documents(deployment):
            for use in document.uses:
                if use.written == image and id(use) not in self._chosen:
                    return document.place(use)
        return None

    def _outcome(
        self, edit: FileEdit, workloads: dict[Deployment, tuple[DeployedContainer, ...]]
    ) -> PinnedFile:
        """Decide whether rendering verified a file's pins, and record the reason if not."""
        file = edit.document.file
        own = [
            each for each in self._renderer.deployments if edit.document.real in each.real_inputs
        ]
        rendered = {rendered_use(w.image).digest for each in own for w in workloads.get(each, ())}
        failed = next((each for each in own if each not in workloads), None)
        is_rendered = any(each.new.digest in rendered for each in edit.edits)
        reason: str | None
        if failed:
            reason = self._renderer.why_not(failed)
            if failed.tool == COMPOSE:
                self._unproven += without_compose(edit, failed, _own(failed, self._planned), reason)
            elif not is_rendered:
                self._unproven += without_rendering(edit, failed, reason)
        elif not own:
            self._unproven += without_chart(edit)
            if (reason := _needs_a_tool(edit)) is None:
                return PinnedFile(file, False, None, "no tool renders it")
        else:
            unused = self._switched_off(edit, own) if is_rendered else []
            if is_rendered and not unused:
                return PinnedFile(file, True, own[0].tool, None)
            lines = ", ".join(str(edit.document.line_at(use.offset)) for use in unused)
            image = f"the image on line {lines}" if unused else "this image"
            reason = f"`{own[0].tool}` gives no container with {image}"
            reason += "; name values that switch it on with --values" * (own[0].tool == HELM)
        self._unverified.setdefault(reason, []).append(file)
        return PinnedFile(file, False, None, reason)

    def _switched_off(self, edit: FileEdit, own: Sequence[Deployment]) -> list[ImageUse]:
        """The pinned images of a values file with several that reach no rendered container."""
        others = self._planned.keys() - {edit.document.real}
        # Where a further values file names the image, this one's is overridden and not off.
        charts = [d for d in own if d.tool == HELM and others.isdisjoint(_values_files(d))]
        return unrendered(edit, charts, self._renderer) if charts and edit.edits[1:] else []


def _values_files(deployment: Deployment) -> set[Path]:
    """Return the values files that are passed to a Helm release. Other tools have none."""
    paths = (each for each in deployment.arguments[1:] if isinstance(each, Path))
    return {path.resolve() for path in paths} if deployment.tool == HELM else set()


def _own(deployment: Deployment, edits: dict[Path, FileEdit]) -> list[FileEdit]:
    """The edits of the files that this deployment reads."""
    return [edits[real] for real in deployment.real_inputs if real in edits]


def _may_give(use: ImageUse, image: str) -> bool:
    """Whether a reference in a file may be the source of a rendered image."""
    rendered = rendered_use(image)
    if rendered.repository is None or not use.may_name(rendered.repository):
        return False
    return use.tag == "" or use.may_have_tag(rendered.tag or "latest")


def _needs_a_tool(edit: FileEdit) -> str | None:
    """Why the file alone does not tell what runs. None for a plain manifest, unit or Dockerfile."""
    name = edit.document.file.name.lower()
    if re.search(f"{TEMPLATE_SUFFIX}$", name):
        return "it is a template; check the file that is made from it"
    if finder_for(edit.document.file) is env_uses and not name.endswith(".example"):
        return "no Compose project reads it; name it with --env-file, beside the Compose file"
    if "values" in name or any(each.use.alternatives for each in edit.edits):
        return "its chart is not known; name it with --chart"
    return None
