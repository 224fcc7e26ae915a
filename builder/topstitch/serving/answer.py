"""A chat completion, put together from one JSON body or from a stream's events."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class FunctionCall:
    name: str = ""
    arguments: str = ""


@dataclass
class Answer:
    """One chat completion. Times are `time.perf_counter` readings."""

    started: float
    first_token: float | None = None
    finished: float = 0.0
    text: str = ""
    reasoning: str = ""
    calls: dict[int, FunctionCall] = field(default_factory=dict)
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    error: str | None = None
    timed_out: bool = False
    is_complete: bool = False

    @property
    def conclusion(self) -> str:
        """Without a reasoning parser, the thoughts arrive in front of the answer."""
        return self.text.rpartition("</think>")[2].partition("<think>")[0]

    def take_line(self, line: bytes, now: float) -> None:
        """One line of a stream of server-sent events."""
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

    def take_document(self, payload: bytes, now: float) -> None:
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
            call.name = function.get("name") or call.name
            call.arguments += function.get("arguments") or ""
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


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value >= 0 else None
