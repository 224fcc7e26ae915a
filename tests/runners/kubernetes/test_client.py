"""The client and the pod's fields, against a TLS server on loopback that is no cluster."""

import json
import math
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from topstitch.container import ContainerSpec, NoRunnerError
from topstitch.errors import InputError
from topstitch.runners.kubernetes.client import Cluster
from topstitch.runners.kubernetes.pod_fields import pod_fields, pod_metadata
from topstitch.runners.kubernetes.pod_spec import gpu_request
from topstitch.runners.kubernetes.pod_status import PodStatus


def old_certificates(folder):
    """An authority and a server's certificate, both without key identifiers."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def signed(name, extension):
        names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name)]
        period = (now - timedelta(days=1), now + timedelta(days=1))
        builder = x509.CertificateBuilder(*names, key.public_key(), len(name), *period)
        certificate = builder.add_extension(extension, False).sign(key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    folder.mkdir()
    (folder / "ca.pem").write_bytes(signed("authority", x509.BasicConstraints(True, None)))
    own = signed("api", x509.SubjectAlternativeName([x509.DNSName("api.test")]))
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    (folder / "api.pem").write_bytes(own + key.private_bytes(*form, serialization.NoEncryption()))
    return folder


class Allowing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"status": {"allowed": self.headers["Authorization"] == "Bearer a"}})
        self.send_response(201)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.mark.parametrize("authority", ["own", "other"])
def test_an_old_clusters_certificate_is_trusted_by_its_authority(tmp_path, monkeypatch, authority):
    def as_in_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    create = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    old_certificates(tmp_path / "other")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(old_certificates(tmp_path / "own") / "api.pem")
    with HTTPServer(("127.0.0.1", 0), Allowing) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority": f"{authority}/ca.pem",
            "tls-server-name": "api.test",
        }
        config = {
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": "a"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        try:
            if authority == "own":
                Cluster(None, None).check_access()
            else:
                with pytest.raises(NoRunnerError, match="certificate"):
                    Cluster(None, None).check_access()
        finally:
            server.shutdown()


def test_lists_mappings_and_numbers_get_their_types():
    written = {
        "metadata": {"labels": {"queue": "1"}},
        "nodeSelector": {"pool": "1"},
        "tolerations": {"key": "a", "tolerationSeconds": "5"},
    }

    assert pod_fields(written) == {
        "nodeSelector": {"pool": "1"},
        "tolerations": [{"key": "a", "tolerationSeconds": 5}],
    }
    assert pod_metadata(written) == written["metadata"]
    with pytest.raises(InputError, match="metadata: "):
        pod_fields({"labels": {"queue": "1"}})


@pytest.mark.parametrize(
    ("said", "patience"),
    [("rpc error: code = Unknown desc = i/o timeout", math.inf), ("manifest unknown", 0)],
)
def test_only_a_pull_that_cannot_work_ends_the_wait_early(said, patience):
    state = {"waiting": {"reason": "ErrImagePull", "message": said}}
    pod = PodStatus({"status": {"containerStatuses": [{"name": "main", "state": state}]}})

    assert pod.obstacle().patience == patience


@pytest.mark.parametrize(
    ("gpus", "args", "count"),
    [
        ("all", "--port 8000", "1"),
        ("all", "--tensor-parallel-size 2", "2"),
        ("all", "-tp 4 -tp 2 --pipeline-parallel-size=2 --data-parallel-size 2", "8"),
        ("all", "--tp-size 4 --dp-size 4 --enable-dp-attention", "4"),
        ("3", "--tensor-parallel-size 2", "3"),
    ],
)
def test_all_gpus_are_as_many_as_the_server_takes(gpus, args, count):
    spec = ContainerSpec("image", args=args.split(), gpus=gpus)

    assert gpu_request(spec) == {"nvidia.com/gpu": count}
