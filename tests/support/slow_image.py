"""A small server with a slow function in a worker process, and code that does not compile."""

from pathlib import Path

from tests.support import scripted_server
from tests.support.images import PYTHON_ENV, distribution, python_layer

# `schedule` takes three quarters of the engine's time in Python.
ENGINE = """\
import time


def schedule():
    for _ in range(1_500_000):
        pass


def sample():
    for _ in range(500_000):
        pass


def step(is_eager):
    if is_eager:
        schedule()
        sample()
    else:
        time.sleep(0.01)


def run(pipe, is_eager):
    while pipe.recv():
        step(is_eager)
        pipe.send(True)
"""
MODEL = """\
import logging

logger = logging.getLogger(__name__)


class Linear:
    def load(self):
        logger.info("Loading")

    def apply(self, x):
        logger.info(
            "Using the fast kernel",
        )
        return x * 2


class Attention:
    def apply(self, x):
        logger.warning("No flash attention")
        return x + 1


def rotate(x):
    logger.debug("Rotating")
    return x


def forward(x):
    return rotate(Attention().apply(Linear().apply(x)))
"""
# As Dynamo does, it stops at the first line that it cannot trace, and shows the way there.
TOY_COMPILER = """\
import linecache, sys, traceback

REASONS = {
    "logger.": "Logger not supported for non-export cases",
    "print(": "Failed to trace builtin operator",
    ".item()": "Unsupported Tensor.item() call",
}


def compile_forward(model):
    def trace(frame, event, _):
        if frame.f_code.co_filename != model.__file__:
            return None
        source = linecache.getline(model.__file__, frame.f_lineno)
        for sign, reason in REASONS.items():
            if sign in source:
                stack = [f for f in traceback.extract_stack(frame) if f.filename == model.__file__]
                code = "".join(traceback.format_list(stack))
                sys.exit(f"torch._dynamo.exc.Unsupported: {reason}\\n\\nfrom user code:\\n{code}")
        return trace

    sys.settrace(trace)
    model.forward(1)
    sys.settrace(None)
"""
TORCH_COMPILER = """\
import torch


def compile_forward(model):
    torch.compile(model.forward, fullgraph=True, backend="eager")(torch.ones(2))
"""
_MAIN = """\
import multiprocessing, os, signal, sys, threading

from app import compiler, engine, model
from app.scripted_server import serve_in_container

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
is_eager = "--enforce-eager" in sys.argv
ours, theirs = multiprocessing.Pipe()
multiprocessing.Process(target=engine.run, args=(theirs, is_eager), daemon=True).start()
if not is_eager:
    compiler.compile_forward(model)
turn = threading.Lock()


def reply(request):
    with turn:
        ours.send(True)
        ours.recv()


serve_in_container([], reply=reply)
"""
ONE_BREAK = MODEL.replace("rotate(Attention().apply(Linear().apply(x)))", "Linear().apply(x)")
# Only SYS_PTRACE opens a process that is not dumpable, even to its own user.
NOT_DUMPABLE = "import ctypes\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
EAGER = {"args": "--enforce-eager"}
BRIEFLY = ["--seconds", 2, "--concurrency", 4, "--output-tokens", 2]


def server_files(model=MODEL, compiler=TOY_COMPILER):
    """The package `app`, which `python3 -m app` serves."""
    return {
        "app/__init__.py": "",
        "app/__main__.py": _MAIN,
        "app/compiler.py": compiler,
        "app/engine.py": ENGINE,
        "app/model.py": model,
        "app/scripted_server.py": Path(scripted_server.__file__).read_text(),
    }


def slow_base(project, model=MODEL, tag="1.0", **config):
    layers = [python_layer(), distribution("app", server_files(model))]
    config = {"Env": PYTHON_ENV, "Entrypoint": ["python3", "-m", "app"], **config}
    return project.base.image(layers, tag, config=config)


def diagnose(project, *arguments, profile="p", expect=0):
    options = ["--profile", profile, "--output", project.folder / "report", *BRIEFLY]
    return project.run("diagnose", *options, *arguments, expect=expect).json


def assert_finds_schedule(diagnosis):
    engine = diagnosis["threads"][0]
    assert (engine["name"], engine["functions"][0]["name"]) == ("MainThread", "schedule")
    assert engine["pid"] != 1
