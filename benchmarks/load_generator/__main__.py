"""The load generator's errors and costs against a server that only keeps time.

The true throughput is that of streams that never wait between requests.
"""

import argparse
from pathlib import Path

import uvloop

from benchmarks.load_generator.clients import with_topstitch, with_vllm
from benchmarks.load_generator.timed_server import Pace
from benchmarks.serving_vllm.environment import vllm_environment
from topstitch.serving.load.generator import allow_connections

_HEADER = (
    "| Client | Streams | True tokens/s | Error | First token's error (ms) | CPU for a token (µs)"
    " | Tokens in a write | Memory (MB) | Workers | Warns |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|--:|---|"
)


def print_row(client, streams, pace, measured):
    truth = streams * pace.tokens / pace.seconds
    cells = [
        client,
        f"{streams:,}",
        f"{truth:,.0f}",
        f"{measured.tokens_per_s / truth - 1:+.1%}",
        "" if measured.ttft_error is None else f"{1000 * measured.ttft_error:+.1f}",
        f"{1e6 * measured.cost.cpu_per_token:.1f}",
        f"{pace.answered * pace.tokens / (pace.writes or pace.answered):.1f}",
        f"{measured.cost.megabytes:,.0f}",
        str(measured.workers),
        "yes" if measured.warns else "no",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


async def beside_vllm(options):
    environment = options.vllm or vllm_environment()
    for streams in options.streams:
        pace = Pace(0.1, 40, 120)
        print_row("Topstitch", streams, pace, await with_topstitch(pace, streams, 2, "--workers=1"))
        pace = Pace(0.1, 40, 120)
        measured = await with_vllm(environment, pace, streams, 2)
        print_row("`vllm bench serve`", streams, pace, measured)


async def ceiling(options):
    """One worker at over 60,000 chunks a second, and then at more than it can take."""
    for pace, waves in ((Pace(0.1, 64, 256), 2), (Pace(0.01, 1000, 32), 16)):
        print_row("Topstitch", 1000, pace, await with_topstitch(pace, 1000, waves, "--workers=1"))


async def batch(options):
    """32,768 whole answers from eight endpoints."""
    pace = Pace(0.005, 200, 256)
    measured = await with_topstitch(pace, 256, 16, "--no-stream", endpoints=8)
    print_row("Topstitch, `--no-stream`", 8 * 256, pace, measured)


STAGES = {"beside-vllm": beside_vllm, "ceiling": ceiling, "batch": batch}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--streams", nargs="+", type=int, default=[100, 1000], help="Beside vLLM.")
    parser.add_argument(
        "--vllm", type=Path, help="An environment with vLLM. By default one is built and cached."
    )
    options = parser.parse_args()
    allow_connections(8192)
    print(_HEADER)
    for stage in options.stages:
        uvloop.run(STAGES[stage](options))


if __name__ == "__main__":
    main()
