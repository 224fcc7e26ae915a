"""`add --tests`: the fix's own tests run in containers, and become its reproducer."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.authoring import release, users_files
from tests.support.images import python_layer
from tests.support.project import topstitch
from tests.support.tools import offer_pytest
from topstitch.authoring.backport.upstream_tests import upstream_tests
from topstitch.progress import SILENT
from topstitch.runners.docker.runner import DockerRunner
from topstitch.smoke import pytest_probe
from topstitch.smoke.pytest_runs import pytest_outcomes
from topstitch.store.cache import Cache
from topstitch.tracking.vendoring import fetch_change, parse_source

CORE, FILE, MAIN = "src/app/core.py", "tests/test_core.py", "acme/server@main"
CLAMP = "HIGH = 9\n\n\ndef ready():\n    pass\n\n\ndef clamp(x):\n    return x\n"
FIXED = CLAMP.replace("return x", "return min(x, HIGH)")
TESTS = """\
import pytest
from app.core import clamp, newer

@pytest.mark.parametrize("x", [1, 20])
def test_limit(x, high):
    assert clamp(x) == min(x, high)

def test_newer():
    assert newer()

def test_kernel():
    raise RuntimeError("No CUDA GPUs are available")

def test_download():
    __import__("socket").create_connection(("model.invalid", 443))
"""
OLD_TESTS = """\
from app.core import clamp, ready

def test_ready():
    ready()

def test_not_a_number():
    assert clamp(None) is None

def test_never_passed():
    assert clamp(1) == 2
