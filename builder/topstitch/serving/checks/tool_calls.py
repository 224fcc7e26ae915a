"""Ask for a call to a tool, and find what is wrong with the call."""

import json
from dataclasses import replace
from typing import Any

from topstitch.recipe.check_model import ToolCall
from topstitch.serving.checks.faults import Fault, FaultKind, answer_fault, text_fault, wrong
from topstitch.serving.checks.leaks import has_tool_markup
from topstitch.serving.checks.results import Case, CheckResult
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


def weather_request(choice: str, max_tokens: int) -> dict[str, Any]:
    """Build the chat request that should make a model call the `get_weather` tool."""
    tools = {"tools": [_WEATHER_TOOL], "tool_choice": choice}
    return asking(_WEATHER_QUESTION, max_tokens) | NO_THINKING | tools


async def check_tool_call(client: Client, options: ToolCall) -> CheckResult:
    """Ask for the weather, and check that the server answers with a correct tool call."""
    request = weather_request(options.choice, options.max_tokens)
    answer = await client.chat(request, stream=options.stream)
    calls = " ".join(f"{call.name}({call.arguments})" for call in answer.calls.values())
    case = Case.of(_WEATHER_QUESTION, f"{answer.text} {calls}".strip(), calls_fault(answer))
    if options.optional and case.fault and case.kind not in _MALFORMED_CALLS:
        return CheckResult("tool_call", True, case.fault, (case,), is_judged=False)
    return CheckResult("tool_call", case.fault is None, case.fault or "the right call", (case,))


def calls_fault(answer: Answer) -> Fault | None:
    """Return what is wrong with an answer that should call `get_weather`, or None."""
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
    return _made_calls_fault(answer)


def _made_calls_fault(answer: Answer) -> Fault | None:
    """Return what is wrong with the calls that an answer holds, or with the text beside them."""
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
    """Say what is wrong with a call that should be `get_weather` for Paris, or return None."""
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
