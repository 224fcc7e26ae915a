"""Each check against a server that is right, and against each way of being wrong."""

import json

import pytest

from tests.support.registry import free_port
from tests.support.scripted_server import call, scripted_server
from topstitch.errors import InputError, OutsideError
from topstitch.recipe.check_model import Check, checks_named
from topstitch.serving.checks.probe import (
    NotReadyError,
    requests_in_flight,
    run_checks,
    wait_until_ready,
)
from topstitch.serving.checks.prompts import generated_prompts, read_prompts
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import EngineState, kv_cache_tokens_in_log, parse_metrics

OF_ONE_SERVER = [name for name in Check.model_fields if name != "fidelity"]
PARIS = call("get_weather", '{"city": "Paris"}')


def checked(server, name, timeout=60, **options):
    check = Check.model_validate({name: options}, context={"folder": options.get("file")})
    (result,) = run_checks(Endpoint.parse(server.url, timeout=timeout), [check])
    return result


def test_a_right_server_passes_every_check():
    with scripted_server() as server:
        results = run_checks(Endpoint.parse(f"{server.url}/v1/"), checks_named(OF_ONE_SERVER))

    assert {each.name: each.passed for each in results} == dict.fromkeys(OF_ONE_SERVER, True)
    assert len({case.prompt for case in results[-1].cases}) == 450
    assert "a fault rate up to 0.66% could have been missed" in results[-1].summary
    assert {request["model"] for request in server.state.requests} == {"scripted"}


@pytest.mark.parametrize("reply", ["!!!!", "", "!", "! ! ! !", "\ufffd\ufffd"])
def test_a_healthy_server_that_answers_rubbish_fails_every_check(reply):
    with scripted_server(reply=reply) as server:
        endpoint = Endpoint.parse(server.url)
        wait_until_ready(endpoint, 60)
        checks = [*checks_named(OF_ONE_SERVER[:-1]), Check(degeneration={"prompts": 3})]

        assert [each.passed for each in run_checks(endpoint, checks)] == [False] * 6


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("completion", "status", "HTTP 500: the engine is dead"),
        ("completion", "not-json", "not a chat completion"),
        ("stream", "stream-error", "inside a 200 response: the engine is dead"),
        ("stream", "error-event", "an error event inside the stream"),
        ("stream", "cut", "the stream ended before the answer did"),
        ("needle", "no-usage", "does not count prompt tokens"),
    ],
)
def test_protocol_faults_are_named(name, fault, said):
    with scripted_server(fault=fault) as server:
        result = checked(server, name)

    assert not result.passed
    assert said in result.summary


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (call("get_weather", '{"city": "Paris, France"}'), "the right call"),
        (call("get_weather", '{"city": "Paris"}') | {"content": "!" * 30}, "beside the call"),
        (call("get_weather", json.dumps({"city": "Paris" + "!" * 30})), "in the call's arguments"),
        ({"tool_calls": call("get_weather", '{"city": "Paris"}')["tool_calls"] * 5}, "5 calls"),
        ("It is sunny in Paris.", "no tool call"),
        (PARIS | {"content": "I will call get_weather for Paris."}, "the right call"),
        (call("get_weather", '{"city": "Paris"}', [None]), "has no `id`"),
        (call("get_weather", '{"city": "Paris"}', [""]), "has no `id`"),
        (call("get_weather", '{"city": "Paris"}', "aa"), "the same `id`"),
        (call("get_weather", '{"city": "Paris</parameter>"}'), "markup in the call's arguments"),
        ('<tool_call>{"name": "get_weather"}</tool_call>', "in the content, and no tool call"),
        *(
            (PARIS | {"content": markup}, "tool-call markup in the content")
            for markup in (
                "</tool_call>",
                "[TOOL_CALLS]",
                "<|python_tag|>",
                "<function=get_weather>",
                "<minimax:tool_call>",
                "<\uff5ctool▁calls▁begin\uff5c>",
                "commentary to=functions.get_weather",
                '[get_weather(city="Paris")]',
                '{"name": "get_weather", "parameters": {"city": "Paris"}}',
            )
        ),
        (call("get_time", '{"city": "Paris"}'), "not get_weather"),
        (call("get_weather", '{"city": "Paris"'), "not valid JSON"),
        (call("get_weather", '{"city": "Lyon"}'), "arguments are not"),
        (call("get_weather", '{"town": "Paris"}'), "arguments are not"),
        (call("get_weather", '"Paris"'), "arguments are not"),
    ],
)
def test_tool_calls(reply, said, stream):
    with scripted_server(reply=reply) as server:
        result = checked(server, "tool_call", stream=stream)

    assert said in result.summary
    assert result.passed == (said == "the right call")


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("So \\boxed{343}.", True),
        ({"reasoning": "17 times 23 is 391", "content": "343"}, True),
        ("There are 3430.", False),
        ("About 343.5", False),
        ("<think>343?</think> It is 340.", False),
        ({"content": "<think>343? No, wait", "finish_reason": "length"}, False),
        ({"reasoning_content": "343, I think", "finish_reason": "length"}, False),
        ({"reasoning": "!" * 50, "content": "343"}, False),
    ],
)
def test_reasoning_wants_the_known_answer_in_the_conclusion(reply, passed):
    with scripted_server(reply=reply) as server:
        assert checked(server, "reasoning").passed == passed


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("<think>\n\n</think>\n\nIt warns ships.", True),
        ({"content": "<think>A lighthouse is", "finish_reason": "length"}, True),
        ("<think>\n\n</think>\n\n", False),
        ({"content": "<think>\n\n</think>\n\n", "finish_reason": "length"}, False),
        ("[]", True),
        ("<think>\n\n</think>\n\n!!!!", False),
    ],
)
def test_thinking_tags_do_not_hide_a_broken_answer(reply, passed):
    with scripted_server(reply=reply) as server:
        assert checked(server, "completion").passed == passed


