"""The stage that finds the culprit distribution, or says that the cause is in none."""

import json
from functools import cache, partial

from topstitch.bisecting.contents import TreeComparison, system_changes
from topstitch.bisecting.differences import config_differences
from topstitch.bisecting.imports import packages_objection
from topstitch.bisecting.mixed_images import MixedImage, listed, mixed, unmixed, with_files_from
from topstitch.bisecting.packages import PackageDifferences
from topstitch.bisecting.results import Culprit, CulpritKind, NoCulpritError
from topstitch.bisecting.search import Names, Parts
from topstitch.bisecting.suspects import FoundCulprit, Isolation, Suspects, confirm
from topstitch.bisecting.tester import Tester
from topstitch.importing.changes.noise import noise
from topstitch.importing.changes.secret_values import is_secret_setting
from topstitch.secrets import masked


def package_suspects(differences: PackageDifferences) -> Suspects:
    """Return the differing distributions as suspects, with the server last to be blamed."""
    good, bad = differences.good, differences.bad

    def named(names: Names) -> str:
        return listed(names, "packages")

    @cache
    def reverted(names: Names) -> MixedImage:
        """Return an image to try: the bad one with the named distributions of the good one."""
        pairs = (pair for name in names for pair in differences.paths[name])
        changed = with_files_from(bad.files, good.files, pairs)
        label = f"{bad.name} with {named(names)} of {good.name}" if names else ""
        if differences.server in names:
            return mixed(label, bad, changed)
        return mixed(label, bad, changed, partial(packages_objection, differences))

    @cache
    def applied(names: Names) -> MixedImage:
        """Return an image to try: the good one with the named distributions of the bad one."""
        pairs = (pair[::-1] for name in names for pair in differences.paths[name])
        label = f"{good.name} with {named(names)} of {bad.name}"
        return mixed(label, good, with_files_from(good.files, bad.files, pairs))

    parts = Parts(differences.names, differences.requirements(), [differences.server])
    return Suspects(parts, "packages", reverted, applied)


def find_culprit_package(
    differences: PackageDifferences, change: Suspects, isolated: Isolation, tester: Tester
) -> FoundCulprit:
    """Confirm the isolated distributions, and describe them as the culprit."""

    # Of several, name a dependency that was there before, and that the others come with.
    def rank(name: str) -> tuple[bool, bool, bool, str]:
        """Sort key for the distribution to name first."""
        is_required = any(name in differences.required_by(each) for each in isolated.blamed)
        return name == differences.server, differences.good.version(name) is None, is_required, name

    blamed = sorted(isolated.blamed, key=rank)
    names = dict.fromkeys([*blamed, *sorted(isolated.partners), *sorted(isolated.moved)])
    first, *others = map(differences.change, names)
    notes = isolated.notes
    if blamed[1:]:
        notes += (f"it goes back together with {listed(blamed[1:], 'packages')}",)
    if first.old == first.new:
        notes += ("the version is the same, and the files are not",)
    culprit = Culprit(
        CulpritKind.PACKAGE,
        first.name,
        first.old,
        first.new,
        tuple(path for _, path in differences.paths[first.name] if ".dist-info/" not in path),
        (first, *others),
        notes=notes,
        runs=confirm(change, isolated, tester),
    )
    return FoundCulprit(culprit, held_back=isolated.moved)


def outside_packages(
    differences: PackageDifferences, change: Suspects, tester: Tester
) -> FoundCulprit:
    """Confirm that the bad image stays bad with every good package, and list what else differs."""
    good, bad = differences.good, differences.bad
    with_all = change.reverted(frozenset(differences.names))
    if not tester.is_bad(with_all):
        raise NoCulpritError(
            f"{good.name} is good and {bad.name} is bad, but too few mixtures of their packages "
            "run to tell which is guilty; `topstitch diff --from --to` lists them"
        )
    runs = tester.confirm("what lies outside the packages", unmixed(good), with_all)
    roots = [root for pair in differences.roots for root in pair]
    owned = {path for name in differences.names for _, path in differences.paths[name]}
    pairs = [
        *differences.paths.get("", ()),
        *TreeComparison(good, bad, by_time=True).below("/", "/", roots),
    ]
    files = tuple(path for _, path in pairs if path not in owned and not noise(path))
    settings = [
        each
        for each in config_differences(good.image.config, bad.image.config)
        if not each.name.startswith("labels.")
    ]
    system = system_changes(good, bad)
    notes = [
        *(
            f"config {it.name}: {_shown(it.name, it.old)} -> {_shown(it.name, it.new)}"
            for it in settings
        ),
        *(f"system package {each}" for each in system),
    ]
    names = [each.name for each in settings] + ([each.name for each in system] or list(files))
    name = listed(names, "differences") if names else "the owners or the times of files"
    return FoundCulprit(
        Culprit(
            CulpritKind.OUTSIDE, name, good.name, bad.name, files, notes=tuple(notes), runs=runs
        )
    )


def _shown(name: str, value: object) -> str:
    """Format a setting's value with secrets masked, since the report may be made public."""
    if isinstance(value, str) and is_secret_setting(name.removeprefix("env."), value):
        return "(secret)"
    return masked(json.dumps(value, ensure_ascii=False), ())
