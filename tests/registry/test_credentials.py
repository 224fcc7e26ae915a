import json
import os

import pytest

from tests.support.faulty_registry import basic
from topstitch.errors import InputError, OutsideError
from topstitch.oci.reference import Reference
from topstitch.registry.credentials import find_credential


@pytest.fixture
def write(tmp_path, monkeypatch):
    for variable in ("DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(content, name=".docker/config.json", encoding="utf-8"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        file.chmod(0o700)
        return file

    return write


def logins(**users):
    return {"auths": {key: {"auth": basic(user, "secret")} for user, key in users.items()}}


def user_for(name):
    credential = find_credential(Reference.parse(name))
    return credential and credential.username


@pytest.mark.parametrize(
    ("key", "name", "found"),
    [
        ("https://index.docker.io/v1/", "python", True),
        ("docker.io", "vllm/vllm-openai", True),
        ("https://r.test/v2/", "r.test/a", True),
        ("r.test/team", "r.test/team/a", True),
        ("r.test/team", "r.test/teams/a", False),
        ("r.test", "r.test:5000/a", False),
        ("r.test", "r.test.evil.test/a", False),
    ],
)
def test_keys(write, key, name, found):
    write(logins(me=key))

    assert user_for(name) == ("me" if found else None)


def test_longest_namespace_wins(write):
    write(logins(all="r.test", app="r.test/team/app", team="r.test/team"))

    names = ["r.test/team/app", "r.test/team/other", "r.test/x"]
    assert [user_for(name) for name in names] == ["app", "team", "all"]


def test_order_of_files(write, monkeypatch):
    docker = write(logins(docker="r.test", only="only.test"))
    write(logins(config="r.test"), ".config/containers/auth.json")
    assert user_for("r.test/a") == "config"
    write(logins(runtime="r.test"), "run/containers/auth.json")
    assert (user_for("r.test/a"), user_for("only.test/a")) == ("runtime", "only")
    monkeypatch.setenv("DOCKER_CONFIG", str(docker.parent))
    assert user_for("r.test/a") == "docker"
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(write(logins(chosen="r.test"), "chosen.json")))
    assert user_for("r.test/a") == "chosen"


def test_helpers_come_before_the_store_and_the_file(write):
    script = '#!/bin/sh\necho "{\\"Username\\": \\"%s $1 $(cat)\\", \\"Secret\\": \\"s\\"}"'
    for helper in ("own", "store"):
        write(script % helper, f"docker-credential-{helper}")
    write({"credHelpers": {"r.test": "own"}, "credsStore": "store", **logins(file="r.test")})

    assert user_for("r.test/a") == "own get r.test"
    assert user_for("python") == "store get https://index.docker.io/v1/"


@pytest.mark.parametrize(
    "miss",
    ["echo credentials not found in native keychain; exit 1", """echo '{"Secret": ""}'"""],
)
def test_helper_that_knows_nothing(write, miss):
    write(f"#!/bin/sh\n{miss}", "docker-credential-store")
    write({"credsStore": "store", **logins(file="r.test")})

    assert (user_for("r.test/a"), user_for("other.test/a")) == ("file", None)


@pytest.mark.parametrize("script", [None, "echo hush; exit 1", "echo hush"])
def test_broken_helper_is_named_and_not_quoted(write, script):
    if script:
        write(f"#!/bin/sh\n{script}", "docker-credential-store")
    write({"credsStore": "store"})

    with pytest.raises(OutsideError, match="docker-credential-store") as raised:
        user_for("r.test/a")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows(write, encoding):
    write(json.dumps(logins(me="r.test")) + "\r\n", encoding=encoding)

    assert user_for("r.test/a") == "me"


@pytest.mark.parametrize(
    "text", ['{"auths": hush', '{"auths": {"r.test": {"auth": "hush"}}}', "[]"]
)
def test_malformed_file(write, text):
    write(text)

    with pytest.raises(InputError, match=r"config\.json") as raised:
        user_for("r.test/a")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("step", [1, -1])
def test_the_tokens_of_docker_hubs_web_login_are_no_password(write, step):
    hub = "https://index.docker.io/v1/"
    keys = [("person", hub), ("access", f"{hub}access-token"), ("refresh", f"{hub}refresh-token")]
    write(logins(**dict(keys[::step])))
    assert user_for("vllm/vllm-openai") == "person"

    write(logins(**dict(keys[1:])))
    assert user_for("vllm/vllm-openai") is None
