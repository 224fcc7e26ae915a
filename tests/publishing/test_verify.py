import pytest

from tests.support.attestations import SETTINGS, write_patch, write_recipe
from tests.support.project import topstitch
from tests.support.tools import run

pytestmark = pytest.mark.usefixtures("no_docker")


def publish(project):
    return project.run("publish", "--untested").result["digest"]


def test_a_rebuild_from_the_lock_matches_though_the_base_tag_moved(
    project, watched, name, monkeypatch, tmp_path
):
    write_recipe(project, watched, name)
    digest, lock = publish(project), project.lock.read_bytes()
    project.base.image([{SETTINGS: "broken in another way"}])
    watched.push(project.base, f"{name}/base")
    monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(tmp_path / "empty cache"))
    watched.requests.clear()

    result = project.run("verify").result

    assert result["verdict"] == "verified"
    assert result["digest"] == result["published_digest"] == digest
    assert (watched.writes, project.lock.read_bytes()) == ([], lock)


def test_a_changed_recipe_differs_and_the_difference_is_named(project):
    write_recipe(project, config={"env": {"TOKEN": "first-secret"}})
    digest = publish(project)
    write_patch(project, "second")
    write_recipe(project, config={"env": {"TOKEN": "other-secret"}, "user": "app"})

    verified = project.run("verify", expect=1)

    assert (verified.result["verdict"], verified.result["published_digest"]) == ("differs", digest)
    assert verified.result["notes"] == [
        "the files differ; `topstitch diff` shows what the recipe changes now",
        "the variable TOKEN differs",
        "the setting User is only in the rebuild",
    ]
    assert "secret" not in verified.stdout + verified.stderr


def test_a_recipe_taken_back_is_not_the_newest_publication(project):
    write_recipe(project)
    publish(project)
    write_patch(project, "second")
    publish(project)
    write_patch(project)
    assert "published earlier" in topstitch("verify", project.file, expect=1).stdout


@pytest.mark.parametrize(
    ("tag", "verdict", "code"), [("v1", "retagged", 1), ("stable", "verified", 0)]
)
def test_only_a_floating_tag_may_have_left_the_image(project, registry, name, tag, verdict, code):
    image = write_recipe(project, registry, name, tags=["v1"], floating_tags=["stable"])
    publish(project)
    run("crane", "copy", f"{registry.host}/{name}/base:1.0", f"{image}:{tag}")

    result = project.run("verify", expect=code).result

    assert result["verdict"] == verdict
    assert result["notes"][0].startswith(f"the tag {tag} names sha256:")


def test_the_lock_alone_is_not_believed(project, registry, name):
    image = write_recipe(project, registry, name)
    run("crane", "delete", f"{image}@{publish(project)}")
    assert project.run("verify", expect=1).result["verdict"] == "gone"


def test_a_registry_that_refuses_is_an_outside_failure(project, watched, name):
    write_recipe(project, watched, name)
    publish(project)
    watched.before = lambda method, path: 403 if "/app/" in path else None
    assert project.run("verify", expect=3).result["verdict"] == "not compared"


def test_a_conflict_is_not_compared(project):
    write_recipe(project)
    publish(project)
    project.patch("fix", {"file": SETTINGS, "replace": "absent", "with": "other"})
    verified = project.run("verify", expect=1)
    assert (verified.result["verdict"], verified.states) == ("not compared", {"fix": "conflict"})


def test_each_base_is_judged_and_an_unpublished_one_fails(project):
    write_recipe(project)
    assert project.run("verify", expect=1).result["verdict"] == "unpublished"
    assert not project.lock.exists()
    publish(project)
    project.base.image([{SETTINGS: "broken too"}], "2.0")
    write_recipe(project, base=["oci:../base:2.0", "oci:../base:1.0"])

    results = project.run("verify", expect=1).json["results"]

    assert [result["verdict"] for result in results] == ["unpublished", "verified"]


def test_run_steps_are_said_to_be_not_reproducible(project):
    write_recipe(project)
    publish(project)
    write_recipe(project, run=["date > /stamp"])

    text = topstitch("verify", project.file, expect=1).stdout

    assert "NOT VERIFIED: not reproducible" in text
    assert "`run` steps" in text
