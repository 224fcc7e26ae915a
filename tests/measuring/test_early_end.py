"""What `sweep` and `compare` leave when Ctrl-C or an error ends them."""

import json
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.support.project import TOPSTITCH, topstitch
from tests.support.scripted_server import scripted_server

SMALL = ["--concurrency", "1,2", "--requests", 2, "--output-tokens", 6, "--repeats", 2]
WARM_UP, RUN = 1, 2  # Requests.


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def interrupted(server, answered, *arguments):
    """Press Ctrl-C after that many answers from the server, and return the servers saved."""

    def interrupt(_):
        if len(server.state.requests) == answered + 1:
            running.send_signal(signal.SIGINT)
        return "hang" if len(server.state.requests) > answered else None

    server.script.fault = interrupt
    command = map(str, [*TOPSTITCH, *arguments, *SMALL, "--concurrency", 1, "--output", "out"])
    # A suite that was started in the background would pass on that Ctrl-C is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as running:
        said = running.stderr.read()
    assert (running.returncode, "Traceback" in said) == (130, False), said
    return saved_servers()


def saved_servers():
    return json.loads(Path("out/samples.json").read_text())["servers"]


def test_an_interrupted_sweep_keeps_its_runs_and_recommends_nothing():
    with scripted_server() as server:
        (side,) = interrupted(server, WARM_UP + RUN, "sweep", "--endpoint", server.url)

    assert ([len(run["samples"]) for run in side["runs"]], side["complete"]) == ([2], False)
    report = Path("out/report.md").read_text()
    assert "Incomplete" in report
    assert "only 1 of those 2 runs" in report
    assert "Run at" not in report


def test_an_interrupted_comparison_claims_no_verdict_and_no_spread():
    with scripted_server() as old, scripted_server() as new:
        sides = ["--baseline", old.url, "--candidate", new.url, "--checks", "completion"]
        baseline, candidate = interrupted(new, 1 + WARM_UP + RUN, "compare", *sides)

    assert (baseline["complete"], candidate["complete"]) == (True, False)
    report = Path("out/report.md").read_text()
    assert "Incomplete" in report
    assert "Speed at concurrency 1" in report
    assert "% to " not in report


def test_checks_that_had_ended_are_kept():
    with scripted_server() as old, scripted_server() as new:
        sides = ["--baseline", old.url, "--candidate", new.url, "--checks", "completion,stream"]
        baseline, _ = interrupted(old, 1, "compare", *sides)

    assert [check["name"] for check in baseline["checks"]] == ["completion"]


def without_its_candidate(meanwhile=lambda: None):
    with scripted_server() as old, scripted_server() as new:

        def go_away(_):
            new.shutdown()
            new.socket.close()
            meanwhile()

        old.script.fault = go_away
        sides = ["--baseline", old.url, "--candidate", new.url, "--checks", "stream"]
        return topstitch("compare", *sides, *SMALL, "--output", "out", expect=3), new.url


def test_a_candidate_that_goes_away_does_not_cost_the_baselines_figures():
    without_its_candidate()

    baseline, candidate = saved_servers()
    assert (len(baseline["checks"]), len(baseline["runs"]), baseline["failure"]) == (1, 4, None)
    assert (candidate["runs"], bool(candidate["failure"])) == ([], True)


def test_reports_that_cannot_be_written_do_not_hide_what_ended_the_run():
    compared, candidate = without_its_candidate(Path("out").touch)

    assert "the reports were not written" in compared.stderr
    assert candidate in compared.stderr.splitlines()[-2]


def test_reports_that_cannot_be_written_do_not_cost_the_figures():
    with scripted_server(fault=lambda _: Path("out").touch()) as server:
        options = [*SMALL, "--output", "out", "--json"]
        swept = topstitch("sweep", "--endpoint", server.url, *options, expect=3).json

    assert (len(swept["points"]), swept["files"]) == (2, [])
