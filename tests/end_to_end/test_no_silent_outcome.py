"""Cases in which a run could end well, or say nothing, while doing what nobody meant."""

from pathlib import Path

import pytest

from tests.support.project import topstitch
from topstitch.oci.reference import parse_reference
from topstitch.recipe.recipe import load_recipe, tag_version

EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}
HEAD = "base: oci:../base:1.0\nimage: oci:../out\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("smoke: {name: gone, run: ! grep -q slow /conf}", "reads `!` as a tag"),
        ("config: {env: {TOKEN: !ENV NAME}}", "reads `!ENV` as a tag"),
        ("config: {env: {HOME: ~}}", "`~` could mean no value"),
        ("config: {env: [A=1, A=2]}", "A has two values"),
        ("config: {workdir: app}", "'app' is not absolute"),
    ],
)
def test_value_that_would_be_misread_is_refused(project, text, said):
    project.write("recipes/app.yaml", HEAD + text)
    (error,) = project.run("check", expect=2).json["errors"]
    assert said in error["message"]
    assert error["line"] == 3


def test_quoted_negation_and_standard_tags_stay(project):
    project.write("recipes/app.yaml", HEAD + "run: ['! grep x', !!str 1, test ! -e x]")
    assert load_recipe(project.file).keys.run == ("! grep x", "1", "test ! -e x")


@pytest.mark.parametrize(
    ("tag", "version"),
    [
        ("v0.26.0-b2", "0.26.0"),
        ("rocm6.4.1_vllm_0.10.1_20250909", "0.10.1"),
        ("cuda12.4-v0.5.1", "0.5.1"),
        ("v2", "v2"),
        ("nightly-ubuntu22.04", None),
    ],
)
def test_version_is_not_another_programs(tag, version):
    assert tag_version(parse_reference(f"vendor/server:{tag}", Path())) == version


@pytest.mark.parametrize(
    ("env", "written_out"),
    [({"PATH": "/opt/bin:${PATH}"}, "/opt/bin:/bin"), ({"CPATH": "$CUDA_HOME/h"}, "/cuda/h")],
)
def test_a_variable_that_would_lose_the_bases_value_is_refused(project, env, written_out):
    project.base.image([{}], config={"Env": ["PATH=/bin", "CUDA_HOME=/cuda"]})
    project.recipe(config={"env": env})
    assert f"Write it out: {written_out}" in project.run("check", expect=2).stderr


def test_left_out_patch_and_unexpanded_variable_are_pointed_out(project):
    project.base.image([{"/conf": "slow"}], config={"Env": ["CUDA_HOME=/cuda"]})
    old = {"patch": project.patch("fast", EDIT), "versions": "<1"}
    project.recipe(old, config={"env": {"PATH": "/opt/bin:${PATH}", "A": "$AB"}})
    said = project.run("publish", "--untested").stderr
    assert "Leaving out fast: it is for <1, and the base's tag is 1.0" in said
    assert "$PATH in config.env is not expanded" in said
    assert "$A " not in said


def test_disk_error_of_one_recipe_hides_no_other_result(project):
    project.base.image([{"/conf": "slow"}])
    project.recipe()
    project.write("taken", "")
    project.write("recipes/later.yaml", HEAD.replace("../out", "../taken/out"))
    run = topstitch("publish", project.file.parent, "--untested", "--json", expect=3)
    assert [result["published"] for result in run.json["results"]] == [True, False]


def test_unwritable_junit_file_hides_no_publication(project):
    project.base.image([{"/conf": "slow"}])
    project.recipe()
    report = project.write("taken", "") / "junit.xml"
    result = project.run("publish", "--untested", "--junit", report, expect=3).result
    assert result["published"]
    assert "taken" in result["errors"][0]["message"]


def test_export_spares_an_archive_that_is_not_its_own(project):
    project.base.image([{"/conf": "slow"}])
    project.recipe(project.patch("fast", EDIT))
    archive = project.write("patches.tar.gz", "mine")
    project.run("export", "--output", project.folder, expect=2)
    assert archive.read_text() == "mine"


def test_untested_publication_speaks_of_this_run_only(project):
    project.base.image([{"/conf": "slow"}])
    assert "(no tests were run)" in topstitch("publish", project.recipe(), "--untested").stdout


@pytest.mark.parametrize(
    ("skipped", "code"), [("cuda-graph", 2), ("../patches/cuda-graphs", 2), ("long-gone", 0)]
)
def test_a_mistyped_skip_does_not_ship_the_patch(project, skipped, code):
    project.base.image([{"/conf": "slow"}])
    project.recipe(project.patch("cuda-graphs", EDIT), skip=[skipped])
    said = project.run("publish", "--untested", expect=code).stderr
    assert ("Did you mean cuda-graphs?" in said) == bool(code)
