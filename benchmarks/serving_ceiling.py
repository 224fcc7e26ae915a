"""How much load the generator can offer, against a server that does nothing but keep time.

Each stream gets one token to a chunk, at a steady rate, so the right answer is known.
"""

import asyncio
import json
import multiprocessing
import re
import socket
import time

from topstitch.serving.load.generator import allow_connections
from topstitch.serving.load.workload import Workload
from topstitch.workflows.sweep import sweep

STREAMS = (250, 500, 1000, 2000, 4000, 8000)
TOKENS_PER_S = 20
SECONDS = 8


def _event(**fields):
    envelope = {"id": f"chatcmpl-{'0' * 32}", "object": "chat.completion.chunk", "model": "clock"}
    return f"data: {json.dumps(envelope | fields)}\n\n".encode()


_TOKEN = _event(choices=[{"index": 0, "delta": {"content": " word"}, "finish_reason": None}])


class _Stream(asyncio.Protocol):
    def __init__(self, streams):
        self._streams, self._received, self._sent = streams, b"", 0

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._streams.discard(self)

    def data_received(self, data):
        self._received += data
        if self._received.startswith(b"GET"):
            self._transport.write(b"HTTP/1.0 404 Not Found\r\n\r\n")
            self._transport.close()
        elif self._received.endswith(b"}}"):
            self._wanted = int(re.search(rb'"max_tokens": (\d+)', self._received)[1])
            self._started = time.monotonic()
            self._transport.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            self._streams.add(self)

    def catch_up(self, now):
        """By the clock, so that a late server sends what it owes and is not itself the limit."""
        due = min(self._wanted, int((now - self._started) * TOKENS_PER_S))
        self._transport.write(_TOKEN * (due - self._sent))
        self._sent = due
        if due == self._wanted:
            usage = {"prompt_tokens": 128, "completion_tokens": due}
            self._transport.write(_event(choices=[], usage=usage) + b"data: [DONE]\n\n")
            self._transport.close()
            self._streams.discard(self)


def _serve(listener):
    async def serve():
        streams, loop = set(), asyncio.get_running_loop()
        await loop.create_server(lambda: _Stream(streams), sock=listener, backlog=max(STREAMS))
        while True:
            now = time.monotonic()
            for stream in list(streams):
                stream.catch_up(now)
            await asyncio.sleep(max(0, now + 0.5 / TOKENS_PER_S - time.monotonic()))

    asyncio.run(serve())


def main():
    allow_connections(max(STREAMS))
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=_serve, args=[listener], daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    workload = Workload(
        concurrency=STREAMS, requests=1, output_tokens=TOKENS_PER_S * SECONDS, repeats=1
    )
    (measured,) = sweep(endpoints=[url], model="clock", workload=workload).measurements
    print("| Streams | Ideal tokens/s | Measured | Failed | Generator's CPU | Warns |")
    print("|--:|--:|--:|--:|--:|---|")
    for point, run in zip(measured.points, measured.runs, strict=True):
        print(
            f"| {point.concurrency:,} | {point.concurrency * TOKENS_PER_S:,}"
            f" | {point.figures.output_tokens_per_s:,.0f} | {point.failed + point.short}"
            f" | {run.generator_busy:.0%} | {'yes' if point.limit else 'no'} |"
        )


if __name__ == "__main__":
    main()
