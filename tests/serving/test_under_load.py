"""Faults that take several requests to show, and servers that refuse a field."""

import pytest

from tests.support.scripted_server import WORDS, scripted_server
from topstitch.recipe.check_model import Check, checks_named
from topstitch.serving.checks.faults import FaultKind
from topstitch.serving.checks.name_tags import foreign_name, names_in
from topstitch.serving.checks.probe import run_checks
from topstitch.serving.checks.prompts import generated_prompts
from topstitch.serving.client.endpoint import Endpoint

PROMPTS = [messages[0]["content"] for messages in generated_prompts(24, 0)]


def degeneration(**script):
    with scripted_server(**script) as server:
        check = Check(degeneration={"prompts": len(PROMPTS), "max_fault_rate": 0.1})
        return run_checks(Endpoint(server.url), [check])[0]


def letter_for(prompt):
    return f"Dear {names_in(prompt)[0]}, {WORDS}."


def test_one_answer_that_belongs_to_another_request_fails_at_any_allowed_rate():
    def reply(request):
        prompt = request["messages"][0]["content"]
        return letter_for(PROMPTS[6] if prompt == PROMPTS[5] else prompt)

    result = degeneration(reply=reply)

    assert not result.passed
    assert [case.kind for case in result.faulty] == [FaultKind.CROSSED]
    assert result.faulty[0].prompt == PROMPTS[5]


def test_a_model_need_not_obey_but_the_result_says_how_often_it_did():
    obeying = degeneration(reply=lambda request: letter_for(request["messages"][0]["content"]))
    ignoring = degeneration()

    assert (obeying.passed, ignoring.passed) == (True, True)
    assert "24 held their request's name" in obeying.summary
    assert "; 0 held their request's name" in ignoring.summary


def test_a_misspelt_name_is_not_another_requests():
    given = {"Zomirukax", "Zomirukex", "Zabedofix"}

    assert foreign_name("Dear Zomirukex", "Zomirukax", given) is None
    assert foreign_name("DEAR ZABEDOFIX", "Zomirukax", given) == "Zabedofix"


def test_rubbish_only_on_a_hit_of_several_cache_blocks():
    cached = set()

    def reply(request):
        blocks = tuple(request["messages"][0]["content"].split()[: 3 * 128])
        is_hit = blocks in cached
        cached.add(blocks)
        return "!!!!" if is_hit else None

    result = degeneration(reply=reply)

    assert (result.passed, len(result.faulty)) == (False, 5)
    assert "all on prompts that can hit the prefix cache" in result.summary


@pytest.mark.parametrize("refusal", ["not for Mistral tokenizers", "chat_template_kwargs: extra"])
def test_a_refused_field_is_sent_once_and_reported(refusal):
    with scripted_server(refuses=["chat_template_kwargs"], refusal=refusal) as server:
        results = run_checks(Endpoint(server.url), checks_named(["stream", "tool_call", "needle"]))

    assert [each.passed for each in results] == [True] * 3
    assert "refuses `chat_template_kwargs`" in results[0].details
    assert sum("chat_template_kwargs" in each for each in server.state.requests) == 1
    assert "stream_options" in server.state.requests[1]


def test_an_error_that_is_not_about_an_optional_field_stays_an_error():
    with scripted_server(refuses=["tools"], refusal="no tool parser") as server:
        failed, passed = run_checks(Endpoint(server.url), checks_named(["tool_call", "stream"]))

    assert (failed.summary, failed.refused_fields) == ("HTTP 400: no tool parser", ())
    assert passed.passed
    assert "chat_template_kwargs" in server.state.requests[-1]
