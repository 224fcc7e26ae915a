import json
from pathlib import Path

from tests.support import scripted_server
from tests.support.attestations import (
    ISSUE,
    SETTINGS,
    commit_all,
    discovered,
    documents,
    write_patch,
    write_recipe,
    write_two_platforms,
)
from tests.support.images import digest as digest_of
from tests.support.images import layer, python_layer
from tests.support.project import topstitch
from tests.support.tools import run
from tests.support.wheels import make_wheel


def inspect(image):
    return topstitch("inspect", image, "--json").json


def publish(project):
    result = project.run("publish", "--untested").result
    return f"{result['image']}:{result['tags'][0]}"


def test_answers_from_the_registry_without_a_layer(project, watched, docker, name):
    write_patch(project, reproducer={"run": f"grep fixed {SETTINGS}"})
    smoke = {"run": "echo ready", "stdout": "ready", "devices": ["/dev/null"]}
    image = write_recipe(project, watched, name, [python_layer()], smoke=smoke, tags=["v1"])
    commit = commit_all(project.folder)
    result = project.run("publish").result
    layers = json.loads(run("crane", "manifest", f"{image}:v1"))["layers"]
    watched.requests.clear()

    answer = inspect(f"{image}:v1")

    assert not [path for _, path in watched.requests for each in layers if each["digest"] in path]
    assert (answer["base"], answer["digest"]) == (result["base"], result["digest"])
    (patch,) = answer["patches"]
    assert (patch["name"], patch["summary"]) == ("fix", "Stop the crash")
    assert (patch["upstream"], patch["files"]) == ([ISSUE], [SETTINGS])
    assert answer["tested"] is True
    how = {test["name"]: test["how"] for test in answer["tests"]}
    assert list(how) == [test["name"] for test in result["tests"]]
    assert all(how.values())
    assert "fails on the base" in how["reproducer of fix"]
    assert how["smoke test 1"] == "ran a command and matched its output, with /dev/null"
    text = topstitch("inspect", f"{image}:v1").stdout
    for part in (result["base"], "Stop the crash", ISSUE, SETTINGS, commit[:12], *how.values()):
        assert part in text


def test_a_server_test_is_told_by_its_profile_and_checks_alone(project, registry, docker, name):
    server = {"/server.py": Path(scripted_server.__file__).read_text()}
    image = write_recipe(
        project,
        registry,
        name,
        [python_layer(), server],
        config={"entrypoint": ["python3", "/server.py"]},
        profiles={"graph": {"args": ["--model", "private-model"], "devices": ["/dev/null"]}},
        smoke={"serve": "graph", "checks": ["completion", "stream"]},
    )
    digest = project.run("publish").result["digest"]

    how = inspect(f"{image}@{digest}")["tests"][-1]["how"]

    assert how == "served the profile graph and checked completion, stream, with /dev/null"
    assert "private-model" not in json.dumps(documents(image, digest))


def test_a_copy_without_referrers_answers_from_its_labels(project, registry, name):
    write_recipe(project, registry, name)
    image, copy = publish(project), f"{registry.host}/{name}/copy:1"
    run("crane", "copy", image, copy)

    answer = inspect(copy)

    assert (inspect(image)["tested"], answer["tested"]) == (False, None)
    assert answer["base"] == inspect(image)["base"]
    assert answer["patches"] == [{**inspect(image)["patches"][0], "summary": None, "sha256": None}]
    assert "no test record" in topstitch("inspect", copy).stdout
    assert "published with --untested" in topstitch("inspect", image).stdout


def test_an_image_built_on_a_patched_one_is_not_taken_for_it(project, registry, name):
    write_recipe(project, registry, name)
    image, derived = publish(project), f"{registry.host}/{name}/derived:1"
    later = project.write("later.tar", layer({SETTINGS: "mode = broken"}).blob)
    run("crane", "append", "--base", image, "--new_layer", later, "--new_tag", derived)

    harmless = project.write("harmless.tar", layer({"etc/other": ""}).blob)
    run("crane", "append", "--base", image, "--new_layer", harmless, "--new_tag", f"{derived}b")

    (patch,) = topstitch("inspect", derived, "--json", expect=1).json["patches"]
    assert (patch["state"], inspect(f"{derived}b")["patches"][0]["state"]) == (
        "replaced",
        "applied",
    )
    assert "warning" not in topstitch("inspect", image).stderr


