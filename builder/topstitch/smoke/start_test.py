"""Test one way of starting the server, and ask the base whether a failure is new."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from topstitch.container import CannotRunError
from topstitch.smoke.images import Images
from topstitch.smoke.imports import (
    ImportFailure,
    Imports,
    ImportVerdict,
    judge_imports,
    modules_for_the_base,
)
from topstitch.smoke.probing import Report, Request, probe
from topstitch.smoke.staging import StagedImage
from topstitch.smoke.starts import ProbeCommand, Start


@dataclass(frozen=True)
class StartOutcome:
    """The probe's report for one start, and the verdict on its imports."""

    report: Report  # With a `problem` if the test fails before any import.
    verdict: ImportVerdict = field(default_factory=ImportVerdict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class StartTest:
    """Probes one way of starting the server, and compares any failure with the base."""

    start: Start
    request: Request
    # Whether modules that `run` steps add are compared with the base after those steps.
    asks_steps: bool
    # The modules of new packages. Their failures count even if the steps alone cause them.
    installed: Collection[str | None] = ()

    def run(self, images: Images) -> StartOutcome:
        """Probe the patched image. If its entrypoint fails in a test, try the fallback commands."""
        start, request = self.start, self.request
        if start.fault:
            return StartOutcome(Report(False, f"the entrypoint cannot start: {start.fault}"))
        report, on_base = probe(images.patched, start.patched, request), start.base
        is_same_setup = bool(start.patched.setup) and start.base.setup == start.patched.setup
        if not report.has_started and is_same_setup and _starts(images, on_base):
            problem = f"the entrypoint ends before it starts the server: {report.problem}"
            return StartOutcome(replace(report, problem=problem))
        notes: tuple[str, ...] = ()
        for command, for_base in start.fallbacks:
            if not report.has_started:
                how = "its errors were ignored" if command.setup else "it was left out"
                notes = (f"the entrypoint fails in a test, so {how} ({report.problem})",)
                report, on_base = probe(images.patched, command, request), for_base
        if not (report.has_started or request.checks_changes or _starts(images, on_base)):
            note = f"the server's Python does not start on the base either ({report.problem})"
            return StartOutcome(replace(report, problem=""), notes=(note,))
        if report.problem:
            return StartOutcome(report)
        names = list(dict.fromkeys([*report.server, *(request.modules or ())]))
        failed = {name: failure for name in names if (failure := report.imports.get(name))}
        before = self._imports_before(images, on_base, failed) if failed else {}
        if start.is_new and names and names[0] in failed and not failed[names[0]].through:
            before[names[0]] = None  # The recipe names a module that is not there.
        return StartOutcome(report, judge_imports(names, report.imports, before), notes)

    def _imports_before(
        self, images: Images, command: ProbeCommand, failed: Imports
    ) -> dict[str, ImportFailure | None]:
        """Import the same modules on the base, and return their failures there."""
        modules = modules_for_the_base(self.request.modules or (), failed)
        request = replace(self.request, files=(), versions={}, modules=modules)
        before = dict(_on_the_base(images.vendors(), command, request).imports)
        lacking = [n for n in failed if n not in before or ((it := before[n]) and not it.through)]
        if self.asks_steps and set(lacking) & set(self.request.modules or ()):
            # A `run` step brought the package, so the patch is judged against what it made.
            stepped = _on_the_base(images.unpatched(), command, request).imports
            before |= {
                name: it
                for name, it in stepped.items()
                if before.get(name, True) and name not in self.installed
            }
        return before


def _starts(images: Images, command: ProbeCommand) -> bool:
    """Whether a command gets as far as starting Python on the vendor's image."""
    return _on_the_base(images.vendors(), command, Request(keep_python=True)).has_started


def _on_the_base(base: StagedImage, command: ProbeCommand, request: Request) -> Report:
    """Run the probe on the base, and say so in the error if it cannot run."""
    try:
        return probe(base, command, request)
    except CannotRunError as error:
        raise CannotRunError(f"on the base: {error.problems[0].message}") from error
