"""vLLM as a process. It gets a private network, as its worker listens on every interface."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.serving_vllm.environment import QUIET, vllm_environment
from tests.support.namespaces import private_namespaces
from tests.support.small_model import model_folder

_SETTINGS = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
_OPTIONS = "--host 127.0.0.1 --port 8000 --max-model-len 2048 --dtype bfloat16 --enforce-eager"


@contextmanager
def running_vllm(*arguments):
    """Yield its URL, which this thread reaches while the block lasts."""
    command = [vllm_environment() / "bin/vllm", "serve", model_folder(), *_OPTIONS.split()]
    with (
        tempfile.TemporaryDirectory() as folder,
        private_namespaces(Path(folder), []) as namespaces,
        namespaces.network(),
    ):
        namespaces.start(*command, *arguments, env=QUIET | _SETTINGS)
        yield "http://127.0.0.1:8000"
