"""`add` on a base that is older than the fix."""

import pytest
import yaml

from tests.support.authoring import actions, built, captured, git, module, release, users_files
from tests.support.images import distribution

pytestmark = pytest.mark.usefixtures("no_docker")

CORE, MAIN = "src/app/core.py", "acme/server@main"
CLAMP = "def clamp(x):\n    low, high = 0, 9\n    return max(low, x)\n"
FIXED = CLAMP.replace("max(low, x)", "min(max(low, x), high)")
OTHER = "".join(f"setting_{number} = {number}\n" for number in range(20))


def definition(project, name):
    return yaml.safe_load((project.folder / f"patches/{name}/patch.yaml").read_text())


def test_a_fix_to_a_moved_function_lands_where_the_base_has_it(project, start):
    upstream = start(core=OTHER + CLAMP)
    upstream.commit("Move", {CORE: OTHER, "src/app/limits.py": CLAMP})
    upstream.commit("Fix", {"src/app/limits.py": FIXED})

    added = project.run("add", MAIN).json

    assert (added["step"], len(added["files"]), built(project)) == ("merged", 1, OTHER + FIXED)


def test_a_renamed_file_is_followed(project, start):
    upstream = start(core=OTHER + CLAMP)
    upstream.git("mv", CORE, "src/app/engine.py")
    upstream.commit("Rename")
    upstream.commit("Fix", {"src/app/engine.py": OTHER + FIXED})
    project.run("add", MAIN)
    assert built(project) == OTHER + FIXED


def test_bump_follows_a_moved_function_and_settles_a_comment(project, start):
    start(core=OTHER + CLAMP)
    captured(project, "fix", ("max(low, x)", "min(max(low, x), high)"))
    release(project, "1.1", OTHER, limits=CLAMP.replace("low, x)", "low, x)  # At least"))

    assert actions(project.run("bump")) == {"fix": "rebased"}
    assert (built(project), built(project, "app/limits.py")) == (OTHER, FIXED)


def test_code_that_the_base_lacks_is_named_and_gets_no_work_tree(project, start):
    upstream = start(core=OTHER + CLAMP)
    upstream.commit("Add a second kind", {"src/app/copy.py": CLAMP})
    upstream.commit("Fix", {"src/app/copy.py": FIXED})

    said = project.run("add", MAIN, expect=1).stderr

    assert "the base does not have code" in said
    assert "Add a second kind" in said
    assert not list(project.folder.glob("recipes/.topstitch/app/conflicts/*"))


def test_a_fix_does_not_land_in_another_function_with_the_same_lines(project, start):
    body = "".join(f"    {line}\n" for line in module().splitlines())
    first = f"def one():\n{body}"
    upstream = start(core=first)
    upstream.commit("Add two", {CORE: f"{first}def two():\n{body}"})
    upstream.commit("Fix two", {CORE: f"{first}def two():\n{body.replace('e = 0', 'e = 1')}"})
    assert "`two` in src/app/core.py" in project.run("add", MAIN, expect=1).stderr


def test_bump_leaves_a_patch_that_would_land_in_another_function_to_a_person(project, start):
    start(core=f"def floor(x):\n    return 0\n{CLAMP}")
    captured(project, "fix", ("max(low, x)", "min(max(low, x), high)"))
    release(project, "1.1", CLAMP.replace("clamp", "floor"))

    (patch,) = project.run("bump", expect=1).json["patches"]

    assert patch["action"] == "conflict"
    assert "the merge changes `floor`, which the patch does not" in patch["notes"][-1]
    git(patch["work_tree"], "add", "-A")
    assert actions(project.run("bump")) == {"fix": "rebased"}


def test_a_moved_function_does_not_excuse_a_change_to_the_wrong_one(project, start):
    other = CLAMP.replace("clamp", "bound")
    upstream = start(core=OTHER + other, shapes=CLAMP.replace("clamp", "floor"))
    floor, shapes, limits = (
        "def floor(x):\n    return 0\n",
        "src/app/shapes.py",
        "src/app/limits.py",
    )
    upstream.commit("Move", {CORE: OTHER, limits: other, shapes: floor + CLAMP})
    upstream.commit("Fix", {limits: FIXED.replace("clamp", "bound"), shapes: floor + FIXED})
    assert "the merge changes `floor`" in project.run("add", MAIN, expect=1).stderr


