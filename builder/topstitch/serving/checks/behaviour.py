"""Observe the traits of a server's API, such as the request fields it accepts, for `compare`.

A trait is required only where the baseline has it, and none depends on how well the model writes.
"""

import json
import re
from collections.abc import AsyncIterator, Collection
from functools import partial
from typing import Any

from topstitch.serving.checks.faults import FaultKind
from topstitch.serving.checks.leaks import has_tool_markup
from topstitch.serving.checks.stream_agreement import ask_repeatedly, stream_agreement
from topstitch.serving.checks.tool_calls import calls_fault, weather_request
from topstitch.serving.checks.traits import Behaviour, Trait
from topstitch.serving.client.answer import Answer
from topstitch.serving.client.chat import NO_THINKING, Client, Request, asking

_PROMPTS = (
    "Describe how a canal lock works.",
    "Tell a story about a lost kite.",
    "Why do cats purr? Use a few emoji.",
    "Décris un été à la mer, en français.",
    "请用中文介绍一下茶。",
    "Write a Python function that reverses a list.",
)
_SHORT = 24  # Tokens.
# Speculative decoding can end a few tokens late.
_OVERSHOOT = 8
_RIDDLES = ("What is 17 times 23? Think first.", "Is 91 a prime number? Think first.")
_THINKING = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
_THOUGHT_TAG = re.compile(r"</?(?:\w+:)?think(?:ing)?>|\[/?THINK\]|◁/?think▷|<\|channel\|?>")
_PLAIN = asking(_PROMPTS[0], _SHORT) | NO_THINKING
_QUESTION = {"role": "user", "content": _PROMPTS[0]}
_CALL = {
    "id": "call00001",  # Mistral's templates want nine letters or digits.
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'},
}
_AFTER_A_CALL = [
    *weather_request("auto", 1)["messages"],
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": "Sunny."},
]
_TURNS = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]
_ADDITIONS: dict[str, dict[str, Any]] = {
    "a system message": {"messages": [{"role": "system", "content": "Be brief."}, _QUESTION]},
    "earlier turns": {"messages": [*_TURNS, _QUESTION]},
    "content in parts": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": _PROMPTS[0]}]}]
    },
    "a tool's result": {"messages": _AFTER_A_CALL},
    "`seed` and `top_p`": {"temperature": 0.7, "top_p": 0.9, "seed": 1},
    "penalties": {"presence_penalty": 0.5, "frequency_penalty": 0.5},
    "`n`": {"temperature": 0.7, "n": 2},
}
_SCHEMA = {
    "type": "object",
    "properties": {"sure": {"type": "boolean"}},
    "required": ["sure"],
    "additionalProperties": False,
}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}


class _HungError(Exception):
    """A request timed out. No more are sent, so that a hung server costs one wait."""


def groups_for(checks: Collection[str] | None) -> tuple[str, ...]:
    """Return the groups of traits to observe for the names in `--checks`.

    None and `behaviour` select every group. Any other check selects the group of its name, if any.
    """
    is_all = checks is None or "behaviour" in checks
    return tuple(name for name in _GROUPS if is_all or name in (checks or ()))


async def observe(client: Client, groups: Collection[str]) -> Behaviour:
    """Observe the traits in the given groups. Stop at the first request that times out."""
    traits, hang = [], None
    try:
        for name in groups:
            async for trait in _GROUPS[name](client):
                traits.append(trait)
    except _HungError as error:
        hang = str(error)
    return Behaviour((*traits, Trait.of("answers in time", [hang])), client.refused_fields)


async def _ask(client: Client, request: Request, *, stream: bool = False) -> Answer:
    """Send a request, and once more if it fails, since one failure can be chance."""
    answer = await client.chat(request, stream=stream)
    if answer.error and not answer.timed_out:
        answer = await client.chat(request, stream=stream)
    if answer.timed_out:
        raise _HungError(f"a request {answer.error}")
    return answer


async def _plain_answers(client: Client) -> AsyncIterator[Trait]:
    """Yield the traits of ordinary answers, whole and streamed: usage, length and content."""
    requests = (asking(prompt, _SHORT) | NO_THINKING for prompt in _PROMPTS)
    asked = [await ask_repeatedly(partial(_ask, client, request)) for request in requests]
    yield stream_agreement(asked)
    for form, answers in (
        ("whole answers", [each.wholes[0] for each in asked]),
        ("streams", [each.streams[0] for each in asked]),
    ):
        yield Trait.strict(f"gives {form}", [answer.error for answer in answers])
        good = [answer for answer in answers if not answer.error]
        cut = [answer for answer in good if (answer.output_tokens or 0) >= _SHORT]
        yield Trait.strict(f"counts the tokens of {form}", [*map(_lacks_usage, good)])
        yield Trait.strict(f"ends {form} at `max_tokens`", [*map(_overruns, good)])
        yield Trait.of(f"says when {form} were cut off", [*map(_hides_the_cut, cut)])
        yield Trait.of(f"fills `content` of {form} with thinking off", [*map(_lacks_content, good)])
        yield Trait.of(f"keeps think tags out of {form}", [*map(_reasoning_in_content, good)])


