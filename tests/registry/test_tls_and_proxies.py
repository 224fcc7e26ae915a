"""The real registry with TLS, a private CA and a password; proxies; insecure registries."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from tests.support.faulty_registry import basic, fronting
from tests.support.registry import running_registry
from tests.support.tools import run

LOGIN = basic("ci", "pass:wörd")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@contextmanager
def tls_registry(folder, authority, **tls):
    authority.issue_cert("registry.test", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    (folder / "users").write_text(run("htpasswd", "-nbB", "-C4", "ci", "pass:wörd"))
    http = {"tls": {"certificate": f"{folder}/server.pem", "key": f"{folder}/server.pem", **tls}}
    users = {"htpasswd": {"realm": "test", "path": f"{folder}/users"}}
    with running_registry(folder, http, auth=users) as running:
        yield running


@pytest.fixture(scope="module")
def private(tmp_path_factory, authority):
    with tls_registry(tmp_path_factory.mktemp("tls"), authority) as running:
        yield running


def by_name(server):
    return server.host.replace("127.0.0.1", "registry.test")


def aim_at(job, host, authority=None, parent=None):
    job.configure(image=f"{host}/{job.name}", tags=["1"])
    job.log_in(auths={host: {"auth": LOGIN}})
    folder = Path(parent or os.environ["DOCKER_CONFIG"], "certs.d", host)
    folder.mkdir(parents=True)
    if authority:
        authority.cert_pem.write_to_path(folder / "ca.crt")
    return folder


@pytest.mark.parametrize("tool", ["docker", "podman"])
def test_push_and_pull_with_private_ca(
    job, private, authority, right_digest, tmp_path, monkeypatch, tool
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    host = by_name(private) if tool == "docker" else private.host
    aim_at(job, host, authority, None if tool == "docker" else tmp_path / "containers")

    assert job.publish() == right_digest

    monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(tmp_path / "empty"))
    job.configure(base=f"{host}/{job.name}:1")
    assert job.project.run("check").states == {"fix": "present"}


@pytest.mark.parametrize("loopback", [True, False])
def test_unknown_ca_is_refused(job, private, loopback):
    folder = aim_at(job, private.host if loopback else by_name(private))

    said = job.fails()

    assert "is not trusted" in said
    assert f"{folder}/ca.crt" in said


def test_certificate_for_another_name_is_refused(job, private, authority):
    aim_at(job, private.host.replace("127.0.0.1", "other.test"), authority)

    assert "is not trusted: Hostname mismatch" in job.fails()


@pytest.mark.parametrize("auths", [None, basic("ci", "wrong-secret")])
def test_missing_or_wrong_password(job, private, authority, auths):
    aim_at(job, private.host, authority)
    job.log_in(auths={private.host: {"auth": auths}})

    said = job.fails()

    assert f"docker login {private.host}" in said
    assert ("no credentials were sent" in said) == (auths is None)
    assert "wrong-secret" not in said


def test_unreadable_certificate_is_named(job, private):
    (aim_at(job, by_name(private)) / "ca.crt").write_text("not PEM")

    assert "ca.crt: cannot load the certificate" in job.fails(expect=2)


def test_client_certificate(job, authority, right_digest, tmp_path, monkeypatch):
    # The registry would take Podman's variable for a setting of its own.
    monkeypatch.delenv("REGISTRY_AUTH_FILE")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with tls_registry(tmp_path, authority, clientcas=[f"{tmp_path}/ca.pem"]) as strict:
        folder = aim_at(job, by_name(strict), authority)
        assert "client.cert" in job.fails()

        client = authority.issue_cert("client.test")
        client.cert_chain_pems[0].write_to_path(folder / "client.cert")
        client.private_key_pem.write_to_path(folder / "client.key")
        assert job.publish() == right_digest


@pytest.mark.parametrize("way", ["variable", "registries.conf"])
@pytest.mark.parametrize("kind", ["plain HTTP", "unknown CA"])
def test_insecure_only_when_told(job, front, private, right_digest, monkeypatch, kind, way):
    host = by_name(front if kind == "plain HTTP" else private)
    aim_at(job, host)
    monkeypatch.setenv("TOPSTITCH_INSECURE_REGISTRIES", "registry.test")
    said = job.fails()
    assert kind != "plain HTTP" or f"TOPSTITCH_INSECURE_REGISTRIES={host}" in said
    assert front.seen(job.name) == []

    if way == "variable":
        monkeypatch.setenv("TOPSTITCH_INSECURE_REGISTRIES", f"other.test, {host}")
    else:
        conf = f'[[registry]]\nlocation = "{host}"\ninsecure = true\n'
        Path(os.environ["CONTAINERS_REGISTRIES_CONF"]).write_text(conf)
    assert job.publish() == right_digest


@pytest.fixture
def proxy(registry):
    with fronting(registry.host) as running:
        yield running


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_tls_through_a_proxy(job, private, authority, proxy, right_digest, monkeypatch, variable):
    aim_at(job, "registry.test", authority)
    proxy.tunnels["registry.test:443"] = private.host
    monkeypatch.setenv(variable, f"http://me:p%40ss@{proxy.host}")

    assert job.publish() == right_digest

    assert {request.method for request in proxy.requests} == {"CONNECT"}, "loopback goes direct"
    headers = {name.lower(): value for name, value in proxy.requests[0].headers.items()}
    assert headers["proxy-authorization"] == f"Basic {basic('me', 'p@ss')}"


def test_plain_http_through_a_proxy(job, proxy, right_digest, monkeypatch):
    aim_at(job, "plain.test")
    monkeypatch.setenv("TOPSTITCH_INSECURE_REGISTRIES", "plain.test")
    for variable in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, proxy.host)

    assert job.publish() == right_digest
    assert proxy.seen("^PUT http://plain.test/")


def test_no_proxy(job, private, authority, proxy, monkeypatch):
    aim_at(job, by_name(private), authority)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hush-hush@{proxy.host}")
    said = job.fails()
    assert "through the proxy" in said
    assert "hush-hush" not in said

    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .test")
    # Without a login this time, since a request of the failed run may still arrive.
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.host}")
    job.publish()
    assert all("proxy-authorization" in each.headers for each in proxy.requests)


@pytest.mark.parametrize("url", ["socks5://me:hush@proxy.test", "http://me:hush#@proxy.test:x"])
def test_unusable_proxy_is_not_quoted(job, monkeypatch, url):
    aim_at(job, "registry.test")
    monkeypatch.setenv("HTTPS_PROXY", url)

    said = job.fails(expect=2)

    assert "HTTPS_PROXY" in said
    assert "hush" not in said
