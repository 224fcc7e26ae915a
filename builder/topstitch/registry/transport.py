"""HTTP to one registry: its scheme, redirects and authorisation."""

import ipaddress
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from urllib.parse import urlencode, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from topstitch.errors import OutsideError
from topstitch.oci.reference import DOCKER_HUB
from topstitch.registry.credentials import Credential, find_credential

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10

Body = Callable[[], Iterable[bytes]]


class Transport:
    def __init__(self, registry: str):
        self.registry = registry
        self._pool = urllib3.PoolManager(
            maxsize=8, retries=False, timeout=urllib3.Timeout(connect=15, read=120)
        )
        self._authorizations: dict[tuple[str, ...], str] = {}

    @cached_property
    def root(self) -> str:
        host = "registry-1.docker.io" if self.registry == DOCKER_HUB else self.registry
        if _is_loopback(host):
            # A TLS server answers plain HTTP with 400.
            probe = self._send("GET", f"http://{host}/v2/", {}, None)
            probe.drain_conn()
            if probe.status != 400:
                return f"http://{host}"
        return f"https://{host}"

    def request(
        self,
        method: str,
        target: str,
        scopes: Sequence[str],
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> BaseHTTPResponse:
        """The final response, with its body unread."""
        url = urljoin(self.root, target)
        challenged = False
        for _ in range(_MOST_REDIRECTS):
            own = urlsplit(url)[:2] == urlsplit(self.root)[:2]
            authorization = self._authorizations.get(tuple(scopes)) if own else None
            sent = {
                **(headers or {}),
                **({"Authorization": authorization} if authorization else {}),
            }
            response = self._send(method, url, sent, body)
            if response.status in _REDIRECTS and "Location" in response.headers:
                url = urljoin(url, response.headers["Location"])
            elif response.status == 401 and own and not challenged:
                challenged = True
                challenge = response.headers.get("WWW-Authenticate", "")
                self._authorizations[tuple(scopes)] = self._answer(challenge, scopes)
            else:
                return response
            response.drain_conn()
        raise OutsideError(f"{self.registry} redirects in a loop", "Check the registry's set-up.")

    @cached_property
    def _credential(self) -> Credential | None:
        return find_credential(self.registry)

    def _answer(self, challenge: str, scopes: Sequence[str]) -> str:
        credential = self._credential
        if not challenge.lower().startswith("bearer"):
            return credential.basic_header if credential else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        query = [("service", fields["service"])] if "service" in fields else []
        query += [("scope", scope) for scope in scopes]
        headers = {"Authorization": credential.basic_header} if credential else {}
        response = self._send("GET", f"{fields.get('realm')}?{urlencode(query)}", headers, None)
        if response.status != 200:
            raise OutsideError(
                f"{self.registry} refused a token (HTTP {response.status})",
                f"Run `docker login {self.registry}`.",
            )
        answer = json.loads(response.read())
        return f"Bearer {answer.get('token') or answer.get('access_token')}"

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: Body | None
    ) -> BaseHTTPResponse:
        try:
            return self._pool.request(
                method,
                url,
                headers=headers,
                body=body() if body else None,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise OutsideError(
                f"cannot reach {urlsplit(url).netloc}: {error.__cause__ or error}",
                "Check the name, the network and that the registry is running.",
            ) from error


def _is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
