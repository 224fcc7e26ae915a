"""Figures and verdicts from samples whose times are known."""

import pytest

from topstitch.recipe.profile_model import Thresholds
from topstitch.serving.client.answer import Answer
from topstitch.serving.comparison import Comparison
from topstitch.serving.load.figures import points_of
from topstitch.serving.load.samples import Reading, Run, Sample
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import LatencyTarget, Sweep


def sample(started, finished, tokens=100, endpoint=0, **fields):
    return Sample(endpoint, started, started + 0.5, finished, 200, tokens, **fields)


def run(concurrency, rate, **fields):
    """Its streams all take the same time, and together give `rate`."""
    return Run(concurrency, 1, (sample(0, 100 * concurrency / rate),) * concurrency, **fields)


def measured(*runs, name="a", **fields):
    return Measurement(name=name, runs=runs, **fields)


def test_replicas_share_one_window_and_their_rates_are_not_summed():
    (point,) = points_of([Run(1, 1, (sample(1, 2), sample(2, 11, endpoint=1)))])

    assert point.figures.output_tokens_per_s == 200 / 10
    assert point.requests == 1


def test_capacity_is_the_lowest_repeat():
    (point,) = points_of([run(2, 50), run(2, 40), run(2, 80)])

    assert point.figures.output_tokens_per_s == 40


@pytest.mark.parametrize(("gap", "limit"), [(0.001, None), (0.01, "load generator")])
def test_streams_that_are_opened_slowly_are_the_generators_limit(gap, limit):
    samples = tuple(sample(index * gap, index * gap + 5) for index in range(100))

    assert points_of([Run(100, 1, samples)])[0].limit == limit


def test_percentiles_and_rates():
    (point,) = points_of([Run(1, 1, tuple(sample(0, seconds) for seconds in range(1, 12)))])

    figures = point.figures
    latencies = figures.latency_p50, figures.latency_p95, figures.latency_p99
    assert latencies == pytest.approx((6, 10.5, 10.9))
    assert (figures.ttft_p50, figures.prompt_tokens_per_s) == (0.5, 400)
    assert figures.request_tokens_per_s == pytest.approx(100 / 6)


def test_first_token_is_not_the_chunk_with_only_a_role():
    answer = Answer(0)
    for now, delta in enumerate(['"role": "assistant"', '"reasoning": "a"', '"content": "b"'], 1):
        answer.take_line(b'data:{"choices": [{"delta": {%s}}]}\r' % delta.encode(), now)

    assert (answer.first_token, answer.reasoning, answer.text) == (2, "a", "b")


@pytest.mark.parametrize(
    ("rates", "target", "concurrency", "reason"),
    [
        ((100, 190, 300, 305), LatencyTarget(), 4, "only waiting"),
        ((100, 190, 300, 200), LatencyTarget(), 4, "only waiting"),
        ((100, 101, 99, 100), LatencyTarget(), 1, "only waiting"),
        ((100, 190, 300, 500), LatencyTarget(), 8, "highest load tried"),
        ((100, 190, 300, 500), LatencyTarget(max_latency_p95=1.1), 2, "latency target"),
    ],
)
def test_operating_point(rates, target, concurrency, reason):
    best = Sweep(Workload(), target, (measured(*map(run, (1, 2, 4, 8), rates)),)).recommended

    assert best.point.concurrency == concurrency
    assert reason in best.reason


def test_a_profile_that_needs_more_load_for_no_more_throughput_is_not_the_best():
    early = measured(run(4, 195), run(8, 200), name="early")
    late = measured(run(4, 116), run(8, 196), name="late")

    best = Sweep(Workload(), LatencyTarget(), (late, early)).recommended

    assert (best.measurement.name, best.point.concurrency) == ("early", 4)


@pytest.mark.parametrize(
    ("higher", "reason", "note"),
    [
        (Run(96, 1, (sample(0, 100),) * 128), "too few requests", "multiple of each concurrency"),
        (run(96, 128, readings=[Reading(0, 0, 64, 0, 0.1)]), "did not reach", "A proxy"),
    ],
)
def test_load_that_was_not_really_offered_is_not_blamed_on_the_server(higher, reason, note):
    lower = run(64, 128, readings=[Reading(0, 0, 62, 0, 0.1)])
    swept = Sweep(Workload(), LatencyTarget(), (measured(lower, higher),))

    assert reason in swept.recommended.reason
    (said,) = swept.notes
    assert note in said
    assert "concurrency 96" in said


def test_an_unreachable_target_fails():
    swept = Sweep(Workload(), LatencyTarget(max_ttft_p95=0.4), (measured(run(1, 100)),))

    assert (swept.recommended, swept.exit_code) == (None, 1)


def test_an_invalid_point_is_never_recommended():
    fast = Run(2, 1, (sample(0, 0.6), sample(0, 0.6, tokens=3, short=True)))
    swept = Sweep(Workload(), LatencyTarget(), (measured(run(1, 10), fast),))

    assert (swept.recommended.point.concurrency, swept.exit_code) == (1, 1)


@pytest.mark.parametrize(
    ("readings", "generator", "limit"),
    [
        ([(1, 3, 0.1)] * 3, {}, "scheduler"),
        ([(2, 2, 0.98)] * 3, {}, "KV cache"),
        ([(1, 3, 0.1)] + [(3, 0, 0.1)] * 9, {}, None),
        ([], {"generator_busy": 0.95}, "load generator"),
        ([], {"generator_lag": 1.0}, "load generator"),
        ([], {"generator_busy": 0.5, "generator_lag": 0.06}, None),
    ],
)
def test_what_the_limit_is(readings, generator, limit):
    side = measured(run(4, 100, readings=[Reading(0, 0, *each) for each in readings], **generator))

    assert side.points[0].limit == limit
    assert [limit in note for note in side.notes] == ([True] if limit else [])


def test_a_dead_server_is_not_blamed_on_the_load_generator():
    refused = Run(1, 1, (sample(0, 0.001, error="refused"),), generator_busy=0.95)

    assert measured(refused).notes == []


def test_change_has_its_spread_over_repeats():
    sides = measured(run(1, 100), run(1, 125)), measured(run(1, 150), run(1, 160))

    change = Comparison(Workload(), Thresholds(), *sides).speed[0].changes["output_tokens_per_s"]

    assert (change.percent, change.low, change.high) == pytest.approx((50, 20, 60))


@pytest.mark.parametrize(
    ("name", "met", "missed"),
    [
        ("min_output_tokens_per_s", 120, 121),
        ("min_request_tokens_per_s", 59, 61),
        ("min_change_percent", -11, -9),
        ("max_ttft_p95", 0.5, 0.4),
        ("max_latency_p95", 1.7, 1.6),
        ("max_startup_seconds", 30, 29),
        ("min_kv_cache_tokens", 4096, 4097),
    ],
)
def test_thresholds(name, met, missed):
    baseline = measured(run(1, 100), run(2, 100))
    candidate = measured(run(1, 90), run(2, 120), first_startup_seconds=30, kv_cache_tokens=4096)

    def problems(limit):
        return Comparison(Workload(), Thresholds(**{name: limit}), baseline, candidate).problems

    assert problems(met) == []
    assert {problem.split()[0] for problem in problems(missed)} == {name}


@pytest.mark.parametrize("name", ["max_startup_seconds", "max_fault_rate", "min_kv_cache_tokens"])
def test_a_threshold_that_could_not_be_measured_is_not_met(name):
    side = measured(run(1, 100))

    (problem,) = Comparison(Workload(), Thresholds(**{name: 1}), side, side).problems

    assert "could not be measured" in problem
