"""Send one request of the load, at the least cost for each chunk.

The figures need only the time of the first token, the end and the token counts. So after the first
token, chunks are kept unread and searched in batches, and few of them are ever parsed as JSON.
"""

import asyncio
import re
import socket
import ssl
import time
from urllib.parse import quote, urlsplit

import httptools

from topstitch.serving.client.answer import LARGEST_BODY, Answer, error_message
from topstitch.serving.client.endpoint import Endpoint

CLOSED_AT_ONCE = "the connection failed: it was kept from the last request, and closed at once"
# A close that a server made after its last answer has arrived by then.
_CLOSE_SECONDS = 1.0
_BATCH_BYTES = 4096
_FINISH_REASON = re.compile(rb'finish_reason"\s*:\s*"')


class Sender:
    """Sends chat requests to one endpoint.

    With `keep_alive`, the next request takes over the connection of the one that just ended.
    No request is sent twice, since that would hide a server that drops them.
    """

    def __init__(self, endpoint: Endpoint, stream: bool, *, keep_alive: bool = False):
        self._endpoint, self._stream, self._keeps_alive = endpoint, stream, keep_alive
        self._idle: list[asyncio.Transport] = []
        url = urlsplit(endpoint.url)
        self._host = url.hostname or ""
        self._port = url.port or (443 if url.scheme == "https" else 80)
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._addresses: list[str] = []
        lines = [
            f"POST {quote(url.path, safe='/%:')}/v1/chat/completions HTTP/1.1",
            f"Host: {url.netloc.encode('idna').decode()}",
            *([f"Authorization: Bearer {endpoint.api_key}"] if endpoint.api_key else []),
            "User-Agent: topstitch",
            "Accept: */*",
            "Accept-Encoding: identity",
            f"Connection: {'keep-alive' if keep_alive else 'close'}",
            "Content-Type: application/json",
            "Content-Length: ",
        ]
        self._head = "\r\n".join(lines).encode()

    def resolve(self) -> None:
        """Look the host up, once for a run. If that fails, each request tries and reports it."""
        try:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        except OSError:
            found = []
        self._addresses = [str(each[4][0]) for each in found] or [self._host]

    async def send(self, body: bytes) -> Answer:
        """Send one chat request, and return its answer with its timings."""
        answer = Answer(time.perf_counter())
        request = b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
        response = _Exchange(request, answer, self._stream)
        kept = self._idle.pop() if self._idle else None
        try:
            async with asyncio.timeout(self._endpoint.timeout) as limit:
                if kept:
                    kept.set_protocol(response)
                    response.connection_made(kept)
                else:
                    await self._connect(response)
                await response.ended
        except OSError as error:
            answer.finished, answer.timed_out = time.perf_counter(), limit.expired()
            answer.error = f"the connection failed: {error}"
            if answer.timed_out:
                answer.error = f"timed out after {self._endpoint.timeout:g} s"
        finally:
            if transport := response.close(keep_alive=self._keeps_alive):
                self._idle.append(transport)
        if kept and response.was_closed_at_once:
            answer.error = CLOSED_AT_ONCE
        elif answer.error:
            answer.error = self._endpoint.safe_error(answer.error)
        return answer

    def close_idle(self) -> None:
        """Close the connections that no request has taken over."""
        while self._idle:
            self._idle.pop().abort()

    async def _connect(self, response: "_Exchange") -> None:
        """Try the host's addresses in order. One that fails goes to the back for later requests."""
        connect, addresses = asyncio.get_running_loop().create_connection, self._addresses
        name = self._host if self._tls else None
        for address in addresses:
            try:
                await connect(
                    lambda: response, address, self._port, ssl=self._tls, server_hostname=name
                )
                return
            except OSError:
                if address == addresses[-1]:
                    raise
                self._addresses = sorted(self._addresses, key=address.__eq__)