def test_needle_prompts_have_the_asked_length_by_the_servers_count_and_the_asked_depth():
    with scripted_server() as server:
        result = checked(server, "needle", tokens=["29,000", 101_000], depths=[0, 0.5, 1])

    assert result.passed
    prompts = [request["messages"][0]["content"] for request in server.state.requests[2:]]
    counted = [len(prompt.split()) + 7 for prompt in prompts]
    assert counted == pytest.approx([29_000] * 3 + [101_000] * 3, abs=10)
    depths = [prompt.index("The secret") / len(prompt) for prompt in prompts]
    assert depths == pytest.approx([0, 0.5, 1] * 2, abs=0.01)


def test_needle_fails_on_a_server_that_cuts_prompts_even_if_the_fact_survives():
    with scripted_server(context=500) as server:
        result = checked(server, "needle", tokens=2000, depths=1)

    assert not result.passed
    assert "the server read 507 tokens" in result.details


def test_rare_corruption_that_shows_only_under_load_is_caught():
    unlucky = generated_prompts(500, 0)[3]

    def corrupt(request):
        return (
            "The" + "!" * 40 if request["messages"] == unlucky and server.state.peak > 1 else None
        )

    with scripted_server(reply=corrupt) as server:
        assert checked(server, "degeneration", prompts=5, concurrency=1).passed
    with scripted_server(reply=corrupt, gather=8) as server:
        result = checked(server, "degeneration", prompts=500, concurrency=8)

    assert not result.passed
    assert "1 of 500 answers faulty" in result.summary
    assert "The!!!!" in result.details
    assert server.state.peak == 8


def test_a_hung_server_costs_one_timeout():
    with scripted_server(fault="hang") as server:
        result = checked(server, "degeneration", timeout=0.5, concurrency=2)

    assert len(result.faulty) == 450
    assert len(server.state.requests) <= 2


def test_generated_prompts_differ_and_follow_the_seed():
    assert len({json.dumps(prompt) for prompt in generated_prompts(10_000, 1)}) == 10_000
    assert generated_prompts(5, 1) == generated_prompts(9, 1)[:5] != generated_prompts(5, 2)


