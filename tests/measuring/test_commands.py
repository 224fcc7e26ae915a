"""`sweep` and `compare` on servers that are already up."""

import json
import subprocess
from html.parser import HTMLParser
from itertools import count
from pathlib import Path

import pytest

from tests.support.project import TOPSTITCH, topstitch
from tests.support.registry import free_port
from tests.support.scripted_server import WORDS, call, scripted_server
from topstitch.serving.checks.prompts import generated_prompts
from topstitch.serving.load.generator import allow_connections

SMALL = ["--concurrency", "1,2", "--requests", 2, "--output-tokens", 6, "--repeats", 2]
WARM_UPS = 1 + 2


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(server, *arguments, expect=0):
    return topstitch("sweep", "--endpoint", server.url, *SMALL, *arguments, "--json", expect=expect)


def compare(baseline, candidate, *arguments, expect=0):
    with scripted_server(**baseline) as old, scripted_server(**candidate) as new:
        sides = ["--baseline", old.url, "--candidate", f"{new.url}/v1"]
        sends_prompts = "--checks" not in arguments or "degeneration" in arguments
        options = [*SMALL, *["--prompts=14"] * sends_prompts, "--output", "out", *arguments]
        return topstitch("compare", *sides, *options, expect=expect)


def test_the_workload_is_fixed_and_tokens_come_from_usage():
    with scripted_server(tokens_per_chunk=3) as server:
        swept = sweep(server, "--model", "m", "--model-revision", "abc").json

    requests = server.state.requests
    assert (
        len({request["messages"][0]["content"][:16] for request in requests})
        == WARM_UPS + 2 * 2 * 2
    )
    fixed = {"model": "m", "temperature": 0, "ignore_eos": True, "min_tokens": 6, "max_tokens": 6}
    assert all(request.items() >= fixed.items() for request in requests)
    assert requests[0]["chat_template_kwargs"]["enable_thinking"] is False
    saved = json.loads(Path(swept["files"][0]).read_text())
    (side,) = saved["servers"]
    assert (saved["version"], saved["workload"]["output_tokens"]) == (1, 6)
    assert (side["model"], side["model_revision"]) == ("m", "abc")
    rates = [
        12 / (max(each["finished"] for each in run["samples"]) - run["samples"][0]["started"])
        for run in side["runs"]
        if run["concurrency"] == 2
    ]
    assert swept["points"][1]["output_tokens_per_s"] == pytest.approx(min(rates))


@pytest.mark.parametrize(
    ("fault", "failed", "short"),
    [("status", 4, 0), ("stream-error", 4, 0), ("cut", 4, 0), ("no-usage", 4, 0), ("short", 0, 4)],
)
def test_bad_responses_invalidate_the_point(fault, failed, short):
    with scripted_server(fault=fault) as server:
        swept = sweep(server, expect=1).json

    assert [(each["failed"], each["short"]) for each in swept["points"]] == [(failed, short)] * 2
    assert swept["recommended"] is None


def test_answers_far_past_the_forced_length_invalidate_the_point():
    with scripted_server(reply=f"{WORDS} {WORDS}") as server:
        swept = sweep(server, expect=1).json

    assert "far longer than `max_tokens`" in swept["problems"][0]


def test_the_first_batch_of_each_size_is_not_measured():
    with scripted_server() as server:
        # Requests 1, 4 and 5: a wave of one, its run of two, then a wave of two.
        first_batches = {1: "status", 4: "status", 5: "status"}
        server.script.slots = 1
        arrivals = count(1)
        server.script.fault = lambda _: first_batches.get(next(arrivals))
        swept = sweep(server)

    assert [each["failed"] for each in swept.json["points"]] == [0, 0]
    assert "a warm-up request" in swept.stderr


def test_replicas_of_different_models_are_refused_before_any_load():
    with scripted_server(model="a") as first, scripted_server(model="b") as second:
        refused = sweep(first, "--endpoint", second.url, expect=2)

    assert f"different models: a at {first.url}, b at {second.url}" in refused.stderr
    assert first.state.requests == second.state.requests == []


