"""Add the findings in code that uses a package which the recipe changes."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.plan.findings.python.analyser import AnalyserError
from topstitch.plan.findings.python.packages import changed_packages, package_findings
from topstitch.plan.patching import PatchedImage, PreparedImage
from topstitch.results.build import Result
from topstitch.results.findings import Finding, FindingKind, Severity


def with_package_users(
    result: Result, platforms: Sequence[PatchedImage], finished: Sequence[PreparedImage]
) -> Result:
    """Add the findings in code that uses a changed package, except those that a patch has.

    `finished` has each platform's image with its patches, and any steps after them.
    """
    found = [each for pair in zip(platforms, finished, strict=True) for each in _of_image(*pair)]
    of_patches = {(it.file, it.line, it.message) for each in result.patches for it in each.findings}
    new = {each for each in found if (each.file, each.line, each.message) not in of_patches}
    ordered = sorted(new, key=lambda it: (it.severity, it.file or "", it.line or 0, it.message))
    return replace(result, findings=(*result.findings, *ordered))


def _of_image(patched: PatchedImage, image: PreparedImage) -> list[Finding]:
    """The findings in code that uses the changed packages, on one platform."""
    changed = changed_packages(image, image.vendor_files, patched.prepared.files)
    changed |= changed_packages(image, patched.files, image.files)
    try:
        return package_findings(image, changed) if changed else []
    except AnalyserError as error:
        message = f"the users of the changed packages were not judged, because {error}"
        return [Finding(Severity.WARNING, FindingKind.BAD_CALL, None, None, message)]
