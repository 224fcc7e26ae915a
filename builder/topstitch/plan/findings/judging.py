"""Add findings to the result of a plan."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from topstitch.edits.outcome import State
from topstitch.files.changes import Removal
from topstitch.files.view import Kind, walk
from topstitch.plan.findings.blame import Blame
from topstitch.plan.findings.data_files import can_parse, data_file_finding, form_of
from topstitch.plan.findings.kernels import is_kernel_source, kernel_findings
from topstitch.plan.findings.python.modules import LARGEST_SOURCE
from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.findings.python.patches import python_fit
from topstitch.plan.findings.shadowing import shadowing_finding
from topstitch.plan.patching import PatchedImage
from topstitch.recipe.patch import Patch
from topstitch.results.build import Result
from topstitch.results.findings import Finding, FindingKind, Severity
from topstitch.syntax.outline import differs_only_for_type_checkers

# Docker's overlay2 store refuses a deeper image with "max depth exceeded".
_MOST_LAYERS = 125
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*\bpython[\d.]*\s")


@dataclass
class _OfPatch:
    """The findings of one patch, and what could not be checked in it."""

    findings: list[Finding] = field(default_factory=list)
    not_judged: list[str] = field(default_factory=list)


def with_findings(
    result: Result, patches: Sequence[Patch], platforms: Sequence[PatchedImage]
) -> Result:
    """Add each patch's findings to a result, and one for an image with too many layers."""
    found = [_OfPatch() for _ in patches]
    for patched in platforms:
        _add_patch_findings(patched, patches, found)
    judged = tuple(
        replace(
            listed,
            findings=tuple(each.under(patch.allow) for each in _in_order(own.findings)),
            not_judged=(*listed.not_judged, *_merged(own.not_judged)),
        )
        for listed, patch, own in zip(result.patches, patches, found, strict=True)
    )
    allow = [entry for patch in patches for entry in patch.allow]
    of_image = (each.under(allow) for patched in platforms for each in _too_many_layers(patched))
    return replace(result, patches=judged, findings=tuple(dict.fromkeys(of_image)))


def _add_patch_findings(
    patched: PatchedImage, patches: Sequence[Patch], found: list[_OfPatch]
) -> None:
    """Run every check on one platform's changed files, and add the findings to `found`."""
    blame = Blame(patched)
    written, removed = _changed_files(patched)
    readable = [path for path, size in written.items() if size <= LARGEST_SOURCE]
    sources = [path for path in readable if _is_python(patched, path)]
    sources += [path for path in removed if path.endswith(".py")]

    findings = [*kernel_findings(patched, [path for path in written if is_kernel_source(path)])]
    data_findings, not_judged = _check_data_files(patched, written.keys() - set(sources), readable)
    findings += data_findings
    if sources:
        fit = python_fit(patched, sources)
        findings += fit.findings
        not_judged += fit.not_judged
    for path, what in not_judged:
        for number in blame.writers(path):
            found[number].not_judged.append(what)

    for finding in findings:
        own = found[blame.of(finding, sources)]
        if unapplied := _may_be_mended_by(finding, patched, patches):
            own.not_judged.append(f"{finding.message}, but {unapplied} does not apply")
        else:
            own.findings.append(finding)
    for number, idle in _idle_edits(patched, blame, written.keys(), sources):
        found[number].findings += filter(None, [idle])


def _check_data_files(
    patched: PatchedImage, paths: Iterable[str], readable: Collection[str]
) -> tuple[list[Finding], list[tuple[str, str]]]:
    """Check the syntax of the changed files that are not Python sources.

    Returns the findings, and each path that could not be checked, with the reason.
    """
    findings: list[Finding] = []
    not_judged = []
    for path in paths:
        form = form_of(path, patched.files.read(path) if path in readable else b"")
        if path not in readable and (form or path.endswith(".py")):
            not_judged.append((path, f"{path}, which is larger than {LARGEST_SOURCE >> 20} MiB"))
        elif form and not can_parse(form):
            not_judged.append((path, f"{path}, because this machine has no bash to parse it"))
        elif form and (finding := data_file_finding(patched.prepared.files, patched.files, path)):
            findings.append(finding)
    return findings, not_judged


