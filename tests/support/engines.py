"""What a private Docker or Podman offers a test or a benchmark."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from tests.support.namespaces import Namespaces
from tests.support.registry import Registry
from tests.support.tools import run, tool

# A container that is given this device has FAKE_GPU=1 in its environment.
CDI_DEVICE = "example.com/gpu=all"
_CDI_SPEC = {
    "cdiVersion": "0.5.0",
    "kind": "example.com/gpu",
    "devices": [{"name": "all", "containerEdits": {"env": ["FAKE_GPU=1"]}}],
}


@dataclass
class PrivateEngine:
    namespaces: Namespaces
    registry: Registry  # On the private network's loopback.
    environment: dict[str, str]

    @contextmanager
    def entered(self):
        """In this block, Topstitch and `docker` use this engine, and can reach its registry."""
        with self.namespaces.network(), mock.patch.dict(os.environ, self.environment):
            yield self

    def docker(self, *arguments, **options):
        """Run the `docker` command, which must succeed, and return what it printed."""
        return run("docker", *arguments, env=os.environ | self.environment, **options)

    def add_cdi_spec(self, spec):
        name = spec["kind"].replace("/", "-")
        (self.namespaces.folder / "cdi.json").write_text(json.dumps(spec))
        self.namespaces.shell(f"mkdir -p /run/cdi; cp cdi.json /run/cdi/{name}.json")

    def answers(self):
        command, env = [tool("docker"), "version"], os.environ | self.environment
        return subprocess.run(command, env=env, capture_output=True).returncode == 0


@contextmanager
def private_engine(namespaces, environment):
    """With its registry and its CDI device. The caller starts the daemon."""
    with namespaces.registry() as registry:
        engine = PrivateEngine(namespaces, registry, environment)
        engine.add_cdi_spec(_CDI_SPEC)
        yield engine
