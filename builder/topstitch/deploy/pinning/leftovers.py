"""References to the recipe's image or its base that no edit pins."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from topstitch.deploy.pinning.choosing import is_another_series
from topstitch.deploy.pinning.documents import DeploymentFile, with_uses
from topstitch.deploy.pinning.expectation import Expectation, is_version_of
from topstitch.deploy.pinning.line_formats import script_uses
from topstitch.deploy.pinning.pins import OR_LEAVE_IT, FileEdit, command_before, is_output
from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.records import is_in_a_record
from topstitch.deploy.pinning.renderer import Renderer
from topstitch.deploy.pinning.search import FoundFiles, last_parts
from topstitch.deploy.pinning.uses import UNKNOWN, ImageUse, rendered_use, split_reference
from topstitch.deploy.pinning.verification import VerifiedEdits
from topstitch.deploy.pinning.words import with_defaults
from topstitch.errors import InputError, Place, Problem
from topstitch.oci.reference import Reference
from topstitch.progress import Progress

_LOOKS_AT_AN_IMAGE = re.compile(
    r"""(?:\b(?:docker|podman|nerdctl|skopeo|crane|buildah|crictl)|\$[{(]?\w+[})]?)[\s"',]+"""
    r"""(?:(?:image|manifest|buildx|imagetools)[\s"',]+)*(?:images|inspect|rmi|ls|rm)[\s"'][^;&|]*$"""
)
_EXPORT_HEADER = "# Written by `topstitch export`"
_NAME_THE_FILE = "Name this file on the command line to pin it"
_MOST_LISTED = 5
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_ASSIGNED_TO = re.compile(r"""(\w+)\s*[:?]?=\s*["']?(?:\$\{\w+:?[-=])?$""")


@dataclass
class Leftovers:
    """The problems about references that pinning leaves, and the places that use the base."""

    problems: list[Problem] = field(default_factory=list)
    unpatched: list[Place] = field(default_factory=list)  # Places that name or deploy the base.

    def add(self, place: Place, message: str, remedy: str, *, is_base: bool = False) -> None:
        """Record a problem, and its place among the unpatched ones if it names the base."""
        self.problems.append(Problem(message, f"{remedy}, {OR_LEAVE_IT}", place))
        self.unpatched += [place] if is_base else []

    def add_rendered(self, verified: VerifiedEdits) -> None:
        """Add the deployments that get the base from somewhere other than their files."""
        told = {place.file.resolve() for place in self.unpatched}
        for deployment, container in verified.unpatched:
            if told.isdisjoint(deployment.real_inputs):
                message = f"{container.name} still runs the unpatched base"
                remedy = "Write its whole image in one place, and pin with --replace-base"
                self.add(Place(deployment.file), message, remedy, is_base=True)
                told |= deployment.real_inputs.keys()


