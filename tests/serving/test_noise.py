"""Headlines and thresholds, from repeats whose figures are known."""

import math
import random

import pytest

from topstitch.errors import InputError
from topstitch.recipe.profile_model import Thresholds
from topstitch.report.serving.files import summary_json, summary_text, write_reports
from topstitch.serving.comparison import Comparison
from topstitch.serving.load.noise import noise_of
from topstitch.serving.load.samples import Reading, Run, Sample
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import LatencyTarget, Sweep


def side(*rates, name="a"):
    runs = tuple(Run(1, 1, (Sample(0, 0, 0.01, 100 / rate, 9, 100),)) for rate in rates)
    return Measurement(name=name, runs=runs)


def compared(old, new, **thresholds):
    return Comparison(Workload(), Thresholds(**thresholds), side(*old), side(*new))


def test_a_range_that_includes_zero_is_no_gain_in_any_report(tmp_path):
    comparison = compared((100, 150, 201), (151, 200, 273))

    _, markdown, html = (file.read_text() for file in write_reports(comparison, tmp_path))
    document = summary_json(comparison)

    assert document["headline"] == (
        "The candidate passes. Throughput, by concurrency: within noise at 1 (-25% to +173%)."
        " About 16 repeats would settle it."
    )
    assert summary_text(comparison).endswith(document["headline"])
    assert document["headline"] in html
    assert document["headline"] in markdown.replace("\\", "")
    noise = document["changes"][0]["output_tokens_per_s"]["noise"]
    assert (noise["verdict"], noise["repeats_to_settle"]) == ("within noise", 16)


@pytest.mark.parametrize(
    ("old", "new", "ending"),
    [
        ((100, 104), (150, 160), "+50% at 1 (+44% to +60%)."),
        ((100, 125), (150, 160), "(-16% to +128%). About 5 repeats would settle it."),
        ((100,), (150,), "+50% at 1. With one repeat, the noise is unknown."),
        ((10, *[100] * 9), [110] * 10, "concurrency: +10% to +10% at 1."),
        ((50, 200), (50, 200), "It would take over 1,000 repeats to settle it."),
    ],
)
def test_headlines(old, new, ending):
    assert summary_json(compared(old, new))["headline"].endswith(ending)


def test_the_advised_repeats_do_settle_it_and_equal_servers_stay_within_noise():
    draws = random.Random(0)

    def share_settled(gain, repeats):
        def rates(mean):
            return [mean * math.exp(draws.gauss(0, 0.1)) for _ in range(repeats)]

        verdicts = [noise_of(rates(100), rates(100 * gain)).verdict for _ in range(400)]
        return verdicts.count("beyond noise") / len(verdicts)

    typical = [100 * math.exp(step) for step in (-0.1, 0, 0.1)]
    advised = noise_of(typical, [1.1 * rate for rate in typical]).repeats_to_settle

    assert 0.7 < share_settled(1.1, advised) < 0.9
    assert max(share_settled(1, repeats) for repeats in (2, 3, 4, 5, advised)) < 0.08


@pytest.mark.parametrize(
    ("old", "new", "threshold", "said"),
    [
        ((100, 201), (151, 273), {"min_change_percent": 20}, "range from -24.9 to 173"),
        ((100, 201), (151, 273), {"min_change_percent": -5}, "within noise"),
        ((100,), (151,), {"min_change_percent": 20}, "one repeat cannot tell"),
        ((100, 100), (100, 200, 200), {"min_request_tokens_per_s": 150}, "within noise"),
        ((100, 100), (50, *[100] * 30), {"max_latency_p95": 1.5}, "within noise"),
    ],
)
def test_a_threshold_is_not_passed_on_noise(old, new, threshold, said):
    comparison = compared(old, new, **threshold)

    (problem,) = comparison.problems
    assert said in problem
    assert summary_json(comparison)["headline"].startswith("The candidate does not pass.")


def test_a_threshold_that_every_repeat_meets_is_passed():
    assert compared((100, 104), (150, 160), min_change_percent=20).problems == []


@pytest.mark.parametrize(
    ("first", "second", "ending"),
    [
        ((100, 130), (110, 140), "lead over a at concurrency 1 is within noise. About 73 repeats"),
        ((100,), (110,), "the noise is unknown"),
        ((100, 101), (150, 151), None),
    ],
)
def test_a_sweep_says_when_its_choice_rests_on_noise(first, second, ending):
    swept = Sweep(Workload(), LatencyTarget(), (side(*first), side(*second, name="b")))

    headline = summary_json(swept)["headline"]

    assert headline.startswith("Run the profile b")
    assert ending in headline if ending else "noise" not in headline


def replicas(*seconds, readings=()):
    runs = tuple(
        Run(
            4,
            1,
            tuple(Sample(n, 0, 0.1, took, 9, 100) for n, took in enumerate(each)) * 4,
            readings,
        )
        for each in seconds
    )
    both = Measurement(name="2 replicas", endpoints=("http://a", "http://b"), runs=runs)
    return summary_json(Sweep(Workload(), LatencyTarget(), (both,)))


def test_a_slow_replica_is_named_with_its_own_figures():
    swept = replicas((1, 4), (1, 4), readings=(Reading(0, 0, 4, 0, 0), Reading(1, 0, 1, 3, 0)))

    assert swept["headline"].endswith("The replica http://b is slow.")
    own = [(each["slow"], each["points"][0]["running"]) for each in swept["replicas"]]
    assert own == [(False, 4), (True, 1)]
    lag, queue = swept["notes"]
    assert "25% at 4" in lag
    assert queue.startswith("http://b: the scheduler is the limit")
    assert "at most 1 and kept up to 3 waiting" in queue


def test_a_replica_that_lags_in_one_repeat_only_is_not_called_slow():
    assert "slow" not in replicas((1, 4), (1, 1.1))["headline"]


def test_reports_replace_only_reports_that_nobody_edited(tmp_path):
    comparison = compared((100, 150), (151, 200))
    write_reports(comparison, tmp_path)
    samples, markdown, _ = write_reports(comparison, tmp_path)
    markdown.write_text("My notes")

    with pytest.raises(InputError, match="was edited"):
        write_reports(comparison, tmp_path)
    samples.unlink()
    with pytest.raises(InputError, match="not an earlier report"):
        write_reports(comparison, tmp_path)
    assert markdown.read_text() == "My notes"


def test_samples_with_damaged_checksums_are_named(tmp_path):
    samples = '{"version": 1, "workload": {}, "servers": [], "reports": ["report.md"]}'
    (tmp_path / "samples.json").write_text(samples)

    with pytest.raises(InputError, match="`reports` are damaged"):
        write_reports(compared((100, 150), (151, 200)), tmp_path)
