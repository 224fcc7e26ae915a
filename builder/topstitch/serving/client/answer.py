"""A chat completion, put together from one JSON body or from a stream's events."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

LARGEST_BODY = 64 << 20


@dataclass
class FunctionCall:
    """A tool call in an answer."""

    name: str = ""
    arguments: str = ""
    id: str = ""


@dataclass(frozen=True)
class Token:
    """A token that the model wrote, and the log probabilities of the likeliest in its place."""

    text: str
    top: dict[str, float] | None  # None where the server's figures are not numbers.


@dataclass
class Answer:
    """One chat completion. Times are `time.perf_counter` readings."""

    started: float
    first_token: float | None = None
    finished: float = 0.0
    text: str = ""
    reasoning: str = ""
    calls: dict[int, FunctionCall] = field(default_factory=dict)
    tokens: list[Token] = field(default_factory=list)  # Only where `logprobs` was asked for.
    finish_reason: str | None = None
    status: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    error: str | None = None
    timed_out: bool = False
    is_complete: bool = False

    @property
    def conclusion(self) -> str:
        """The text without its `<think>` part, which servers with no reasoning parser leave in."""
        return self.text.rpartition("</think>")[2].partition("<think>")[0]

    def take_line(self, line: bytes, now: float) -> None:
        """Add one line of a stream of server-sent events to the answer."""
        kind, _, payload = line.partition(b":")
        payload = payload.strip()
        if kind == b"error":
            self.error = f"an error inside the stream: {error_message(payload)}"
        elif kind == b"event" and payload == b"error":
            self.error = "an error event inside the stream"
        elif kind == b"data" and payload == b"[DONE]":
            self.is_complete = True
        elif kind == b"data" and payload:
            self.take_document(payload, now)

    def end_stream(self) -> None:
        """Record an error if the stream ended before the answer was complete."""
        if not self.is_complete:
            self.error = self.error or "the stream ended before the answer did"

    def take_document(self, payload: bytes, now: float) -> None:
        """Add a JSON response or stream chunk to the answer. Bad JSON sets `error`."""
        try:
            document = json.loads(payload)
            if document.get("error") or document.get("object") == "error":
                self.error = f"an error inside a 200 response: {error_message(payload)}"
                return
            for choice in document.get("choices") or ():
                self._take_choice(choice, now)
            if usage := document.get("usage"):
                self.prompt_tokens = _count(usage.get("prompt_tokens"))
                self.output_tokens = _count(usage.get("completion_tokens"))
        except (ValueError, TypeError, AttributeError, RecursionError):
            self.error = self.error or f"not a chat completion: {error_message(payload)}"

    def _take_choice(self, choice: dict[str, Any], now: float) -> None:
        """Add a response's or a stream chunk's text, reasoning and tool calls to the answer."""
        part = choice.get("delta") or choice.get("message") or {}
        text = part.get("content") or ""
        reasoning = part.get("reasoning") or part.get("reasoning_content") or ""
        calls = part.get("tool_calls") or ()
        # A stream opens with a chunk that holds only the role, which is no token yet.
        if self.first_token is None and (text or reasoning or calls):
            self.first_token = now
        self.text += text
        self.reasoning += reasoning
        for position, fragment in enumerate(calls):
            call = self.calls.setdefault(fragment.get("index", position), FunctionCall())
            function = fragment.get("function") or {}
            call.id = str(fragment.get("id") or call.id)
            call.name = function.get("name") or call.name
            call.arguments += function.get("arguments") or ""
        self.tokens += map(_token, (choice.get("logprobs") or {}).get("content") or ())
        if reason := choice.get("finish_reason"):
            self.finish_reason, self.is_complete = str(reason), True
            if reason in ("error", "abort"):
                self.error = f"the server ended the answer with `{reason}`"


def error_message(body: bytes) -> str:
    """The error message in a server's reply."""
    try:
        document = json.loads(body)
        error = document.get("error") or document
        said = str(error if isinstance(error, str) else error["message"])
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        said = body.decode(errors="replace")
    return said


def _token(entry: dict[str, Any]) -> Token:
    """Parse one entry of `logprobs` into a token with its likeliest alternatives."""
    chosen = entry.get("logprob")
    if not (isinstance(chosen, int | float) and math.isfinite(chosen)):
        return Token(_token_text(entry), None)
    top: dict[str, float] = {}
    for each in entry.get("top_logprobs") or ():
        if isinstance(value := each.get("logprob"), int | float) and math.isfinite(value):
            # Where two tokens have the same text, keep the first, which is the likelier.
            top.setdefault(_token_text(each), min(value, 0))
    return Token(_token_text(entry), top)


def _token_text(entry: dict[str, Any]) -> str:
    """Return a token's text, decoded from its bytes if the server gives them.

    Servers spell a part of a character in different ways, but agree on its bytes.
    """
    if isinstance(raw := entry.get("bytes"), list) and raw:
        return bytes(raw).decode(errors="backslashreplace")
    return str(entry.get("token") or "")


def _count(value: object) -> int | None:
    """Return a value if it is a whole number from 0, or else None."""
    return value if isinstance(value, int) and value >= 0 else None
