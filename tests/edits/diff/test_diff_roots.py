import pytest

from tests.support.edits import Files, diff_edit, unified
from tests.support.images import SITE, digest, distribution, layer

OLD, NEW = "a = 1\n", "a = 2\n"
IMAGE = {
    **{f"{name}/__init__.py": "" for name in ("app", "kernels", "triton", "other")},
    **dict.fromkeys(
        [
            "app/core.py",
            "app/benchmarks/serve.py",
            "app/layers/triton/ops.py",
            "app/fast.pyx",
            "app/version.txt",
            "app/util/text.py",
            "kernels/ops.py",
            "other/util/text.py",
            "other/main.py",
            "single.py",
            "/etc/app/app.conf",
            "/src/repo/python/tool/main.py",
            "/src/repo/csrc/ops.cu",
            "/src/repo/kernel/csrc/ops.cu",
            "/src/repo/python/app/core.py",
        ],
        OLD,
    ),
}


def apply(paths, **keys):
    """A path that starts with + is new."""
    old = {path: OLD for path in paths if path[0] != "+"}
    diff = unified(old, {path.lstrip("+"): NEW for path in paths})
    return Files(IMAGE).apply(diff_edit(diff, **keys))


@pytest.mark.parametrize(
    ("paths", "keys", "targets"),
    [
        (["app/core.py", "other/main.py"], {}, ["app/core.py", "other/main.py"]),
        (["app/core.py", "benchmarks/serve.py", "benchmarks/kernels/ops.py"], {}, ["app/core.py"]),
        (["app/core.py", "tools/gen.py", "README.md", "app/README.md"], {}, ["app/core.py"]),
        (["benchmarks/serve.py"], {}, ["app/benchmarks/serve.py"]),
        (["+app/new/deep/a.py"], {}, ["app/new/deep/a.py"]),
        (["+app/tests/new/a.py", "app/core.py"], {}, ["app/core.py"]),
        (["+layers/triton/new.py"], {}, ["app/layers/triton/new.py"]),
        (["+kernels/new.py", "core.py"], {}, ["app/kernels/new.py", "app/core.py"]),
        (["+new.py", "core.py"], {}, ["app/new.py", "app/core.py"]),
        (["version.txt"], {}, ["app/version.txt"]),
        (["libs/x/app/core.py", "+libs/x/app/new.py"], {}, ["app/core.py", "app/new.py"]),
        (["proj/layers/triton/ops.py"], {}, ["app/layers/triton/ops.py"]),
        (["single.py"], {}, ["single.py"]),
        (["etc/app/app.conf", "+etc/app/new"], {}, ["/etc/app/app.conf", "/etc/app/new"]),
        ([f"{SITE[1:]}/app/core.py", "etc/app/app.conf"], {}, ["app/core.py", "/etc/app/app.conf"]),
        ([f"{SITE[1:]}/app/core.py", f"+{SITE[1:]}/new.py"], {}, ["app/core.py", f"{SITE}/new.py"]),
        (["app/app/core.py"], {}, ["app/core.py"]),
        (["src/repo/python/app/core.py"], {"root": "app"}, ["app/core.py"]),
        (["+etc/app/new"], {}, ["/etc/app/new"]),
        (["+entry.sh"], {"root": "/"}, ["/entry.sh"]),
        (["app.conf"], {"root": "/etc/app"}, ["/etc/app/app.conf"]),
        (["util/text.py"], {"root": "other"}, ["other/util/text.py"]),
        (["+new.py"], {"root": "app"}, ["app/new.py"]),
        (["python/app/core.py", "tests/a.py"], {"root": "app"}, ["app/core.py"]),
        (["triton/ops.py"], {"root": "app/layers"}, ["app/layers/triton/ops.py"]),
        (["python/tool/main.py"], {"root": "/src/repo"}, ["/src/repo/python/tool/main.py"]),
        (["app/core.py", "app/util/text.py"], {"exclude": ["**/util/*"]}, ["app/core.py"]),
        (["app/core.py", "CMakeLists.txt"], {"exclude": ["**/CMake*"]}, ["app/core.py"]),
    ],
)
def test_files_that_change(paths, keys, targets):
    outcome = apply(paths, **keys)
    assert outcome.state == "applied", outcome.notes
    assert sorted(target.name for target in outcome.targets) == sorted(targets)


