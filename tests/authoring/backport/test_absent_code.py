"""`add` for a fix that also edits files or functions which the base lacks."""

from textwrap import indent

import pytest

from tests.support.authoring import built
from tests.support.merges import function

pytestmark = pytest.mark.usefixtures("no_docker")

CORE, SIBLING, MAIN = "src/app/core.py", "src/app/fp8.py", "acme/server@main"
OLD, NEW = 'mode = "BLOCK_NZ" if x.is_nz else "PLAIN"', 'mode = "NZ" if x.is_nz else "PLAIN"'


def kernel(name, line):
    return function(*(f"x.{name}_{step}()" for step in range(9)), line, "return mode", name=name)


def test_the_same_edit_to_a_later_file_is_left_out_and_named(project, start):
    upstream = start(core=kernel("int8", OLD))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: f"import a\n{kernel('fp8', NEW)}"})

    added = project.run("add", MAIN).json

    assert (added["step"], built(project)) == ("settled", kernel("int8", NEW))
    assert "left out its edits to app/fp8.py" in added["notes"][-1]


def test_the_same_edit_to_a_later_function_is_left_out(project, start):
    upstream = start(core=kernel("int8", OLD))
    upstream.commit("Add FP8", {CORE: kernel("int8", OLD) + kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW) + kernel("fp8", NEW)})

    assert "`fp8` in app/core.py" in project.run("add", MAIN).json["notes"][-1]
    assert built(project) == kernel("int8", NEW)


@pytest.mark.parametrize(
    "fixed",
    [
        kernel("fp8", NEW.replace("NZ", "FP8")),
        kernel("fp8", NEW).replace("fp8_0()", "fp8_0(1)"),
        f"import a\n{kernel('fp8', OLD)}",
    ],
    ids=["another edit", "one more edit", "only an import"],
)
def test_an_edit_that_only_absent_code_gets_is_not_left_out(project, start, fixed):
    upstream = start(core=kernel("int8", OLD))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: fixed})
    assert "does not have code" in project.run("add", MAIN, expect=1).stderr


def test_an_edit_is_not_left_out_if_the_base_has_its_lines_in_rewritten_code(project, start):
    upstream = start(core=kernel("int8", OLD), legacy=kernel("quantise", OLD))
    upstream.commit("Rewrite", {"src/app/legacy.py": "", SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: kernel("fp8", NEW)})

    said = project.run("add", MAIN, expect=1).stderr

    assert "app/legacy.py" in said
    assert "The bug may be in those lines" in said


def test_a_bug_whose_lines_the_base_has_nowhere_is_said_to_be_newer(project, start):
    upstream = start(core=kernel("int8", "mode = None"))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {SIBLING: kernel("fp8", NEW)})
    assert "The bug may be newer than the base" in project.run("add", MAIN, expect=1).stderr


def test_an_earlier_commit_keeps_its_edits_to_absent_code(project, start):
    upstream = start(core=kernel("int8", OLD))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Step", {CORE: kernel("int8", NEW), SIBLING: kernel("fp8", NEW)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW.replace("PLAIN", "ND"))})

    taken = project.run("add", MAIN, "--with-prerequisites").json["prerequisites"]

    assert [each["title"] for each in taken] == ["Add FP8", "Step"]


def test_lines_that_upstream_also_leaves_as_they_are_do_not_stop_the_fix(project, start):
    upstream = start(core=kernel("int8", OLD), legacy=kernel("quantise", OLD))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: kernel("fp8", NEW)})
    project.run("add", MAIN)
    assert built(project) == kernel("int8", NEW)
    assert built(project, "app/legacy.py") == kernel("quantise", OLD)


