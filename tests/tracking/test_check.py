"""`topstitch check` over several bases."""

import pytest

from tests.support.project import topstitch
from tests.tracking.releases import BUGGY, FIX, PATCHED, REWRITTEN, release

pytestmark = pytest.mark.usefixtures("no_docker")


def by_tag(run):
    return [
        (result["base"].partition("@")[0].rpartition(":")[2], result["patches"][0]["state"])
        for result in run.json["results"]
    ]


def test_newer_picks_the_family_from_a_registry(project, registry, name):
    sources = {"0.26.0-b2": BUGGY, "0.26.0-b10": PATCHED, "0.26.0-b3": BUGGY}
    sources |= dict.fromkeys(["0.26.0-b1", "1.4", "latest", "0.27.0-b1-nightly"], REWRITTEN)
    for tag, source in sources.items():
        release(project, tag, source)
        registry.push(project.base, name, tag)
    project.recipe(project.patch("fix", FIX), base=f"{registry.host}/{name}:0.26.0-b2")

    assert by_tag(project.run("check", "--newer")) == [
        ("0.26.0-b2", "applied"),
        ("0.26.0-b3", "applied"),
        ("0.26.0-b10", "present"),
    ]
    assert not project.lock.exists()


@pytest.fixture
def four_releases(project):
    for tag, source in {"1.0": BUGGY, "1.1": PATCHED, "1.2": REWRITTEN, "1.3": None}.items():
        release(project, tag, source)
    rename = {"file": "app/core.py", "replace": "def answer", "with": "def reply"}
    project.recipe(
        project.patch("fix", FIX), {"patch": project.patch("old", rename), "versions": "<1.2"}
    )


def test_the_table_and_the_notes_on_failures(project, four_releases):
    table, conflict, missing = topstitch("check", project.file, "--newer", expect=1).stdout.split(
        f"\n\n{project.file} on "
    )
    assert table.splitlines() == [
        f"{project.file} on oci:../base",
        "  patch  1.0      1.1      1.2       1.3",
        "  fix    applied  present  conflict  missing",
        "  old    applied  applied  -         -",
    ]
    assert conflict.startswith("oci:../base:1.2@")
    assert "int('41')" in conflict
    assert "app/core.py" in missing


def test_the_table_as_markdown(project, four_releases):
    run = topstitch("check", project.file, "--newer", "--markdown", expect=1)
    assert "| fix | applied | present | conflict | missing |" in run.stdout.splitlines()
    assert "int('41')" in run.stderr


def test_a_conflict_decides_the_exit_code_even_after_an_unreadable_base(project, four_releases):
    gone, conflicting = (f"--base=oci:{project.base.path}:{tag}" for tag in ("9.9", "1.2"))
    topstitch("check", project.file, gone, expect=3)
    run = topstitch("check", project.file, gone, conflicting, expect=1)
    assert "  fix    error  conflict" in run.stdout
    assert "holds no image 9.9" in run.stderr


def test_each_base_is_checked_once(project, four_releases):
    project.recipe("../patches/fix", base=["oci:../base:1.0", "oci:../base:1.1"])
    tags = [tag for tag, _ in by_tag(project.run("check", "--newer", expect=1))]
    assert tags == ["1.0", "1.1", "1.2", "1.3"]


def test_a_tag_without_a_version_needs_the_recipes_pattern(project):
    for tag in ("latest", "r10", "r9", "r9-debug"):
        release(project, tag)
    project.recipe(project.patch("fix", FIX), base="oci:../base:latest")
    refused = project.run("check", "--newer", expect=2)
    assert "newer_tags" in refused.result["errors"][0]["remedy"]

    project.recipe("../patches/fix", base="oci:../base:latest", newer_tags=r"r\d+")
    assert [tag for tag, _ in by_tag(project.run("check", "--newer"))] == ["latest", "r9", "r10"]
