"""Kept connections hide no failure, cause none, and shut no stream out."""

import asyncio
import json
import ssl
from contextlib import closing, suppress

import pytest
import trustme
import uvloop

from topstitch import Workload
from topstitch.progress import SILENT
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load import keep_alive
from topstitch.serving.load.connection import Sender
from topstitch.serving.load.generator import offer_load
from topstitch.serving.load.samples import Run, Sample

STREAMS = 4
BODY = json.dumps({"choices": [], "usage": {"completion_tokens": 1}}).encode()
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"


async def read_request(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    if head.startswith(b"POST"):
        await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split()[0]))
    return head


@pytest.fixture(params=["http", "https"])
def tls(request, tmp_path, monkeypatch):
    if request.param == "http":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(("second", "connections"), [("answer", 1), ("cut", 2), ("drop", 2)])
def test_a_failure_on_a_kept_connection_shows_and_ends_it(run, tls, second, connections):
    opened, steps = [], iter(["answer", second, "answer", "answer"])

    async def respond(reader, writer):
        opened.append(writer)
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while await read_request(reader) and (step := next(steps)) != "drop":
                writer.write(ANSWER[:-1] if step == "cut" else ANSWER)
                if step == "cut":
                    break

    async def ask():
        async with await asyncio.start_server(respond, "127.0.0.1", 0, ssl=tls) as server:
            url = f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            sender = Sender(Endpoint(url), stream=False, keep_alive=True)
            sender.resolve()
            failed = [bool((await sender.send(b"{}")).error) for _ in range(4)]
            sender.close_idle()
            return failed

    assert run(ask()) == [False, second != "answer", False, False]
    assert len(opened) == connections


def measured(
    monkeypatch, *, closes=False, most_connections=STREAMS, drops=0, drops_after=0, workers=1
):
    """The failures in a second repeat, and whether its requests asked to keep their connections.

    In that repeat, the server reads and drops up to `drops` requests on kept connections.
    """
    monkeypatch.setattr(keep_alive, "_FEWEST_STREAMS", STREAMS)
    monkeypatch.setattr(keep_alive, "_SPARE_SECONDS", 2)
    heads, dropped, runs, places = [], [], [], asyncio.Semaphore(most_connections)

    async def respond(reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            async with places:
                is_kept = False
                while (head := await read_request(reader)).startswith(b"POST"):
                    heads.append(head)
                    await asyncio.sleep(0.01)
                    if runs and is_kept and len(dropped) < drops:
                        dropped.append(head)
                        await asyncio.sleep(drops_after)
                        return
                    writer.write(ANSWER)
                    if not (is_kept := b"keep-alive" in head and not closes):
                        return
                writer.write(NOT_FOUND)

    async def load():
        async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
            endpoint = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "m")
            workload = Workload(
                concurrency=STREAMS,
                requests=100,
                output_tokens=1,
                repeats=2,
                stream=False,
                workers=workers,
            )
            await asyncio.to_thread(
                offer_load, [endpoint], workload, runs.append, SILENT, watched_repeats=0
            )

    asyncio.run(load())
    assert len(dropped) == drops
    return sum(not each.is_good for each in runs[1].samples), b"keep-alive" in heads[-1]


def test_a_sound_server_keeps_its_connections(monkeypatch):
    assert measured(monkeypatch) == (0, True)


def test_every_request_that_a_server_drops_from_a_kept_connection_is_a_failure(monkeypatch):
    assert measured(monkeypatch, drops=STREAMS) == (STREAMS, True)


def test_after_a_close_too_rare_for_the_trial_the_run_is_made_on_new_connections(monkeypatch):
    assert measured(monkeypatch, drops=1) == (0, False)


def test_a_single_request_that_is_dropped_later_is_a_failure(monkeypatch):
    assert measured(monkeypatch, drops=1, drops_after=1.1) == (1, True)


def test_a_server_that_closes_without_saying_so_gets_new_connections(monkeypatch):
    assert measured(monkeypatch, closes=True) == (0, False)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_that_takes_fewer_connections_than_streams_gets_new_ones(monkeypatch, workers):
    assert measured(monkeypatch, most_connections=STREAMS - 1, workers=workers) == (0, False)


@pytest.mark.parametrize(
    ("streams", "seconds", "error", "trial"),
    [(256, 1, None, 2), (255, 1, None, None), (256, 60, None, None), (256, 1, "refused", None)],
)
def test_only_a_large_quick_and_sound_wave_is_followed_by_a_trial(streams, seconds, error, trial):
    wave = Run(streams, 0, (Sample(0, 0, None, seconds, 1, 1, error),) * streams)

    assert keep_alive.trial_seconds(wave) == trial
