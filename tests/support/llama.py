"""A real llama-server with a small model, as a process on loopback or as an image's layer."""

import re
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.images import StoredLayer, digest
from tests.support.registry import free_port, wait_for_port
from tests.support.small_model import model_gguf
from tests.support.tools import cached, conda_environment, tool

MODEL = "smol"
PORT = 8000
# Batches this small never reach BLAS, so the image can do without 600 MB of MKL.
_OPTIONS = f"--alias {MODEL} -t 1 -np 4 -c 4096 -ub 16 --jinja --metrics --no-warmup".split()
# The model's own chat template knows no tools, so without this one a tool call really fails.
WITH_TOOLS = ["--chat-template", Path(__file__).with_name("llama_tools.jinja").read_text()]
# For `TestLayout.image([llama_layer()], config=LLAMA_CONFIG)`.
LLAMA_CONFIG = {
    "Env": ["PATH=/bin", "LD_LIBRARY_PATH=/usr/lib"],
    "Entrypoint": [
        *f"llama-server -m /models/smol.gguf --host 0.0.0.0 --port {PORT}".split(),
        *_OPTIONS,
    ],
}


def llama_program():
    return conda_environment("llama", ["llama.cpp ==9222 cpu*"]) / "bin/llama-server"


@contextmanager
def running_llama(*arguments, model=None):
    """Yield its URL once it listens; it is ready a moment later."""
    port = free_port()
    address = ["--host", "127.0.0.1", "--port", str(port)]
    command = [llama_program(), "-m", model or model_gguf(), *address]
    process = subprocess.Popen([*command, *_OPTIONS, *arguments], stderr=subprocess.DEVNULL)
    try:
        wait_for_port(port, process)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def llama_layer():
    """The server, its libraries, the model and a BusyBox `sh`: 260 MB."""

    def make(path):
        files = {
            "bin/llama-server": llama_program(),
            "bin/sh": Path(tool("busybox")),
            "models/smol.gguf": model_gguf(),
            **_libraries(llama_program()),
        }
        with tarfile.open(path, "w", dereference=True) as tar:
            for name, file in files.items():
                tar.add(file, name)

    content = cached("llama.layer", make).read_bytes()
    return StoredLayer(content, digest(content), "plain")


def _libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    found = {
        f"usr/lib/{name}": Path(file) for name, file in re.findall(r"(\S+) => (/\S+)", listing)
    }
    (loader,) = re.findall(r"(?m)^\s+(/\S+) \(", listing)
    return {**found, loader.lstrip("/"): Path(loader)}
