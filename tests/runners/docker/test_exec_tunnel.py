"""The tunnel for tcp:// hosts, here on the local socket. tests/measuring takes it through TLS."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.support.images import python_layer
from topstitch.container import CannotRunError, ContainerSpec
from topstitch.engine import containers
from topstitch.engine.containers import created

ECHO = """\
import socket
with socket.create_server(("0.0.0.0", 8000)) as server:
    print("up", flush=True)
    while True:
        with server.accept()[0] as client:
            client.sendall(client.makefile("rb").readline())
"""


@pytest.fixture
def image(project, docker, name, monkeypatch):
    monkeypatch.setattr(containers, "is_on_tcp", lambda engine: True)
    monkeypatch.setattr(containers, "_ENDING_SECONDS", 0)
    project.base.image([python_layer()], config={"Labels": {name: ""}})
    project.recipe(config={"env": {"A": "1"}}, image=f"localhost/{name}")
    built = project.run("build", "--no-smoke").result
    return f"{built['image']}:{built['tags'][0]}"


def test_a_large_message_arrives_whole_and_the_servers_close_is_passed_on(image, docker):
    message = bytes(range(11, 256)) * 20_000 + b"\n"
    with created(docker, ContainerSpec(image, ["python3", "-c", ECHO], port=8000)) as container:
        container.start()
        next(container.follow(stderr=False))
        with container.reach() as url, socket.socket() as client:
            client.connect(("127.0.0.1", urlsplit(url).port))
            client.sendall(message)
            assert client.makefile("rb").read() == message


def test_an_image_without_python_could_not_run_and_ssh_is_named(image, docker):
    spec = ContainerSpec(image, ["/bin/sleep", "60"], env={"PATH": "/nowhere"}, port=8000)
    with created(docker, spec) as container:
        container.start()
        with pytest.raises(CannotRunError, match="ssh://"), container.reach():
            pass
