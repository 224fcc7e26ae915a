"""What a baseline accepts, keeps apart or gets consistent, a candidate must too."""

import math
import random

import pytest

from tests.support.scripted_server import WORDS, call, scripted_server
from topstitch import Workload, compare
from topstitch.errors import InputError
from topstitch.report.serving.files import summary_json, summary_text
from topstitch.serving.checks.stream_agreement import RepeatedAnswers, stream_agreement
from topstitch.serving.client.answer import Answer

LOAD = Workload(concurrency=1, requests=1, output_tokens=2, repeats=1)
NAN = "Out of range float values are not JSON compliant: nan"
THINKS = {"reasoning": "Let me see.", "content": WORDS}


def compared(baseline, candidate, checks="behaviour", **options):
    with scripted_server(**baseline) as old, scripted_server(**candidate) as new:
        return compare(baseline=old.url, candidate=new.url, checks=checks, workload=LOAD, **options)


def replying(reply, when=lambda request: True):
    return {
        "reply": lambda request: reply if when(request) and "min_tokens" not in request else None
    }


def thinking_unless_asked(question, reply):
    return {
        "reply": lambda r: None if "min_tokens" in r else reply if question in str(r) else THINKS
    }


def damaging_streams(damage):
    return {"stream_damage": damage}


CUT = " ".join(f"word{index}" for index in range(24))
LOSSES = {
    "NaN logits": (
        {"certainty": 0.8},
        {"refuses": ["logprobs"], "refusal": NAN},
        "not JSON compliant",
    ),
    "NaN in an answer": ({"certainty": 0.8}, {"certainty": math.nan}, "gives log probabilities"),
    "streams that fail on some text": (
        {},
        {"fault": lambda r: "status" if r.get("stream") and "茶" in str(r["messages"]) else None},
        "only the baseline gives streams",
    ),
    "a refused option": ({}, {"refuses": ["min_tokens"]}, "refuses `min_tokens`"),
    "a refused field": ({}, {"refuses": ["seed"]}, "only the baseline accepts `seed`"),
    "refused tools": ({}, {"refuses": ["tools"]}, "only the baseline accepts tools"),
    "every other word": ({}, damaging_streams(lambda words: words[::2]), "streams the same text"),
    "the last word": ({}, damaging_streams(lambda words: words[:-1]), "streams the same text"),
    "thoughts in content": (
        replying(THINKS),
        replying(f"Let me see.</think>{WORDS}"),
        "`content` holds </think>",
    ),
    "thoughts in content for one question": (
        replying(THINKS),
        thinking_unless_asked("17 times", f"Let me see.</think>{WORDS}"),
        "`content` holds </think>",
    ),
    "thoughts in streamed content": (
        replying(THINKS),
        {"reply": lambda r: None if "min_tokens" in r else WORDS if r.get("stream") else THINKS},
        "keeps thoughts in `reasoning` of streams",
    ),
    "the answer in reasoning": (
        {},
        replying({"reasoning": WORDS, "finish_reason": "length"}),
        "fills `content`",
    ),
    "stop": (replying("a lighthous", lambda r: "stop" in r), {}, "at `stop`"),
    "max_tokens": ({}, replying(f"{CUT} {WORDS}"), "at `max_tokens`"),
    "finish_reason": (
        replying({"content": CUT, "finish_reason": "length"}),
        replying(CUT),
        "were cut off",
    ),
    "schema": (replying('{"sure": true}', lambda r: "response_format" in r), {}, "JSON schema"),
    "streamed calls": (
        {},
        replying(call("get_weather", '{"city": "Par'), lambda r: "tools" in r and "stream" in r),
        "parses tool calls in streams",
    ),
}


@pytest.mark.parametrize(("baseline", "candidate", "said"), LOSSES.values(), ids=LOSSES)
def test_a_candidate_that_loses_a_trait_fails(baseline, candidate, said):
    comparison = compared(baseline, candidate)

    assert comparison.exit_code == 1
    assert said in "\n".join(comparison.problems)


def test_nan_logits_fail_fidelity_too():
    baseline, candidate, said = LOSSES["NaN logits"]

    (problem,) = compared(baseline, candidate, "fidelity").problems

    assert "fails fidelity" in problem
    assert said in problem


def test_a_model_that_skips_its_thoughts_once_is_noted_and_not_failed():
    comparison = compared(replying(THINKS), thinking_unless_asked("17 times", WORDS))

    assert comparison.problems == []
    assert "unclear whether the candidate keeps thoughts" in "\n".join(comparison.notes)


def test_a_request_that_fails_once_is_chance():
    faults = iter(["status"])

    comparison = compared({}, {"fault": lambda request: next(faults, None)})

    assert [each for each in comparison.behaviour if each.baseline != each.candidate] == []


def test_a_misspelt_behaviour_is_corrected():
    with pytest.raises(InputError) as raised:
        compared({}, {}, "behavior")

    assert raised.value.problems[0].remedy == "Did you mean behaviour?"


def test_a_trait_that_the_baseline_lacks_is_not_required():
    broken = {"refuses": ["seed", "min_tokens"], **damaging_streams(lambda words: words[::2])}

    assert compared(broken, broken).problems == []
    assert compared(broken, {}).problems == []


@pytest.mark.parametrize(
    ("check", "loss"), [("stream", "every other word"), ("reasoning", "thoughts in content")]
)
def test_a_named_check_brings_its_traits(check, loss):
    baseline, candidate, said = LOSSES[loss]

    assert said in "\n".join(compared(baseline, candidate, check).problems)


def test_a_tool_call_that_was_not_judged_is_not_shown_as_passed():
    no_call = replying("It is sunny.", lambda request: "tools" in request)

    comparison = compared(no_call, no_call, None, prompts=2)

    check = summary_json(comparison)["candidate"]["checks"][3]
    assert (check["judged"], check["passed"], comparison.exit_code) == (False, None, 0)
    assert "The check tool_call was not judged." in summary_text(comparison)
    assert comparison.candidate.checks[3].details.startswith("tool_call not judged")


def answer(words):
    return Answer(0, text=" ".join(words), output_tokens=24)


def wavering(draw):
    """Sound text that takes one of two ways at every sixth word."""
    words, way = [], 0
    for index in range(24):
        way = 2 * way + draw.randrange(2) if index % 6 == 5 else way
        words.append(f"w{index}x{way}")
    return words


def wavering_server(draw, damage=lambda words: words):
    return stream_agreement(
        [
            RepeatedAnswers(
                [answer(wavering(draw)) for _ in range(3)],
                [answer(damage(wavering(draw))) for _ in range(2)],
            )
            for _ in range(6)
        ]
    )


def test_a_server_that_words_each_answer_differently_raises_no_alarm_unless_streams_are_damaged():
    draw = random.Random(0)

    assert {wavering_server(draw).holds for _ in range(200)} == {True}
    assert wavering_server(draw, lambda words: words[::2]).holds is False


@pytest.mark.parametrize("stream", ["a b d e f g", "a b b c d e f g"])
def test_one_stream_that_lacks_or_repeats_a_word_is_enough(stream):
    whole = answer("abcdefg")

    assert (
        stream_agreement([RepeatedAnswers([whole, whole], [answer(stream.split())])]).holds is False
    )