def test_a_test_that_had_nothing_to_compare_does_not_claim_more(project, docker, name):
    project.base.image([{"/name": name}])
    project.recipe(config={"env": {"A": "1"}})
    project.run("publish")

    (test,) = inspect(f"oci:{project.folder / 'out'}")["tests"]

    assert "ran nothing" in test["how"]


def test_a_copy_made_by_oras_keeps_the_whole_answer(project, registry, name):
    write_recipe(project, registry, name)
    image, copy = publish(project), f"{registry.host}/{name}/copy:1"
    run("oras", "copy", "--recursive", "--from-plain-http", "--to-plain-http", image, copy)
    assert inspect(copy) | {"image": None} == inspect(image) | {"image": None}


def test_a_reworded_patch_keeps_its_digest_and_shows_the_new_words(project, registry, name):
    write_recipe(project, registry, name)
    image = publish(project)
    write_patch(project, summary="Better \x1b[31mwords")

    assert publish(project) == image

    assert inspect(image)["patches"][0]["summary"] == "Better \x1b[31mwords"
    assert "\x1b" not in topstitch("inspect", image).stdout


def test_an_index_lists_its_platforms_and_each_patch_once(project, registry, name):
    write_two_platforms(project)
    write_recipe(project, registry, name)

    answer = inspect(publish(project))

    assert answer["platforms"] == ["linux/amd64", "linux/arm64"]
    assert [patch["summary"] for patch in answer["patches"]] == ["Stop the crash"]


def test_a_record_of_another_image_or_shape_does_not_count(project, registry, docker, name):
    repository = write_recipe(project, registry, name)
    tested = project.run("publish").result["digest"]
    for entry in discovered(repository, tested):
        run("oras", "pull", "--plain-http", f"{repository}@{entry['digest']}", cwd=project.folder)
    write_patch(project, "second")
    image = publish(project)
    project.write("empty.json", "{}")
    marks = ["--artifact-type=application/x.copy", "--annotation=topstitch.attestation=tests.v1"]
    for file in ("tests.v1.json", "empty.json"):
        run("oras", "attach", "--plain-http", *marks, image, file, cwd=project.folder)

    answered = topstitch("inspect", image, "--json")

    assert (answered.json["tested"], answered.json["tests"]) == (False, [])
    assert "it speaks of another image" in answered.stderr
    assert "it is not a tests.v1 document" in answered.stderr


def test_other_images_and_names_get_an_error(project, registry, name):
    write_recipe(project, registry, name)
    base = f"{registry.host}/{name}/base"
    assert "did not build" in topstitch("inspect", f"{base}:1.0", expect=1).stderr
    assert topstitch("inspect", f"{base}:2", "--json", expect=3).json["errors"]
    assert "does not name an image" in topstitch("inspect", "Not A Name", expect=2).stderr
    assert "is a recipe" in topstitch("inspect", project.file, expect=2).stderr
    assert "write oci:" in topstitch("inspect", project.base.path, expect=2).stderr


def test_wheels_and_run_steps_are_listed(project, registry, docker, name):
    project.base.image([python_layer()])
    wheel = make_wheel(project.folder / "wheels", "extra", "1.0")
    keys = {"install": [f"../wheels/{wheel.name}"], "run": [f"echo {name} > /made"]}
    project.recipe(image=f"{registry.host}/{name}", **keys)
    image = publish(project)

    answer, text = inspect(image), topstitch("inspect", image).stdout

    assert answer["wheels"] == [{"name": wheel.name, "sha256": digest_of(wheel.read_bytes())[7:]}]
    assert (answer["run_layers"], answer["packages"]) == (1, ["extra (none) -> 1.0"])
    assert (wheel.name in text, "`run` steps made 1" in text, "patches" in text) == (
        True,
        True,
        False,
    )
