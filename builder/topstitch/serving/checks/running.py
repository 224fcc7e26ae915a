"""Ask a server questions whose answers can be judged."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace

from topstitch.recipe.check_model import (
    Check,
    Completion,
    Degeneration,
    Needle,
    Reasoning,
    Stream,
    ToolCall,
)
from topstitch.serving.checks.degeneration import check_degeneration
from topstitch.serving.checks.faults import Fault, FaultKind, answer_fault, text_fault, wrong
from topstitch.serving.checks.findings import Case, CheckResult
from topstitch.serving.checks.leaks import has_tool_markup
from topstitch.serving.checks.needle import check_needle
from topstitch.serving.client.answer import Answer, FunctionCall
from topstitch.serving.client.chat import NO_THINKING, Client, asking

_LOOPING_CALLS = 5
_MALFORMED_CALLS = (FaultKind.TOOL_MARKUP, FaultKind.CALL_ID)
_WEATHER_QUESTION = "Get the weather in Paris."
_WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


def most_streams(checks: Iterable[Check]) -> int:
    concurrent = filter(None, (check.degeneration or check.fidelity for check in checks))
    return max((options.concurrency for options in concurrent), default=1)


async def run_check(client: Client, check: Check) -> CheckResult:
    """Any check but `fidelity`, which takes two servers."""
    known = client.refused_fields
    result = await _result(client, check)
    refused = tuple(field for field in client.refused_fields if field not in known)
    return replace(result, refused_fields=refused)


async def _result(client: Client, check: Check) -> CheckResult:
    match check.options:
        case Needle() as needle:
            return await check_needle(client, needle)
        case Degeneration() as degeneration:
            return await check_degeneration(client, degeneration)
        case Completion() as completion:
            case, success = await _completion(client, completion), "a sound answer"
        case ToolCall() as tool_call:
            case, success = await _tool_call(client, tool_call), "the right call"
            if tool_call.optional and case.fault and case.kind not in _MALFORMED_CALLS:
                return CheckResult(check.name, True, f"not judged: {case.fault}", (case,))
        case Reasoning() as reasoning:
            case, success = await _reasoning(client, reasoning), "the right answer"
        case _:
            raise ValueError(f"{check.name} takes two servers")
    return CheckResult(check.name, case.fault is None, case.fault or success, (case,))


async def _completion(client: Client, options: Completion) -> Case:
    request = asking(options.prompt, options.max_tokens) | NO_THINKING
    answer = await client.chat(request, stream=isinstance(options, Stream))
    fault = answer_fault(answer, options.prompt)
    if not fault and options.expect and not re.search(options.expect, answer.text):
        fault = wrong(f"the answer does not match {options.expect}")
    return Case.of(options.prompt, answer.text or answer.reasoning, fault)


async def _tool_call(client: Client, options: ToolCall) -> Case:
    tools = {"tools": [_WEATHER_TOOL], "tool_choice": options.choice}
    request = asking(_WEATHER_QUESTION, options.max_tokens) | NO_THINKING | tools
    answer = await client.chat(request, stream=options.stream)
    calls = " ".join(f"{call.name}({call.arguments})" for call in answer.calls.values())
    return Case.of(_WEATHER_QUESTION, f"{answer.text} {calls}".strip(), _calls_fault(answer))


def _calls_fault(answer: Answer) -> Fault | None:
    if answer.error:
        return answer_fault(answer)
    if has_tool_markup(answer.conclusion, "get_weather"):
        said = f"{FaultKind.TOOL_MARKUP} in the content"
        # Without a call, the server merely lacks a parser for this model.
        return (
            Fault(FaultKind.TOOL_MARKUP, said)
            if answer.calls
            else wrong(f"{said}, and no tool call")
        )
    if not answer.calls:
        if fault := answer_fault(answer):
            return replace(fault, message=f"{fault.message}, and no tool call")
        return wrong("the answer holds no tool call")
    calls = answer.calls.values()
    if len(calls) >= _LOOPING_CALLS:
        return Fault(FaultKind.LOOP, f"{FaultKind.LOOP}: {len(calls)} calls")
    if fault := next(filter(None, map(_call_fault, calls)), None):
        return fault
    for text in (answer.reasoning, answer.text):
        if text.strip() and (kind := text_fault(text)):
            return Fault(kind, f"{kind} beside the call")
    # A client sends each call's result back under its id.
    if not all(call.id.strip() for call in calls):
        return Fault(FaultKind.CALL_ID, "the call has no `id`")
    if len({call.id for call in calls}) < len(calls):
        return Fault(FaultKind.CALL_ID, "two calls have the same `id`")
    return None


def _call_fault(call: FunctionCall) -> Fault | None:
    if call.name != "get_weather":
        return wrong(f"it called {call.name!r}, not get_weather")
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return wrong("the call's arguments are not valid JSON")
    match arguments:
        case {"city": str(city), **others} if "paris" in city.lower() and not others:
            has_markup = has_tool_markup(city, call.name)
            kind = FaultKind.TOOL_MARKUP if has_markup else text_fault(city)
            return Fault(kind, f"{kind} in the call's arguments") if kind else None
    return wrong('the call\'s arguments are not {"city": "Paris"}')


async def _reasoning(client: Client, options: Reasoning) -> Case:
    answer = await client.chat(asking(options.question, options.max_tokens))
    known = rf"(?<!\w)(?<!\d[.,]){re.escape(options.answer)}(?!\w|[.,]\d)"
    fault = answer_fault(answer, options.question)
    if not fault and not re.search(known, answer.conclusion, re.IGNORECASE):
        ran_out = "; it ran out of `max_tokens`" if answer.finish_reason == "length" else ""
        fault = wrong(f"{options.answer} is not in the answer{ran_out}")
    return Case.of(options.question, answer.text or answer.reasoning, fault)
