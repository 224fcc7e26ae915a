"""Ways in which patching goes wrong in the field, through the command line."""

from tests.support.images import SITE, distribution

DIFF = """\
diff --git a/app/core.py b/app/core.py
--- a/app/core.py
+++ b/app/core.py
@@ -1,2 +1,2 @@
 def answer():
-    return 41
+    return 42
"""


def test_bare_diff(project):
    files = {"app/__init__.py": "", "app/core.py": "def answer():\n    return 41\n"}
    project.base.image([distribution("app", files)])
    project.write("patches/fix.patch", DIFF)
    project.recipe("../patches/fix.patch")
    assert project.built_files().read(f"{SITE}/app/core.py").endswith(b"42\n")