@pytest.fixture
def needs_a_name(start):
    upstream = start(core=CLAMP, limits=OTHER)
    upstream.commit("Add the limit", {"src/app/limits.py": f"{OTHER}HIGH = 9\n"})
    upstream.commit("Unrelated", {"src/app/limits.py": f"LOW = 0\n{OTHER}HIGH = 9\n"})
    upstream.commit("Fix", {CORE: f"from app.limits import HIGH\n{FIXED}"})
    return upstream


def test_the_commit_behind_a_missing_name_is_named_and_then_taken(project, needs_a_name):
    commit, before = needs_a_name.git("rev-parse", "main~2"), users_files(project)
    said = project.run("add", MAIN, expect=1).stderr
    assert f"{commit[:10]} Add the limit (1 file, +1 -0)" in said
    assert ("Unrelated" in said, users_files(project)) == (False, before)

    (taken,) = project.run("add", MAIN, "--with-prerequisites").json["prerequisites"]

    assert definition(project, taken["name"])["upstream"][0].endswith(f"/commit/{commit}")
    assert built(project, "app/limits.py") == f"{OTHER}HIGH = 9\n"


def test_an_accepted_finding_is_recorded_and_outlasts_an_update(project, needs_a_name):
    project.run("add", MAIN, "--name", "fix", "--allow", "unresolved-import HIGH")
    project.run("add", MAIN, "--update")
    assert definition(project, "fix")["allow"] == ["unresolved-import HIGH"]
    project.run("check")


@pytest.mark.parametrize("count", [2, 4])
def test_up_to_three_commits_behind_a_conflict_are_taken(project, start, count):
    upstream = start(core=module())
    for value in range(1, count + 1):
        upstream.commit(f"Step {value}", {CORE: module(c=value)})
    upstream.commit("Fix", {CORE: module(c=9)}, tag="v1.1")

    run = project.run("add", MAIN, "--with-prerequisites", expect=int(count > 3))

    if count > 3:
        assert "Release v1.1 holds the fix" in run.stderr
    else:
        assert [each["title"] for each in run.json["prerequisites"]] == ["Step 1", "Step 2"]
        assert built(project) == module(c=9)


def test_corrections_are_named_until_the_recipe_has_them(project, start):
    upstream = start(core=module())
    fix = upstream.commit("Fix c (#12)", {CORE: module(c=1)})
    upstream.commit("Fix the docs of #12", {"README.md": "c\n"})
    upstream.commit("Fix what #123 broke", {CORE: module(c=1, j=1)})
    later = upstream.commit("Fix a regression from #12 (#13)", {CORE: module(c=2, j=1)})

    (named,) = project.run("add", f"acme/server@{fix}").json["follow_ups"]
    (patch,) = project.run("status").result["patches"]

    assert (named["commit"], patch["advice"]) == (later, "follow up")
    assert named["source"] in patch["reason"]
    project.run("add", named["source"])
    assert {each["advice"] for each in project.run("status").result["patches"]} == {"keep"}


def test_a_revert_is_named(project, start):
    upstream = start(core=module())
    fix = upstream.commit("Fix c", {CORE: module(c=1)})
    upstream.git("revert", "--no-edit", fix)

    (named,) = project.run("add", f"acme/server@{fix}").json["follow_ups"]

    assert named["reverts"]
    assert named["commit"][:10] in project.run("status").result["patches"][0]["reason"]


def test_the_search_stops_at_its_limit_and_says_so(project, start):
    upstream = start(core=module())
    for value in range(1, 5):
        more = {f"src/app/m{value}_{number}.py": f"a = {number}\n" for number in range(59)}
        upstream.commit(f"Step {value}", {CORE: module(c=value), **more})
    upstream.commit("Fix", {CORE: module(c=9)}, tag="v1.1")

    said = project.run("add", MAIN, "--with-prerequisites", expect=1).stderr

    assert said.count("Trying it after") == 2
    assert "reached its limit" in said
    assert "Release v1.1 holds the fix" in said


def test_a_release_is_named_where_no_earlier_commit_helps(project, start):
    upstream = start(core=module())
    release(project, "1.0", module(c=5))
    upstream.commit("Fix", {CORE: module(c=9)}, tag="v1.1")
    said = project.run("add", MAIN, expect=1).stderr
    assert "conflicts in app/core.py" in said
    assert "Release v1.1 holds the fix" in said


