"""A client for the OpenAI chat API. A failed chat request is returned, so checks can count it."""

import asyncio
import json
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp

from topstitch.errors import InputError, OutsideError
from topstitch.serving.client.answer import LARGEST_BODY, Answer, error_message
from topstitch.serving.client.endpoint import API_KEY_VARIABLE, Endpoint
from topstitch.serving.client.optional_fields import OptionalFields, may_be_refusal, without

T = TypeVar("T")
Request = Mapping[str, Any]

# Chat templates disagree on the switch's name, and ignore the one they do not know.
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_STATUS_SECONDS = 10


class Client:
    """Sends requests to one endpoint, and remembers which optional fields it refuses."""

    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession):
        self.endpoint = endpoint
        self.model = endpoint.model
        self._session = session
        self._optional = OptionalFields(endpoint.refused_fields)

    @property
    def refused_fields(self) -> tuple[str, ...]:
        """The optional request fields that the server has refused so far, sorted."""
        return tuple(sorted(self._optional.refused))

    async def get(self, path: str, seconds: float = _STATUS_SECONDS) -> tuple[int, bytes]:
        """GET a path of the server, and return its status and body. Raise if it does not answer."""
        url, limit = self.endpoint.url + path, aiohttp.ClientTimeout(seconds)
        try:
            async with self._session.get(url, timeout=limit) as response:
                return response.status, await _body(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise OutsideError(
                f"{url} does not answer: {str(error) or 'timed out'}",
                "Check the URL, and that the server is up.",
            ) from error

    async def choose_model(self) -> None:
        """Query /v1/models, and use the first model unless one was named.

        An unreachable server raises here, rather than showing up later as faulty answers.
        """
        url = self.endpoint.url
        status, body = await self.get("/v1/models")
        if status in (401, 403):
            raise InputError(
                f"{url} refuses the request (HTTP {status})",
                f"Put its key in {API_KEY_VARIABLE}, or name it as the profile's `api_key`.",
            )
        if self.model is None:
            try:
                self.model = str(json.loads(body)["data"][0]["id"])
            except (ValueError, TypeError, LookupError):
                raise OutsideError(
                    f"{url}/v1/models lists no model (HTTP {status})",
                    "Check the URL, or name the model.",
                ) from None

    def body_for(self, request: Request, *, stream: bool) -> dict[str, Any]:
        """The request as it is sent, without the fields that the server is known to refuse."""
        body = {"model": self.model, "temperature": 0, **request, **(_STREAMING if stream else {})}
        return without(body, self._optional.refused)

    async def chat(self, request: Request, *, stream: bool = False) -> Answer:
        """Send a chat request and return the answer, with `error` set if it failed.

        If the server refuses the request, retry it with one optional field fewer each time.
        """
        body = self.body_for(request, stream=stream)
        answer, blamed, dropped = await self._post(body, stream), set(), None
        while may_be_refusal(answer.error) and (suspects := self._optional.suspects(body)):
            # An error may name no field (vLLM's for Mistral), or repeat the whole request.
            named = [name for name in suspects if name in (answer.error or "")]
            dropped = (named or suspects)[0]
            blamed |= {dropped} if len(named) == 1 else set()
            answer = await self._post(body := without(body, [dropped]), stream)
        if answer.status == 200:
            self._optional.accept(body)
            # Of the fields that were dropped on a guess, only the last is shown to be the cause.
            self._optional.refused |= blamed | {dropped} if dropped else set()
        return answer

    async def _post(self, body: Request, stream: bool) -> Answer:
        """Send one chat request, and return its answer with any failure recorded in it."""
        url = f"{self.endpoint.url}/v1/chat/completions"
        answer = Answer(time.perf_counter())
        try:
            async with self._session.post(url, json=body, allow_redirects=False) as response:
                answer.status = response.status
                if response.status != 200:
                    answer.error = f"HTTP {response.status}: {error_message(await _body(response))}"
                elif stream:
                    await _read_stream(response, answer)
                else:
                    answer.take_document(await _body(response), time.perf_counter())
        except TimeoutError:
            answer.error, answer.timed_out = f"timed out after {self.endpoint.timeout:g} s", True
        except (aiohttp.ClientError, OSError) as error:
            answer.error = f"the connection failed: {error}"
        answer.finished = time.perf_counter()
        if answer.error:
            answer.error = self.endpoint.safe_error(answer.error)
        return answer

    async def chat_all(
        self,
        requests: Sequence[Request],
        concurrency: int,
        *,
        held: Collection[int] = (),
    ) -> list[Answer]:
        """Send the requests, `concurrency` at a time, and return the answers in order.

        The requests at the positions `held` are sent when all others have been answered. A timeout
        skips the rest, so a hung server costs one wait.
        """
        answers: dict[int, Answer] = {}
        is_hung = False

        async def work(waiting: Iterator[int]) -> None:
            """Send waiting requests one after another. After a time-out, mark the rest as not
            sent.
            """
            nonlocal is_hung
            for index in waiting:
                if is_hung:
                    now = time.perf_counter()
                    answers[index] = Answer(now, finished=now, error="not sent after a timeout")
                else:
                    answers[index] = await self.chat(requests[index])
                    is_hung |= answers[index].timed_out

        for wave in ([index for index in range(len(requests)) if index not in held], sorted(held)):
            waiting = iter(wave)
            await asyncio.gather(*(work(waiting) for _ in range(min(concurrency, len(wave)))))
        return [answers[index] for index in range(len(requests))]


@asynccontextmanager
async def connected(endpoint: Endpoint) -> AsyncIterator[Client]:
    """Open an HTTP session to an endpoint, and provide its client for the block."""
    async with aiohttp.ClientSession(
        # No keep-alive: reusing a connection that the server is just closing would count as a
        # faulty answer.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        headers={"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else None,
        timeout=aiohttp.ClientTimeout(endpoint.timeout),
    ) as session:
        yield Client(endpoint, session)


def with_client(endpoint: Endpoint, job: Callable[[Client], Awaitable[T]]) -> T:
    """Run an async job with a client for the endpoint, and block until it returns."""

    async def run() -> T:
        """Connect, and run the job with the client."""
        async with connected(endpoint) as client:
            return await job(client)

    return asyncio.run(run())


def asking(prompt: str, max_tokens: int) -> dict[str, Any]:
    """Build a chat request with one user message."""
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens}


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield a response's body as it arrives. Raise if it grows past the limit."""
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > LARGEST_BODY:
            raise aiohttp.ClientPayloadError("the response is past the limit of 64 MiB")
        yield chunk


async def _body(response: aiohttp.ClientResponse) -> bytes:
    """Read a response's whole body, within the size limit."""
    return b"".join([chunk async for chunk in _chunks(response)])


async def _read_stream(response: aiohttp.ClientResponse, answer: Answer) -> None:
    """Feed each line of a streamed response to the answer, with the time that it came."""
    rest = b""
    async for chunk in _chunks(response):
        *lines, rest = (rest + chunk).split(b"\n")
        now = time.perf_counter()
        for line in lines:
            answer.take_line(line, now)
    answer.take_line(rest, time.perf_counter())
    answer.end_stream()
