"""Commands that replace a pinned image: by its variable, its Kustomize name or its workload."""

import re
from collections.abc import Collection, Iterator, Sequence

from topstitch.deploy.pinning.containers import PinnedContainer
from topstitch.deploy.pinning.documents import DeploymentFile, finder_for
from topstitch.deploy.pinning.line_formats import dockerfile_uses, env_uses
from topstitch.deploy.pinning.nesting import enclosing_blocks
from topstitch.deploy.pinning.pins import OR_LEAVE_IT, command_before
from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.uses import ImageUse
from topstitch.deploy.pinning.verification import VerifiedEdits
from topstitch.errors import Place, Problem

_DEFAULT_OF = re.compile(r"""(?:\$\{(\w+):?-|^\s*ARG +(\w+)=["']?)$""")
_SET_IMAGE = re.compile(r"\bset +image +(?:-\S+(?: +\S+)? +)*(\w+)[\w.]*[/ ]([\w.-]+) .*")
_SHORT_KINDS = {"sts": "statefulset", "ds": "daemonset"}


def command_overrides(
    found: FoundFiles, verified: VerifiedEdits, containers: Sequence[PinnedContainer]
) -> list[Problem]:
    """Report each command that replaces a pinned image, unless it gives a pinned digest too."""
    pinned = {edit.document.real: edit for edit in verified.edits}
    holders, shared = _variables(found.documents, verified)
    digests = {str(each.new.digest) for edit in verified.edits for each in edit.edits}
    selectors = {e.use.overrides for edit in verified.edits for e in edit.edits if e.use.overrides}
    rendered = {real for each in verified.workloads for real in each.real_inputs}
    problems = []
    for document in found.deploying({*holders, *selectors, "set image"}):
        if document.real in rendered:
            continue
        code = without_prose(document.text_with_line_feeds)
        hits = [*_set_image_commands(code, containers), *_kustomize_images(code, selectors)]
        for variable, files in holders.items():
            hits += _assignments(document, code, variable, files, variable in shared)
        lines = {pin.line for pin in pinned[document.real].pins} if document.real in pinned else ()
        for hit, message in hits:
            line = document.line_at(hit.end())
            is_pinned = line in lines or any(digest in hit[0] for digest in digests)
            if not is_pinned and not document.is_marked(hit.end()):
                remedy = f"Remove that, so that the pin decides, {OR_LEAVE_IT}"
                problems.append(Problem(message, remedy, Place(document.file, line)))
    return problems


def _variables(
    documents: Sequence[DeploymentFile], verified: VerifiedEdits
) -> tuple[dict[str, set[DeploymentFile]], set[str]]:
    """Find the variables whose default is an image reference.

    Return the files in which each variable's default is pinned, and the names of the variables that
    have an unpinned default somewhere.
    """
    pinned = {(edit.document.real, e.use.offset) for edit in verified.edits for e in edit.edits}
    holders: dict[str, set[DeploymentFile]] = {}
    shared = set()
    for document in documents:
        for use in document.uses:
            if (variable := _variable_of(document, use)) and (document.real, use.offset) in pinned:
                holders.setdefault(variable, set()).add(document)
            elif variable:
                shared.add(variable)
    return holders, shared


def _variable_of(document: DeploymentFile, use: ImageUse) -> str | None:
    """The variable or build argument whose default this reference is."""
    default = _DEFAULT_OF.search(command_before(document, use.offset))
    return default and (default[1] or default[2])


def _assignments(
    document: DeploymentFile,
    code: str,
    variable: str,
    holders: Collection[DeploymentFile],
    is_shared: bool,
) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each assignment that overrides the variable's pinned default, with a message.

    `holders` are the files with that default. If the variable has other defaults too (`is_shared`),
    the command must name one of those files.
    """
    # An empty value, or the variable's own, leaves the default in force.
    pattern = (
        rf"""(?<![\w${{-]){variable}=["']?+(?!\$\{{?{variable}(?::?-)?(?:\}}|\b(?!:?-)))[^\s"']+"""
    )
    is_env_file = finder_for(document.file) is env_uses and document.file.suffix != ".example"
    for found in re.finditer(pattern, code):
        start, end = next(enclosing_blocks(code, found.start()))
        for holder in sorted(holders, key=lambda each: each.file):
            if finder_for(holder.file) is dockerfile_uses:
                reaches = code[start : found.start()].rstrip("\"' =").endswith("--build-arg")
            elif is_env_file:
                reaches = document.real.parent == holder.real.parent
            else:
                reaches = re.search(r"\b(?:docker|podman)[ -]compose\s", code) is not None
            if reaches and (not is_shared or holder.file.name in code[start:end]):
                yield found, f"this sets {variable}, whose default is pinned in {holder.file}"
                break


def _set_image_commands(
    code: str, containers: Sequence[PinnedContainer]
) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each `kubectl set image` command that targets a pinned workload, with a message."""
    for command in _SET_IMAGE.finditer(code):
        wanted = _SHORT_KINDS.get(command[1].lower(), command[1].lower().removesuffix("s"))
        for name in dict.fromkeys(each.container.name for each in containers):
            kind, _, own_name = name.partition(" ")
            if own_name == command[2] and kind.lower().startswith(wanted):
                yield command, f"this replaces an image of {name}, which is pinned"


def _kustomize_images(code: str, names: Collection[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each override of a Kustomize image in `names`, with a message.

    That is `kustomize edit set image NAME=…`, or the same in a list such as Argo CD's `images`.
    """
    for name in sorted(names) if "kustomize" in code else ():
        pattern = rf"""(?:set image(?: +\S+)*? +|- +|[\[,] *)["']?{re.escape(name)}[=:@][^\s"']+"""
        for found in re.finditer(pattern, code):
            yield found, f"this replaces the Kustomize entry for {name}, which is pinned"
