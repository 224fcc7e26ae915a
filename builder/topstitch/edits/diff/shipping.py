"""Tell from a repository file's path whether an image is likely to ship it."""

import re

_REPOSITORY_ONLY = re.compile(
    r"(?:tests?|docs?|examples?|benchmarks?|requirements|docker|\.[^/]+)/"
    r"|(?:setup|conftest|noxfile)\.py$"
    r"|[^/]*(?<!\.py)$"
)
_PROSE_OR_TEST = re.compile(r"(?:^|/)(?:tests?|docs?)/|\.(?:md|rst)$|(?:^|/)\.git\w+$")
_NATIVE = re.compile(
    r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inl|hip|sycl|metal|mm|rs|go|pyx|pxd|cmake)(?:\.in)?$"
    r"|(?:^|/)(?:CMakeLists\.txt|Cargo\.toml|meson\.build)$"
    r"|(?:^|/)csrc/.*(?<!\.md)$"
)
_LEFTOVER = re.compile(r"[^/]\.(?:orig|rej)$")


def is_leftover(path: str) -> bool:
    """Whether the path is a `.orig` or `.rej` file, as `patch` and merge tools leave behind."""
    return bool(_LEFTOVER.search(path))


def is_repository_only(path: str) -> bool:
    """Whether a path from a repository's top names tests, docs or the like."""
    return bool(_REPOSITORY_ONLY.match(path))


def is_prose_or_test(path: str) -> bool:
    """Whether wheels often leave this file out, even inside a package."""
    return bool(_PROSE_OR_TEST.search(path))


def is_native_source(path: str) -> bool:
    """Whether the path is compiled source or its build file, outside tests, docs and the like."""
    is_aside = "/" in path and (is_repository_only(path) or is_prose_or_test(path))
    return bool(_NATIVE.search(path)) and not is_aside
