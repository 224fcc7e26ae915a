"""A server's answer, and what it says when it refuses."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urljoin, urlsplit

import urllib3

from topstitch.errors import OutsideError
from topstitch.oci.compression import CHUNK
from topstitch.oci.manifest import LARGEST_DOCUMENT, Json
from topstitch.registry.retry import TransientError
from topstitch.registry.settings import TIMEOUT

_TRANSIENT = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_LONGEST_QUOTE = 300


def host_of(url: str) -> str:
    """A URL's host and port, for messages: its query and user part can hold secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_well_formed(url: str) -> bool:
    """Whether a URL has a host that every parser reads alike.

    A backslash is refused: urllib3 ends the host there, and `urlsplit` does not.
    """
    try:
        host = urlsplit(url).netloc
    except ValueError:
        return False
    return bool(host) and "\\" not in host


def lost_connection(url: str, error: Exception) -> TransientError:
    """Make the error, worth a retry, for a connection that stalled or broke."""
    if any(isinstance(each, TimeoutError) for each in (error.__cause__, error.__context__)):
        return TransientError(
            f"{host_of(url)} stalled", f"Check the network, or raise {TIMEOUT} (seconds)."
        )
    return TransientError(
        f"lost the connection to {host_of(url)}", "Check the network and any proxy on the way."
    )


@dataclass
class Reply:
    """An HTTP response from a registry, whose body is read on demand."""

    url: str
    response: urllib3.BaseHTTPResponse
    mask: Callable[[str], str]
    redirected: bool = False

    @property
    def status(self) -> int:
        return self.response.status

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def header(self, name: str) -> str:
        return self.response.headers.get(name, "")

    def resolve(self, link: str) -> str:
        """Resolve a link from this reply against its URL. Raise if the result is malformed."""
        with suppress(ValueError):
            if is_well_formed(url := urljoin(self.url, link)):
                return url
        raise OutsideError(
            f"{host_of(self.url)} sent a malformed link", "Check the registry's set-up."
        )

    def chunks(self) -> Iterator[bytes]:
        """Yield the response's body as it arrives, and then close the connection."""
        try:
            yield from self.response.stream(CHUNK, decode_content=False)
        except urllib3.exceptions.HTTPError as error:
            raise lost_connection(self.url, error) from None
        finally:
            self.close()

    def close(self) -> None:
        self.response.close()
        self.response.release_conn()

    @cached_property
    def body(self) -> bytes:
        """The whole body of the response. Raises if it is too large for a document."""
        body = bytearray()
        for chunk in self.chunks():
            body += chunk
            if len(body) > LARGEST_DOCUMENT:
                raise OutsideError(
                    f"{host_of(self.url)} sent a document past the limit of "
                    f"{LARGEST_DOCUMENT >> 20} MiB",
                    "Check that the name is a container image's.",
                )
        return bytes(body)

    def finished(self) -> "Reply":
        """Read to the end, which frees the connection for the next request."""
        _ = self.body
        return self

    @property
    def complaint(self) -> str:
        """The status and the server's reason, fit to print. Pages of HTML or XML are left out."""
        try:
            errors = json.loads(self.body)["errors"]
            said = "; ".join(self._reason(each) for each in errors)
        except (AttributeError, KeyError, TypeError, ValueError):
            said = "" if b"<" in self.body else self.body.decode(errors="replace")
        said = " ".join(self.mask(said).split())[:_LONGEST_QUOTE]
        return f"HTTP {self.status} ({said})" if said else f"HTTP {self.status}"

    def _reason(self, error: Json) -> str:
        """The text of one error in a reply, with its `detail`, where GitLab and Quay give the
        cause.

        For 401 and 404 the detail only repeats the name, so it is left out.
        """
        said, detail = str(error.get("message") or error["code"]), error.get("detail")
        if not detail or self.status in (401, 404):
            return said
        text = detail if isinstance(detail, str) else json.dumps(detail)
        return said if text in said else f"{said}: {text}"

    def unless_transient(self) -> "Reply":
        """This reply; raise if its status is a transient failure, such as 429 or 503."""
        if self.status not in _TRANSIENT:
            return self
        message = f"{host_of(self.url)} answered {self.complaint}"
        remedy = "Try again later, or look at the registry's log and free space."
        if self.status == 429:
            remedy = "Wait, log in for a higher limit, or read the base through a mirror."
        if self.status == 429 and self.header("RateLimit-Remaining").partition(";")[0] == "0":
            raise OutsideError(f"{message}: the quota of pulls is used up", remedy)
        try:
            pause = urllib3.Retry().get_retry_after(self.response)
        except urllib3.exceptions.InvalidHeader:
            pause = None
        raise TransientError(message, remedy, pause=pause)
