"""The load generator's errors and costs against a server that only keeps time.

It prints a table, then each target with whether it is met. It exits 1 if one is missed.
"""

import argparse
import sys
from pathlib import Path

import uvloop

from benchmarks.load_generator.clients import with_topstitch, with_vllm
from benchmarks.load_generator.timed_server import Pace
from benchmarks.serving_vllm.environment import vllm_environment
from topstitch.serving.load.generator import allow_connections

_HEADER = (
    "| Client | Streams | True tokens/s | Error | First token's error (ms) | CPU (µs/token)"
    " | Memory (MB) |\n|---|--:|--:|--:|--:|--:|--:|"
)
_TOLERANCE = 0.03
_CHUNKS_ON_A_CORE = 60_000
_BATCH_TOKENS = 400_000
_MOST_MEGABYTES = 1000


def print_row(client, measured):
    cells = [
        client,
        f"{measured.streams:,}",
        f"{measured.true_tokens_per_s:,.0f}",
        f"{measured.error:+.1%}",
        "" if measured.ttft_error is None else f"{1000 * measured.ttft_error:+.1f}",
        f"{1e6 * measured.cost.cpu_per_token:.1f}",
        f"{measured.cost.megabytes:,.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


async def beside_vllm(options):
    """Both clients on the same load. Each stage returns its targets, and whether they are met."""
    environment, targets = options.vllm or vllm_environment(), {}
    for streams in options.streams:
        ours = await with_topstitch(Pace(0.1, 40, 120), streams, 2, "--workers=1")
        print_row("Topstitch", ours)
        theirs = await with_vllm(environment, Pace(0.1, 40, 120), streams, 2)
        print_row("`vllm bench serve`", theirs)
        figures = {
            "error in throughput": (ours.error, theirs.error),
            "error in the first token": (ours.ttft_error, theirs.ttft_error),
            "processor time": (ours.cost.cpu_per_token, theirs.cost.cpu_per_token),
        }
        for name, (own, other) in figures.items():
            targets[f"Less {name} than vLLM at {streams:,} streams"] = abs(own) < abs(other)
    return targets


async def ceiling(options):
    """One worker at over 60,000 chunks a second, and then at more than it can take."""
    pace = Pace(0.1, 64, 256)
    fast = await with_topstitch(pace, 1000, 4, "--workers=1")
    print_row("Topstitch", fast)
    beyond = await with_topstitch(Pace(0.01, 1000, 32), 1000, 16, "--workers=1")
    print_row("Topstitch, overloaded", beyond)
    # A late server writes several chunks at once, which are cheaper to read. They count as one.
    together = pace.answered * pace.tokens / pace.writes
    on_a_core = 1 / (fast.cost.cpu_per_token * together)
    streamed = (
        f"One worker streams {fast.tokens_per_s:,.0f} chunks a second, {together:.2f} in a write,"
        f" within {_TOLERANCE:.0%} and with no warning"
    )
    return {
        streamed: fast.tokens_per_s >= _CHUNKS_ON_A_CORE and _is_right(fast),
        f"By its CPU time, a core takes {on_a_core:,.0f} a second": on_a_core >= _CHUNKS_ON_A_CORE,
        "Overloaded, it says that it is the limit": beyond.warns,
        **_memory("Streamed", fast, beyond),
    }


async def batch(options):
    """32,768 whole answers from eight endpoints."""
    measured = await with_topstitch(Pace(0.005, 200, 256), 256, 16, "--no-stream", endpoints=8)
    print_row("Topstitch, `--no-stream`", measured)
    target = (
        f"It measures {measured.tokens_per_s:,.0f} tokens a second over eight endpoints"
        f" (workers: {measured.workers}), within {_TOLERANCE:.0%} and with no warning"
    )
    is_met = measured.true_tokens_per_s >= _BATCH_TOKENS and _is_right(measured)
    return {target: is_met, **_memory("Not streamed", measured)}


def _is_right(measured):
    return abs(measured.error) <= _TOLERANCE and not measured.warns


def _memory(load, *runs):
    most = max(each.cost.megabytes for each in runs)
    return {f"{load}, memory stays under 1 GB, at {most:,.0f} MB": most < _MOST_MEGABYTES}


STAGES = {"beside-vllm": beside_vllm, "ceiling": ceiling, "batch": batch}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--streams", nargs="+", type=int, default=[100, 1000], help="Beside vLLM.")
    parser.add_argument(
        "--vllm", type=Path, help="An environment with vLLM. By default one is built and cached."
    )
    options = parser.parse_args()
    if options.vllm and not (options.vllm / "bin/python").exists():
        parser.error(f"{options.vllm} has no bin/python; name a virtual environment with vLLM")
    allow_connections(8192)
    print(_HEADER)
    targets = {}
    for stage in options.stages:
        targets |= uvloop.run(STAGES[stage](options))
    print()
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
