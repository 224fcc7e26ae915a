"""The load generator: its workers, its own HTTP client, and load without streaming."""

import asyncio
import json
import os
import pickle
import signal
import ssl
import subprocess
import sys

import pytest
import trustme

from tests.support.registry import free_port
from tests.support.scripted_server import scripted_server
from topstitch import Workload, sweep
from topstitch.progress import SILENT
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load import generator, worker
from topstitch.serving.load.connection import Sender
from topstitch.serving.load.pool import divide
from topstitch.serving.load.worker import EndpointShare, WorkerShare

SMALL = {"concurrency": 3, "requests": 7, "output_tokens": 4, "repeats": 1}


def measured(*servers, **workload):
    urls = [server.url for server in servers]
    return sweep(endpoints=urls, workload=Workload(**SMALL | workload)).measurements[0]


def test_workers_share_one_clock_and_offer_exactly_the_load():
    # No answer comes before all three streams, which are in two processes, have sent a request.
    with scripted_server(gather=3) as first, scripted_server(gather=3) as second:
        (run,) = measured(first, second, workers=2).runs

    prompts = {each["messages"][0]["content"] for each in first.state.requests}
    assert (run.workers, len(run.samples), len(prompts)) == (2, 14, 3 + 7)
    assert first.state.peak >= 3
    assert all(0 < each.started < each.first_token <= each.finished < 60 for each in run.samples)


@pytest.mark.parametrize("workers", [1, 2, 3, 7, 15])
def test_a_run_is_divided_without_loss(workers):
    parts = tuple(EndpointShare(index, Endpoint("http://a"), b"", 5, 23) for index in range(3))

    shares = divide(WorkerShare(parts, True, 1, 0), workers)

    for index in range(3):
        own = [part for share in shares for part in share.parts if part.index == index]
        assert (sum(p.streams for p in own), sum(p.requests for p in own)) == (5, 23)
    streams = [sum(part.streams for part in share.parts) for share in shares]
    assert (len(streams), max(streams) - min(streams) <= 1) == (workers, True)


def test_busy_workers_are_doubled_and_a_run_that_they_limited_is_made_again(monkeypatch):
    limits = {"_EASY_SHARE": 0, "BUSY_GENERATOR": 0, "_FEWEST_STREAMS_FOR_A_WORKER": 1}
    for name, value in {**limits, "_cores": lambda: 3}.items():
        monkeypatch.setattr(generator, name, value)
    with scripted_server() as server:
        (run,) = measured(server).runs

    assert (run.workers, len(server.state.requests)) == (3, 3 + 7 + 7)


def test_a_worker_that_is_paused_while_it_reports_loses_nothing():
    # Images often set PYTHONUNBUFFERED, and an unbuffered write to a full pipe ends at a signal.
    command, pipe = (
        [sys.executable, "-u", "-c", f"import {worker.__name__} as w; w.main()"],
        subprocess.PIPE,
    )
    endpoint = Endpoint(f"http://127.0.0.1:{free_port()}")
    share = WorkerShare((EndpointShare(0, endpoint, b"", 1, 1000),), True, 1, 0)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        process.stdout.read(int(process.stdout.readline()))
        process.stdin.write(pickle.dumps(share))
        process.stdin.close()
        size = int(process.stdout.readline())
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)

        assert len(process.stdout.readall()) == size > 1 << 16


def test_metrics_are_read_only_in_the_repeats_that_are_watched():
    runs, workload = [], Workload(**SMALL | {"repeats": 2})
    with scripted_server(seconds_to_first_token=0.1) as server:
        generator.offer_load(
            [Endpoint(server.url)], workload, runs.append, SILENT, watched_repeats=1
        )

    assert [bool(run.readings) for run in runs] == [True, False]


def test_without_streaming_there_is_throughput_and_no_first_token():
    with scripted_server(refuses=["min_tokens"]) as server:
        measurement = measured(server, stream=False)

    (point,) = measurement.points
    assert (point.is_valid, point.figures.ttft_p50) == (True, None)
    assert point.figures.output_tokens_per_s > 0
    assert measurement.refused_fields == ("min_tokens",)
    assert not any("stream" in request for request in server.state.requests)


def event(**document):
    return b"data: %b\n\n" % json.dumps(document).encode()


def chunked(*events):
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in events)


TOKENS = [event(choices=[{"delta": {"content": " word"}, "finish_reason": None}])] * 150
END = event(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 300}), b"data: [DONE]\n\n"
ABORTED = event(choices=[{"delta": {}, "finish_reason": "abort"}])
SOUND = chunked(*TOKENS, *TOKENS, *END, b"")


def answer_to(response, piece=97, tls=None, api_key=None):
    """What the sender makes of a response that arrives in pieces of that size."""

    async def respond(reader, writer):
        head = await reader.readuntil(b"{}")
        sent = response.replace(b"HEAD", head)
        for start in range(0, len(sent), piece):
            writer.write(sent[start : start + piece])
            await asyncio.sleep(0)
        writer.close()

    async def ask():
        async with await asyncio.start_server(respond, "127.0.0.1", 0, ssl=tls) as server:
            url = f"http{'s' * bool(tls)}://localhost:{server.sockets[0].getsockname()[1]}"
            sender = Sender(Endpoint(url, api_key=api_key), stream=True)
            sender.resolve()
            return await sender.send(b"{}")

    return asyncio.run(ask())


@pytest.mark.parametrize("piece", [7, 97, 5000, 10**6])
def test_a_stream_gives_its_counts_however_it_is_cut_up(piece):
    answer = answer_to(b"HTTP/1.1 103 Early Hints\r\n\r\n" + SOUND, piece)

    assert (answer.error, answer.prompt_tokens, answer.output_tokens) == (None, 9, 300)
    assert answer.started < answer.first_token <= answer.finished


FAULTS = {
    "it is dead": chunked(*TOKENS, event(error={"message": "it is dead"}), *TOKENS, *END, b""),
    "with `abort`": chunked(*TOKENS, ABORTED, *TOKENS, *END, b""),
    "the stream ended before the answer did": chunked(*TOKENS, b""),
    "closed before the response ended": chunked(*TOKENS, *END),
    "is not HTTP": b"SSH-2.0-OpenSSH\r\n",
    "Authorization: Bearer ***": b"HTTP/1.0 401 No\r\n\r\nHEAD",
}


@pytest.mark.parametrize("said", FAULTS)
def test_a_fault_among_chunks_that_are_not_parsed_still_shows(said):
    assert said in answer_to(FAULTS[said], api_key="s3cret-key").error


def test_a_server_that_is_gone_is_a_failed_request():
    sender = Sender(Endpoint(f"http://127.0.0.1:{free_port()}"), stream=True)
    sender.resolve()

    assert asyncio.run(sender.send(b"{}")).error.startswith("the connection failed")


def test_tls_is_verified(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)

    assert "CERTIFICATE_VERIFY_FAILED" in answer_to(SOUND, tls=context).error

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    assert answer_to(SOUND, tls=context).error is None
