"""Signing and base verification, through the real cosign with local keys."""

import json
import os
import shutil
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.attestations import SETTINGS, documents, write_recipe, write_two_platforms
from tests.support.project import topstitch
from tests.support.promotions import promote
from tests.support.tools import run, tool

PASSWORD = "key-passw0rd"
VENDOR = {"key": "vendor.pub", "transparency_log": False}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    environment = {**os.environ, "COSIGN_PASSWORD": PASSWORD}
    for owner in ("ours", "vendor"):
        run(
            "cosign",
            "generate-key-pair",
            f"--output-key-prefix={owner}",
            cwd=folder,
            env=environment,
        )
    return folder


@pytest.fixture(autouse=True)
def _cosign_kept_on_this_machine(keys, project, monkeypatch):
    """Any request that cosign makes beyond loopback ends at this proxy, and fails the test."""
    asked = []

    class Refusal(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    shutil.copytree(keys, project.file.parent)
    monkeypatch.setenv("PATH", f"{Path(tool('cosign')).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COSIGN_PASSWORD", PASSWORD)
    with socketserver.TCPServer(("127.0.0.1", 0), Refusal) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        for variable in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.server_address[1]}")
        for variable in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(variable, "127.0.0.1")
        yield
        proxy.shutdown()
    assert asked == []


def is_signed(image, key, *options):
    command = [tool("cosign"), "verify", "--insecure-ignore-tlog", "--key", key, *options, image]
    return subprocess.run(command, capture_output=True).returncode == 0


def sign(image, key, *options):
    offline = ["--use-signing-config=false", "--tlog-upload=false"]
    run("cosign", "sign", "--yes", *offline, "--key", key, *options, image)


def test_an_image_is_signed_once_and_before_its_tag_moves(project, watched, name, keys):
    image = write_recipe(project, watched, name, tags=["v1"], sign="ours.key")

    project.run("publish", "--untested")

    assert watched.writes[-1] == ("PUT", f"/v2/{name}/app/manifests/v1")
    assert is_signed(f"{image}:v1", keys / "ours.pub")
    assert not is_signed(f"{image}:v1", keys / "vendor.pub")
    assert topstitch("inspect", f"{image}:v1", "--json").json["patches"][0]["summary"]
    watched.requests.clear()
    project.run("publish", "--untested")
    assert watched.writes == []


def test_the_signature_says_tested_only_once_the_tests_passed(
    project, registry, docker, name, keys, monkeypatch
):
    monkeypatch.setenv("SIGNING_KEY", (keys / "ours.key").read_text())
    image = write_recipe(project, registry, name, tags=["v1"], sign={"key": "env://SIGNING_KEY"})
    as_tested = [f"{image}:v1", keys / "ours.pub", "--annotations=topstitch.tested=true"]

    project.run("publish", "--untested")
    assert not is_signed(*as_tested)
    project.run("publish")
    assert is_signed(*as_tested)


def test_each_platform_of_an_index_is_signed(project, registry, name, keys):
    write_two_platforms(project)
    image = write_recipe(project, registry, name, sign="ours.key")

    digest = project.run("publish", "--untested").result["digest"]

    children = json.loads(run("crane", "manifest", f"{image}@{digest}"))["manifests"]
    for each in (digest, *(child["digest"] for child in children)):
        assert is_signed(f"{image}@{each}", keys / "ours.pub")


def test_a_signature_that_cannot_be_pushed_moves_no_tag(project, watched, name):
    write_recipe(project, watched, name, tags=["v1"], sign="ours.key", attestations=False)
    watched.before = lambda method, path: 400 if method == "PUT" and "/sha256-" in path else None

    assert "could not sign" in project.run("publish", "--untested", expect=3).stderr

    assert watched.tags(f"{name}/app") == []
    assert not project.lock.exists()


@pytest.mark.parametrize(
    ("key", "password", "message"),
    [
        ("ours.key", "wrong-passw0rd", "cannot open the signing key"),
        ("ours.pub", PASSWORD, "cannot open the signing key"),
        ("absent.key", PASSWORD, "there is no key absent.key"),
    ],
)
def test_a_key_that_does_not_open_stops_before_the_tests(
    project, watched, name, monkeypatch, key, password, message
):
    write_recipe(project, watched, name, sign=key)
    monkeypatch.setenv("COSIGN_PASSWORD", password)
    watched.requests.clear()

    stopped = project.run("publish", expect=2)

    assert message in stopped.stderr
    assert password not in stopped.stdout + stopped.stderr
    assert (stopped.result["tests"], watched.writes) == ([], [])


def test_a_missing_cosign_is_named(project, registry, name, monkeypatch):
    write_recipe(project, registry, name, sign="ours.key")
    monkeypatch.setenv("PATH", "")
    assert "Install cosign" in project.run("publish", "--untested", expect=3).stderr


