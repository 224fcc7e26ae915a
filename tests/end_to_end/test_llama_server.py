"""The publication gate on a real llama-server with a real model."""

import pytest

from tests.support.llama import LLAMA_CONFIG, WITH_TOOLS, llama_layer, running_llama
from tests.support.project import topstitch
from tests.support.small_model import damaged_gguf
from topstitch.recipe.check_model import Fidelity
from topstitch.serving.checks.fidelity import judge_fidelity
from topstitch.serving.checks.probe import record_answers, wait_until_ready
from topstitch.serving.client.endpoint import Endpoint

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("llama")]

TOOL_CALL = {"tool_call": {"max_tokens": 48}}


def test_a_real_failing_tool_call_blocks_publication_until_it_is_mended(
    project, registry, docker, name
):
    def publish(args, checks, expect):
        smoke = {"name": "serves", "serve": "p", "checks": checks}
        project.recipe(image=f"{registry.host}/{name}", profiles={"p": {"args": args}}, smoke=smoke)
        return project.run("publish", expect=expect).result

    project.base.image([llama_layer()], config=LLAMA_CONFIG)

    reason = publish([], [{"completion": {"max_tokens": 16}}, TOOL_CALL], expect=1)["tests"][-1][
        "reason"
    ]

    assert "completion passed" in reason
    assert "tool_call failed: the answer holds no tool call" in reason
    assert registry.tags(name) == []

    checks = [
        {"completion": {"expect": "lighthouse", "max_tokens": 16}},
        {"stream": {"max_tokens": 16}},
        TOOL_CALL,
        {
            "reasoning": {
                "question": "What is the capital of France?",
                "answer": "Paris",
                "max_tokens": 12,
            }
        },
        {"needle": {"tokens": 200, "depths": 0.5, "max_tokens": 16}},
        {"degeneration": {"prompts": 4, "concurrency": 4, "max_tokens": 16}},
    ]
    published = publish(WITH_TOOLS, checks, expect=0)

    assert published["tests"][-1]["reason"].count(" passed: ") == 6
    assert published["tags"][0] in registry.tags(name)


def test_sweep_reads_a_real_servers_usage_and_queue(tmp_path):
    with running_llama("-np", "1") as url:
        wait_until_ready(Endpoint(url), 120)
        load = "--concurrency 4 --requests 8 --input-tokens 30 --output-tokens 16 --repeats 1"
        swept = topstitch("sweep", "--endpoint", url, *load.split(), "--output", tmp_path, "--json")

    (point,) = swept.json["points"]
    assert (point["valid"], point["running"], point["limit"]) == (True, 1, "scheduler")


def test_two_sound_servers_with_other_settings_raise_no_alarm(tmp_path):
    with (
        running_llama("-ub", "512", *WITH_TOOLS) as old,
        running_llama("-np", "2", "-ub", "128", *WITH_TOOLS) as new,
    ):
        for url in (old, new):
            wait_until_ready(Endpoint(url), 120)
        sides = ["--baseline", old, "--candidate", new, "--checks", "behaviour"]
        load = "--concurrency 1 --requests 1 --input-tokens 30 --output-tokens 4 --repeats 1"
        compared = topstitch("compare", *sides, *load.split(), "--output", tmp_path, "--json")

    traits = compared.json["behaviour"]
    kept = {each["trait"] for each in traits if each["baseline"] and each["candidate"]}
    assert compared.json["problems"] == []
    assert kept >= {"streams the same text as it gives whole", "ends streams at `stop`"}


def test_fidelity_passes_other_settings_and_finds_weights_that_still_read_well():
    def recording(*arguments, model=None):
        with running_llama("-ub", "512", *arguments, model=model) as url:
            wait_until_ready(Endpoint(url), 120)
            return record_answers(Endpoint(url), Fidelity(prompts=4))

    baseline, damaged = recording(), recording(model=damaged_gguf(0.05))

    assert judge_fidelity(baseline, recording("-np", "2", "-ub", "128")).passed is True
    assert judge_fidelity(baseline, damaged).passed is False
    assert [trace.fault for trace in damaged.traces if trace.fault] == []
