"""A small project with every kind of edit, a wheel and a config change. It needs no Docker."""

import hashlib

from tests.support.images import Item, distribution, layer, symlink
from tests.support.wheels import make_wheel

# Not the host's Python version, nor its compressor: the bytes are the same on every machine.
SITE = "/usr/local/lib/python3.12/site-packages"
CORE = """\
import logging

logger = logging.getLogger(__name__)
LIMIT = 1
NAME = "server-1"


def forward(items):
    logger.info("forward")
    return sorted(items)
"""
SETTINGS = "first = 0\nsecond = 0\nthird = 0\n"
CONFIG = "mode = slow\n"
DIFF = """\
Subject: Turn the {name} setting on

--- a/app/{module}.py
+++ b/app/{module}.py
@@ -1,3 +1,3 @@
 first = 0
-second = 0
+second = 1
 third = 0
"""


def write_base(project, tag="1.0", core=CORE):
    modules = ("settings", "options", "captured", "vendored", "draft")
    app = {"app/__init__.py": "", "app/core.py": core, "app/unused.py": "UNUSED = 1\n"}
    app |= {f"app/{module}.py": SETTINGS for module in modules}
    files = {
        "/usr/local/bin/python3.12": "not a real program",
        "/usr/local/bin/python3": symlink("python3.12"),
        "/usr/local/lib/python3.12/os.py": "",
        "/usr/local/bin/rm": Item("not a real program", mode=0o755),
        "/etc/app.conf": CONFIG,
        f"{SITE}/app/__pycache__/core.cpython-312.pyc": "stale",
        **distribution("app", app, site=SITE),
        **distribution("extra", {"extra/__init__.py": "", "extra/old.py": ""}, site=SITE),
        **distribution("spare", {"spare.py": ""}, site=SITE),
    }
    config = {"Env": ["PATH=/usr/local/bin"], "Cmd": ["python3"]}
    project.base.image([layer(files, "plain")], tag=tag, config=config)


def write_project(project):
    write_base(project)
    wheel = make_wheel(project.folder / "wheels", "extra", "2.0", scripts="extra = extra:main")
    project.write("patches/edits/settings.diff", DIFF.format(name="second", module="settings"))
    project.write("patches/edits/added.py", "ADDED = 1\n")
    project.write("patches/edits/app.conf", "mode = fast\n")
    project.write("patches/bare.diff", DIFF.format(name="other", module="options"))
    core, replaced = "app/core.py", hashlib.sha256(CONFIG.encode()).hexdigest()
    edits = project.patch(
        "edits",
        {"diff": "settings.diff", "root": "app"},
        {"file": core, "replace": "LIMIT = 1", "with": "LIMIT = 2", "count": 1},
        {"file": core, "replace": r'"server-(\d)"', "with": r'"patched-\1"', "regex": True},
        {"file": core, "remove_call": "logger.info", "within": "forward"},
        {"file": core, "rewrite": "sorted($ITEMS)", "with": "list($ITEMS)"},
        {"file": "app/added.py", "add": "added.py"},
        {"file": "/etc/app.conf", "add": "app.conf", "mode": "600", "replaces_sha256": replaced},
        {"file": "app/unused.py", "delete": True},
        summary="Make one edit of each kind",
        upstream=["https://example.com/issues/1"],
        review_by="2099-01-01",
        reproducer={"run": ["python3", "-c", "import app.added"], "fails_with": "added"},
    )
    project.recipe(
        edits,
        {"patch": "../patches/bare.diff", "versions": ">=1.0"},
        install=[f"../wheels/{wheel.name}"],
        uninstall=["spare"],
        tags=["{{ base.tag }}-{{ inputs }}", "{{ recipe }}-{{ inputs }}"],
        floating_tags=["latest"],
        config={
            "env": {"MODE": "fast"},
            "labels": {"example.build": "{{ base.tag }}-{{ inputs }}"},
            "entrypoint": ["python3", "-m", "app.core"],
            "cmd": ["--port", "8000"],
            "user": "1000",
            "workdir": "/etc",
        },
        profiles={"small": {"args": "--size 1", "shm": "1g", "grid": {"--size": [1, 2]}}},
        smoke=[
            {"name": "imports", "run": "python3 -c 'import app'"},
            {"serve": "small", "checks": ["completion", {"needle": {"tokens": [1000]}}]},
        ],
        thresholds={"min_change_percent": -5},
    )


def write_pull_request(git_host):
    """Return its link."""
    upstream = git_host.repository("acme/server")
    upstream.commit("Start", {"app/vendored.py": SETTINGS}, tag="v1.0")
    changed = {"app/vendored.py": SETTINGS.replace("third = 0", "third = 3")}
    upstream.pull_request(7, "Raise the third setting", changed)
    return "https://github.com/acme/server/pull/7"
