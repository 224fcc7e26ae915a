"""The round trips in a row that a second patch takes, on a base of 30 layers seen before."""

from pprint import pformat

from tests.support.images import distribution
from tests.support.lock_step import lock_step
from tests.support.project import TOPSTITCH
from tests.support.registry_fixtures import VENV


def test_a_second_patch_is_published_and_promoted_in_few_round_trips(
    project, registry, second_registry, name
):
    steps = [{f"/opt/vendor/{number}.sh": name} for number in range(28)]
    project.base.image([VENV, *steps, distribution("app", {"app/__init__.py": "answer = 0\n"})])
    registry.push(project.base, f"{name}/base")
    with lock_step() as relay:
        near, far = (f"{relay.front(each).host}/{name}" for each in (registry, second_registry))
        for answer in ("1", "2"):
            edit = {"file": "app/__init__.py", "replace": "0", "with": answer}
            project.recipe(project.patch("fix", edit), base=f"{near}/base:1.0", image=f"{near}/app")
            publishing = relay.run([*TOPSTITCH, "publish", project.file, "--untested"])
            promoting = relay.run([*TOPSTITCH, "promote", project.file, f"{far}/app", "--untested"])

    tags = [tag for tag in second_registry.tags(f"{name}/app") if tag.startswith("1.0-")]
    assert len(tags) == 2
    # A connection, a look, an upload of two steps, a manifest and a tag cannot overlap.
    assert 6 <= len(publishing) <= 11, pformat(publishing)
    assert 6 <= len(promoting) <= 13, pformat(promoting)
