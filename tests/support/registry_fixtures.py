"""Fixtures for a recipe that is read and published through a registry that can be made to fail."""

import json
import os
import random
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.faulty_registry import fronting
from tests.support.images import TestLayout, distribution
from tests.support.project import Project
from tests.support.registry import running_registry
from topstitch.registry import retry

EDIT = {"file": "app/core.py", "replace": "41", "with": "42"}
VENV = {"/opt/venv/pyvenv.cfg": "version = 3.11.2\n", "/opt/venv/bin/python3": b"\0"}


def noise(size, seed):
    return b"\0" + random.Random(seed).randbytes(size)


@dataclass
class SharedBase:
    layout: TestLayout
    name: str
    lower: str  # The layers' digests.
    top: str
    top_size: int


@pytest.fixture(scope="session")
def base(registry, tmp_path_factory):
    """Two layers, of which the top one holds the package. No daemon ever has it."""
    layout, name = TestLayout(tmp_path_factory.mktemp("base")), f"b{secrets.token_hex(5)}/base"
    lower = {**VENV, "/etc/motd": "hello\n", "/lib/big.so": noise(300_000, name)}
    package = {"app/__init__.py": f"# {name}\n", "app/core.py": "answer = 41\nother = 7\n"}
    binaries = {f"app/native_{n}.so": noise(100_000, n) for n in range(3)}
    image = layout.image([lower, distribution("app", {**package, **binaries})])
    registry.push(layout, name)
    layers = layout.json(image["digest"])["layers"]
    return SharedBase(layout, name, layers[0]["digest"], layers[1]["digest"], layers[1]["size"])


@pytest.fixture
def front(registry):
    with fronting(registry.host) as running:
        yield running


@pytest.fixture(scope="session")
def second_registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("second")) as running:
        yield running


@pytest.fixture
def far_front(second_registry):
    with fronting(second_registry.host) as running:
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between attempts, which are noted rather than slept."""
    noted = []
    monkeypatch.setattr(retry, "sleep", noted.append)
    return noted


@pytest.fixture(autouse=True)
def no_proxy_and_no_outside(monkeypatch):
    """Names under .test lead to loopback, and no others resolve."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    resolve = socket.getaddrinfo

    def local(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost") and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local)


class Job:
    """A recipe that patches the shared base, read and published through the front."""

    def __init__(self, folder, base, front, name):
        self.project, self.name = Project(folder), name
        self.cache = Path(os.environ["TOPSTITCH_CACHE_DIR"])
        self.keys = {"base": f"{front.host}/{base.name}:1.0", "image": f"{front.host}/{name}"}
        self.configure()

    def configure(self, edit=EDIT, **keys):
        self.keys |= keys
        self.project.recipe(self.project.patch("fix", edit), **self.keys)

    def publish(self, expect=0):
        self.last = self.project.run("publish", "--untested", expect=expect)
        return self.last.result["digest"]

    def fails(self, expect=3):
        """What a publish says when it must fail."""
        self.last = self.project.run("publish", "--untested", expect=expect)
        assert not self.project.lock.exists()
        return self.last.stderr

    def cache_files(self):
        """Apart from configs and manifests, which are whole before any layer is asked for."""
        documents = ("configs", "manifests")
        files = (file for file in self.cache.glob("*/*") if file.parent.name not in documents)
        return [file for file in files if file.stat().st_size]

    def healthy_digest(self):
        """From a run of its own, with another cache and destination."""
        other = Project(self.project.folder.with_name("healthy"))
        other.recipe(other.patch("fix", EDIT), base=self.keys["base"])
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TOPSTITCH_CACHE_DIR", str(other.folder / "cache"))
            return other.run("publish", "--untested").result["digest"]

    def log_in(self, **config):
        file = Path(os.environ["DOCKER_CONFIG"], "config.json")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(config))
        return file


@pytest.fixture
def job(tmp_path, base, front, name):
    return Job(tmp_path / "project", base, front, name)


@pytest.fixture
def right_digest(job, front):
    """What the job gives when nothing goes wrong."""
    digest = job.healthy_digest()
    front.requests.clear()
    return digest
