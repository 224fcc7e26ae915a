"""A chat server that only keeps time, so that the true figures are known."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import httptools


@dataclass
class Pace:
    """How the server answers, and what it did."""

    first_token: float  # Seconds.
    tokens_per_s: float
    tokens: int
    waits: list = field(default_factory=list)  # From each request to its first token.
    answered: int = 0
    writes: int = 0
    # The responses to go on with, by the millisecond.
    agenda: defaultdict = field(default_factory=lambda: defaultdict(list))

    @property
    def seconds(self):
        return self.first_token + (self.tokens - 1) / self.tokens_per_s


def _document(**fields):
    envelope = {"id": f"chatcmpl-{'0' * 32}", "object": "chat.completion.chunk", "model": "clock"}
    return json.dumps(envelope | {"created": 10**9} | fields, separators=(",", ":")).encode()


def _chunk(payload):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(payload) + 8, payload)


def _delta(delta, reason=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
    return _chunk(_document(choices=[choice]))


_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
# As with vLLM, the role comes with the first token, and each token is a chunk of its own.
_ROLE, _TOKEN, _LAST = (
    _delta({"role": "assistant"}),
    _delta({"content": " w"}),
    _delta({}, "length"),
)


class _Connection(asyncio.Protocol):
    def __init__(self, pace):
        self._pace, self._body = pace, []
        self.on_body = self._body.append
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._is_chat = url == b"/v1/chat/completions"

    def on_message_complete(self):
        body, self._keeps = b"".join(self._body), self._parser.should_keep_alive()
        self._body.clear()
        if not self._is_chat:
            self._finish(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        self._arrived, self._sent = time.perf_counter(), 0
        self._first = self._arrived + self._pace.first_token
        self._streams = b'"stream": true' in body
        if self._streams:
            self._transport.write(_HEAD)
        due = self._first if self._streams else self._arrived + self._pace.seconds
        self._pace.agenda[int(due * 1000) + 1].append(self)

    def go_on(self, now):
        """Send what is due by the clock, so that a late server catches up."""
        pace = self._pace
        due = min(pace.tokens, 1 + int((now - self._first) * pace.tokens_per_s))
        if self._transport.is_closing():
            return
        if not self._streams:
            choice = {"message": {"content": " w" * pace.tokens}, "finish_reason": "length"}
            body = _document(choices=[choice], usage=self._usage)
            pace.answered += 1
            self._finish(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            return
        data = _TOKEN * (due - self._sent)
        if not self._sent:
            pace.waits.append(time.perf_counter() - self._arrived)
            data = _ROLE + data
        self._sent = due
        pace.writes += 1
        if due < pace.tokens:
            self._transport.write(data)
            pace.agenda[int((self._first + due / pace.tokens_per_s) * 1000) + 1].append(self)
        else:
            usage = _chunk(_document(choices=[], usage=self._usage))
            pace.answered += 1
            self._finish(data + _LAST + usage + _chunk(b"[DONE]") + b"0\r\n\r\n")

    @property
    def _usage(self):
        return {"prompt_tokens": 128, "completion_tokens": self._pace.tokens}

    def _finish(self, data):
        self._transport.write(data)
        if not self._keeps:
            self._transport.close()


async def _keep_time(pace):
    while True:
        now = time.perf_counter()
        for millisecond in sorted(each for each in pace.agenda if each <= now * 1000):
            for connection in pace.agenda.pop(millisecond):
                connection.go_on(now)
        await asyncio.sleep(0.001)


@asynccontextmanager
async def timed_servers(pace, count=1):
    """Yield the URLs of that many endpoints on loopback."""
    loop, urls = asyncio.get_running_loop(), []
    async with AsyncExitStack() as stack:
        for _ in range(count):
            server = await loop.create_server(
                lambda: _Connection(pace), "127.0.0.1", 0, backlog=4096
            )
            stack.callback(server.close)
            urls.append(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        stack.callback(asyncio.create_task(_keep_time(pace)).cancel)
        yield urls
