"""Find patched kernel sources that may have no effect, since a prebuilt or cached kernel runs."""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from topstitch.files.view import FileView, Kind, ancestors, walk
from topstitch.plan.patching import PatchedImage
from topstitch.python_env.bookkeeping import Owners
from topstitch.python_env.import_path import is_package
from topstitch.python_env.locate import SITE_FOLDER_NAMES
from topstitch.python_env.records import record_rows
from topstitch.results.findings import Finding, FindingKind, Severity

_SOURCE = re.compile(
    r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|hip|sycl|cl|metal|ptx)(?:\.(?:in|jinja2?|j2))?$"
    r"|/csrc/.*\.(?:jinja2?|j2)$"
)
_COMPILED = re.compile(r"\.(?:so(?:\.\d+)*|cubin|fatbin|hsaco|co|spv|a|o)$")
# Distributions that hold nothing but another's kernels, which it loads in place of compiling.
_PREBUILT_BY = {"flashinfer": ("flashinfer_jit_cache",)}
_CACHES = {
    "flashinfer": ".cache/flashinfer, in the home folder or in FLASHINFER_WORKSPACE_BASE",
    "deep_gemm": "~/.deep_gemm, or DG_JIT_CACHE_DIR",
}


def is_kernel_source(path: str) -> bool:
    return bool(_SOURCE.search(path))


def kernel_findings(patched: PatchedImage, paths: list[str]) -> Iterator[Finding]:
    """Findings for patched kernel sources that prebuilt code or a JIT cache may override.

    Each source with a prebuilt file of the same name that is loaded instead gets an error. Warnings
    are given once for each library.
    """
    by_library: dict[str, list[str]] = {}
    owners = Owners(patched.files)
    for path in paths:
        if library := _library(patched, path):
            by_library.setdefault(library, []).append(path)
    for library, sources in by_library.items():
        view, records = owners.of(sources[0])
        top = posixpath.basename(library)
        loaded_first = _loaded_first(patched.files, library)
        prebuilt = {
            path: binary for path in sources if (binary := _compiled_from(path, loaded_first))
        }
        for path, binary in prebuilt.items():
            message = (
                f"`{top}` loads the prebuilt {binary} and never compiles this source; "
                f"remove that file, or uninstall `{_top_of(binary, library)}`"
            )
            yield Finding(Severity.ERROR, FindingKind.PREBUILT_KERNEL, path, None, message)
        others = [path for path in sources if path not in prebuilt]
        compiled = loaded_first or _shipped(view or patched.files, library, records)
        if others and compiled:
            likeliest = _compiled_from(others[0], compiled) or compiled[0]
            more = f" and {len(compiled) - 1} more" if len(compiled) > 1 else ""
            message = (
                f"`{_top_of(likeliest, library)}` ships compiled code ({likeliest}{more}); "
                "if this source was built into it, the patch has no effect"
            )
            yield Finding(Severity.WARNING, FindingKind.PREBUILT_KERNEL, others[0], None, message)
        where = next(
            (f" ({_CACHES[name]})" for name in sources[0].split("/") if name in _CACHES), ""
        )
        message = (
            f"a kernel that `{top}` compiled earlier can outlive this patch; "
            f"delete production's JIT cache{where} wherever a volume keeps it"
        )
        yield Finding(Severity.WARNING, FindingKind.JIT_CACHE, sources[0], None, message)


def _library(patched: PatchedImage, path: str) -> str | None:
    """The folder of the top-level package that holds a file."""
    folders = ancestors(path)
    for folder, inner in pairwise(folders):
        if posixpath.basename(folder) in SITE_FOLDER_NAMES:
            return inner
    view = next(each for each in patched.files.top_views() if each.entry(path))
    views = (view, patched.files)
    return next((folder for each in views for folder in folders if is_package(each, folder)), None)


def _loaded_first(files: FileView, library: str) -> list[str]:
    """The prebuilt kernels, from another package, that a library loads instead of compiling."""
    site, top = posixpath.split(library)
    return [path for name in _PREBUILT_BY.get(top, ()) for path in _below(files, f"{site}/{name}")]


def _shipped(files: FileView, library: str, records: list[str]) -> list[str]:
    """Compiled files of the package, of its distribution, and of packages named after it."""
    site, top = posixpath.split(library)
    related = [name for name in files.names(site) if re.match(rf"{re.escape(top)}(?:$|[_.])", name)]
    found = [path for name in related for path in _below(files, posixpath.join(site, name))]
    listed = (path for each in records for path, _, _ in record_rows(files.read(each), site))
    found += [path for path in listed if _COMPILED.search(path) and files.entry(path)]
    return list(dict.fromkeys(found))


def _below(files: FileView, folder: str) -> list[str]:
    """The compiled files below a folder."""
    found = walk(files, folder)
    return [path for path, entry in found if entry.kind is Kind.FILE and _COMPILED.search(path)]


def _compiled_from(source: str, compiled: list[str]) -> str | None:
    """The compiled file that has the same name as a source, apart from its extension."""
    return next((path for path in compiled if _stem(path) == _stem(source)), None)


def _stem(path: str) -> str:
    """Return a file's name up to its first dot."""
    return posixpath.basename(path).partition(".")[0]


def _top_of(path: str, library: str) -> str:
    """The top-level package, beside `library` or the same, that holds a path."""
    return posixpath.relpath(path, posixpath.dirname(library)).partition("/")[0]
