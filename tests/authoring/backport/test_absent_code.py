"""`add` for a fix that also edits files or functions which the base lacks."""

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