def test_prompt_file_as_windows_saves_it(tmp_path):
    lines = [
        '{"prompt": "a\u2028é"}',
        "",
        '{"messages": [{"role": "user", "content": "b"}]}',
        '"c"',
    ]
    (tmp_path / "p.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    prompts = read_prompts(tmp_path / "p.jsonl")

    assert [messages[0]["content"] for messages in prompts] == ["a\u2028é", "b", "c"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'"a"\n{"prompt": ', "p.jsonl:2: the line is not one JSON value"),
        (b'{"text": "a"}', "p.jsonl:1: the line holds no prompt"),
        (b'{"messages": ["a"]}', "p.jsonl:1: the line holds no prompt"),
        (b"\n", "holds 0 prompts"),
        ('"a"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_prompt_file(tmp_path, content, said):
    (tmp_path / "p.jsonl").write_bytes(content)

    with pytest.raises(InputError, match=said):
        read_prompts(tmp_path / "p.jsonl")


def test_readiness():
    with scripted_server(health=404) as server:
        endpoint = Endpoint.parse(server.url)
        wait_until_ready(endpoint, 60)
        server.script.health = 503
        with pytest.raises(NotReadyError, match=r"not ready after 0\.1 s"):
            wait_until_ready(endpoint, 0.1)
        with pytest.raises(NotReadyError, match="it died before it was ready"):
            wait_until_ready(endpoint, 3600, died=lambda: "it died")


def test_an_absent_server_is_an_outside_error_not_a_fault():
    with pytest.raises(OutsideError, match="does not answer"):
        run_checks(Endpoint(f"http://127.0.0.1:{free_port()}", "m"), checks_named(["stream"]))


def test_api_key(monkeypatch):
    with scripted_server(api_key="s3cret") as server:
        with pytest.raises(InputError, match="TOPSTITCH_API_KEY"):
            checked(server, "completion")
        monkeypatch.setenv("TOPSTITCH_API_KEY", "s3cret\n")

        assert checked(server, "completion").passed
        assert "s3cret" not in repr(Endpoint.parse(server.url))


def test_a_key_is_masked_where_a_long_error_is_cut(monkeypatch):
    monkeypatch.setenv("TOPSTITCH_API_KEY", key := "s3cret" + "0123456789" * 50)
    with scripted_server(fault="status", error=f"refused {key}" + " and more" * 500) as server:
        summary = checked(server, "completion").summary

    assert summary.startswith("HTTP 500: refused *** and more")
    assert len(summary) < 500


@pytest.mark.parametrize("url", ["", "ftp://h", "http://h:x", "http://u:s3cret@h", "http://a b"])
def test_bad_url(url):
    with pytest.raises(InputError) as raised:
        Endpoint.parse(url)

    assert "s3cret" not in str(raised.value)


def test_metrics_are_summed_over_engines():
    text = """\
# HELP vllm:num_requests_running 9
vllm:num_requests_running{engine="0",model_name="a} 7\\""} 3.0
vllm:num_requests_running{engine="1",model_name="b"} 1e1 1700000000
vllm:num_requests_waiting{engine="0"} 2.0
vllm:num_requests_waiting_by_reason{reason="capacity"} 2.0
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:cache_config_info{engine="0",kv_cache_size_tokens="1000"} 1.0
vllm:cache_config_info{engine="1",kv_cache_size_tokens="1000"} 1.0
"""
    assert parse_metrics(text) == EngineState(13, 2, 0.25, 2000)


def test_sglangs_gauges_are_counted_once_for_each_engine():
    text = "".join(
        f'sglang:{name}{{dp_rank="{engine}",pp_rank="0",priority="{priority}",tp_rank="{shard}"}}'
        f" {value}\n"
        for engine in (0, 1)
        for shard in (2 * engine, 2 * engine + 1)
        for name, priority, value in (
            ("num_running_reqs", "", 5),
            ("num_running_reqs", "0", 3),
            ("num_running_reqs", "None", 2),
            ("num_queue_reqs", "", 1),
            ("num_queue_reqs", "-1", 1),
            ("token_usage", "", 0.5),
            ("max_total_num_tokens", "", 1000),
        )
    )

    assert parse_metrics(text) == EngineState(10, 2, 0.5, 2000)


def test_capacity_is_never_worked_out_from_blocks():
    labels = 'block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="9"'

    assert parse_metrics(f"vllm:cache_config_info{{{labels}}} 1.0") == EngineState()
    assert kv_cache_tokens_in_log("INFO GPU KV cache size: 1,234,560 tokens") == 1_234_560


def test_requests_in_flight_is_unknown_without_metrics():
    with scripted_server() as server:
        server.state.running, server.state.waiting = 2, 3
        assert requests_in_flight(Endpoint(server.url)) == 5
        server.script.has_metrics = False
        assert requests_in_flight(Endpoint(server.url)) is None
