"""`fidelity` in the gate, and in `compare`."""

import pytest

from tests.support.project import topstitch
from tests.support.scripted_image import scripted_base
from tests.support.scripted_server import scripted_server

CHECK = {"fidelity": {"prompts": 4}}
LOAD = ["--concurrency=1", "--requests=1", "--output-tokens=5", "--repeats=1", "--prompts=4"]


@pytest.mark.parametrize(
    ("before", "after", "code", "said"),
    [
        ("0.8", "0.81", 0, "fidelity passed"),
        ("0.8", "0.6", 1, "drift by 20.00%"),
        ("0.8", "None", 1, "it gives no log probabilities, and the baseline does"),
        ("None", "0.8", 3, "the baseline gives no log probabilities"),
    ],
)
def test_a_patch_that_changes_the_numbers_is_not_published(
    project, docker, before, after, code, said
):
    line = "serve_in_container(sys.argv[1:], certainty={})".format
    scripted_base(project, prologue=line(before))
    edit = {"file": "/srv/start.py", "replace": line(before), "with": line(after)}
    smoke = {"serve": "p", "checks": ["completion", CHECK]}
    project.recipe(project.patch("kernel", edit), profiles={"p": {}}, smoke=smoke)

    result = project.run("publish", expect=code).result

    assert said in result["tests"][-1]["reason"]
    assert result["published"] == (code == 0)


@pytest.mark.parametrize(("certainty", "code"), [(0.8, 0), (0.6, 1), (None, 1)])
def test_compare_judges_it_by_default(tmp_path, certainty, code):
    with scripted_server(certainty=0.8) as old, scripted_server(certainty=certainty) as new:
        sides = ["--baseline", old.url, "--candidate", new.url]
        done = topstitch("compare", *sides, *LOAD, "--output", tmp_path, "--json", expect=code)

    assert done.json["fidelity"]["passed"] is (code == 0)
