"""Data files that stop parsing, right bytes that lose to others, and `allow`."""

import pytest

from tests.support.findings import CONFIG, SITE, checked, installed, listed, only_patch, overwriting
from tests.support.images import python_layer
from tests.support.project import topstitch
from tests.support.python_images import SYSTEM_PATH, debian_python

BROKEN = {"shop/till.py": "from shop import Cart\n"}


@pytest.mark.parametrize(
    ("name", "sound", "broken"),
    [
        ("a.json", '{"a": 1}', '{"a": 1,\n}'),
        ("a.yaml", "a: 1", "a: 1\n b: 2"),
        ("a.toml", "a = 1", "a = 1\na = 2"),
        ("a.sh", "true", "true\nfi"),
        ("launch", "#!/bin/bash\ntrue", "#!/bin/bash\nfi"),
        ("a.jinja", "{% generation %}{% endgeneration %}", "a\n{% if %}"),
    ],
)
def test_a_file_that_parsed_must_still_parse(project, name, sound, broken):
    def findings(before, after):
        project.lock.unlink(missing_ok=True)
        return listed(checked(project, {f"shop/{name}": before}, {f"shop/{name}": after}))

    (found,) = findings(sound, broken)

    assert found.startswith(f"error syntax shop/{name}:2 not valid")
    assert findings(sound, sound + "\n") == findings(broken, broken + "\n") == []


def test_a_kernel_that_ships_prebuilt_names_what_wins(project):
    source = "flashinfer/data/csrc/norm.cu"
    prebuilt = installed("flashinfer_jit_cache", {"flashinfer_jit_cache/norm/norm.so": b"\0"})
    top = installed("flashinfer", {source: "old"}) | prebuilt
    project.base.image([debian_python(), top], config=CONFIG)
    project.recipe(overwriting(project, "fix", {source: "old"}, {source: "new"}))

    error, warning = listed(only_patch(project))

    assert error.startswith("error prebuilt-kernel")
    assert "flashinfer_jit_cache/norm/norm.so" in error
    assert "delete production's JIT cache" in warning


@pytest.mark.parametrize("is_compiled", [True, False])
def test_any_library_with_compiled_kernels_gets_a_warning(project, is_compiled):
    before = {"shop/k.hip": "old", **({"shop/_C.abi3.so": b"\0"} if is_compiled else {})}

    kinds = [each["kind"] for each in checked(project, before, {"shop/k.hip": "new"})["findings"]]

    assert sorted(kinds) == ["jit-cache", "prebuilt-kernel"][: 1 + is_compiled]


@pytest.mark.parametrize(
    ("rival", "env"),
    [
        ("/usr/lib/python3.12/sitecustomize.py", []),
        ("/extra/sitecustomize/__init__.py", ["PYTHONPATH=/extra"]),
    ],
)
def test_an_added_module_that_an_earlier_entry_hides(project, rival, env):
    layers = [debian_python() | {rival: ""}, installed("shop", {})]
    project.base.image(layers, config={"Env": [f"PATH={SYSTEM_PATH}", *env]})
    project.recipe(overwriting(project, "fix", {}, {f"{SITE}/sitecustomize.py": "a = 1\n"}))

    (found,) = listed(only_patch(project))

    assert found.startswith("error shadowed")
    assert rival.removesuffix("/__init__.py") in found


def test_a_checkout_that_hides_an_editable_install_names_the_real_package(project):
    real = "/workspace/shop/shop"
    top = {f"{real}/__init__.py": "", f"{real}/till.py": "a = 1\n"}
    finder = f"MAPPING = {{'shop': '{real}'}}\nNAMESPACES = {{}}\n"
    top[f"{SITE}/__editable___shop_1_0_finder.py"] = finder
    top[f"{SITE}/__editable__.shop-1.0.pth"] = (
        "import __editable___shop_1_0_finder; __editable___shop_1_0_finder.install()\n"
    )
    config = {**CONFIG, "WorkingDir": "/workspace", "Cmd": ["python3", "-m", "shop.till"]}
    project.base.image([debian_python(), top], config=config)
    project.recipe(project.patch("fix", {"file": "shop/till.py", "replace": "1", "with": "2"}))

    assert real in project.run("check", expect=1).stdout


@pytest.mark.parametrize(("layers", "code"), [(124, 0), (125, 1)])
def test_an_image_that_docker_could_not_pull_is_refused(project, layers, code):
    project.base.image([{f"/{n}": "slow"} for n in range(layers)])
    project.recipe(project.patch("fix", {"file": "/0", "replace": "slow", "with": "fast"}))

    result = project.run("publish", "--untested", expect=code).result

    assert ["at most 125" in each["message"] for each in result["findings"]] == [True] * code


@pytest.mark.parametrize("command", [["build", "--no-smoke"], ["publish", "--untested"]])
def test_an_error_writes_nothing(project, command, no_docker):
    checked(project, {"shop/till.py": ""}, BROKEN)

    result = project.run(*command, expect=1).result

    assert (result["digest"], result["patches"][0]["state"]) == (None, "applied")
    assert (project.lock.exists(), (project.folder / "out").exists()) == (False, False)


@pytest.mark.parametrize(
    ("allow", "is_allowed"),
    [
        ("Cart", True),
        ("unresolved-import", True),
        ("unresolved-import shop/till.py", True),
        ("unresolved-import shop/other.py", False),
        ("Car", False),
    ],
)
def test_allow_accepts_what_it_names(project, allow, is_allowed):
    (finding,) = checked(project, {"shop/till.py": ""}, BROKEN, allow=allow)["findings"]

    assert (finding["allowed"], finding["severity"] == "warning") == (is_allowed, is_allowed)


def test_the_test_record_lists_what_was_allowed(project, docker, name):
    before = {"/srv/a.json": "{}"}
    project.base.image([python_layer(), before | {"name": name}])
    project.recipe(
        {"patch": overwriting(project, "fix", before, {"/srv/a.json": "{"}), "allow": "syntax"}
    )

    digest = project.run("publish").result["digest"]

    assert "not valid JSON" in topstitch("inspect", f"oci:{project.folder}/out@{digest}").stdout


def test_a_patch_whose_names_stay_in_its_package_reads_no_further_layer(project):
    before = {"shop/till.py": "import torch\n\ndef add(): ...\n", "shop/tax.py": "RATE = 1\n"}
    image = project.base.image(
        [{"/lib/large.so": ""}, debian_python() | installed("shop", before)], config=CONFIG
    )
    project.base.blob_path(project.base.json(image["digest"])["layers"][0]["digest"]).unlink()
    body = "\n    from shop import tax\n    return tax.RATE"
    after = {"shop/till.py": before["shop/till.py"].replace(" ...", body)}
    project.recipe(overwriting(project, "fix", before, after))

    patch = only_patch(project)

    assert (patch["findings"], patch["not_judged"]) == ([], [])
