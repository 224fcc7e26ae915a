"""The connection to one namespace of a cluster, chosen as kubectl chooses it."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes.client import Configuration
from requests.utils import get_environ_proxies, select_proxy
from urllib3.exceptions import HTTPError, MaxRetryError
from urllib3.util import Retry

from topstitch.container import CannotRunError, NoRunnerError
from topstitch.errors import InputError
from topstitch.oci.manifest import Json
from topstitch.runners.kubernetes.kubeconfig import connection_pool, load_credentials, tls_context
from topstitch.secrets import masked

ROLE_REMEDY = "Give your account the Role in docs/kubernetes-role.yaml, in this namespace."
_SECONDS = (10, 60)  # To connect, and to read.
_RETRIES = Retry(
    total=4,
    backoff_factor=0.3,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=("GET", "PATCH", "DELETE"),
    raise_on_status=False,
)
_log = logging.getLogger(__name__)


class ClusterError(CannotRunError):
    """The API server refused a request. `status` is 0 if it did not answer."""

    def __init__(self, message: str, remedy: str | None, status: int):
        super().__init__(message, remedy)
        self.status = status


class Cluster:
    """A client for the Kubernetes API, bound to one namespace."""

    def __init__(self, context: str | None, namespace: str | None):
        self._settings = Configuration()
        own_namespace = load_credentials(self._settings, context)
        self.namespace = namespace or own_namespace or "default"
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", self.namespace):
            raise InputError(f"{self.namespace!r} is not a namespace's name", "Correct it.")
        self._tls = tls_context(self._settings)
        host = self._settings.host
        self._proxy = self._settings.proxy or select_proxy(host, get_environ_proxies(host))
        self._pool = connection_pool(self._settings, self._tls, self._proxy)

    def check_access(self) -> None:
        """Raise NoRunnerError unless the user may create Jobs in the namespace.

        This is checked first, so that no image of many gigabytes is pushed in vain.
        """
        asked = {"group": "batch", "resource": "jobs", "verb": "create"}
        review = {"spec": {"resourceAttributes": {**asked, "namespace": self.namespace}}}
        url = f"{self._settings.host}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        try:
            answer = self._json("POST", url, review)
        except ClusterError as error:
            raise NoRunnerError.of(error.problems) from error
        if not answer.get("status", {}).get("allowed"):
            message = f"the cluster does not let you create Jobs in the namespace {self.namespace}"
            raise NoRunnerError(message, ROLE_REMEDY)

    def url(self, path: str, **query: str | int | Sequence[str]) -> str:
        """The API URL of a path in the namespace, such as pods/NAME/log."""
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        url = f"{self._settings.host}/{group}/namespaces/{self.namespace}/{path}"
        return f"{url}?{urlencode(query, doseq=True)}" if query else url

    def get(self, path: str, **query: str | int) -> Json:
        """Fetch a resource of the namespace as JSON."""
        return self._json("GET", self.url(path, **query))

    def read(self, path: str, **query: str | int) -> bytes:
        """Fetch a path of the namespace, such as a pod's log, as bytes."""
        return self._request("GET", self.url(path, **query))

    def stream(self, path: str, **query: str | int) -> Iterator[bytes]:
        """Stream a response with no read timeout, as for a log that is followed."""
        with self._reaching():
            reply = self._send("GET", self.url(path, **query), None, (_SECONDS[0], None))
            with closing(reply):
                yield from reply.stream()

    def create(self, path: str, body: Json) -> Json:
        """Create a resource in the namespace, and return it as the server has it."""
        return self._json("POST", self.url(path, fieldValidation="Strict"), body)

    def patch(self, path: str, body: Json) -> None:
        """Change a resource with a strategic merge patch."""
        self._request("PATCH", self.url(path), body)

    def delete(self, path: str) -> None:
        """Delete an object in the foreground, so that it stays listed until its pods are gone."""
        self._request("DELETE", self.url(path), {"propagationPolicy": "Foreground"})

    def close(self) -> None:
        self._pool.clear()

    def login(self) -> dict[str, str]:
        """The authentication headers for a request. The client library renews expired tokens."""
        logins: Any = self._settings.auth_settings()
        return {each["key"]: each["value"] for each in logins.values()}

    def connection_options(self) -> dict[str, Any]:
        """The kubeconfig's TLS and proxy settings, as arguments for aiohttp."""
        name = self._settings.tls_server_name
        return {"ssl": self._tls, "server_hostname": name, "proxy": self._proxy}

    def _json(self, method: str, url: str, body: Json | None = None) -> Json:
        """Send a request, and parse its answer as a JSON object."""
        try:
            return dict(json.loads(self._request(method, url, body)))
        except (TypeError, ValueError):
            message = f"{self._host} does not answer as a Kubernetes API server does"
            raise ClusterError(message, "Check `server` in the kubeconfig.", 0) from None

    def _request(self, method: str, url: str, body: Mapping[str, object] | None = None) -> bytes:
        """Send a request to the API server, and return the body of its answer."""
        with self._reaching():
            return self._send(method, url, body, _SECONDS).read()

    def _send(
        self,
        method: str,
        url: str,
        body: Mapping[str, object] | None,
        seconds: tuple[int, int | None],
    ) -> urllib3.BaseHTTPResponse:
        """Send a request with the kubeconfig's login, and return the open response."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {**self.login(), "Content-Type": f"application/{kind}", "User-Agent": "topstitch"}
        reply = self._pool.request(
            method,
            url,
            body=None if body is None else json.dumps(body),
            headers=headers,
            timeout=urllib3.Timeout(connect=seconds[0], read=seconds[1]),
            retries=_RETRIES,
            preload_content=False,
        )
        if method != "GET" or reply.status >= 300:
            _log.debug("%s %s: %d", method, masked(url, ()), reply.status)
        if reply.status >= 300:
            raise refusal(reply.status, _message(reply.read()))
        return reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Turn connection errors into a ClusterError with status 0."""
        try:
            yield
        except (HTTPError, OSError) as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            raise ClusterError(
                f"the cluster at {self._host} is not reachable: {str(cause).rpartition('>: ')[2]}",
                "Check that `kubectl version` works.",
                0,
            ) from error

    @property
    def _host(self) -> str:
        """The API server's address, with secrets masked, for messages."""
        return masked(self._settings.host, ())


def refusal(status: int, said: str) -> ClusterError:
    """The error for a request that the API server refused, with a remedy if one is known."""
    remedy = None
    if status == 401:
        remedy = "Log in to the cluster again."
    elif status == 403 and " cannot " in said:
        remedy = ROLE_REMEDY
    return ClusterError(f"the cluster answered {status}: {said}", remedy, status)


def _message(data: bytes) -> str:
    """Extract the message from an error's body, or else return the start of the body."""
    try:
        return str(json.loads(data)["message"])
    except (KeyError, TypeError, ValueError):
        return data[:300].decode(errors="replace").strip()
