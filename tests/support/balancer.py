"""A real HAProxy on loopback, and streaming clients that keep it busy."""

import http.client
import json
import shlex
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.registry import free_port, wait_for_port
from tests.support.tools import tool

# With no retries, any request that reaches a stopped replica fails where the test sees it.
_CONFIG = """\
global
  stats socket ipv4@127.0.0.1:{admin} level admin
defaults
  mode http
  retries 0
  timeout connect 10s
  timeout client 120s
  timeout server 120s
listen llm
  bind 127.0.0.1:{port}
  balance roundrobin
  http-response set-header x-replica %s
"""
_SET_STATE = """\
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as admin:
    admin.sendall(f"set server llm/{sys.argv[2]} state {sys.argv[3]}\\n".encode())
    sys.exit(admin.makefile().read().strip() or 0)
"""
_MOST_LOAD_SECONDS = 300


@dataclass
class Balancer:
    port: int
    admin: int

    def command(self, state):
        program = shlex.join([sys.executable, "-IS", "-c", _SET_STATE, str(self.admin)])
        return f'{program} "$TOPSTITCH_SERVICE" {state}'


@contextmanager
def running_haproxy(folder, ports):
    balancer = Balancer(free_port(), free_port())
    servers = "".join(f"  server {name} 127.0.0.1:{port}\n" for name, port in ports.items())
    config = Path(folder, "haproxy.cfg")
    config.write_text(_CONFIG.format(**vars(balancer)) + servers)
    process = subprocess.Popen([tool("haproxy"), "-q", "-db", "-f", config])
    try:
        wait_for_port(balancer.port, process)
        yield balancer
    finally:
        process.kill()
        process.wait()


@dataclass
class Load:
    answers: list = field(default_factory=list)  # Pairs of replica and text.
    failures: list = field(default_factory=list)

    def wait_for(self, *replicas):
        """Until each of them has finished one more answer."""
        seen, deadline = len(self.answers), time.monotonic() + 60
        while not set(replicas) <= {replica for replica, _ in self.answers[seen:]}:
            assert time.monotonic() < deadline, self.failures[:3]
            time.sleep(0.05)


@contextmanager
def streaming_load(port, model, clients=3):
    """Each client starts its next stream as soon as its last one ends."""
    load, stop = Load(), threading.Event()
    deadline = time.monotonic() + _MOST_LOAD_SECONDS

    def client():
        while not stop.is_set() and time.monotonic() < deadline:
            try:
                load.answers.append(_stream(port, model))
            except (OSError, http.client.HTTPException, ValueError, LookupError) as error:
                load.failures.append(repr(error))
                stop.wait(0.05)

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield load
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _stream(port, model):
    messages = [{"role": "user", "content": "Describe a lighthouse."}]
    body = {"model": model, "messages": messages, "max_tokens": 24, "temperature": 0}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", "/v1/chat/completions", json.dumps({**body, "stream": True}))
        response = connection.getresponse()
        lines = response.read().decode().splitlines()
    finally:
        connection.close()
    events = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    if response.status != 200 or events[-1:] != ["[DONE]"]:
        raise ValueError(f"HTTP {response.status}, ending in {lines[-2:]}")
    choices = [choice for event in events[:-1] for choice in json.loads(event)["choices"]]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    if "lighthouse" not in text.lower():
        raise ValueError(f"a wrong answer: {text!r}")
    return response.headers["x-replica"], text
