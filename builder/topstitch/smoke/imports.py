"""Which modules the built-in test imports, and what their failures mean."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from topstitch.errors import abridged

# The test's container has no accelerator, so these say nothing about a patch.
_NO_DRIVER = re.compile(
    r"lib(cuda|nvidia-ml|ze_loader|amdhip64|hsa-runtime64)\.so|NVMLError|no NVIDIA driver"
    r"|No (CUDA|HIP|XPU) (GPUs|devices) are available|driver version is insufficient",
    re.IGNORECASE,
)
# The real Triton says this wherever a kernel's decorator asks for a GPU.
_NO_TRITON_DRIVER = re.compile(r"\b0 active drivers")
_DIFFERS_BY_RUN = re.compile(r"0x[0-9a-f]+|/tmp/\S+")


@dataclass(frozen=True)
class ImportFailure:
    """The error of a failed import, as the probe in the container reports it."""

    error: str
    # The modules that were loading, outermost first. Empty if the module does not exist.
    through: Sequence[str]
    traceback: str

    @property
    def raised_in(self) -> str:
        """The module in which the error was raised, or "" if the module does not exist."""
        return self.through[-1] if self.through else ""

    @property
    def lacks_driver(self) -> bool:
        """Whether the import failed for want of a GPU's driver."""
        return _NO_DRIVER.search(self.error) is not None

    def is_same(self, other: "ImportFailure | None") -> bool:
        """Whether two failures have the same error, ignoring addresses and temporary paths."""
        mine = _DIFFERS_BY_RUN.sub("", self.error)
        return other is not None and mine == _DIFFERS_BY_RUN.sub("", other.error)


# Each module's failure, or None if it imported. Modules not tried in time are left out.
Imports = Mapping[str, ImportFailure | None]


@dataclass(frozen=True)
class ImportVerdict:
    """Modules sorted by whether they imported, were broken by the recipe, or were not judged."""

    imported: tuple[str, ...] = ()
    broken: tuple[tuple[str, ImportFailure], ...] = ()
    not_judged: tuple[tuple[str, str], ...] = ()  # Each module with the reason.

    def __add__(self, other: "ImportVerdict") -> "ImportVerdict":
        return ImportVerdict(
            tuple(dict.fromkeys(self.imported + other.imported)),
            self.broken + tuple(each for each in other.broken if each not in self.broken),
            tuple(dict.fromkeys(self.not_judged + other.not_judged)),
        )

    @property
    def failure_lines(self) -> list[str]:
        """One line for each error, with the modules that it keeps from importing."""
        errors = ((module, failure.error) for module, failure in self.broken)
        return [f"cannot import {names}: {error}" for names, error in _by_reason(errors)]

    @property
    def not_judged_lines(self) -> list[str]:
        """One line for each reason, with the modules that were not judged for it."""
        grouped = _by_reason(self.not_judged)
        return [f"the import of {names} was not judged: {why}" for names, why in grouped]


def module_name(relative: str) -> str | None:
    """The dotted module name for a path that starts at its top-level package.

    None for a file that is no module, and for `__main__`, whose import starts a program.
    """
    parts = relative.removesuffix(".py").removesuffix("/__init__").split("/")
    is_module = relative.endswith(".py") and all(part.isidentifier() for part in parts)
    return ".".join(parts) if is_module and parts[-1] != "__main__" else None


def modules_for_the_base(modules: Sequence[str], patched: Imports) -> list[str]:
    """The modules to import on the base, to see whether the patched image's failures are new.

    They are the same modules in the same order, as one import can affect the next, and then the
    modules in which the errors were raised.
    """
    raisers = (failure.raised_in for failure in patched.values() if failure)
    is_module = re.compile(r"\w+(\.\w+)*").fullmatch
    return list(dict.fromkeys([*modules, *filter(is_module, raisers)]))


def judge_imports(modules: Sequence[str], patched: Imports, base: Imports) -> ImportVerdict:
    """Sort modules into imported, broken and not judged, by comparing failures with the base's."""
    verdict = ImportVerdict()
    for module in modules:
        if module not in patched:
            verdict += ImportVerdict(not_judged=((module, "the time limit had passed"),))
        elif (failure := patched[module]) is None:
            verdict += ImportVerdict(imported=(module,))
        elif reason := _why_not_new(module, failure, base):
            verdict += ImportVerdict(not_judged=((module, f"{reason} ({failure.error})"),))
        else:
            verdict += ImportVerdict(broken=((module, failure),))
    return verdict


def _why_not_new(module: str, failure: ImportFailure, base: Imports) -> str | None:
    """Why this failure says nothing about the recipe. None if the recipe caused it."""
    if _NO_TRITON_DRIVER.search(failure.error):
        return "it needs an accelerator's driver"
    if module in base and base[module] is None:
        return None
    if failure.is_same(base.get(module)):
        return "it fails in the same way on the base"
    # The base lacks the module, or fails earlier, so it cannot show that this failure is new.
    if failure.is_same(base.get(failure.raised_in)):
        return f"it needs {failure.raised_in}, which fails in the same way on the base"
    return "it needs an accelerator's driver" if failure.lacks_driver else None


def _by_reason(reasons: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Group modules by their reason, as pairs of a short list of names and that reason."""
    grouped: dict[str, list[str]] = {}
    for module, reason in reasons:
        grouped.setdefault(reason, []).append(module)
    return [(abridged(modules), reason) for reason, modules in grouped.items()]
