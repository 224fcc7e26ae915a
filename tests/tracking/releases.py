"""A vendor's releases of a one-file package, and a patch for its bug."""

from tests.support.images import distribution

BUGGY = "def answer():\n    return 41\n"
PATCHED = "def answer():\n    return 42\n"
REWRITTEN = "def answer():\n    return int('41')\n"
# The faulty line is still there, so the edit still applies.
GUARDED = "def answer():\n    if False:\n        return 41\n    return 6 * 7\n"
FIX = {"file": "app/core.py", "replace": "return 41", "with": "return 42"}


def release(project, tag, source=BUGGY, below=()):
    files = {"app/__init__.py": "", **({"app/core.py": source} if source else {})}
    return project.base.image([*below, distribution("app", files)], tag=tag)
