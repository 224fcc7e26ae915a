"""A real registry (CNCF Distribution) on loopback."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import run, tool

# `urlopen` would keep, for all later tests, a proxy that was set when it was first called.
open_directly = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise AssertionError(f"{process.args} did not listen on port {port}")


@dataclass
class Registry:
    host: str
    folder: Path

    def push(self, layout, name, tag="1.0"):
        """Copy a `TestLayout`'s tag here, byte for byte, and return its reference."""
        reference = f"{self.host}/{name}:{tag}"
        source = f"{layout.path}@{layout.tags()[tag]['digest']}"
        run("oras", "copy", "--from-oci-layout", "--to-plain-http", source, reference)
        return reference

    def tags(self, name):
        try:
            with open_directly(f"http://{self.host}/v2/{name}/tags/list") as response:
                return sorted(json.load(response)["tags"] or [])
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return []

    def collect_garbage(self):
        config = self.folder / "config.yml"
        run("docker-registry", "garbage-collect", "--delete-untagged", config, env={})

    @property
    def log(self):
        return (self.folder / "log").read_text()


@contextmanager
def running_registry(folder, http=None, **settings):
    """`http` and `settings` add to the registry's configuration, for TLS or auth."""
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    config = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {
            "filesystem": {"rootdirectory": str(folder / "data")},
            "delete": {"enabled": True},
        },
        "http": {"addr": f"127.0.0.1:{port}", **(http or {})},
        **settings,
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        command = [tool("docker-registry"), "serve", folder / "config.yml"]
        # It would take any REGISTRY_* variable for a setting of its own.
        process = subprocess.Popen(command, stdout=log, stderr=log, env={})
        try:
            wait_for_port(port, process)
            yield Registry(f"127.0.0.1:{port}", folder)
        finally:
            process.kill()
            process.wait()
