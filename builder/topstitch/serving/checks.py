"""Ask a server questions whose answers can be judged."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from topstitch.recipe.check_model import (
    Check,
    Completion,
    Degeneration,
    Needle,
    Reasoning,
    Stream,
    ToolCall,
)
from topstitch.serving.answer import Answer
from topstitch.serving.client import NO_THINKING, Client, asking
from topstitch.serving.faults import LOOP, answer_fault, text_fault
from topstitch.serving.findings import Case, CheckResult
from topstitch.serving.load import allow_connections
from topstitch.serving.needle import check_needle
from topstitch.serving.prompts import prompts_for
from topstitch.serving.significance import fault_rate_bound

_LOOPING_CALLS = 5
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
    return max(
        (check.degeneration.concurrency for check in checks if check.degeneration), default=1
    )


async def run_check(client: Client, check: Check) -> CheckResult:
    match check.options:
        case Needle() as needle:
            return await check_needle(client, needle)
        case Degeneration() as degeneration:
            return await _degeneration(client, degeneration)
        case Completion() as completion:
            case, success = await _completion(client, completion), "a sound answer"
        case ToolCall() as tool_call:
            case, success = await _tool_call(client, tool_call), "the right call"
        case Reasoning() as reasoning:
            case, success = await _reasoning(client, reasoning), "the right answer"
    return CheckResult(check.name, case.fault is None, case.fault or success, (case,))


async def _completion(client: Client, options: Completion) -> Case:
    request = asking(options.prompt, options.max_tokens) | NO_THINKING
    answer = await client.chat(request, stream=isinstance(options, Stream))
    fault = answer_fault(answer)
    if not fault and options.expect and not re.search(options.expect, answer.text):
        fault = f"the answer does not match {options.expect}"
    return Case(options.prompt, answer.text or answer.reasoning, fault)


async def _tool_call(client: Client, options: ToolCall) -> Case:
    tools = {"tools": [_WEATHER_TOOL], "tool_choice": options.choice}
    request = asking(_WEATHER_QUESTION, options.max_tokens) | NO_THINKING | tools
    answer = await client.chat(request, stream=options.stream)
    calls = " ".join(f"{call.name}({call.arguments})" for call in answer.calls.values())
    shown = f"{answer.text} {calls}".strip()
    return Case(_WEATHER_QUESTION, shown, answer.error or _call_fault(answer))


def _call_fault(answer: Answer) -> str | None:
    if not answer.calls:
        fault = answer_fault(answer)
        return f"{fault}, and no tool call" if fault else "the answer holds no tool call"
    if len(answer.calls) >= _LOOPING_CALLS:
        return f"{LOOP}: {len(answer.calls)} calls"
    for call in answer.calls.values():
        if call.name != "get_weather":
            return f"it called {call.name!r}, not get_weather"
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            return "the call's arguments are not valid JSON"
        match arguments:
            case {"city": str(city), **others} if "paris" in city.lower() and not others:
                if fault := text_fault(city):
                    return f"{fault} in the call's arguments"
                continue
        return 'the call\'s arguments are not {"city": "Paris"}'
    for text in (answer.reasoning, answer.text):
        if text.strip() and (fault := text_fault(text)):
            return f"{fault} beside the call"
    return None


async def _reasoning(client: Client, options: Reasoning) -> Case:
    answer = await client.chat(asking(options.question, options.max_tokens))
    known = rf"(?<!\w)(?<!\d[.,]){re.escape(options.answer)}(?!\w|[.,]\d)"
    fault = answer_fault(answer)
    if not fault and not re.search(known, answer.conclusion, re.IGNORECASE):
        ran_out = "; it ran out of `max_tokens`" if answer.finish_reason == "length" else ""
        fault = f"{options.answer} is not in the answer{ran_out}"
    return Case(options.question, answer.text or answer.reasoning, fault)


async def _degeneration(client: Client, options: Degeneration) -> CheckResult:
    prompts = prompts_for(options)
    requests = [
        {"messages": messages, "max_tokens": options.max_tokens, **NO_THINKING}
        for messages in prompts
    ]
    allow_connections(min(options.concurrency, len(requests)))
    answers = await client.chat_all(requests, options.concurrency)
    cases = tuple(
        Case(str(messages[-1].get("content")), each.text or each.reasoning, answer_fault(each))
        for messages, each in zip(prompts, answers, strict=True)
    )
    kinds = Counter(
        "failed request" if answer.error else case.fault
        for answer, case in zip(answers, cases, strict=True)
        if case.fault
    )
    faults, total = kinds.total(), len(cases)
    bound = fault_rate_bound(faults, total)
    sample = f"{faults:,} of {total:,} answers faulty, {min(options.concurrency, total)} at a time"
    if faults:
        counts = ", ".join(f"{kind}: {count}" for kind, count in kinds.most_common())
        summary = f"{sample} ({counts}); the true rate may be up to {bound:.2%}"
    else:
        summary = f"{sample}; a fault rate up to {bound:.2%} could have been missed"
    passed = faults / total <= options.max_fault_rate
    return CheckResult("degeneration", passed, f"{summary} (95% confidence)", cases, bound)
