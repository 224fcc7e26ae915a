"""`fidelity` on servers whose log probabilities are known."""

import math
from dataclasses import replace

import pytest

from tests.support.scripted_server import WORDS, scripted_server
from topstitch.recipe.check_model import Fidelity
from topstitch.serving.checks.faults import Fault, FaultKind
from topstitch.serving.checks.fidelity import judge_fidelity
from topstitch.serving.checks.probe import record_answers
from topstitch.serving.checks.prompts import SHARED_PREFIX
from topstitch.serving.checks.recording import Recording, Trace
from topstitch.serving.client.answer import Token
from topstitch.serving.client.endpoint import Endpoint

OPTIONS = Fidelity(prompts=8)


def judged(baseline, candidate):
    def recording(script):
        with scripted_server(**{"certainty": 0.8, **script}) as server:
            return record_answers(Endpoint(server.url), OPTIONS)

    return judge_fidelity(recording(baseline), recording(candidate))


def written(length, second=" off"):
    """Sixteen answers that repeat one token, with one other on each list."""
    tokens = (Token(" on", {" on": -0.5, second: -1.0}),) * length
    traces = (Trace("Go.", False, " on" * length, tokens, None),) * 16
    return Recording(OPTIONS, traces, traces)


def in_a_batch(certainty):
    """Each prompt comes alone first."""
    seen = set()

    def of(request):
        prompt = request["messages"][0]["content"]
        is_second = prompt in seen
        seen.add(prompt)
        return certainty if is_second else 0.8

    return {"certainty": of}


@pytest.mark.parametrize(("certainty", "passed"), [(0.8, True), (0.79, True), (0.7, False)])
def test_the_same_text_from_other_numbers(certainty, passed):
    result = judged({}, {"certainty": certainty})

    assert (result.passed, result.identical) == (passed, 16)
    assert [each.mean for each in result.drifts] == pytest.approx([0.8 - certainty] * 3)


def test_the_limit_follows_the_baselines_own_variation():
    result = judged(in_a_batch(0.74), {"certainty": 0.7})

    assert (result.passed, result.noise, result.limit) == pytest.approx((True, 0.06, 0.12))


def test_a_fault_in_one_way_of_serving_is_not_averaged_away():
    def after_the_prefix(request):
        return 0.76 if request["messages"][0]["content"].startswith(SHARED_PREFIX) else 0.8

    batch, prefix = judged({}, in_a_batch(0.76)), judged({}, {"certainty": after_the_prefix})

    assert (batch.passed, prefix.passed) == (False, False)
    assert "4.00% in a batch" in batch.summary
    assert "4.00% after a shared prefix" in prefix.summary


def test_answers_may_not_part_on_a_token_that_the_other_side_ruled_out():
    result = judged({}, {"reply": WORDS.replace("night", "noon")})

    assert result.passed is False
    assert "token 15 is ' noon', and the baseline's ' night'" in result.details


def test_figures_that_are_not_numbers_fail():
    result = judged({}, {"certainty": math.nan})

    assert result.passed is False
    assert "not numbers" in result.summary


@pytest.mark.parametrize(
    ("candidate", "said"),
    [
        ({"certainty": None}, "it gives no log probabilities, and the baseline does"),
        ({"refuses": ["logprobs"]}, "it refuses `logprobs`, which the baseline accepts"),
        ({"refuses": ["chat_template_kwargs"]}, "it refuses `chat_template_kwargs`"),
    ],
)
def test_a_candidate_must_give_what_the_baseline_gives(candidate, said):
    result = judged({}, candidate)

    assert result.passed is False
    assert said in result.summary


def test_a_candidate_that_fails_its_requests_is_not_merely_unjudged():
    assert judged({}, {"fault": "status"}).passed is False


@pytest.mark.parametrize(
    ("baseline", "candidate", "reason"),
    [
        ({"certainty": None}, {}, "the baseline gives no log probabilities"),
        ({"refuses": ["logprobs"]}, {"refuses": ["logprobs"]}, "the baseline gives no log"),
        ({"fault": "status"}, {"certainty": None}, "the baseline's own answers are faulty"),
        ({"reply": "!!!!"}, {}, "the baseline's own answers are faulty"),
        ({"reply": "Yes."}, {"reply": "Yes."}, "only 8 tokens in common"),
        (in_a_batch(0.5), {}, "the baseline drifts by 30.0% from itself"),
    ],
)
def test_what_cannot_be_judged_is_neither_passed_nor_failed(baseline, candidate, reason):
    result = judged(baseline, candidate)

    assert result.passed is None
    assert reason in result.details


@pytest.mark.parametrize("tail", [" <|im_end|>", " " + "!" * 30, " and so on" * 12])
def test_rubbish_after_the_tokens_that_agree_fails(tail):
    result = judged({}, {"reply": WORDS + tail})

    assert result.passed is False
    assert "16 are broken" in result.summary


@pytest.mark.parametrize(("prompts", "passed"), [(1, True), (4, True), (5, False)])
def test_a_loop_on_a_few_prompts_may_be_chance(prompts, passed):
    sound = written(9)
    looping = replace(sound.alone[0], fault=Fault(FaultKind.LOOP, "looping phrase"))
    candidate = replace(sound, batched=(looping,) * prompts + sound.batched[prompts:])

    assert judge_fidelity(sound, candidate).passed is passed


@pytest.mark.parametrize(
    ("baseline", "candidate", "said"),
    [(WORDS, "a lighthouse", "it ends after 2"), ("a lighthouse warns", WORDS, "baseline ends")],
)
def test_an_answer_may_not_end_where_the_other_is_sure_to_go_on(baseline, candidate, said):
    result = judged({"reply": baseline}, {"reply": candidate})

    assert result.passed is False
    assert said in result.details


@pytest.mark.parametrize("stop", ["", "</s>", "<|im_end|>"])
def test_an_answer_may_end_where_the_other_considered_it(stop):
    assert judge_fidelity(written(9, stop), written(6, stop)).passed is True
