"""Request fields that Topstitch can do without, and which of them a server refuses."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

# The likeliest to be refused comes first. Each value says what leaving the field out costs.
_OPTIONAL = {
    "chat_template_kwargs": "thinking was not turned off",
    "logprobs": "it gave no log probabilities",
    "min_tokens": "only `ignore_eos` could force the answers' length",
    "ignore_eos": "only `min_tokens` could force the answers' length",
    "stream_options": "streams may lack their token counts",
}
# vLLM answers HTTP 400 when NaN logits cannot be written as JSON.
_NOT_A_NUMBER = re.compile(r"not JSON compliant|\bnan\b", re.IGNORECASE)


def may_be_refusal(error: str | None) -> bool:
    """Whether a request's error could mean that the server does not support one of its fields."""
    text = error or ""
    return text.startswith(("HTTP 400", "HTTP 422")) and not _NOT_A_NUMBER.search(text)


class OptionalFields:
    """The optional fields that one server has accepted and refused so far."""

    def __init__(self, refused: Iterable[str] = ()):
        self.refused = set(refused)
        self._accepted: set[str] = set()

    def accept(self, body: Mapping[str, Any]) -> None:
        """Mark the body's optional fields as accepted, so that no later error is blamed on them."""
        self._accepted |= body.keys() & _OPTIONAL.keys()

    def suspects(self, body: Mapping[str, Any]) -> list[str]:
        """List the body's optional fields that the server has not accepted before."""
        return [name for name in _OPTIONAL if name in body and name not in self._accepted]


def without(body: Mapping[str, Any], fields: Collection[str]) -> dict[str, Any]:
    """Return a request's body without these fields. `top_logprobs` goes with `logprobs`."""
    # `top_logprobs` is an error without `logprobs`.
    return {name: value for name, value in body.items() if name.removeprefix("top_") not in fields}


def refusal_note(field: str) -> str:
    """Say that the server refused an optional field, and what follows from that."""
    return f"the server refuses `{field}` and was asked again without it, so {_OPTIONAL[field]}"
