"""Answer a registry's authentication challenge with a password or a token."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from urllib.parse import urlencode

from topstitch.errors import OutsideError
from topstitch.registry.connections import Connections
from topstitch.registry.credentials import Credential
from topstitch.registry.reply import Reply, host_of, is_well_formed

_DEFAULT_LIFETIME = 60
# A token is renewed early, so that none expires between its check and a large upload.
_USABLE_SHARE = 0.8
_MOST_REDIRECTS = 5
_FIELD = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]+))')


class DeniedError(OutsideError):
    """The registry does not grant this to these credentials."""


@dataclass(frozen=True)
class _Grant:
    """An Authorization header, and the time until which it can be used."""

    header: str = field(repr=False)
    usable_until: float


class Authorizer:
    """Supplies the Authorization header for one host, and caches its tokens by scope."""

    def __init__(
        self, host: str, connections: Connections, find: Callable[[], Credential | None]
    ) -> None:
        self._host = host
        self._connections = connections
        self._find_credential = find
        self._credential: Credential | None = None
        self._challenge = ""
        self._grants: dict[tuple[str, ...], _Grant] = {}
        self._lock = threading.Lock()

    def header(self, scopes: Sequence[str]) -> str | None:
        """The value for Authorization; None until the host has asked for one."""
        with self._lock:
            if self._challenge.lower().startswith("bearer"):
                grant = self._grants.get(tuple(scopes))
                if grant is None or grant.usable_until < monotonic():
                    grant = self._grants[tuple(scopes)] = self._new_grant(scopes)
                return grant.header
            return self._credential.basic_header if self._credential else None

    def refused(self, sent: str | None, challenge: str) -> None:
        """Handle a 401: drop the token that was `sent`, note the challenge, find credentials."""
        with self._lock:
            self._grants = {key: each for key, each in self._grants.items() if each.header != sent}
            if sent is None and self._challenge:
                return
            # Only the first challenge counts: to an expired token, NGC names a realm that fails.
            self._challenge = self._challenge or challenge[max(challenge.find("Bearer "), 0) :]
            # Looked up each time, since a credential helper's passwords expire too.
            self._credential = credential = self._find_credential()
            if credential:
                self._connections.conceal(credential.secret, credential.basic_header.split()[1])

    def denial(self, message: str) -> DeniedError:
        """Build the error for a refused request, saying which credentials were used."""
        login = f"`docker login {self._host}`"
        if self._credential is None:
            return DeniedError(
                f"{message}; no credentials were sent", f"Check the name, or run {login}."
            )
        return DeniedError(
            f"{message}; the credentials came from {self._credential.source}",
            f"Check the name and that account's rights to it, or run {login} again.",
        )

    def _new_grant(self, scopes: Sequence[str]) -> _Grant:
        """Fetch a bearer token for the scopes from the realm that the challenge names."""
        # The first of each name counts, since a Basic challenge with its own realm may follow.
        fields = {key.lower(): a or b for key, a, b in reversed(_FIELD.findall(self._challenge))}
        if not is_well_formed(realm := fields.get("realm", "")):
            raise OutsideError(
                f"{self._host} asks for a token but gives no URL to get one from",
                "Check the realm in the registry's set-up.",
            )
        # The scopes that we need go first, since some servers read one scope only.
        named = {scope.rpartition(":")[0] for scope in scopes}
        theirs = [s for s in fields.get("scope", "").split() if s.rpartition(":")[0] not in named]
        service = {"service": fields["service"]} if "service" in fields else {}
        asked_at = monotonic()
        reply = self._ask(realm, service, [*scopes, *theirs]).unless_transient()
        if not reply.ok:
            raise self.denial(f"{self._host} refused a token: {reply.complaint}")
        try:
            answer = json.loads(reply.body)
            token = answer.get("token") or answer["access_token"]
            lifetime = float(answer.get("expires_in") or _DEFAULT_LIFETIME)
            if not re.fullmatch(r"[ -~]+", token):
                raise ValueError
        except (AttributeError, KeyError, TypeError, ValueError):
            raise OutsideError(
                f"{host_of(reply.url)} answered without a token",
                "Check the registry's token service, and any proxy on the way.",
            ) from None
        self._connections.conceal(token)
        return _Grant(f"Bearer {token}", asked_at + lifetime * _USABLE_SHARE)

    def _ask(self, realm: str, service: dict[str, str], scopes: Sequence[str]) -> Reply:
        """Send the token request: an OAuth POST for an identity token, otherwise a GET."""
        credential = self._credential
        if credential and credential.is_identity_token:
            form = {
                **service,
                "grant_type": "refresh_token",
                "refresh_token": credential.secret,
                "scope": " ".join(scopes),
                "client_id": "topstitch",
            }
            body = urlencode(form).encode()
            headers = {
                "Content-Type": "application/x-www-form-urlencoded",
                "Content-Length": str(len(body)),
            }
            reply = self._connections.send("POST", realm, headers, lambda: [body]).finished()
            if reply.status not in (404, 405):
                return reply
        query = urlencode({**service, "scope": scopes}, doseq=True)
        url = realm + ("&" if "?" in realm else "?") + query
        for _ in range(_MOST_REDIRECTS):
            same_host = host_of(url) == host_of(realm)
            headers = {"Authorization": credential.basic_header} if credential and same_host else {}
            reply = self._connections.send("GET", url, headers).finished()
            if not (location := reply.response.get_redirect_location()):
                break
            url = reply.resolve(location)
        return reply
