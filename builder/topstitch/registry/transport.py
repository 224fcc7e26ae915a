"""One attempt at a request to a repository: its scheme, redirects, authorisation and errors."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from urllib.parse import urljoin, urlsplit

from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.image import HeldBackError
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import DOCKER_HUB, Reference
from topstitch.registry.auth import Authorizer, DeniedError
from topstitch.registry.connections import Body, Connections
from topstitch.registry.credentials import find_credential
from topstitch.registry.reply import Reply, host_of
from topstitch.registry.retry import TransientError
from topstitch.registry.settings import is_loopback

_MOST_HOPS = 12


class Host:
    """What the repositories of one registry share: open connections, and its scheme."""

    def __init__(self, registry: str):
        self.name = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        self.connections = Connections(registry)
        self._search: Future[str] | None = None
        self._lock = threading.Lock()

    @property
    def root(self) -> str:
        """The registry's base URL."""
        return self._root().result()

    def read_meanwhile(self, method: str, path: str, headers: Mapping[str, str]) -> Reply | None:
        """Send an anonymous read by the likelier scheme, while the probe for the scheme is out.

        None if the scheme is known already, or turns out to be the other one.
        """
        roots, search = self._roots(), self._root()
        if len(roots) == 1 or search.done():
            return None
        sent = in_background(partial(self.connections.send, method, roots[0] + path, headers))
        if search.result() == roots[0]:
            return sent.result()
        sent.add_done_callback(_discard)
        return None

    def _root(self) -> "Future[str]":
        """The search for the base URL, which all who wait share. One that failed is begun anew."""
        with self._lock:
            if self._search is None or (self._search.done() and self._search.exception()):
                self._search = in_background(self._find_root)
            return self._search

    def _roots(self) -> list[str]:
        """The possible base URLs, the likelier first. Only loopback and insecure hosts get HTTP."""
        secure, plain = f"https://{self.name}", f"http://{self.name}"
        if is_loopback(self.name):
            return [plain, secure]
        return [secure, plain] if self.connections.is_insecure else [secure]

    def _find_root(self) -> str:
        if len(roots := self._roots()) == 1:
            return roots[0]
        failures = []
        for root in roots:
            try:
                probe = self.connections.send("GET", f"{root}/v2/", {})
            except TransientError as error:
                failures.append(error)
                continue
            # A TLS server answers plain HTTP with 400, and may then reset the connection.
            if probe.status != 400 or root.startswith("https"):
                probe.finished()
                return root
            probe.close()
        raise failures[0]


# Hosts by registry name. A command keeps one such map, so it connects to each registry once.
Hosts = dict[str, Host]


class Transport:
    """Sends requests to one repository, following redirects and answering 401 challenges."""

    def __init__(self, repository: Reference, hosts: Hosts):
        self.repository, registry = repository, repository.registry
        self._host = hosts.setdefault(registry, Host(registry))
        self._path = f"/v2/{repository.repository}/"
        self._connections = self._host.connections
        self.authorizer = Authorizer(
            registry, self._connections, partial(find_credential, repository)
        )
        self._redirect_authorizers: dict[str, Authorizer] = {}
        self._is_admitted = False  # Whether the registry has accepted this client's credentials.
        self.has_access = False  # Whether it has served a request, with credentials or without.

    def request(
        self,
        method: str,
        target: str,
        scopes: Sequence[str],
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
        *,
        may_log_in: bool = True,
    ) -> Reply:
        """Send a request, and return the final reply with its body unread.

        `target` is a URL, or a path relative to the repository. Without `may_log_in`, it raises
        DeniedError rather than send credentials that the registry has not accepted yet.
        """
        early, is_anonymous = None, not (may_log_in or self._is_admitted)
        if method in ("GET", "HEAD") and "://" not in target:
            early = self._host.read_meanwhile(method, urljoin(self._path, target), headers or {})
        url = first = urljoin(self._host.root + self._path, target)
        renewed = set()
        for _ in range(_MOST_HOPS):
            authorizer = self.authorizer if self.is_own(url) else self._redirect_authorizer(url)
            own_scopes = scopes if self.is_own(url) else []
            sent = None if early or is_anonymous else authorizer.header(own_scopes)
            authorization = {"Authorization": sent} if sent else {}
            all_headers = {**(headers or {}), **authorization}
            reply, early = early or self._connections.send(method, url, all_headers, body), None
            reply.redirected = url != first
            if sent and authorizer is self.authorizer and reply.status not in (401, 403):
                self._is_admitted = True
            if reply.ok or reply.status == 404:
                self.has_access = True
            if location := reply.response.get_redirect_location():
                url = reply.resolve(location)
            elif reply.status == 401 and is_anonymous:
                raise DeniedError(f"{self._host.name} asks for a login: {reply.complaint}")
            elif reply.status == 401 and (authorizer, bool(sent)) not in renewed:
                renewed.add((authorizer, bool(sent)))
                authorizer.refused(sent, reply.header("WWW-Authenticate"))
            else:
                return reply
            reply.finished()
        raise OutsideError(f"{self._host.name} redirects in a loop", "Check the registry's set-up.")

    def unless_transient(self, reply: Reply) -> Reply:
        """Return the reply, or raise if its failure may pass, as a 403 from a redirect's host."""
        if reply.status == 403 and not self.is_own(reply.url):
            reply.close()
            raise TransientError(
                f"{host_of(reply.url)} refused a link that {self.repository.registry} gave for it",
                "Check that your firewall or proxy allows that host.",
                attempts=3,
            )
        return reply.unless_transient()

    def expect(self, reply: Reply, action: str, *, writing: bool = False) -> Reply:
        """Return a successful reply. Otherwise raise the error that says why `action` failed."""
        if reply.ok:
            return reply
        message = f"cannot {action} in {self.repository}: {reply.complaint}"
        if reply.status in (401, 403):
            raise self.authorizer.denial(message)
        if reply.status == 404 and not writing:
            raise NotFoundError(message, "Check the name, and that the image was not deleted.")
        if reply.status == 412 and not writing:
            remedy = "Wait until the registry has scanned the image, or look at its policies."
            raise HeldBackError(message, remedy)
        remedies = {
            404: "Create the repository first; some registries need that.",
            405: "Check that the registry is not read-only, or a mirror.",
            407: "Give the proxy's password in HTTP_PROXY.",
            413: "Raise the limit on request size in the registry, or the proxy before it.",
            507: "Free some space in the registry.",
        }
        general = "Look at the registry's log, its quota and its rules for immutable tags."
        raise OutsideError(message, remedies.get(reply.status, general))

    def is_own(self, url: str) -> bool:
        """Whether a URL has the registry's own scheme, host and port."""
        return _origin(url) == _origin(self._host.root)

    def _redirect_authorizer(self, url: str) -> Authorizer:
        """The authorizer for a redirect's host, which may issue tokens but gets no credentials."""
        host = host_of(url)
        return self._redirect_authorizers.setdefault(
            host, Authorizer(host, self._connections, lambda: None)
        )


def _discard(sent: "Future[Reply]") -> None:
    if not sent.exception():
        sent.result().close()


def _origin(url: str) -> tuple[str, str]:
    """Return a URL's scheme and host, in lower case and without a default port."""
    scheme = urlsplit(url).scheme
    return scheme, host_of(url).lower().removesuffix(":443" if scheme == "https" else ":80")
