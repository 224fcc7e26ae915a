"""Code that uses a package which `install`, `uninstall` or a `run` step changes."""

import pytest

from tests.support.findings import CONFIG, installed, listed, overwriting
from tests.support.images import distribution, python_layer
from tests.support.python_images import debian_python
from tests.support.wheels import make_wheel

TOK = "class Fast: ...\n\ndef cut(text, strict=False):\n    return text, 1\n"
SERVER = {
    "shop/__main__.py": "from shop import text\n",
    "shop/text.py": """
        import tok
        from tok import Fast

        def split(line):
            words, count = tok.cut(line, strict=True)

        def optional():
            try:
                from tok import Fast
            except ImportError:
                pass
    """,
    "shop/registry.py": "MODELS = {'Yak': 'yak'}\n",
    "shop/models/yak.py": "from tok import Fast\n",
}


def findings(project, tok=None, *patches, **keys):
    layers = [
        debian_python(),
        installed("tok", {"tok/__init__.py": TOK}),
        installed("shop", SERVER),
    ]
    project.base.image(layers, config={**CONFIG, "Entrypoint": ["python3", "-m", "shop"]})
    if tok is not None:
        wheel = make_wheel(project.folder / "wheels", "tok", "5", {"tok/__init__.py": tok})
        keys["install"] = [f"../wheels/{wheel.name}"]
    project.recipe(*patches, **keys)
    run = project.run("check", expect=None)
    assert not run.result["errors"]
    found = [" ".join(each.split()[:3]) for each in listed(run.result)]
    assert run.code == any(each.startswith("error") for each in found)
    return found


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "Fast",
            "Quick",
            [
                "error unresolved-import shop/text.py:2",
                "warning unresolved-import shop/models/yak.py:1",
            ],
        ),
        (", strict=False", "", ["error bad-call shop/text.py:5"]),
        ("text, 1", "text, 1, 2", ["error bad-call shop/text.py:5"]),
        ("strict=False", "strict=False, fast=True", []),
    ],
)
def test_a_new_release_is_held_to_its_users(project, old, new, expected):
    assert findings(project, TOK.replace(old, new)) == expected


def test_a_patch_can_fit_a_user_to_the_new_release(project):
    after = {"shop/text.py": SERVER["shop/text.py"].replace(", strict=True", "")}
    patch = overwriting(project, "fix", SERVER, after)

    assert findings(project, TOK.replace(", strict=False", ""), patch) == []


def test_an_uninstalled_package_is_an_error_where_the_server_always_imports_it(project):
    assert findings(project, uninstall=["tok"]) == [
        "error unresolved-import shop/text.py:1",
        "error unresolved-import shop/text.py:2",
        "warning unresolved-import shop/models/yak.py:1",
    ]


def test_allow_at_the_top_of_the_recipe_accepts_it(project):
    found = findings(project, TOK.replace("Fast", "Quick"), allow=["Fast"])

    assert [each.split()[0] for each in found] == ["warning", "warning"]


@pytest.mark.parametrize("after", [{}, {"after": "patches"}], ids=["early", "late"])
def test_a_step_that_edits_a_package_is_held_to_its_users(project, docker, name, after):
    packages = distribution("tok", {"tok/__init__.py": TOK, "tok/name": name})
    packages |= distribution("shop", {"shop/__init__.py": "from tok import Fast\n"})
    project.base.image([python_layer(), packages])
    (module,) = (path for path in packages if path.endswith("tok/__init__.py"))
    project.recipe(run=[{"command": f"echo 'Quick = 1' > {module}", **after}])

    (found,) = project.run("build", "--no-smoke", expect=1).result["findings"]

    assert (found["severity"], found["message"]) == ("error", "`tok` has no `Fast`")