@pytest.mark.parametrize("bundle", ["true", "false"])
def test_only_a_base_signed_by_the_named_key_is_built_on(project, watched, name, keys, bundle):
    image = write_recipe(project, watched, name, verify_base=VENDOR)
    base = f"{watched.host}/{name}/base@{project.base.tags()['1.0']['digest']}"
    assert "no valid signature" in project.run("publish", "--untested", expect=1).stderr
    sign(base, keys / "ours.key", f"--new-bundle-format={bundle}")
    assert "no valid signature" in project.run("publish", "--untested", expect=1).stderr
    assert watched.tags(f"{name}/app") == []

    sign(base, keys / "vendor.key", f"--new-bundle-format={bundle}")

    assert documents(image, project.run("publish", "--untested").result["digest"])


@pytest.mark.parametrize("bundle", ["true", "false"])
def test_signatures_are_promoted_and_those_of_the_base_outlive_it(
    project, watched, name, keys, bundle, tmp_path
):
    image = write_recipe(project, watched, name, verify_base=VENDOR, tags=["v1"])
    form, production = f"--new-bundle-format={bundle}", f"{watched.host}/{name}/production"
    base = project.base.tags()["1.0"]["digest"]
    sign(f"{watched.host}/{name}/base@{base}", keys / "vendor.key", form)
    digest = project.run("publish", "--untested").result["digest"]
    sign(f"{image}@{digest}", keys / "ours.key", form)
    run("crane", "copy", f"{image}:v1", f"{production}:v1")
    sign(f"{production}@{digest}", keys / "vendor.key", form)
    watched.before = lambda method, path: 404 if f"/{name}/base/" in path else None

    promote(project.file, tmp_path / "app.tar")
    promote(tmp_path / "app.tar", production)

    assert is_signed(f"{production}:v1", keys / "ours.pub")
    assert is_signed(f"{production}:v1", keys / "vendor.pub")
    watched.requests.clear()
    promote(project.file, production)
    assert watched.writes == []
    assert project.run("verify").result["verdict"] == "verified"
    shutil.copy(keys / "ours.pub", project.file.with_name("vendor.pub"))
    assert "no valid signature" in project.run("verify", expect=1).stderr


@pytest.mark.parametrize("command", ["build", "publish", "verify"])
def test_the_locked_digest_is_checked_before_any_layer_is_read(
    project, watched, name, keys, command, monkeypatch, tmp_path
):
    write_recipe(project, watched, name)
    project.run("publish", "--untested")
    (layer,) = project.base.json(project.base.tags()["1.0"]["digest"])["layers"]
    newer = project.base.image([{SETTINGS: "broken, and signed"}])
    write_recipe(project, watched, name, verify_base=VENDOR)
    sign(f"{watched.host}/{name}/base@{newer['digest']}", keys / "vendor.key")
    monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(tmp_path / "empty cache"))
    watched.requests.clear()

    assert "no valid signature" in project.run(command, expect=1).stderr

    assert not [path for _, path in watched.requests if layer["digest"] in path]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sign": "ours.key"}, "in a registry only"),
        ({"verify_base": VENDOR}, "not in a registry"),
        ({"verify_base": {"identity": "ci@example.com"}}, "name the signer"),
        (
            {"verify_base": {"key": "vendor.pub", "issuer": "https://example.com"}},
            "name the signer",
        ),
        ({"sign": "-----BEGIN PRIVATE KEY-----\npasted\n"}, "do not paste the key"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, settings, message):
    write_recipe(project, **settings)
    refused = project.run("publish", "--untested", expect=2)
    assert message in refused.stderr
    assert "pasted" not in refused.stdout + refused.stderr


@pytest.mark.parametrize(
    ("signer", "argument"),
    [
        ({"identity": "ci@example.com"}, "--certificate-identity=ci@example.com"),
        ({"identity_regex": "a|b"}, "--certificate-identity-regexp=^(?:a|b)$"),
    ],
)
def test_a_keyless_signer_is_named_in_full(project, registry, name, monkeypatch, signer, argument):
    """With a stand-in for cosign, since keyless verification needs Sigstore's services."""
    stand_in = project.write(
        "bin/cosign", '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.arguments"\nexit 10'
    )
    stand_in.chmod(0o755)
    write_recipe(project, registry, name, verify_base={"issuer": "https://example.com", **signer})
    monkeypatch.setenv("PATH", str(stand_in.parent))

    project.run("publish", "--untested", expect=1)

    assert stand_in.with_suffix(".arguments").read_text().splitlines() == [
        "verify",
        "--certificate-oidc-issuer=https://example.com",
        argument,
        "--",
        f"{registry.host}/{name}/base@{project.base.tags()['1.0']['digest']}",
    ]