class _Exchange(asyncio.Protocol):
    """Writes a request and fills in its answer. The parser calls the `on_` methods."""

    def __init__(self, request: bytes, answer: Answer, stream: bool):
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._request, self._answer, self._stream = request, answer, stream
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport | None = None
        self._size = self._read_at = 0
        self._has_length = self._stays_open = False
        self.was_closed_at_once = False  # Before any byte of a response.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Write the request as soon as the connection is open."""
        self._transport = transport
        transport.write(self._request)

    def data_received(self, data: bytes) -> None:
        """Feed received bytes to the HTTP parser, and read the body so far when enough has come."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end(f"the connection failed: the response is not HTTP ({error})")
        self._size += len(data)
        if self._size > self._read_at:
            self._read_batch()

    def connection_lost(self, error: Exception | None) -> None:
        """End the answer, as a failure unless closing is how this response ends."""
        if not (self._size or self.ended.done()):
            self.was_closed_at_once = time.perf_counter() - self._answer.started < _CLOSE_SECONDS
        if error or self._has_length or self._answer.status is None:
            self._end(f"the connection failed: {error or 'it closed before the response ended'}")
        else:
            self._end()

    def on_header(self, name: bytes, value: bytes) -> None:
        """Note whether the response says how its end will be known."""
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        """Record the response's status, unless it is only an interim one."""
        if (status := self._parser.get_status_code()) >= 200:
            self._answer.status = status

    def on_message_complete(self) -> None:
        """End the answer once the final response is complete."""
        if self._answer.status:
            self._stays_open = self._parser.should_keep_alive()
            self._end()

    def close(self, *, keep_alive: bool) -> asyncio.Transport | None:
        """Stop waiting for the response. Return the connection if it is kept, or else abort it."""
        self.ended.cancel()
        # The parser refers to this object, and without that cycle both are freed at once.
        del self._parser
        if self._transport is None or self._transport.is_closing():
            return None
        if keep_alive and self._stays_open and not self._answer.error:
            return self._transport
        self._transport.abort()
        return None

    def _read_batch(self) -> None:
        """Scan the stream's complete lines, and decide after how many bytes to scan again."""
        if self._size > LARGEST_BODY:
            self._end("the connection failed: the response is past the limit of 64 MiB")
        elif self._stream and self._answer.status == 200 and not self.ended.done():
            now = time.perf_counter()
            lines, _, rest = b"".join(self._parts).rpartition(b"\n")
            self._parts[:] = [rest]
            _skim(lines, self._answer, now)
            # Wait for the end of a long line in growing steps, to avoid copying it often.
            wait = 0 if self._answer.first_token is None else _BATCH_BYTES
            wait = len(rest) if len(rest) > _BATCH_BYTES else wait
            self._read_at = min(self._size + wait, LARGEST_BODY)

    def _end(self, error: str | None = None) -> None:
        """Finish the answer from the rest of the body, or with `error`. Later calls do nothing."""
        if self.ended.done():
            return
        answer, body = self._answer, b"".join(self._parts)
        answer.finished = time.perf_counter()
        self.ended.set_result(None)
        if error:
            answer.error = error
        elif answer.status != 200:
            answer.error = f"HTTP {answer.status}: {error_message(body)}"
        elif self._stream:
            _skim(body, answer, answer.finished)
            answer.end_stream()
        else:
            answer.take_document(body, answer.finished)
            answer.first_token = None


def _skim(lines: bytes, answer: Answer, now: float) -> None:
    """Parse a stream's lines up to the first token, then only errors, token counts and the end."""
    if answer.first_token is None or _matters(lines):
        for line in lines.split(b"\n"):
            if line and (answer.first_token is None or _matters(line)):
                answer.take_line(line, now)


def _matters(text: bytes) -> bool:
    """Whether the text may hold an error, the token counts or the end."""
    return (
        b"error" in text
        or b"completion_tokens" in text
        or b"[DONE]" in text
        or _FINISH_REASON.search(text) is not None
    )