def test_a_base_with_the_fixed_code_under_another_comment_holds_the_fix(project, start):
    upstream = start(core=FIXED.replace("    return", "    # Both ends.\n    return"))
    upstream.commit("Break it", {CORE: CLAMP})
    upstream.commit("Fix", {CORE: FIXED.replace("high)", "high)  # Again")})
    said = project.run("add", MAIN, "--with-prerequisites", expect=1).stderr
    assert "holds this change already" in said


def test_taking_the_code_that_a_fix_changes_comes_with_a_warning(project, start):
    upstream = start(core=OTHER)
    upstream.commit("Add limits", {"src/app/limits.py": CLAMP})
    upstream.commit("Fix", {"src/app/limits.py": FIXED})
    said = project.run("add", MAIN, "--with-prerequisites").stderr
    assert "the bug may come with them" in said
    assert built(project, "app/limits.py") == FIXED


def test_tests_and_docs_do_not_make_an_earlier_commit_too_large(project, start):
    upstream = start(core=module())
    docs = {f"docs/{number}.md": "Words\n" for number in range(70)}
    upstream.commit("Step", {CORE: module(c=1), **docs})
    upstream.commit("Fix", {CORE: module(c=9)})
    project.run("add", MAIN, "--with-prerequisites")
    assert built(project) == module(c=9)


def test_later_changes_to_an_absent_file_do_not_hide_the_commit_that_added_it(project, start):
    upstream, limits = start(core=module()), "src/app/limits.py"
    upstream.commit("Step", {CORE: module(c=1)})
    upstream.commit("Add limits", {CORE: module(c=2), limits: OTHER + CLAMP})
    for value in range(3):
        upstream.commit("Unrelated", {limits: f"a = {value}\n{OTHER}{CLAMP}"})
    upstream.commit("Fix", {limits: f"a = 2\n{OTHER}{FIXED}"})

    taken = project.run("add", MAIN, "--with-prerequisites").json["prerequisites"]

    assert [each["title"] for each in taken] == ["Step", "Add limits"]


def test_a_commit_that_its_pull_request_went_on_to_correct_is_taken_with_all_of_it(project, start):
    upstream = start(core=module())
    upstream.git("checkout", "--quiet", "-b", "topic")
    upstream.commit("Draft", {CORE: module(c=1)})
    upstream.commit("After review", {CORE: module(c=1, j=1)})
    upstream.git("checkout", "--quiet", "main")
    upstream.git("merge", "--quiet", "--no-ff", "-m", "Topic (#5)", "topic")
    upstream.commit("Fix", {CORE: module(c=9, j=1)})

    (taken,) = project.run("add", MAIN, "--with-prerequisites").json["prerequisites"]

    assert (taken["title"], built(project)) == ("Topic (#5)", module(c=9, j=1))


def test_a_correction_that_the_fix_was_written_on_is_taken_too(project, start):
    upstream = start(core=module())
    upstream.commit("Step (#5)", {CORE: module(c=1)})
    upstream.commit("Fix what #5 broke (#6)", {CORE: module(c=1, j=1)})
    fix = upstream.commit("Fix", {CORE: module(c=9, j=1)})
    later = upstream.commit("Fix more of #5 (#7)", {CORE: module(c=9, j=2)})

    added = project.run("add", f"acme/server@{fix}", "--with-prerequisites").json

    assert built(project) == module(c=9, j=1)
    assert [each["commit"] for each in added["follow_ups"]] == [later]


@pytest.mark.parametrize("owner", ["app.limits", "server"])
def test_history_confirms_a_missing_attribute_only_on_upstreams_own_class(project, start, owner):
    box, uses = "class Box:\n    low = 0\n", f"from {owner} import Box\n\ndef f(box: Box):\n"
    own = box if owner != "server" else box.replace("Box", "Wider")
    below = [distribution("server", {"server/__init__.py": box})]
    upstream = start(below, core=f"{uses}    return box.low\n", limits=own)
    upstream.commit("Add the limit", {"src/app/limits.py": f"{own}    high = 9\n"})
    upstream.commit("Fix", {CORE: f"{uses}    return box.high\n"})

    added = project.run("add", MAIN, "--with-prerequisites").json

    assert len(added["prerequisites"]) == (owner != "server")
    assert len(added["findings"]) == (owner == "server")
