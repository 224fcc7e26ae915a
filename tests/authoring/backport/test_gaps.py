"""Earlier commits that a backport needs although it fits and has no finding."""

import pytest

from tests.support.authoring import built

pytestmark = pytest.mark.usefixtures("no_docker")

CORE, MAIN = "src/app/core.py", "acme/server@main"
OTHER = "".join(f"setting_{number} = {number}\n" for number in range(20))
CLAMP = "def clamp(x):\n    return max(0, x)\n"
LEVEL = "import enum\n\nclass Level(enum.Enum):\n    LOW = 1\n    HIGH = 2\n"


def titles(project):
    added = project.run("add", MAIN, "--with-prerequisites").json
    return [each["title"] for each in added["prerequisites"]]


def test_a_commit_that_partly_undoes_a_prerequisite_comes_with_it(project, start):
    look_up = "def look_up(table):\n    found = table.get(0)\n    return found\n"
    upstream = start(core=look_up + OTHER + CLAMP)
    unset, half = look_up.replace("get(0)", "get(0, ...)"), CLAMP.replace("0,", "0.5,")
    upstream.commit("Use sentinels", {CORE: unset + OTHER + half})
    logged = unset.replace("    return", "    print(found)\n    return")
    upstream.commit("Log", {CORE: logged + OTHER + half})
    upstream.commit("Say less", {CORE: unset + OTHER + half})
    upstream.commit("Hide the sentinel", {CORE: look_up + "table = {}\n" + OTHER + half})
    fixed = look_up + "table = {}\n" + OTHER + half.replace("x)\n", "abs(x))\n")
    upstream.commit("Fix", {CORE: fixed})

    assert titles(project) == ["Use sentinels", "Hide the sentinel"]
    assert built(project) == fixed


@pytest.mark.parametrize(("title", "more"), [("Three", []), ("Fix the size", ["Fix the size"])])
def test_a_later_change_that_restores_nothing_comes_only_if_it_is_a_fix(
    project, start, title, more
):
    upstream = start(core=f"def size():\n    return 1\n{OTHER}{CLAMP}")
    half = CLAMP.replace("0,", "0.5,")
    upstream.commit("Two", {CORE: f"def size():\n    return 2\n{OTHER}{half}"})
    upstream.commit(title, {CORE: f"def size():\n    return 3\n{OTHER}{half}"})
    upstream.commit(
        "Fix", {CORE: f"def size():\n    return 3\n{OTHER}{half.replace(', x', ', -x')}"}
    )

    assert titles(project) == ["Two", *more]


@pytest.mark.parametrize("faults", [2, 3])
def test_a_new_function_that_the_fix_changes_needs_all_its_earlier_fixes(project, start, faults):
    def limits(*values):
        body = "    pass\n" * 8
        lines = (f"    limit_{at} = {value}\n{body}" for at, value in enumerate(values))
        return {"src/app/limits.py": f"def limits():\n{''.join(lines)}"}

    upstream = start(core=OTHER)
    for done in range(faults + 2):
        upstream.commit(f"Fix {done}" if done else "Add", limits(*(at < done for at in range(4))))

    if faults == 2:
        assert titles(project) == ["Add", "Fix 1", "Fix 2"]
    else:
        said = project.run("add", MAIN, "--with-prerequisites", expect=1).stderr
        assert "3 earlier commits are not enough" in said


def test_a_fix_needs_the_standard_base_that_a_class_it_names_has_gained(project, start):
    core = "from .levels import Level\n\ndef is_low(level):\n    return level is None\n"
    upstream = start(core=core, levels=LEVEL)
    upstream.commit("Order them", {"src/app/levels.py": LEVEL.replace("Enum", "IntEnum")})
    upstream.commit("Fix", {CORE: core.replace("is None", "< Level.HIGH")})

    said = project.run("add", MAIN, expect=1).stderr

    assert "core.py:4: the new code was written for a `Level` that is based on `IntEnum`" in said
    assert titles(project) == ["Order them"]


@pytest.mark.parametrize(
    ("bases", "allow"), [("enum.IntEnum", ["--allow", "Level"]), ("abc.ABC, enum.Enum", [])]
)
def test_a_gained_base_that_is_allowed_or_has_no_behaviour_stops_nothing(
    project, start, bases, allow
):
    upstream = start(core=f"import abc\n{LEVEL}{OTHER}level = None\n")
    later = f"import abc\n{LEVEL.replace('enum.Enum', bases)}{OTHER}"
    upstream.commit("Rebase it", {CORE: f"{later}level = None\n"})
    upstream.commit("Fix", {CORE: f"{later}level = Level.LOW\n"})

    assert project.run("add", MAIN, *allow).json["prerequisites"] == []


def test_a_function_that_only_prerequisites_bring_comes_with_its_later_callers(project, start):
    upstream, new = start(core=OTHER), "src/app/limits.py"
    upstream.commit("Add limits", {new: OTHER + CLAMP})
    upstream.commit("Tune", {new: OTHER.replace("= 9", "= 9.5") + CLAMP})
    used = "def size():\n    return clamp(3)\n" + OTHER.replace("= 9", "= 9.5")
    upstream.commit("Use it", {new: used + CLAMP})
    upstream.commit("Fix", {new: used + CLAMP.replace("0,", "1,")})

    assert titles(project) == ["Add limits", "Use it"]