@pytest.mark.parametrize(
    ("paths", "keys", "state", "note"),
    [
        (["app/cor.py"], {}, "missing", "did you mean core.py?"),
        (["python/app/cor.py"], {}, "missing", "did you mean core.py?"),
        (["app/core.py", "other/gone.py"], {}, "missing", "no file"),
        (["app/core.py", "app/gone.py"], {}, "missing", "no file"),
        (["absent/core.py"], {}, "missing", "set `root`"),
        (["absent/layers/triton/ops.py", "absent/gone.py"], {}, "missing", ""),
        (["tests/a.py", "+docs/b.md"], {}, "missing", ""),
        (["core.py"], {"root": "absent"}, "missing", "not in the image"),
        (["util/text.py"], {}, "conflict", "`root: app` or `root: other`"),
        (["src/repo/python/app/core.py"], {}, "conflict", "`root: app` or `root: /`"),
        (["other/vendored/app/core.py"], {}, "missing", "other/vendored/app/core.py"),
        ([f"{SITE[1:]}/app/core.py", "etc/app/gone.conf"], {}, "missing", "no file /etc/app/gone"),
        (["kernel/csrc/ops.cu"], {"root": "/src/repo"}, "conflict", "ahead of time"),
        (["src/repo/kernel/csrc/ops.cu"], {}, "conflict", "ahead of time"),
        (["csrc/ops.cu"], {}, "conflict", "ahead of time"),
        (["csrc/ops.cu"], {"root": "/src/repo"}, "conflict", "ahead of time"),
        (["core.py", "+csrc/new.cu"], {}, "conflict", "ahead of time"),
        (["app/core.py", "CMakeLists.txt"], {}, "conflict", "ahead of time"),
        (["app/core.py", "app/fast.pyx"], {}, "conflict", "ahead of time"),
        (["+app/core.py"], {}, "conflict", "the diff creates it"),
        (["app/core.py"], {"exclude": ["app"]}, "conflict", "leaves nothing"),
    ],
)
def test_diffs_that_do_not_fit(paths, keys, state, note):
    outcome = apply(paths, **keys)
    assert (outcome.state, outcome.changes) == (state, {})
    assert note in "\n".join(outcome.notes)


@pytest.mark.parametrize("start", ["app", "python/app", f"{SITE[1:]}/app"])
def test_layers_below_the_package_are_not_read(project, start):
    lower = layer({"/huge": "weights"})
    project.base.image([lower, distribution("app", {"app/__init__.py": "", "app/core.py": OLD})])
    project.base.blob_path(digest(lower.blob)).unlink()
    paths = [f"{start}/core.py", "tests/a.py", "docs/b.md", "README.md", "setup.py", "csrc/a.cu"]
    project.write("patches/p/a.diff", unified(dict.fromkeys(paths, OLD), dict.fromkeys(paths, NEW)))
    project.recipe(project.patch("p", {"diff": "a.diff", "exclude": "csrc"}))
    assert project.run("check").states == {"p": "applied"}


@pytest.mark.parametrize(
    ("old", "new"), [({"app/README.md": OLD}, {}), ({}, {"app/new/README.md": NEW})]
)
def test_readme_that_wheels_leave_out_does_not_make_a_patch_half_present(old, new):
    edit = diff_edit(unified({"app/core.py": OLD, **old}, {"app/core.py": NEW, **new}))
    files = Files(IMAGE)
    assert [files.apply(edit).state for _ in range(2)] == ["applied", "present"]
    assert Files({**IMAGE, "app/core.py": NEW}).apply(edit).state == "present"


def test_copy_at_the_root_of_a_newer_layer_makes_the_diff_ask_for_root(project):
    package = {"app/__init__.py": "", "app/core.py": OLD}
    project.base.image([distribution("app", package), package])
    project.write("patches/a.diff", unified({"app/core.py": OLD}, {"app/core.py": NEW}))
    project.recipe("../patches/a.diff")
    assert project.run("check", expect=1).states == {"a": "conflict"}
    patch = project.patch("p", {"diff": "../a.diff", "root": "app"})
    project.recipe(patch, config={"workdir": "/srv"})  # From the root, /app would be imported.
    assert project.run("check").result["patches"][0]["files"] == [f"{SITE}/app/core.py"]
