"""`run`, on both local runners."""

import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.authoring import captured, change, work_tree
from tests.support.images import distribution, python_layer
from tests.support.project import TOPSTITCH, topstitch
from tests.support.registry import open_directly

SHOW = "import app.core as m, sys; print(m.a, m.j); print('aside', file=sys.stderr); exit(7)"
SERVER = """\
import socket
with socket.create_server(("", 8123)) as server:
    while True:
        with server.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nserved")
"""


@pytest.fixture(autouse=True)
def _base(project, runner, name):
    app = distribution("app", {"app/__init__.py": "", "app/core.py": "a = 0\n\n\n\n\n\n\nj = 0\n"})
    config = {"Cmd": ["python3", "-c", SHOW], "Labels": {name: ""}}
    project.base.image([python_layer(), app | {"/name": name, "/server.py": SERVER}], config=config)
    project.recipe()


def test_uncaptured_changes_are_on_top_and_the_exit_code_is_passed_on(project, runner):
    captured(project, "fix", ("a = 0", "a = 1"))
    change(work_tree(project, "app/core.py") / "app/core.py", "j = 0", "j = 2")

    own = topstitch("run", project.file, expect=7)
    given = topstitch("run", project.file, "--", "python3", "-c", "print('a  b')")

    assert (own.stdout, "aside\n" in own.stderr, given.stdout) == ("1 2\n", True, "a  b\n")
    assert (runner.leftovers(), project.lock.exists()) == ([], False)


def test_the_port_is_on_loopback_and_ctrl_c_cleans_up(project, runner):
    project.recipe(profiles={"p": {"entrypoint": ["python3", "/server.py"], "port": 8123}})
    with subprocess.Popen(
        [*TOPSTITCH, "run", project.file, "--profile", "p"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        urls = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
        url, answer, deadline = next(filter(None, urls))[0], None, time.monotonic() + 60
        while answer is None and time.monotonic() < deadline:
            with suppress(OSError):
                answer = open_directly(url).read()
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()

    assert (answer, process.returncode, runner.leftovers()) == (b"served", 130, [])
