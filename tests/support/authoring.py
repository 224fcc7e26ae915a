"""Releases of a small package, and a user who patches it through the work tree."""

import os
import subprocess
from pathlib import Path

from tests.support.images import SITE, distribution

LINK_DIFF = """\
diff --git a/app/alias.py b/app/alias.py
new file mode 120000
--- /dev/null
+++ b/app/alias.py
@@ -0,0 +1 @@
+core.py
\\ No newline at end of file
"""


def module(**values):
    """Ten settings on lines of their own; keywords give some of them other values."""
    return "".join(f"{name} = {values.get(name, 0)}\n" for name in "abcdefghij")


def release(project, tag, core=None, more=None, below=(), **files):
    """`core` is app/core.py, `more` are entries from /, and other keywords are modules of app."""
    modules = {"__init__": "", "core": module() if core is None else core, **files}
    package = {f"app/{name}.py": text for name, text in modules.items() if text is not False}
    return project.base.image([*below, {**distribution("app", package), **(more or {})}], tag=tag)


def work_tree(project, *arguments):
    return Path(project.run("edit", *arguments).json["work_tree"])


def change(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))


def captured(project, name, *pairs, file="app/core.py"):
    """Make a patch of replacements, as a user would."""
    tree = work_tree(project, file)
    for old, new in pairs:
        change(tree / file, old, new)
    return project.run("capture", name)


def built(project, name="app/core.py"):
    return project.built_files().read(name if name[0] == "/" else f"{SITE}/{name}").decode()


def actions(run):
    return {patch["name"]: patch["action"] for patch in run.json["patches"]}


def users_files(project):
    """All that a failed command must leave alone."""
    files = [*project.folder.glob("recipes/*"), *project.folder.glob("patches/**/*")]
    return {
        file: file.is_file() and file.read_bytes() for file in files if file.name != ".topstitch"
    }


def git(folder, *arguments):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        ["git", "-C", folder, *arguments], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