def _idle_edits(
    patched: PatchedImage, blame: Blame, written: Collection[str], sources: Sequence[str]
) -> Iterator[tuple[int, Finding | None]]:
    """Check for edits to code that never runs. Yields a patch's number and any finding."""
    for number, outcome in enumerate(patched.outcomes):
        for target in outcome.targets if outcome.state is State.APPLIED else ():
            if target.path in written:
                yield number, shadowing_finding(patched, target)
    for each in (revision for path in sources for revision in blame.revisions(path)):
        is_alone = len(patched.outcomes[each.patch].targets) == 1
        yield each.patch, type_checking_finding(each.path, each.before, each.after, is_alone)


def _changed_files(patched: PatchedImage) -> tuple[dict[str, int], list[str]]:
    """The files that the patches write, with their sizes, and those that they remove."""
    written, removed = {}, []
    changes = {path: it for outcome in patched.outcomes for path, it in outcome.changes.items()}
    for path, change in sorted(changes.items()):
        now = patched.files.entry(path)
        if now and now.kind is Kind.FILE:
            written[path] = now.size
        elif isinstance(change, Removal) or change.opaque:
            old = patched.prepared.files.entry(path)
            below = walk(patched.prepared.files, path) if old and old.kind is Kind.FOLDER else ()
            removed += [
                each
                for each, entry in [(path, old), *below]
                if entry and entry.kind is Kind.FILE and not patched.files.entry(each)
            ]
    return written, removed


def _is_python(patched: PatchedImage, path: str) -> bool:
    """Whether a file is Python, by its extension or its `#!` line."""
    return path.endswith(".py") or bool(_PYTHON_SCRIPT.match(patched.files.read(path)))


def _may_be_mended_by(
    finding: Finding, patched: PatchedImage, patches: Sequence[Patch]
) -> str | None:
    """The name of a patch that failed to apply, and that may define what a finding misses.

    It is enough that the patch's text holds the missing name.
    """
    names = [name.rpartition(".")[2] for name in re.findall(r"`([\w.]+)`", finding.message)]
    for patch, outcome in zip(patches, patched.outcomes, strict=True):
        if finding.is_error and finding.line and names and not outcome.state.is_fine:
            texts = (file.read_text(errors="replace") for file in patch.sources if file.is_file())
            if any(has_word(text, names[-1]) for text in texts):
                return patch.name
    return None


def _too_many_layers(patched: PatchedImage) -> Iterator[Finding]:
    """Yield an error if the image would have more layers than Docker can store."""
    count = len(patched.prepared.image.layers) + bool(patched.files.changes)
    if count > _MOST_LAYERS:
        message = (
            f"the image would have {count} layers, and Docker's overlay2 store holds at most "
            f"{_MOST_LAYERS}; flatten the base, or use one with fewer layers"
        )
        yield Finding(Severity.ERROR, FindingKind.TOO_MANY_LAYERS, None, None, message)


def _in_order(findings: list[Finding]) -> list[Finding]:
    """Sort findings by severity, file and line, without repeats."""
    return sorted(set(findings), key=lambda it: (it.severity, it.file or "", it.line or 0, str(it)))


def _merged(not_judged: list[str]) -> list[str]:
    """Merge the "not judged" notes that share a reason into one line with all their names."""
    by_reason: dict[str, list[str]] = {}
    for what in sorted(set(not_judged)):
        named = re.fullmatch(r"(`[\w.]+`)(, .*)", what)
        by_reason.setdefault(named[2] if named else what, []).append(named[1] if named else "")
    return [", ".join(names) + reason for reason, names in by_reason.items()]


def type_checking_finding(path: str, before: str, after: str, is_alone: bool) -> Finding | None:
    """A warning if a patch changes a file only inside `if TYPE_CHECKING:` blocks.

    `is_alone` says that the patch changes no other file.
    """
    if not differs_only_for_type_checkers(before.encode(), after.encode()):
        return None
    known = set(before.split("\n"))
    added = [(at, line) for at, line in enumerate(after.split("\n"), 1) if line not in known]
    # A patch that changes other files too may well need just a new import in such a block.
    if not is_alone and not any(":" in line or "=" in line for _, line in added):
        return None
    message = "the change is only in a `TYPE_CHECKING` block, which never runs"
    line = added[0][0] if added else None
    return Finding(Severity.WARNING, FindingKind.TYPE_CHECKING_ONLY, path, line, message)
