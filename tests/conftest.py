import gc
import secrets

import pytest

from tests.support.project import Project
from tests.support.registry import running_registry
from tests.support.runners import DockerHost, StreamedHost, require_streaming
from tests.support.tools import unavailable
from tests.support.watched_registry import watching
from topstitch.engine.client import Engine, NoDockerError

# As `topstitch` does at its start, which commands that tests run in this process skip.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _isolated_from_the_user(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(home / "docker"))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(home / "auth.json"))
    # A test that forgets its own server must not reach the real one.
    monkeypatch.setenv("GITHUB_API_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(home / "registries.conf"))
    monkeypatch.setenv("KUBECONFIG", str(home / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("TOPSTITCH_RUNNER", raising=False)
    for variable in ("GITHUB_TOKEN", "TOPSTITCH_REGISTRY_MIRRORS", "TOPSTITCH_INSECURE_REGISTRIES"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def watched(registry):
    with watching(registry) as relay:
        yield relay


@pytest.fixture
def name():
    """A name that no other test uses, for repositories in the shared registry."""
    return f"t{secrets.token_hex(5)}"


@pytest.fixture
def docker(monkeypatch):
    """The real daemon. Tags that the product makes in this process go when the test ends."""
    try:
        engine = Engine()
    except NoDockerError:
        unavailable("Docker is not reachable")
    tagged, tag = [], Engine.tag

    def remembering(self, image_id, repository, name):
        tagged.append(f"{repository}:{name}")
        tag(self, image_id, repository, name)

    monkeypatch.setattr(Engine, "tag", remembering)
    yield engine
    for reference in set(tagged):
        # Other workers may be using an image with the same ID, so only a unique name is removed.
        if reference.startswith("127.0.0.1:") and engine.inspect_image(reference):
            engine.api.remove_image(reference, force=True, noprune=True)


@pytest.fixture
def no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")


@pytest.fixture
def streamed(no_docker, monkeypatch, name):
    """The streamed runner is the default, on a machine without Docker."""
    require_streaming()
    monkeypatch.setenv("TOPSTITCH_RUNNER", "streamed")
    monkeypatch.setenv(StreamedHost.MARK, name)
    return StreamedHost(name)


@pytest.fixture(params=["docker", "streamed"])
def runner(request, name):
    """Runs the test once on each runner that works on this machine alone."""
    host = request.getfixturevalue(request.param)
    return DockerHost(host, name) if request.param == "docker" else host
