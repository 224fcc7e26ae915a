"""Run `topstitch sweep` or `vllm bench serve` against the timed server, and see what it costs."""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.load_generator.timed_server import Pace, timed_servers
from benchmarks.serving_vllm.environment import QUIET, WRITE_BYTECODE
from tests.support.tools import CACHE

# What `vllm bench serve` calls, without loading the other commands.
_BENCH_SERVE = """
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser
add_cli_args(parser := FlexibleArgumentParser())
main(parser.parse_args())
"""


@dataclass(frozen=True)
class Cost:
    cpu_per_token: float  # Seconds, from the first token to the last, the warm-up included.
    megabytes: float  # The sum of each process's peak.


@dataclass(frozen=True)
class Measured:
    pace: Pace
    streams: int  # Over all endpoints.
    tokens_per_s: float
    ttft_error: float | None  # The client's median, less the server's own.
    cost: Cost
    warns: bool = False
    workers: int = 1

    @property
    def true_tokens_per_s(self):
        """The throughput of streams that never wait between requests."""
        return self.streams * self.pace.tokens / self.pace.seconds

    @property
    def error(self):
        return self.tokens_per_s / self.true_tokens_per_s - 1


async def with_topstitch(pace, streams, waves, *options, endpoints=1):
    async with timed_servers(pace, endpoints) as urls:
        with tempfile.TemporaryDirectory() as folder:
            command = [
                *(sys.executable, "-m", "topstitch", "sweep", "--model=clock", "--repeats=1"),
                *(f"--concurrency={streams}", f"--requests={streams * waves}", "--json"),
                *(f"--output-tokens={pace.tokens}", f"--output={folder}", *options),
                *(f"--endpoint={url}" for url in urls),
            ]
            cost = await _run(command, pace, Path(folder))
            (point,) = json.loads(Path(folder, "stdout").read_text())["points"]
            (server,) = json.loads(Path(folder, "samples.json").read_text())["servers"]
    error = point["ttft_p50"] and point["ttft_p50"] - median(pace.waits[-streams * waves :])
    warns = point["limit"] == "load generator"
    rate, workers = point["output_tokens_per_s"], server["runs"][0]["workers"]
    return Measured(pace, streams * endpoints, rate, error, cost, warns, workers)


async def with_vllm(environment, pace, streams, waves):
    async with timed_servers(pace) as (url,):
        with tempfile.TemporaryDirectory() as folder:
            options = {
                "backend": "openai-chat",
                "base-url": url,
                "endpoint": "/v1/chat/completions",
                "model": "clock",
                "tokenizer": _write_tokenizer(Path(folder)),
                "dataset-name": "random",
                "random-input-len": 128,
                "random-output-len": pace.tokens,
                "num-prompts": streams * waves,
                "num-warmups": streams,  # As a sweep has.
                "max-concurrency": streams,
                "result-filename": f"{folder}/result.json",
            }
            command = [
                # The environment may be read-only, and compiling it takes half a minute.
                *(environment / "bin/python", "-X", f"pycache_prefix={CACHE / 'vllm-bytecode'}"),
                *("-c", _BENCH_SERVE, "--ignore-eos", "--disable-tqdm", "--save-result"),
                *(f"--{name}={value}" for name, value in options.items()),
            ]
            cost = await _run(command, pace, Path(folder))
            result = json.loads(Path(folder, "result.json").read_text())
    assert result["total_output_tokens"] == streams * waves * pace.tokens, result
    error = result["median_ttft_ms"] / 1000 - median(pace.waits[-streams * waves :])
    return Measured(pace, streams, result["output_throughput"], error, cost)


def _write_tokenizer(folder):
    """A vocabulary of whole words, from which vLLM makes up its prompts."""
    words = {word: index for index, word in enumerate(["w", *(f"w{n}" for n in range(999))])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words, "unk_token": "w"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return folder


async def _run(command, pace, folder):
    """Run a client. Its processor time counts under load, not while it starts or reports."""
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=stdout, stderr=stderr, env=os.environ | QUIET | WRITE_BYTECODE
        )
    seconds, peaks, before, after, answered = {}, {}, 0, 0, 0
    while process.returncode is None:
        for pid in _family(process.pid):
            with suppress(OSError, IndexError):
                seconds[pid], peaks[pid] = _cpu_seconds(pid), _peak_megabytes(pid)
        if not (pace.agenda or pace.answered):
            before = sum(seconds.values())
        if pace.answered > answered:
            after, answered = sum(seconds.values()), pace.answered
        await asyncio.sleep(0.02)
    assert process.returncode == 0, (folder / "stderr").read_text()[-3000:]
    return Cost((after - before) / (answered * pace.tokens), sum(peaks.values()))


def _family(pid):
    with suppress(OSError):
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    return []


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