"""
CONFTEST = "import absent\nimport pytest\n\n@pytest.fixture\ndef high():\n    return {}\n"


@pytest.fixture
def upstream(start, monkeypatch):
    offer_pytest(monkeypatch)
    return start([python_layer()], core=CLAMP)


def test_failing_tests_stop_a_backport_and_those_that_flip_become_the_reproducer(
    project, upstream, docker, monkeypatch
):
    started, create = [], DockerRunner.create
    monkeypatch.setattr(
        DockerRunner, "create", lambda self, spec: started.append(spec) or create(self, spec)
    )
    upstream.git("checkout", "--quiet", "-b", "higher")
    upstream.commit("Raise the limit", {CORE: CLAMP.replace("9", "15"), FILE: OLD_TESTS})
    tests = {FILE: OLD_TESTS + TESTS, "tests/conftest.py": CONFTEST.format(15)}
    needy = FIXED.replace("9", "15").replace("pass", "exec('import absent')")
    upstream.commit("Fix", {CORE: needy, **tests})
    before = users_files(project)
    refused = topstitch("add", project.file, "acme/server@higher", "--tests", expect=1)
    assert "test_limit[20]: AssertionError" in refused.stderr
    broken = refused.stderr.partition("breaks tests that passed:\n")[2]
    assert f"{FILE}::test_not_a_number: TypeError" in broken
    assert f"{FILE}::test_ready: it needs a package" in broken
    assert "test_never_passed" not in refused.stderr
    assert users_files(project) == before

    upstream.git("checkout", "--quiet", "main")
    tests = {FILE: TESTS, "tests/conftest.py": CONFTEST.format(9)}
    upstream.commit("Fix", {CORE: FIXED, **tests})

    run = project.run("add", MAIN, "--name", "fix", "--tests")

    assert {it["name"].partition("::")[2]: it["evidence"] for it in run.json["tests"]} == {
        "test_limit[1]": "passes without the fix",
        "test_limit[20]": "proves the fix",
        "test_newer": "not judged",
        "test_kernel": "not judged",
        "test_download": "not judged",
    }
    updated = topstitch("add", project.file, MAIN, "--update", "--tests").stdout
    assert "test_kernel: it needs a GPU" in updated
    assert "test_download: it needs a network" in updated
    keys = yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text())
    assert keys["reproducer"]["pytest"] == ["tests/test_core.py::test_limit[20]"]
    assert not project.built_files().find("_pytest")
    release(project, "1.1", CLAMP + "clamp = lambda x: min(x, 9)\n", below=[python_layer()])
    (patch,) = project.run("status", "--reproduce").result["patches"]
    assert (patch["bug"], patch["newest"]["bug"], patch["advice"]) == ("shows", "gone", "drop")
    with_pytest = {each.image for each in started if "tests.json" in each.files}
    assert with_pytest
    assert not any(map(docker.inspect_image, with_pytest))


def test_a_test_that_a_prerequisite_makes_pass_is_that_patchs_reproducer_without_docker(
    project, upstream, streamed
):
    floor = CLAMP.replace("return x", "return max(x, 0)")
    upstream.commit("Keep it positive", {CORE: floor})
    upstream.commit("Round", {CORE: floor.replace("max(x, 0)", "max(round(x), 0)")})
    fixed = floor.replace("max(x, 0)", "min(max(round(x), 0), HIGH)")
    upstream.commit("Fix", {CORE: fixed, FILE: _checks(low=(-1, 0), half=(1.2, 1), high=(20, 9))})

    added = project.run("add", MAIN, "--name", "fix", "--with-prerequisites", "--tests").json

    first, second = (each["name"] for each in added["prerequisites"])
    assert [(each["evidence"], each["patch"]) for each in added["tests"]] == [
        ("proves a prerequisite", first),
        ("proves a prerequisite", second),
        ("proves the fix", "fix"),
    ]
    release(project, "1.1", CLAMP + "clamp = lambda x: max(x, 0)\n", below=[python_layer()])
    patches = project.run("status", "--reproduce").result["patches"]
    assert [(each["name"], each["bug"], each["newest"]["bug"]) for each in patches] == [
        (first, "shows", "gone"),
        (second, "shows", "shows"),
        ("fix", "shows", "shows"),
    ]


def test_a_failing_test_is_not_judged_only_if_upstream_passes_it_without_the_fix(
    project, upstream, docker
):
    higher = CLAMP.replace("9", "15")
    upstream.commit("Raise the limit", {CORE: higher}, tag="higher")
    limit = "from app.core import HIGH\n\ndef test_limit():\n    assert HIGH == 15\n"
    fixed = higher.replace("return x", "return max(x, 0)")
    upstream.commit("Fix", {CORE: fixed, FILE: limit + _checks(low=(-1, 0))}, tag="sound")
    tests = limit + _checks(low=(-1, 0), high=(20, 15))
    upstream.commit("Fix nothing", {CORE: fixed.replace("pass", "return"), FILE: tests})

    refused = topstitch("add", project.file, "acme/server@higher..main", "--tests", expect=1)
    added = project.run("add", "acme/server@sound", "--tests").json

    assert "test_high: AssertionError" in refused.stderr
    assert "test_limit" not in refused.stderr
    assert [each["evidence"] for each in added["tests"]] == ["not judged", "proves the fix"]
    assert "upstream passes it without the fix" in added["tests"][0]["reason"]


def test_a_test_that_the_backport_makes_fail_in_another_way_is_judged(project, upstream, docker):
    later = CLAMP.replace("9", "15")
    upstream.commit("Raise the limit", {CORE: later})
    test = "from app.core import *\n\ndef test_limit():\n    clamp(1)\n    assert HIGH == 15\n"
    fixed = later.replace("return x", "return x // (HIGH - 9)")
    upstream.commit("Fix", {CORE: fixed, FILE: test})

    refused = topstitch("add", project.file, MAIN, "--tests", expect=1)

    assert "test_limit: ZeroDivisionError" in refused.stderr


def test_a_test_that_passed_between_two_prerequisites_is_not_the_fixs_reproducer(
    project, upstream, docker
):
    for title, code in (("Floor", "max(x, 0)"), ("Break it", "max(x, 1)")):
        upstream.commit(title, {CORE: CLAMP.replace("return x", f"return {code}")})
    fixed = CLAMP.replace("return x", "return max(0, x)")
    upstream.commit("Fix", {CORE: fixed, FILE: _checks(low=(-1, 0))})

    added = project.run("add", MAIN, "--with-prerequisites", "--tests").json

    floor, _ = added["prerequisites"]
    assert [each["patch"] for each in added["tests"]] == [floor["name"]]


def test_a_test_that_only_the_prerequisites_break_is_no_reproducer(project, upstream, docker):
    upstream.commit("Round", {CORE: CLAMP.replace("return x", "return round(x)")})
    fixed = CLAMP.replace("return x", "return round(x, 1)")
    upstream.commit("Fix", {CORE: fixed, FILE: _checks(half=(1.5, 1.5))})

    run = topstitch("add", project.file, MAIN, "--with-prerequisites", "--tests")

    assert "test_half: it fails only with the earlier commits" in run.stdout
    assert not list(project.folder.glob("patches/*/upstream-tests"))


def _checks(**cases):
    tests = (
        f"def test_{name}():\n    assert clamp({given}) == {wanted}\n"
        for name, (given, wanted) in cases.items()
    )
    return "\n".join(["from app.core import clamp\n", *tests])


def test_a_folder_that_a_test_names_comes_with_it(start):
    upstream = start(core=CLAMP)
    test = "def test_runs(name):\n    other = open(f'tests/apps/{name}_app.py')\n"
    files = ("apps/plain_app.py", "apps/test_own.py", "other/data.txt", "unused.txt")
    upstream.commit("Fix", {CORE: FIXED, FILE: test, **{f"tests/{it}": "" for it in files}})

    found = upstream_tests(fetch_change(parse_source(MAIN), Cache.default(), SILENT))

    assert sorted(found.files) == ["tests/apps/plain_app.py", FILE]


def test_a_named_folder_brings_no_credential_no_bulk_and_no_unreadable_name(start):
    upstream = start(core=CLAMP)
    test = "def test_runs():\n    assert 'small' != 'large'\n"
    small = dict.fromkeys(["small/a.txt", "small/.env", "small/caf\udce9.txt"], "")
    large = {f"large/{number}.txt": "x" * 900_000 for number in range(3)}
    data = {f"tests/{name}": text for name, text in (small | large).items()}
    upstream.commit("Data", data)
    upstream.commit("Fix", {CORE: FIXED, FILE: test})

    found = upstream_tests(fetch_change(parse_source(MAIN), Cache.default(), SILENT))

    assert sorted(found.files) == ["tests/small/a.txt", FILE]


def test_python_that_is_a_tests_data_stays_as_it_is(tmp_path):
    (tmp_path / "files/apps").mkdir(parents=True)
    (tmp_path / "files/apps/broken.py").write_text("raise OSError\n")
    (tmp_path / "files/helper.py").write_text("import absent\nvalue = 1\n")
    (tmp_path / "files/test_a.py").write_text(
        "import pytest, runpy\nfrom helper import value\n"
        "def test_a():\n    assert value\n"
        "    with pytest.raises(OSError):\n        runpy.run_path('apps/broken.py')\n"
    )
    (tmp_path / "tests.json").write_text('["test_a.py::test_a"]')
    probe = [sys.executable, "-P", pytest_probe.__file__, tmp_path, tmp_path / "work"]

    run = subprocess.run([*probe, tmp_path / "tests.json"], capture_output=True, text=True)

    assert pytest_outcomes(run.stdout) == {"test_a.py::test_a": ("passed", "")}


def test_a_test_is_the_fixs_own_if_it_or_a_helper_that_it_names_changed(start):
    upstream = start(core=CLAMP)
    tests = "def test_uses():\n    Fake()\n\ndef test_other(name):\n    pass\n"
    upstream.commit("Test", {FILE: f"class Fake:\n    name = 1\n\n{tests}"})
    upstream.commit("Fix", {CORE: FIXED, FILE: f"class Fake:\n    name = 2\n\n{tests}"})

    found = upstream_tests(fetch_change(parse_source(MAIN), Cache.default(), SILENT))

    assert (found.ids, found.others) == ((f"{FILE}::test_uses",), (f"{FILE}::test_other",))


def test_a_pytest_that_cannot_start_gives_its_error_and_no_outcomes(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/conftest.py").write_text("def pytest_configure():\n    raise OSError(7)\n")
    (tmp_path / "files/test_a.py").write_text("def test_a():\n    pass\n")
    (tmp_path / "tests.json").write_text('["test_a.py::test_a"]')
    probe = [sys.executable, "-P", pytest_probe.__file__, tmp_path, tmp_path / "work"]

    run = subprocess.run([*probe, tmp_path / "tests.json"], capture_output=True, text=True)

    assert (run.returncode, pytest_outcomes(run.stdout)) == (1, None)
    assert "OSError: 7" in run.stdout + run.stderr


def test_a_test_that_fails_for_want_of_a_program_or_a_package_is_skipped(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/library.py").write_text(
        "import shutil\nprobe = lambda: shutil.which('no-b')\n"
        "def extra():\n    try:\n        import no_c\n"
        "    except ImportError:\n        raise ImportError('Install the extra') from None\n"
        "def codec():\n    raise ImportError('The codec is not installed')\n"
    )
    (tmp_path / "files/test_a.py").write_text(
        "import library, shutil, subprocess\n"
        "def test_starts():\n    subprocess.run(['no-a'])\n"
        "def test_looks():\n    assert shutil.which('no-a')\n"
        "def test_fails():\n    assert library.probe()\n"
        "def test_extra():\n    library.extra()\n"
        "def test_codec():\n    library.codec()\n"
    )
    names = [f"test_a.py::test_{each}" for each in ("starts", "looks", "fails", "extra", "codec")]
    (tmp_path / "tests.json").write_text(json.dumps(names))
    probe = [sys.executable, "-P", pytest_probe.__file__, tmp_path, tmp_path / "work"]

    run = subprocess.run([*probe, tmp_path / "tests.json"], capture_output=True, text=True)

    skipped = ("skipped", "it needs a program that the image lacks: no-a")
    starts, looks, fails, extra, codec = map(pytest_outcomes(run.stdout).get, names)
    assert (starts, looks, fails[0]) == (skipped, skipped, "failed")
    assert extra == ("skipped", "it needs a package: ImportError: Install the extra")
    assert codec == ("skipped", "it needs a package: ImportError: The codec is not installed")
