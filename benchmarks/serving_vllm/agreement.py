"""Topstitch's throughput beside `vllm bench serve`'s, on one server and one workload."""

import json
import os
import subprocess
from statistics import mean, stdev

from benchmarks.serving_vllm.base import VLLM
from benchmarks.serving_vllm.environment import QUIET, vllm_environment
from tests.support.small_model import model_folder
from topstitch.bases.reader import BaseReader
from topstitch.measuring.servers import RecipeImages
from topstitch.recipe.recipe import load_recipe
from topstitch.report.terminal import stderr_progress
from topstitch.serving.load.workload import Workload
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import server_of
from topstitch.store.cache import Cache
from topstitch.workflows.sweep import sweep

_STREAMS = 4
_WORKLOAD = Workload(
    concurrency=[_STREAMS], requests=16, input_tokens=32, output_tokens=32, repeats=1
)
# A shared machine's speed wanders by a tenth from one minute to the next, so one pair says little.
_PAIRS_IN_TURNS = 10
_PAIRS_AT_ONCE = 3
_TOLERANCE = 0.10


def agrees_with_vllm_bench(recipe_file):
    recipe = load_recipe(recipe_file)
    progress = stderr_progress()
    reader = BaseReader(Cache.default(), progress)
    image = RecipeImages(recipe, reader, LazyRunner("docker", reader, progress), progress).patched
    with server_of(image.staged, recipe.keys.profiles["cpu"], recipe_file.parent) as server:
        url, folder = server.start(600)[0].url, recipe_file.parent
        turns = (_in_turns(url, folder, pair % 2 == 0) for pair in range(_PAIRS_IN_TURNS))
        in_turns = _difference("In turns", turns)
        # The control: a change in the machine's speed falls on both alike.
        at_once = _difference("At once", (_at_once(url, folder) for _ in range(_PAIRS_AT_ONCE)))
    return max(abs(in_turns), abs(at_once)) <= _TOLERANCE


def _difference(method, pairs):
    measured = []
    for pair in pairs:
        measured.append(pair)
        print("Topstitch {:.1f} tokens/s, vllm bench {:.1f}".format(*pair), flush=True)
    ours, theirs = map(mean, zip(*measured, strict=True))
    error = stdev(one - other for one, other in measured) / len(measured) ** 0.5 / theirs
    print(
        f"{method}: means of {ours:.1f} and {theirs:.1f} tokens/s,"
        f" {ours / theirs - 1:+.1%} with a standard error of {error:.1%}"
    )
    return ours / theirs - 1


def _in_turns(url, folder, we_go_first):
    """The order alternates, so that a trend favours neither."""
    if we_go_first:
        return _ours(url), _theirs(url, folder)
    theirs = _theirs(url, folder)
    return _ours(url), theirs


def _at_once(url, folder):
    ours = []
    theirs = _theirs(url, folder, as_it_starts=lambda: ours.append(_ours(url)))
    return ours[0], theirs


def _ours(url):
    swept = sweep(endpoints=[url], workload=_WORKLOAD)
    assert not swept.problems, swept.problems
    return swept.recommended.point.figures.output_tokens_per_s


def _theirs(url, folder, as_it_starts=lambda: None):
    requests = _WORKLOAD.requests_to_send(_WORKLOAD.requests)
    prompts, result = folder / "prompts.jsonl", folder / "result.json"
    lines = (json.dumps({"prompt": request["messages"][0]["content"]}) for request in requests)
    prompts.write_text("\n".join(lines))
    extras = {key: requests[0][key] for key in ("min_tokens", "chat_template_kwargs")}
    options = {
        "backend": "openai-chat",
        "base-url": url,
        "endpoint": "/v1/chat/completions",
        "model": "smol",
        "tokenizer": model_folder(),
        "dataset-name": "custom",
        "dataset-path": prompts,
        "custom-output-len": _WORKLOAD.output_tokens,
        "num-prompts": len(requests),
        "num-warmups": _STREAMS,  # As a sweep has.
        "max-concurrency": _STREAMS,
        "temperature": 0,
        "extra-body": json.dumps(extras),
        "result-filename": result,
    }
    command = [
        *(vllm_environment() / "bin/python", *VLLM[1:], "bench", "serve"),
        *("--skip-chat-template", "--ignore-eos", "--disable-tqdm", "--save-result"),
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    environment = os.environ | QUIET | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as bench:
        for line in bench.stdout:
            if line.startswith("Warming up"):
                as_it_starts()
    assert bench.returncode == 0, "vllm bench serve failed"
    measured = json.loads(result.read_text())
    assert measured["total_output_tokens"] == len(requests) * _WORKLOAD.output_tokens, measured
    return measured["output_throughput"]
