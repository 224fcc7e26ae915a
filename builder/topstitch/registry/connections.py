"""Single HTTP exchanges on behalf of one registry: TLS, proxies and network failures."""

import logging
import os
import re
import ssl
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions

from topstitch.errors import InputError, OutsideError
from topstitch.oci.parallel import MOST_REQUESTS
from topstitch.registry.reply import Reply, host_of, lost_connection
from topstitch.registry.retry import ATTEMPTS, TransientError
from topstitch.registry.settings import INSECURE, is_loopback, read_settings, silence_limit
from topstitch.registry.tls import certificate_folders, tls_context
from topstitch.secrets import masked

_CONNECT_SECONDS = 15
# A registry hashes or moves a whole blob before it answers the upload.
_SLOWEST_COMMIT_BYTES_PER_SECOND = 10e6
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")

Body = Callable[[], Iterable[bytes]]

_log = logging.getLogger(__name__)


class CertificateError(OutsideError):
    """The server speaks TLS, but one side does not trust the other."""


class Connections:
    """The connection pools for one registry and for the hosts that it redirects to."""

    def __init__(self, registry: str):
        self._registry = registry
        self._insecure = read_settings().insecure
        self._silence = silence_limit()
        self._pools: dict[tuple[str, str | None], urllib3.PoolManager] = {}
        self._answered: set[tuple[str, ...]] = set()
        self._secrets: set[str] = set()

    @property
    def is_insecure(self) -> bool:
        """Whether the user has listed this registry as one to use without trusted TLS."""
        return self._registry in self._insecure

    def conceal(self, *secrets: str) -> None:
        """Register secrets to mask in messages, in case a server repeats them."""
        self._secrets.update(filter(None, secrets))

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Body | None = None
    ) -> Reply:
        """Send one HTTP request on a pooled connection, and turn network failures into our
        errors.
        """
        self._require_safe_scheme(url)
        commit = int(headers.get("Content-Length", 0)) / _SLOWEST_COMMIT_BYTES_PER_SECOND
        # urllib3 applies its connect timeout to sending the body too.
        connect = self._silence if body else min(self._silence, _CONNECT_SECONDS)
        started = time.monotonic()
        try:
            response = self._pool(url).urlopen(
                method,
                url,
                headers={"User-Agent": "topstitch", **headers},
                body=body() if body else None,
                timeout=urllib3.Timeout(connect=connect, read=self._silence + commit),
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        except exceptions.HTTPError as error:
            self._log_request(method, url, type(error).__name__, started)
            raise self._explain(url, error) from None
        self._log_request(method, url, f"HTTP {response.status}", started)
        self._answered.add(urlsplit(url)[:2])
        return Reply(url, response, self._masked)

    def _log_request(self, method: str, url: str, outcome: str, started: float) -> None:
        """Log a request with the time until its headers. A body is timed where it is read."""
        seconds = time.monotonic() - started
        _log.debug("%s %s -> %s in %.3f s", method, self._masked(url), outcome, seconds)

    def _masked(self, text: str) -> str:
        """Hide the registered secrets in a text."""
        return masked(text, self._secrets)

    def _require_safe_scheme(self, url: str) -> None:
        """Raise for a plain HTTP URL, unless it is on loopback or its host is listed as
        insecure.
        """
        scheme, host = url.partition("://")[0].lower(), host_of(url)
        local = is_loopback(host) and is_loopback(self._registry)
        allowed = local or self.is_insecure or host in self._insecure
        if scheme != "https" and not (scheme == "http" and allowed):
            raise OutsideError(
                f"{self._registry} sends its clients to {host or 'an address'} without TLS",
                f"Correct the registry's set-up, or accept that with {INSECURE}={host}.",
            )

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """The TLS context for this registry, which verifies unless it is listed as insecure."""
        if self.is_insecure:
            # The user marked this registry insecure, so a warning per request is noise.
            name = re.escape(urlsplit(f"//{self._registry}").hostname or "")
            warnings.filterwarnings("ignore", f".*'{name}'", exceptions.InsecureRequestWarning)
        return tls_context(self._registry, verify=not self.is_insecure)

    def _pool(self, url: str) -> urllib3.PoolManager:
        """Return the connection pool for a URL's scheme and proxy, creating it on first use."""
        key = scheme, proxy = urlsplit(url).scheme, _proxy_for(url)
        if key not in self._pools:
            options: dict[str, Any] = {"maxsize": 2 * MOST_REQUESTS}
            if scheme == "https":
                options |= {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode}
            pool = self._proxy_pool(proxy, options) if proxy else urllib3.PoolManager(**options)
            self._pools.setdefault(key, pool)
        return self._pools[key]

    def _proxy_pool(self, proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
        """Create a connection pool that goes through a proxy, with the login in its URL."""
        try:
            address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
            login = unquote(address.auth) if address.auth else None
            self.conceal((login or "").partition(":")[2])
            headers = urllib3.make_headers(proxy_basic_auth=login)
            bare = address._replace(auth=None).url
            return urllib3.ProxyManager(bare, proxy_headers=headers, **options)
        except ValueError:
            raise InputError(
                "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an HTTP proxy's URL",
                "Write http://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded.",
            ) from None

    def _explain(self, url: str, error: exceptions.HTTPError) -> OutsideError:
        """Turn a urllib3 failure into an error with a remedy, marked transient if worth a retry."""
        host, has_answered = host_of(url), urlsplit(url)[:2] in self._answered
        # A host that has never answered is more likely mistyped than restarting.
        attempts = ATTEMPTS if has_answered else 2
        cause = error.__cause__ or error
        if isinstance(error, exceptions.ProxyError):
            cause = error.original_error.__cause__ or error.original_error
            return TransientError(
                f"cannot reach {host} through the proxy: {self._masked(str(cause))}",
                "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY.",
                attempts=attempts,
            )
        if isinstance(error, exceptions.ConnectTimeoutError | exceptions.LocationValueError):
            said = "malformed address" if isinstance(error, ValueError) else cause
            return TransientError(
                f"cannot reach {host}: {said}",
                "Check the name, the network and that the registry is running.",
                attempts=attempts,
            )
        if isinstance(error, exceptions.SSLError) and not has_answered:
            return self._tls_failure(host, error)
        return lost_connection(url, error)

    def _tls_failure(self, host: str, error: exceptions.SSLError) -> OutsideError:
        """Turn a TLS error into one of ours, with a remedy for the kind of failure."""
        cause = error.args[0]
        folder = certificate_folders(self._registry)[0]
        if isinstance(cause, ssl.SSLCertVerificationError):
            return CertificateError(
                f"the certificate of {host} is not trusted: {cause.verify_message}",
                f"If a private CA signed it, save the CA's certificate as {folder}/ca.crt.",
            )
        if "CERTIFICATE" in str(cause):
            return CertificateError(
                f"{host} wants a client certificate that it trusts",
                f"Save one as client.cert and client.key in {folder}.",
            )
        return TransientError(
            f"cannot start TLS with {host}: {getattr(cause, 'reason', None) or cause}",
            f"If it speaks plain HTTP and you accept that, set {INSECURE}={host}.",
            attempts=2,
        )


def _proxy_for(url: str) -> str | None:
    """The proxy for a URL. As in Docker, loopback never goes through one."""
    if is_loopback(host_of(url)) or not any(key.lower() in _PROXY_VARIABLES for key in os.environ):
        return None
    from requests.utils import get_environ_proxies, select_proxy

    return select_proxy(url, get_environ_proxies(url)) or None
