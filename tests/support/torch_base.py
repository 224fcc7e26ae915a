"""A base laid out like Intel's vLLM image, with real CPU PyTorch and a module of our own."""

import io
import subprocess
import tarfile
import textwrap
from pathlib import Path

from isal import igzip

from tests.support.images import Item, StoredLayer, digest, distribution, folder, symlink
from tests.support.tools import cached, conda_environment, tool

SHIPPED_PATCH = Path(__file__).parents[2] / "patches/sym-int4-traced-logging"
SITE = "/opt/venv/lib/python3.11/site-packages"
MODULE = "vllm/model_executor/layers/quantization/sym_int4.py"
SOURCE_TREE = "/llm-scaler/vllm/vllm"
_SETVARS = "/opt/intel/oneapi/setvars.sh"
CONFIG = {
    "Env": ["PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin", "VIRTUAL_ENV=/opt/venv"],
    "WorkingDir": "/llm-scaler/vllm",
    "Entrypoint": ["bash", "-c", f'source {_SETVARS} && exec vllm serve "$@"', "--"],
}

_LOGGER = """\
import logging
from types import MethodType


def init_logger(name):
    logger = logging.getLogger(name)
    logger.info_once = MethodType(logging.Logger.info, logger)
    return logger
"""

_SERVE = """\
#!/opt/venv/bin/python3
import torch
from vllm.model_executor.layers.quantization.sym_int4 import SymInt4LinearMethod

method = SymInt4LinearMethod()
weight = method.load(torch.full((2, 2), 3.0))
apply = torch.compile(method.apply, fullgraph=True, backend="eager")
print("served", [apply(weight, torch.ones(rows, 2)).sum().item() for rows in (1, 2)])
"""

_SYM_INT4 = """\
import torch

from vllm.logger import init_logger

logger = init_logger(__name__)


def _runtime_quantize_q4_0(weight):
    logger.info_once("Quantising at load time")
    rounded = weight.round().clamp(-8, 7)
    logger.info_once("Quantised")
    return rounded


class SymInt4LinearMethod:
    def load(self, weight):
        return _runtime_quantize_q4_0(weight)

    def apply(self, weight, x):
        if x.shape[0] == 1:
{decode}
            return (weight @ x[0])[None]
{batch}
        return x @ weight.T


class SymInt4MoEMethod:
    def apply(self, weight, x):
        return x @ weight
"""


def sym_int4(guarded=False):
    """With `guarded`, as the proposed upstream fix leaves it."""

    def call(kernel, indent):
        text = f'logger.info_once(\n    "Using the %s kernel",\n    "{kernel}",\n)'
        if guarded:
            text = "if not torch.compiler.is_compiling():\n" + textwrap.indent(text, "    ")
        return textwrap.indent(text, " " * indent)

    return _SYM_INT4.format(decode=call("decode", 12), batch=call("batch", 8))


def intel_like_layers(guarded=False):
    """Pass them to `TestLayout.image` with `config=CONFIG`."""
    package = {"vllm/logger.py": _LOGGER, MODULE: sym_int4(guarded)}
    package |= {f"{parent}/__init__.py": "" for parent in Path(MODULE).parents if parent.name}
    top = {
        "/opt/venv/pyvenv.cfg": "home = /opt/conda/bin\ninclude-system-site-packages = true\n",
        "/opt/venv/bin/python3": symlink("/opt/conda/bin/python3.11"),
        "/opt/venv/bin/vllm": Item(_SERVE, mode=0o755),
        _SETVARS: "export ONEAPI_ROOT=/opt/intel/oneapi\n",
        "/llm-scaler": folder(),
        **{f"{SOURCE_TREE}/{path}": text for path, text in package.items()},
        **distribution("vllm", package, "0.26.0", SITE),
    }
    return [_cached_layer("debian", _debian_tar), _cached_layer("pytorch", _pytorch_tar), top]


def _cached_layer(name, make_tar):
    def make(path):
        tar = make_tar()
        path.write_bytes(digest(tar).encode() + igzip.compress(tar, 1, mtime=0))

    saved = cached(f"torch-base-{name}.layer", make).read_bytes()
    return StoredLayer(saved[71:], saved[:71].decode(), "gzip")


def _debian_tar():
    command = [tool("mmdebstrap"), "--quiet", "--variant=essential", "bookworm", "-"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def _pytorch_tar():
    prefix = conda_environment("pytorch-cpu", ["python=3.11", "pytorch-cpu", "setuptools"])
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(prefix, "opt", recursive=False)
        tar.add(prefix, "opt/conda", filter=lambda item: None if item.name.endswith(".h") else item)
    return archive.getvalue()
