"""What an engine says of itself on /metrics: vLLM, SGLang and llama.cpp."""

import math
import re
from dataclasses import dataclass

from topstitch.errors import OutsideError
from topstitch.serving.client import Client

_RUNNING = ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing")
_WAITING = ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred")
_CACHE_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage")
_LABELS = r'(?:\{(?:[^"}\n]|"(?:[^"\\\n]|\\.)*")*\})?'
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class EngineState:
    """An engine's metrics. None stands for a figure that it does not give."""

    running: int | None = None
    waiting: int | None = None
    kv_cache_usage: float | None = None
    kv_cache_tokens: int | None = None


def parse_metrics(text: str) -> EngineState:
    """Counts are summed over the server's engines."""
    # Blocks times block size would be wrong for hybrid models, so only the stated size counts.
    sizes = re.findall(r'(?m)^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', text)
    capacity = [*map(float, sizes)] or _values(text, ("sglang:max_total_num_tokens",))[:1]
    return EngineState(
        _total(_values(text, _RUNNING)),
        _total(_values(text, _WAITING)),
        max(_values(text, _CACHE_USAGE), default=None),
        _total(capacity),
    )


def kv_cache_tokens_in_log(log: str) -> int | None:
    sizes = re.findall(r"KV cache size: (\d[\d,]*) tokens", log)
    return int(sizes[-1].replace(",", "")) if sizes else None


async def engine_state(client: Client) -> EngineState:
    try:
        status, body = await client.get("/metrics")
    except OutsideError:
        return EngineState()
    return parse_metrics(body.decode(errors="replace")) if status == 200 else EngineState()


def _values(text: str, names: tuple[str, ...]) -> list[float]:
    found = re.findall(rf"(?m)^(?:{'|'.join(names)}){_LABELS}[ \t]+({_NUMBER})", text)
    return list(filter(math.isfinite, map(float, found)))


def _total(values: list[float]) -> int | None:
    return round(sum(values)) if values else None