def test_a_hung_server_is_not_waited_for_at_every_point():
    with scripted_server(fault="hang") as server:
        swept = sweep(server, "--timeout", 0.3, expect=1).json

    assert [(each["concurrency"], each["failed"]) for each in swept["points"]] == [(1, 2)]


def test_offered_load_stands_beside_what_the_engine_admitted():
    with scripted_server(slots=1, seconds_per_token=0.02) as server:
        swept = sweep(server, "--concurrency", 4, "--requests", 8, "--repeats", 1)

    (point,) = swept.json["points"]
    assert (point["running"], point["waiting"], point["limit"]) == (1, 3, "scheduler")
    assert "the scheduler is the limit" in swept.stderr


def test_concurrency_and_requests_are_for_each_replica():
    with scripted_server() as first, scripted_server(has_metrics=False) as second:
        swept = sweep(first, "--endpoint", second.url).json

    assert len(first.state.requests) == len(second.state.requests) == WARM_UPS + 8
    assert [(each["concurrency"], each["requests"]) for each in swept["points"]] == [(1, 2), (2, 2)]


def test_a_thousand_streams_are_held_at_once_under_the_usual_file_limit():
    allow_connections(2000)
    with scripted_server(gather=1000) as server:
        load = f"--endpoint {server.url} --concurrency 1000 --requests 1000 --output-tokens 2"
        command = [*TOPSTITCH, "sweep", *load.split(), "--repeats", "1", "--json"]
        limited = ["sh", "-c", 'ulimit -Sn 512 && exec "$@"', "-", *command]
        swept = json.loads(subprocess.run(limited, capture_output=True, check=True).stdout)

    assert (server.state.peak, swept["points"][0]["failed"]) == (1000, 0)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("sweep", "either a recipe or endpoints"),
        ("sweep --endpoint URL --endpoint URL/v1", "named twice"),
        ("sweep --endpoint URL --concurrency 1,000", "whole numbers"),
        ("sweep --endpoint URL --concurrency 99999", "Choose from 1 to 10,000"),
        ("sweep --endpoint URL --repeats 0", "repeats cannot be 0"),
        ("sweep --endpoint URL --workers 0", "workers cannot be 0"),
        ("sweep --endpoint URL --no-stream --max-ttft-p95 1", "only a stream shows it"),
        ("sweep --endpoint URL --timeout nan", "above zero"),
        ("sweep --endpoint URL --output taken/sub", "cannot be written"),
        ("sweep --endpoint URL --base 1.0", "either a recipe or endpoints"),
        ("compare --baseline URL --candidate URL --base 1.0", "Leave out --base"),
        ("compare --baseline URL", "two sides"),
        ("compare --baseline URL --candidate URL --checks toolcall", "Did you mean tool_call?"),
        ("compare --baseline URL --candidate URL --prompts-file none", "cannot read it"),
        ("compare --baseline URL --candidate URL --prompts 0", "prompts cannot be 0"),
    ],
)
def test_wrong_usage_is_refused_before_any_request(arguments, said):
    Path("taken").touch()
    with scripted_server() as server:
        refused = topstitch(*arguments.replace("URL", server.url).split(), expect=2)

    assert said in refused.stderr
    assert server.state.requests == []


def test_an_absent_candidate_shows_before_the_baseline_is_measured():
    with scripted_server() as server:
        absent = f"127.0.0.1:{free_port()}"
        topstitch("compare", "--baseline", server.url, "--candidate", absent, expect=3)

    assert server.state.requests == []


def answering(text, prompts):
    chosen = generated_prompts(prompts, 0)
    return {"reply": lambda request: text if request["messages"] in chosen else None}


def test_tool_calls_are_judged_by_default_where_a_server_makes_them():
    def calling(reply):
        return {"reply": lambda request: reply if request.get("tools") else None}

    no_id = calling(call("get_weather", '{"city": "Paris"}', [None]))
    no_call = calling("It is sunny.")

    assert "has no `id`" in compare({}, no_id, "--json", expect=1).json["problems"][0]
    assert compare(no_call, no_call, "--json").json["headline"].startswith("The candidate passes.")


