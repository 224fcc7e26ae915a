"""`pin --as` and `--previous` follow what was promoted."""

import shlex

import pytest

from tests.support.attestations import write_recipe
from tests.support.project import topstitch
from tests.support.promotions import promote, publish
from tests.support.registry import free_port
from tests.support.tools import run


@pytest.fixture
def target(project, registry, production, name):
    write_recipe(project, registry, name, floating_tags=["stable"])
    return f"{production.host}/{name}"


def pin(project, repository, *options, expect=0):
    """The digest that the deployment has afterwards, and what was said."""
    file = project.folder / "pod.yaml"
    if not file.exists():
        file.write_text(f"image: {repository}:old\n")
    done = project.run("pin", file, "--as", repository, "--untested", *options, expect=expect)
    return file.read_text().strip().partition("@")[2], done.stderr


def run_advice(said):
    topstitch("promote", *shlex.split(said.partition("topstitch promote")[2].splitlines()[0]))


def test_production_goes_back_to_what_it_had(project, target):
    first = publish(project, "first")["digest"]
    digest, said = pin(project, target, expect=3)
    assert (digest, "does not hold" in said) == ("", True)
    run_advice(said)
    assert pin(project, target)[0] == first
    publish(project, "never promoted")
    assert "nothing promoted" in pin(project, target, "--previous", expect=1)[1]
    bad = publish(project, "bad")["digest"]
    promote(project.file, target)
    assert pin(project, target)[0] == bad
    publish(project, "only in staging")

    digest, said = pin(project, target, "--previous")

    assert digest == first
    run_advice(said)
    assert run("crane", "digest", f"{target}:stable").strip() == first
    digest, said = pin(project, target, "--previous")
    assert (digest, "floating" in said) == (first, False)
    promote(project.file, target)
    pin(project, target)
    assert pin(project, target, "--previous")[0] == first


def test_the_floating_tag_of_the_own_repository_moves_back_too(project, target):
    first = publish(project, "first")
    publish(project, "second")

    run_advice(pin(project, first["image"], "--previous")[1])

    assert run("crane", "digest", f"{first['image']}:stable").strip() == first["digest"]
    assert pin(project, first["image"], "--previous")[0] == first["digest"]


def test_offline_writes_for_a_site_that_cannot_be_reached(project, target, front):
    digest, site = publish(project)["digest"], f"127.0.0.1:{free_port()}/site"

    assert "--offline" in pin(project, site, expect=3)[1]
    assert pin(project, site, "--offline")[0] == digest


def test_offline_says_what_the_lock_knows(project, target):
    first = publish(project, "first")["digest"]
    promote(project.file, target)
    publish(project, "second")

    assert "but none of" in pin(project, target, "--offline")[1]
    assert pin(project, target, "--previous")[0] == first
