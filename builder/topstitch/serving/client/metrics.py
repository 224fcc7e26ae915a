"""Read an engine's state from /metrics, for vLLM, SGLang and llama.cpp."""

import math
import re
from dataclasses import dataclass

from topstitch.errors import OutsideError
from topstitch.serving.client.chat import Client

_RUNNING = ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing")
_WAITING = ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred")
_CACHE_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage")
_LABELS = r'(?:\{(?:[^"}\n]|"(?:[^"\\\n]|\\.)*")*\})?'
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
# SGLang's processes that share one model's layers or tensors all report the same requests.
_SHARDS = ("tp_rank", "pp_rank", "moe_ep_rank")
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class EngineState:
    """An engine's metrics. None stands for a figure that it does not give."""

    running: int | None = None
    waiting: int | None = None
    kv_cache_usage: float | None = None
    kv_cache_tokens: int | None = None


def parse_metrics(text: str) -> EngineState:
    """Parse the Prometheus text of /metrics. Counts are summed over the server's engines."""
    # Blocks times block size would be wrong for hybrid models, so only the stated size counts.
    sizes = re.findall(r'(?m)^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', text)
    capacity = [*map(float, sizes)] or _values(text, ("sglang:max_total_num_tokens",))
    return EngineState(
        _total(_values(text, _RUNNING)),
        _total(_values(text, _WAITING)),
        max(_values(text, _CACHE_USAGE), default=None),
        _total(capacity),
    )


def kv_cache_tokens_in_log(log: str) -> int | None:
    """Read the KV cache's size in tokens from a vLLM log, or return None."""
    sizes = re.findall(r"KV cache size: (\d[\d,]*) tokens", log)
    return int(sizes[-1].replace(",", "")) if sizes else None


async def engine_state(client: Client) -> EngineState:
    """Fetch and parse the server's /metrics. The state is empty if that fails."""
    try:
        status, body = await client.get("/metrics")
    except OutsideError:
        return EngineState()
    return parse_metrics(body.decode(errors="replace")) if status == 200 else EngineState()


def _values(text: str, names: tuple[str, ...]) -> list[float]:
    """Return the value of the named metrics for each engine, counting its shards once."""
    engines: dict[frozenset[tuple[str, str]], float] = {}
    pattern = rf"(?m)^(?:{'|'.join(names)})({_LABELS})[ \t]+({_NUMBER})"
    lines = [
        (dict(_LABEL.findall(each)), float(value)) for each, value in re.findall(pattern, text)
    ]
    # With priority scheduling, SGLang gives the total under an empty priority, and its parts too.
    totals = [(labels, value) for labels, value in lines if not labels.get("priority")]
    for labels, value in totals or lines:
        engine = frozenset(pair for pair in labels.items() if pair[0] not in _SHARDS)
        if math.isfinite(value):
            engines[engine] = max(value, engines.get(engine, value))
    return list(engines.values())


def _total(values: list[float]) -> int | None:
    """Return the rounded sum of some values, or None if there are none."""
    return round(sum(values)) if values else None