@pytest.mark.parametrize(
    ("line", "is_absent"), [("", True), ('mode = "BLOCK_NZ" if x.nz else "PLAIN"', False)]
)
def test_lines_that_a_function_lacks_are_told_from_lines_that_differ(
    project, start, line, is_absent
):
    upstream = start(core=kernel("int8", line))
    upstream.commit("Choose a mode", {CORE: kernel("int8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW)})

    refused = project.run("add", MAIN, expect=1).stderr
    taken = project.run("add", MAIN, "--with-prerequisites").stderr

    assert ("changes: lines of `int8` in app/core.py" in refused) == is_absent
    assert ("the bug may come with them" in taken) == is_absent


def test_a_file_with_one_of_many_edited_lines_is_not_named(project, start):
    def loader(*lines, name="fp8"):
        return function(*(it for line in lines for it in (line, f"x.{name}()")), name=name)

    olds = [OLD, *(f"x.scale_{at} = x.load('weight_scale_{at}', x.device)" for at in range(4))]
    upstream = start(core=kernel("int8", "mode = None"), legacy=kernel("quantise", OLD))
    upstream.commit("Add FP8", {"src/app/legacy.py": "", SIBLING: loader(*olds)})
    upstream.commit("Fix", {SIBLING: loader(*(f"{line} or None" for line in olds))})
    assert "The bug may be newer than the base" in project.run("add", MAIN, expect=1).stderr


def test_an_edit_is_not_left_out_if_the_base_has_the_function_under_another_name(project, start):
    renamed = kernel("fp8", OLD.replace("is_nz", "nz")).replace("def fp8", "def float8")
    upstream = start(core=kernel("int8", OLD) + renamed)
    upstream.commit("Rename", {CORE: kernel("int8", OLD) + kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW) + kernel("fp8", NEW)})
    assert "under another name: `float8`" in project.run("add", MAIN, expect=1).stderr


def test_an_edit_is_not_left_out_if_the_base_has_its_lines_in_another_format(project, start):
    upstream = start(core=kernel("int8", OLD), legacy=kernel("quantise", OLD.replace('"', "'")))
    upstream.commit("Rewrite", {"src/app/legacy.py": "", SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: kernel("fp8", NEW)})
    assert "app/legacy.py" in project.run("add", MAIN, expect=1).stderr


def test_a_function_under_a_condition_is_not_said_to_be_absent(project, start):
    guarded = "if __debug__:\n" + indent(kernel("fp8", OLD.replace("is_nz", "nz")), "    ")
    upstream = start(core=kernel("int8", OLD) + guarded)
    upstream.commit("Always", {CORE: kernel("int8", OLD) + kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW) + kernel("fp8", NEW)})
    assert "does not have code" not in project.run("add", MAIN, expect=1).stderr


@pytest.mark.parametrize("is_edited", [False, True])
def test_update_tells_an_edit_that_was_left_out_from_a_local_change(project, start, is_edited):
    upstream = start(core=kernel("int8", OLD))
    upstream.commit("Add FP8", {SIBLING: kernel("fp8", OLD)})
    upstream.commit("Fix", {CORE: kernel("int8", NEW), SIBLING: kernel("fp8", NEW)})
    project.run("add", MAIN)
    if is_edited:
        (diff,) = (it for it in project.folder.rglob("*") if it.suffix in (".diff", ".patch"))
        diff.write_text(diff.read_text().replace('"NZ"', '"OURS"'))

    said = project.run("add", MAIN, "--update", expect=2 if is_edited else 0).stderr

    assert ("--discard" in said) == is_edited


def branches(**lines):
    steps = [f"    x.step_{at}()" for at in range(4)]
    blocks = ((f"if x.is_{name}:", *steps, f"    {it}", *steps) for name, it in lines.items())
    return function(*(line for block in blocks for line in block))


def test_a_fix_to_a_later_branch_is_not_made_in_one_that_upstream_leaves(project, start):
    upstream = start(core=branches(int8=OLD))
    upstream.commit("Add FP8", {CORE: branches(int8=OLD, fp8=OLD)})
    upstream.commit("Fix", {CORE: branches(int8=OLD, fp8=NEW)})
    assert "conflicts in" in project.run("add", MAIN, expect=1).stderr


def test_a_fix_is_made_in_a_branch_whose_condition_was_reworded(project, start):
    upstream = start(core=branches(float8=OLD))
    upstream.commit("Rename", {CORE: branches(fp8=OLD)})
    upstream.commit("Fix", {CORE: branches(fp8=NEW)})
    project.run("add", MAIN)
    assert built(project) == branches(float8=NEW)