@pytest.mark.parametrize("reply", ["!!!!", ""])
def test_a_faster_candidate_that_answers_rubbish_fails(reply):
    rubbish = {"reply": lambda request: None if request.get("ignore_eos") else reply}

    compared = compare({"seconds_per_token": 0.001}, rubbish, "--json", expect=1).json

    assert [each["worse"] for each in compared["quality"]] == [True] * 4
    assert compared["candidate"]["checks"][2]["flagged"][0]["answer"] == reply


def test_different_wording_is_information_and_not_a_failure():
    compared = compare({}, answering(f"Indeed, {WORDS}", 8), "--json").json

    assert compared["quality"][2] == {
        "check": "degeneration",
        "worse": False,
        "p_value": 1,
        "identical": 6,
    }
    assert compared["candidate"]["kv_cache_tokens"] == 4096
    assert compared["changes"][0]["latency_p99"].keys() == {"percent", "low", "high", "noise"}


def test_one_odd_answer_is_shown_but_is_not_significant():
    compared = compare({}, answering("ha " * 30, 1))

    assert "too rarely to tell from chance" in compared.stdout
    assert "| ha ha ha" in compared.stdout


def test_being_as_broken_as_the_baseline_is_no_pass():
    compared = compare(answering("!!!!", 14), answering("!!!!", 14), expect=1)

    assert "most of the candidate's answers are faulty" in compared.stdout


@pytest.mark.parametrize("check", ["completion", "stream", "tool_call", "reasoning", "needle"])
def test_rubbish_is_no_pass_where_the_baseline_fails_too(check):
    baseline, candidate = (
        {"reply": lambda request, text=text: None if request.get("ignore_eos") else text}
        for text in ("", "!!!!")
    )

    compared = compare(baseline, candidate, "--checks", check, expect=1)

    assert f"answers {check} with rubbish" in compared.stdout


def test_a_wrong_answer_on_both_sides_is_a_note():
    wrong = {"reply": lambda request: None if request.get("ignore_eos") else "It is 12."}

    assert "as on the baseline" in compare(wrong, wrong, "--checks", "reasoning").stdout


def test_requests_that_the_baseline_failed_do_not_excuse_rubbish():
    prompts = generated_prompts(14, 0)
    overloaded = {"fault": lambda request: "status" if request["messages"] in prompts else None}

    compared = compare(overloaded, answering("!!!!", 6), "--json", expect=1).json

    assert compared["quality"][2]["p_value"] == pytest.approx(1 / 2**6)


def test_answers_are_judged_at_the_highest_load_that_is_measured():
    options = ["--checks", "degeneration", "--prompts", 40, "--concurrency", 20, "--json"]

    compared = compare({}, {}, *options).json

    assert "20 at a time" in compared["candidate"]["checks"][0]["summary"]


def test_own_prompts_go_to_both_sides():
    Path("own.jsonl").write_text("".join(f'{{"prompt": "q{index}"}}\n' for index in range(20)))

    compare({}, {}, "--checks", "degeneration", "--prompts-file", "own.jsonl")

    for side in json.loads(Path("out/samples.json").read_text())["servers"]:
        asked = [case["prompt"] for case in side["checks"][0]["cases"]]
        assert asked == [f"q{index}" for index in range(14)]


def test_prompts_that_no_check_sends_are_not_dropped_in_silence():
    refused = compare({}, {}, "--checks", "stream", "--prompts", 14, expect=2)

    assert "the prompts are not sent" in refused.stderr


def test_model_output_stays_text_in_every_report():
    markup = "<script>alert(1)</script>\n```\n<img src=x>\x1b[2J\ud800" + "!" * 20
    candidate = {**answering(markup, 14), "model": "<b>|m</b>"}

    compared = compare({}, candidate, expect=1)

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("out/report.html").read_text())
    assert not [tag for tag, has in tags if tag == "script" or has.keys() & {"src", "href"}]
    assert sum(has.get("role") == "img" for _, has in tags) == 4
    assert any(text.startswith("<script>alert(1)</script>") for text in texts)
    markdown = Path("out/report.md").read_text()
    assert "````text\n<script>" in markdown
    assert r"\<b\>\|m" in markdown
    assert "\x1b" not in compared.stdout + markdown
