"""Two replicas in a real Compose project, on images that the product publishes."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import scripted_server
from tests.support.images import python_layer
from tests.support.registry import free_port
from tests.support.tools import tool
from topstitch.serving.checks.probe import wait_until_ready
from topstitch.serving.client.endpoint import Endpoint

SCRIPTED = ["python3", "/server.py", "--seconds-per-token", "0.03"]
SECRET = "hf_not_for_logs"


def scripted_base(project):
    server = {"/server.py": Path(scripted_server.__file__).read_text()}
    project.base.image([python_layer(), server], config={"Entrypoint": SCRIPTED})


def compose_plugin():
    """Install Compose as Docker's plugin in this test's own DOCKER_CONFIG."""
    plugins = Path(os.environ["DOCKER_CONFIG"], "cli-plugins")
    plugins.mkdir(parents=True, exist_ok=True)
    (plugins / "docker-compose").symlink_to(tool("docker-compose"))
    return [tool("docker"), "compose"]


def standalone_compose(folder):
    """A folder for PATH with docker-compose alone: the system's, which may be Compose 1."""
    folder.mkdir()
    (folder / "docker-compose").symlink_to(shutil.which("docker-compose") or tool("docker-compose"))
    return folder


class Fleet:
    def __init__(self, project, engine, repository, name, compose):
        self.project, self.repository, self.name = project, repository, name
        self.api, self.ports = engine.api, {"a": free_port(), "b": free_port()}
        self.images, self._compose = [], compose
        self.hooks = project.folder / "hooks.log"
        services = {
            service: {
                "image": repository,
                "network_mode": "bridge",
                "ports": [f"127.0.0.1:{port}:8000"],
                "volumes": ["/cache"],
                "environment": {"HF_TOKEN": SECRET},
                "stop_signal": "SIGKILL",
            }
            for service, port in self.ports.items()
        }
        self.file = project.write(f"{name}/compose.yaml", {"version": "3.8", "services": services})
        self.journal = self.file.parent / ".topstitch/compose.yaml.rollout"

    def release(self, *options, **config):
        """Publish another image, pin it, and return its reference."""
        labels = {"release": f"{self.name}-{len(self.images)}"}
        self.project.recipe(image=self.repository, config={"labels": labels, **config})
        self.project.run("publish", *options)
        pinned = self.project.run("pin", self.file, *options).json["results"][0]["after"]
        self.images.append(pinned)
        return pinned

    def compose(self, *arguments):
        command = [*self._compose, "-f", self.file, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def start(self):
        self.compose("up", "-d")
        self.wait()

    def wait(self):
        for port in self.ports.values():
            wait_until_ready(Endpoint.parse(f"127.0.0.1:{port}"), 120)

    def container(self, service):
        labels = [f"com.docker.compose.{k}" for k in (f"project={self.name}", f"service={service}")]
        (found,) = self.api.containers(all=True, filters={"label": labels})
        return self.api.inspect_container(found["Id"])

    def running(self):
        return [self.container(service)["Config"]["Image"] for service in self.ports]

    def arguments(self, drain="true", undrain="true"):
        """For `rollout`. Each command is also noted in `calls`."""
        note = f'echo "%s $TOPSTITCH_SERVICE" >> {self.hooks}; %s'
        hooks = ["--drain", note % ("drain", drain), "--undrain", note % ("undrain", undrain)]
        return [self.file, *hooks, "--settle", "0"]

    def rollout(self, *options, drain="true", undrain="true", expect=0):
        arguments = self.arguments(drain, undrain)
        return self.project.run("rollout", *arguments, *options, expect=expect)

    @property
    def calls(self):
        return self.hooks.read_text().splitlines() if self.hooks.exists() else []


def states(done):
    return {each["service"]: each["state"] for each in done.json["results"]}


@contextmanager
def fleet_of(project, engine, registry, name, compose):
    fleet = Fleet(project, engine, f"{registry.host}/{name}/llm", name, compose)
    try:
        yield fleet
    finally:
        label = {"label": f"com.docker.compose.project={name}"}
        for container in engine.api.containers(all=True, filters=label):
            engine.api.remove_container(container["Id"], force=True, v=True)
        for image in fleet.images:
            if details := engine.inspect_image(image):
                engine.api.remove_image(details["Id"], force=True)
