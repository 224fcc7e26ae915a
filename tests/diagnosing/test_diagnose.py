"""`diagnose` on a small server, with real Docker and real py-spy."""

import json

import pytest
import yaml

from tests.support.images import SITE
from tests.support.project import topstitch
from tests.support.slow_image import (
    BRIEFLY,
    EAGER,
    MODEL,
    NOT_DUMPABLE,
    ONE_BREAK,
    assert_finds_schedule,
    diagnose,
    slow_base,
)

pytestmark = pytest.mark.usefixtures("docker")


def line_of(text, model=MODEL):
    return model.partition(text)[0].count("\n") + 1


def test_a_slow_function_is_found_in_a_worker_of_a_server_that_is_not_root(project, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    slow_base(
        project,
        NOT_DUMPABLE,
        User="1000",
        Entrypoint=["sh", "-c", 'python3 -m app "$@"; exit', "sh"],
    )
    project.recipe(profiles={"p": {"args": "--enforce-eager --api-key s3cret", "secrets": "KEY"}})
    folder = project.folder / "report"

    done = topstitch("diagnose", project.file, "--profile", "p", "--output", folder, *BRIEFLY)

    first_line = done.stdout.splitlines()[0]
    assert first_line.startswith("The host looks like the limit: python3 app runs Python")
    assert "remove --enforce-eager" in first_line
    assert "making schedule faster" in first_line
    diagnosis = json.loads((folder / "samples.json").read_text())["diagnosis"]
    assert_finds_schedule(diagnosis)
    slowest = diagnosis["threads"][0]["functions"][0]
    assert (slowest["file"], slowest["share"] > 0.5) == (f"{SITE}/app/engine.py", True)
    assert f"<title>schedule ({SITE}/app/engine.py:4)" in (folder / "report.html").read_text()
    stacks = json.loads((folder / "speedscope.json").read_text())
    names, engine = [frame["name"] for frame in stacks["shared"]["frames"]], stacks["profiles"][0]
    weights = zip(engine["samples"], engine["weights"], strict=True)
    seconds = sum(weight for stack, weight in weights if names[stack[-1]] == "schedule")
    assert seconds / engine["endValue"] == pytest.approx(slowest["share"], abs=0.001)
    assert [file.name for file in folder.iterdir() if "s3cret" in file.read_text()] == []
    assert not project.lock.exists()


def test_breaks_in_three_functions_become_one_patch_and_an_idle_host_is_not_blamed(project):
    model = MODEL.replace(
        "        return x + 1", '        print("attending")\n        return x + 1'
    )
    slow_base(project, model)
    project.recipe(profiles={"p": {}})

    diagnosis = diagnose(project, "--capture", "logging")

    assert [(each["function"], each["line"]) for each in diagnosis["compile_breaks"]] == [
        ("Linear.apply", line_of("logger.info(\n")),
        ("Attention.apply", line_of("logger.warning")),
        ("Attention.apply", line_of("print(", model)),
        ("rotate", line_of("logger.debug", model)),
    ]
    assert {each["file"] for each in diagnosis["compile_breaks"]} == {f"{SITE}/app/model.py"}
    assert (diagnosis["starts"], diagnosis["sampling_failure"]) == (5, None)
    assert diagnosis["host_is_limit"] is False
    patch = yaml.safe_load((project.folder / "patches/logging/patch.yaml").read_text())
    assert len(patch["edits"]) == 4
    model = project.built_files().read(f"{SITE}/app/model.py").decode()
    assert (model.count("logger."), "Loading" in model, "print" in model) == (1, True, False)


def test_a_break_of_another_kind_is_reported_and_not_touched(project):
    model = MODEL.replace('logger.warning("No flash attention")', "x.item()")
    slow_base(project, model)
    recipe = project.recipe(profiles={"p": {}}).read_text()

    diagnosis = diagnose(project, expect=1)

    assert [each["removed"] for each in diagnosis["compile_breaks"]] == [True, False]
    place = f"Attention.apply, at {SITE}/app/model.py:{line_of('x.item()', model)}"
    assert f"stops in {place} (Unsupported Tensor.item() call)" in diagnosis["headline"]
    assert (diagnosis["threads"], project.file.read_text()) == ([], recipe)


def test_where_tracing_is_denied_it_says_so_and_does_the_rest(project):
    slow_base(project, NOT_DUMPABLE + ONE_BREAK, User="1000")
    project.recipe(profiles={"p": {"security_opt": ["no-new-privileges"]}})

    diagnosis = diagnose(project, "--capture", "logging")

    assert "tracing was denied" in diagnosis["headline"]
    assert "SYS_PTRACE" in diagnosis["sampling_failure"]["remedy"]
    assert (diagnosis["threads"], diagnosis["host_is_limit"]) == ([], None)
    assert diagnosis["patch"]["name"] == "logging"


def test_a_server_that_fails_for_another_reason_shows_its_log(project):
    slow_base(project, "raise MemoryError('the card is full')\n")
    project.recipe(profiles={"p": EAGER})

    diagnosis = diagnose(project, "--capture", "logging", expect=1)

    assert "exited with code 1" in diagnosis["headline"]
    assert "the card is full" in diagnosis["log"]
    assert not (project.folder / "patches").exists()