async def _reasoning_traits(client: Client) -> AsyncIterator[Trait]:
    """Yield whether the server puts the model's thinking in `reasoning`, not in `content`."""
    for form, stream in (("whole answers", False), ("streams", True)):
        requests = (asking(riddle, 96) | _THINKING for riddle in _RIDDLES)
        answers = [await _ask(client, request, stream=stream) for request in requests]
        faults = [
            each.error or _reasoning_in_content(each) or _lacks_reasoning(each) for each in answers
        ]
        # A model may skip its thoughts or repeat a tag, but a tag with no `reasoning` is unparsed.
        unparsed = [
            each.error or (_lacks_reasoning(each) and _reasoning_in_content(each))
            for each in answers
        ]
        yield Trait.of(
            f"keeps thoughts in `reasoning` of {form}", [*filter(None, unparsed)] or faults
        )


async def _request_fields(client: Client) -> AsyncIterator[Trait]:
    """Yield whether the server accepts common request fields, and obeys `stop` and a schema."""
    for name, addition in _ADDITIONS.items():
        answer = await _ask(client, _PLAIN | {"max_tokens": 4} | addition)
        yield Trait.of(f"accepts {name}", [answer.error])
    answer = await _ask(client, _PLAIN | {"max_tokens": 4, "logprobs": True, "top_logprobs": 1})
    yield Trait.of("gives log probabilities", [answer.error or _lacks_probabilities(answer)])
    # Without a stop string in the plain answer, a server that ignores `stop` would seem to obey.
    can_tell = "e" in (await _ask(client, _PLAIN)).text
    for form, stream in (("whole answers", False), ("streams", True)):
        answer = await _ask(client, _PLAIN | {"stop": ["e"]}, stream=stream)
        passed = f"`stop` is 'e', and it gives {answer.text[:80]!r}" if "e" in answer.text else None
        fault = answer.error or passed
        yield Trait.of(f"ends {form} at `stop`", [fault] if fault or can_tell else [])
    answer = await _ask(client, _PLAIN | {"max_tokens": 48, "response_format": _FORMAT})
    yield Trait.of("follows a JSON schema", _schema_faults(answer))


async def _tools(client: Client) -> AsyncIterator[Trait]:
    """Yield whether the server accepts tools and parses calls, whole and streamed."""
    for choice in ("auto", "required"):
        for form, stream in (("whole answers", False), ("streams", True)):
            answer = await _ask(client, weather_request(choice, 64), stream=stream)
            setting = f"in {form} with `tool_choice: {choice}`"
            yield Trait.of(f"accepts tools {setting}", [answer.error])
            yield Trait.of(f"parses tool calls {setting}", _parser_faults(answer, choice))


def _lacks_usage(answer: Answer) -> str | None:
    """Say that an answer has no token counts, or return None if it has them."""
    return None if answer.prompt_tokens and answer.output_tokens else "`usage` is absent or zero"


def _lacks_probabilities(answer: Answer) -> str | None:
    are_numbers = answer.tokens and all(token.top is not None for token in answer.tokens)
    return None if are_numbers else "`logprobs` are absent, or are not numbers"


def _overruns(answer: Answer) -> str | None:
    """Say that an answer is longer than `max_tokens` allows, or return None."""
    is_long = (answer.output_tokens or 0) > _SHORT + _OVERSHOOT
    return f"{answer.output_tokens} tokens come for a limit of {_SHORT}" if is_long else None


def _hides_the_cut(answer: Answer) -> str | None:
    """Return a fault if an answer that reached `max_tokens` lacks the finish reason `length`."""
    reason = answer.finish_reason
    return None if reason == "length" else f"`finish_reason` is {json.dumps(reason)} at the limit"


def _lacks_content(answer: Answer) -> str | None:
    """Say that an answer's `content` is empty, or return None."""
    return None if answer.text.strip() else "`content` is empty"


def _reasoning_in_content(answer: Answer) -> str | None:
    """Say that an answer's `content` holds a thinking tag, or return None."""
    tag = _THOUGHT_TAG.search(answer.text)
    return f"`content` holds {tag[0]}" if tag else None


def _lacks_reasoning(answer: Answer) -> str | None:
    """Say that an answer has no `reasoning`, or return None if it has."""
    is_absent = not answer.reasoning.strip()
    return f"there is no `reasoning`, and `content` is {answer.text[:80]!r}" if is_absent else None


def _schema_faults(answer: Answer) -> list[str | None]:
    """Check an answer against the JSON schema, and return [fault] or [None].

    Return an empty list if the answer was cut off too early to tell.
    """
    text = answer.conclusion.strip()
    if not answer.error and answer.finish_reason == "length" and text[:1] in ("", "{"):
        return []
    fits = re.fullmatch(r'\{\s*"sure"\s*:\s*(?:true|false)\s*\}', text)
    return [answer.error or (None if fits else f"the answer is {text[:80]!r}")]


def _parser_faults(answer: Answer, choice: str) -> list[str | None]:
    """Check the server's parsing of a tool call, and return [fault] or [None].

    Return an empty list if the fault may not be the parser's: the request failed, the answer was
    cut off, or the model alone may be the cause.
    """
    fault = calls_fault(answer)
    if fault is None:
        return [None]
    if answer.error or answer.finish_reason == "length":
        return []
    is_parsers = (
        fault.kind in (FaultKind.TOOL_MARKUP, FaultKind.CALL_ID)
        or has_tool_markup(answer.conclusion, "get_weather")
        or (choice == "required" and not answer.calls)
        or not all(call.name and _is_json(call.arguments) for call in answer.calls.values())
    )
    return [fault.message] if is_parsers else []


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


_GROUPS = {
    "stream": _plain_answers,
    "reasoning": _reasoning_traits,
    "tools": _tools,
    "fields": _request_fields,
}