class LeftoverSearch:
    """Checks each reference that pinning leaves.

    One that may deploy the base or an old digest is a problem. Harmless ones get a warning.
    """

    def __init__(self, expectation: Expectation, published_tags: set[str], renderer: Renderer):
        self._expectation, self._tags, self._renderer = expectation, published_tags, renderer
        self._leftovers = Leftovers()
        self._harmless: dict[str, list[tuple[Place, str]]] = {}  # By the reason.

    def run(
        self,
        found: FoundFiles,
        documents: Sequence[DeploymentFile],
        edits: Sequence[FileEdit],
        progress: Progress,
    ) -> Leftovers:
        """Check each reference that the edits do not pin, and return the problems."""
        pinned = {id(each.use) for edit in edits for each in edit.edits}
        # Where a Kustomize entry replaces a name, rendering tells what runs.
        replaced = {use.overrides for document in documents for use in document.uses}
        for document in documents:
            for use in document.uses:
                if id(use) not in pinned and (use.overrides or use.name not in replaced):
                    self._in_document(document, use)
        for document, use in self._other_uses(found, tests=False):
            if not is_in_a_record(document, use):
                self._in_script(document, use)
        for document, use in self._other_uses(found, tests=True):
            if self._expectation.is_unpatched(use) or self._is_stale(use):
                self._leave(document, use, "a test deploys nothing")
        for reason, left in self._harmless.items():
            progress.warn(_folded(reason, left))
        return self._leftovers

    def _other_uses(
        self, found: FoundFiles, tests: bool
    ) -> Iterator[tuple[DeploymentFile, ImageUse]]:
        """Yield the references in the files that are never rewritten: the tests, or the rest.

        Exported files are skipped, as are commands that only inspect, remove, build or push.
        """
        for file in found.read_others(last_parts(self._expectation.repositories), tests=tests):
            if file.text.startswith(_EXPORT_HEADER):
                continue
            try:
                uses: Sequence[ImageUse] = with_uses(file).uses
            except InputError:
                uses = [
                    use
                    for use in script_uses(file.text_with_line_feeds)
                    if not file.is_marked(use.offset)
                ]
            for use in uses:
                is_looked_at = _LOOKS_AT_AN_IMAGE.search(command_before(file, use.offset))
                if not is_looked_at and not is_output(file, use):
                    yield file, use

    def _in_document(self, document: DeploymentFile, use: ImageUse) -> None:
        """Report an unpinned reference in a deployment file if it is, or may be, the vendor's."""
        expectation = self._expectation
        if expectation.is_unpatched(use):
            message = f"{use.written} is the unpatched base"
            remedy = "Move it with --replace-base"
            self._leftovers.add(document.place(use), message, remedy, is_base=True)
        elif self._is_accounted_for(document, use) and expectation.is_vendors(use):
            if use.certain and use.tag in (None, "latest") and not use.digest:
                self._leave(document, use, "it is the vendor's image, with no patch")
            elif expectation.replaces_base and (use.certain or use.tag or use.digest):
                self._leave(document, use, "the recipe patches another version")

    def _in_script(self, document: DeploymentFile, use: ImageUse) -> None:
        """Report a reference in a read-only file if it may be the base, or is not pinned."""
        place = document.place(use)
        if self._expectation.is_unpatched(use):
            message = f"{use.written} is the unpatched base, in a file that is not rewritten"
            self._leftovers.add(place, message, f"{_NAME_THE_FILE} (--replace-base)", is_base=True)
        elif self._is_stale(use):
            message = f"{use.written} is not the pinned digest, in a file that is not rewritten"
            self._leftovers.add(place, message, _NAME_THE_FILE)
        else:
            self._is_accounted_for(document, use)

    def _is_stale(self, use: ImageUse) -> bool:
        """Whether a reference names the recipe's image without a digest that this run pins."""
        is_ours = self._expectation.is_own(use) and not is_another_series(use, self._tags)
        return is_ours and use.digest not in self._expectation.tags

    def _is_accounted_for(self, document: DeploymentFile, use: ImageUse) -> bool:
        """Record a problem and return False if a reference may be the base in disguise."""
        if self._expectation.is_own(use):
            return True
        for base in self._expectation.bases:
            if doubt := self._doubt(document, use, base):
                message = f"{use.written} may be the unpatched base: {doubt[0]}"
                self._leftovers.add(document.place(use), message, doubt[1])
                return False
        return True

    def _doubt(
        self, document: DeploymentFile, use: ImageUse, base: Reference
    ) -> tuple[str, str] | None:
        """Why a reference may be to this base, with the remedy."""
        if not use.may_name(base):
            if _is_under_another_name(use, base):
                return "it has the base's version under another name", "Write the base's own name"
            return None
        rendered = map(rendered_use, self._renderer.images_from(document))
        if use.digest or any(each.may_name(base) and each.tag for each in rendered):
            return None
        if use.tag == "" and use.alternatives:
            return "its tag is empty, and no chart renders it", "Name its chart with --chart"
        tags = possible_tags(document, use, base.tag or "latest")
        if any(replace(use, tag=tag).may_have_tag(base.tag or "latest") for tag in tags):
            return "a variable or template supplies its tag", "Put the whole reference in one place"
        return None

    def _leave(self, document: DeploymentFile, use: ImageUse, reason: str) -> None:
        """Note a harmless reference, for the warning that is printed at the end."""
        self._harmless.setdefault(reason, []).append((document.place(use), use.written))


def _is_under_another_name(use: ImageUse, base: Reference) -> bool:
    """Whether it names the base through a mirror, or after a prefix such as `docker:`."""
    if use.digest:
        return use.digest == base.digest
    # The recipe may name the mirror, and the deployment the original.
    path = re.escape("/".join(base.repository.removeprefix("library/").split("/")[-2:]))
    ending = rf"(?:^|[/:{UNKNOWN}]){path}$" if "/" in path else rf"(?::|/library/){path}$"
    return bool(use.tag) and is_version_of(base, use) and re.search(ending, use.name) is not None


def _folded(reason: str, left: Sequence[tuple[Place, str]]) -> str:
    """One warning for all references that stay for one reason."""
    (place, written), rest = left[0], left[1:]
    places = ", ".join(str(each) for each, _ in rest) if len(rest) < _MOST_LISTED else ""
    more = f". So it is with {places or f'{len(rest)} more references'}" if rest else ""
    return f"{place}: left {written}: {reason}{more}"


def possible_tags(document: DeploymentFile, use: ImageUse, wanted: str) -> list[str]:
    """The tags of a reference whose tag is not written out. They may hold UNKNOWN.

    A bare name can get the `wanted` tag if that stands anywhere else in the file.
    """
    if use.tag and UNKNOWN not in use.tag:
        return []
    code = without_prose(document.text_with_line_feeds)
    if use.tag:
        written = split_reference(use.written)[1]
        expanded = _expanded(written, code) if written and "$" in written else None
        return [expanded if expanded and ":" not in expanded else use.tag]
    tags = []
    if variable := _ASSIGNED_TO.search(command_before(document, use.offset)):
        added = re.findall(rf"""\$\{{?{variable[1]}\}}?"?:"?([^\s"']+)""", code)
        tags = [_expanded(each, code) for each in added]
    is_written = re.search(rf"(?<![\w.:-]){re.escape(wanted)}(?![\w.-])", code)
    return [*tags, wanted] if is_written else tags


def _expanded(text: str, code: str) -> str:
    """Fill in each variable that the file sets exactly once."""

    def value(variable: re.Match[str]) -> str:
        """Return a variable's value if the file assigns it just one, or else leave it as
        written.
        """
        name = variable[1] or variable[2]
        values = set(re.findall(rf"""(?<![\w$-]){name}=["']?([^\s"']*)""", code))
        return values.pop() if len(values) == 1 else variable[0]

    filled = with_defaults(_VARIABLE.sub(value, text))
    # What is left of `$(command)` or a backquote is unknown too.
    return re.sub(r"[$`].*", UNKNOWN, filled)
