"""What a recipe's `run` steps, `install` and `uninstall` together do to the vendor's packages."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from topstitch.edits.outcome import Target
from topstitch.plan.patching import PreparedImage
from topstitch.python_env.distributions import Distribution
from topstitch.python_env.install_entry import parse_wanted
from topstitch.python_env.installation import top_level_modules
from topstitch.python_env.installed import installed_distributions
from topstitch.python_env.requirements import UnmetRequirement, unmet_requirements
from topstitch.python_env.wheel_target import wheel_target
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import PackageChange
from topstitch.results.findings import Finding, FindingKind, Severity

# In a local version such as `+cu130` or `+git1f0e.rocm7`.
_HARDWARE = re.compile(r"(?<![a-z])(cu(?=\d|da)|rocm|xpu|hpu|cpu)")


class PackageComparison:
    """Compares an image's distributions with the vendor's. Creating one may read every layer."""

    def __init__(self, recipe: Recipe, image: PreparedImage):
        self._recipe, self._image = recipe, image
        self._before = installed_distributions(image.vendor_files, image.python)
        self._after = installed_distributions(image.files, image.python)
        wanted = (parse_wanted(text, recipe.file.parent) for text in recipe.keys.install)
        # For each name under `install`, the extras that it asks for.
        self._extras = {each.name: each.requirement.extras for each in wanted}

    @cached_property
    def changes(self) -> tuple[PackageChange, ...]:
        """Each distribution whose version changed, or that `install` put in again."""
        old, new = (
            {name: each.version for name, each in live.items()}
            for live in (self._before, self._after)
        )
        names = {name for name, _ in old.items() ^ new.items()}
        names |= {each.name for each in self._image.packages} & (old.keys() | new.keys())
        return tuple(PackageChange(name, old.get(name), new.get(name)) for name in sorted(names))

    def as_prepared(self) -> PreparedImage:
        """The image with these changes on record, so that the built-in test checks them."""
        # What an installer only pulled in is left out: it need not be importable by itself.
        asked_for = [
            distribution
            for change in self.changes
            if (distribution := self._after.get(change.name))
            and self._image.files.entry(f"{distribution.info}/REQUESTED")
        ]
        modules = [*self._image.package_modules, *(t for d in asked_for for t in self._modules(d))]
        return replace(
            self._image, packages=self.changes, package_modules=tuple(dict.fromkeys(modules))
        )

    @cached_property
    def unmet(self) -> dict[UnmetRequirement, Severity]:
        """The requirements that are newly unmet."""
        files, interpreter = self._image.files, self._image.python.interpreter
        if interpreter is None or "." not in interpreter.version:
            return {}
        markers = wheel_target(files, interpreter, self._image.image.platform).markers
        before = unmet_requirements(self._before, markers, {})
        after = unmet_requirements(self._after, markers, self._extras)
        return {each: self._severity(each, before) for each in after if each not in before}

    def findings(self) -> Iterator[Finding]:
        """A finding for each replaced vendor build, and for each newly unmet requirement."""
        for change in self.changes:
            yield from self._replaced_build(change)
        for unmet, severity in self.unmet.items():
            message = unmet.text(quote="`")
            if severity is Severity.ERROR:
                message += "; list a version that fits under install"
            yield Finding(severity, FindingKind.UNMET_REQUIREMENT, None, None, message)

    def _modules(self, distribution: Distribution) -> Iterator[Target]:
        """The top-level modules that a distribution installed."""
        files = self._image.files
        recorded = filter(files.entry, distribution.recorded(files) or ())
        return (Target(*each) for each in top_level_modules(recorded, distribution.site).items())

    def _severity(self, unmet: UnmetRequirement, before: list[UnmetRequirement]) -> Severity:
        """The severity of a newly unmet requirement.

        It is an error only if the package is absent or too old, and was not so in the vendor's
        image.
        """
        earlier = [each for each in before if (each.user, each.name) == (unmet.user, unmet.name)]
        was_absent = any(each.found is None for each in earlier)
        was_too_old = any(each.is_too_old for each in earlier)
        is_worse = not was_absent and (
            unmet.found is None or (unmet.is_too_old and not was_too_old)
        )
        # A step that is not built yet may install it.
        return Severity.ERROR if is_worse and not self._image.lacks_run_steps else Severity.WARNING

    def _replaced_build(self, change: PackageChange) -> Iterator[Finding]:
        """A finding if a vendor's build, such as 2.9.0+xpu, is replaced by another kind.

        A plain version is an error, and a build for other hardware a warning. A distribution under
        `uninstall` gets no finding.
        """
        if not (change.old and change.new) or change.name in self._recipe.keys.uninstall:
            return
        old, new = (version.partition("+")[2] for version in (change.old, change.new))
        message = f"the vendor's `{change.name}` {change.old} gives way to {change.new}"
        if old and not new:
            if change.name in self._extras:
                message += "; if that is meant, list it under uninstall too"
            else:
                message += " in a step; give pip --no-deps, or the vendor's index"
            yield Finding(Severity.ERROR, FindingKind.REPLACED_BUILD, None, None, message)
        elif len({each[1] for each in map(_HARDWARE.search, (old, new)) if each}) > 1:
            message += ", a build for other hardware"
            yield Finding(Severity.WARNING, FindingKind.REPLACED_BUILD, None, None, message)
