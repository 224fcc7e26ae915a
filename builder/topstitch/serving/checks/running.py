"""Run one of a recipe's checks against a server."""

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
from topstitch.serving.checks.faults import answer_fault, wrong
from topstitch.serving.checks.needle import check_needle
from topstitch.serving.checks.results import Case, CheckResult
from topstitch.serving.checks.tool_calls import check_tool_call
from topstitch.serving.client.chat import NO_THINKING, Client, asking


def most_streams(checks: Iterable[Check]) -> int:
    """Return the most requests that any of the checks sends at once."""
    concurrent = filter(None, (check.degeneration or check.fidelity for check in checks))
    return max((options.concurrency for options in concurrent), default=1)


async def run_check(client: Client, check: Check) -> CheckResult:
    """Run a check, and note newly refused fields. `fidelity` needs two servers, so it raises."""
    known = client.refused_fields
    result = await _result(client, check)
    refused = tuple(field for field in client.refused_fields if field not in known)
    return replace(result, refused_fields=refused)


async def _result(client: Client, check: Check) -> CheckResult:
    """Run the kind of check that the options name, and return its result."""
    match check.options:
        case Needle() as needle:
            return await check_needle(client, needle)
        case Degeneration() as degeneration:
            return await check_degeneration(client, degeneration)
        case Completion() as completion:
            case, success = await _completion(client, completion), "a sound answer"
        case ToolCall() as tool_call:
            return await check_tool_call(client, tool_call)
        case Reasoning() as reasoning:
            case, success = await _reasoning(client, reasoning), "the right answer"
        case _:
            raise ValueError(f"{check.name} takes two servers")
    return CheckResult(check.name, case.fault is None, case.fault or success, (case,))


async def _completion(client: Client, options: Completion) -> Case:
    """Ask for a completion, and check that it is not garbled and matches `expect`."""
    request = asking(options.prompt, options.max_tokens) | NO_THINKING
    answer = await client.chat(request, stream=isinstance(options, Stream))
    fault = answer_fault(answer, options.prompt)
    if not fault and options.expect and not re.search(options.expect, answer.text):
        fault = wrong(f"the answer does not match {options.expect}")
    return Case.of(options.prompt, answer.text or answer.reasoning, fault)


async def _reasoning(client: Client, options: Reasoning) -> Case:
    """Ask a question, and check that the text after any thinking holds the known answer."""
    answer = await client.chat(asking(options.question, options.max_tokens))
    known = rf"(?<!\w)(?<!\d[.,]){re.escape(options.answer)}(?!\w|[.,]\d)"
    fault = answer_fault(answer, options.question)
    if not fault and not re.search(known, answer.conclusion, re.IGNORECASE):
        ran_out = "; it ran out of `max_tokens`" if answer.finish_reason == "length" else ""
        fault = wrong(f"{options.answer} is not in the answer{ran_out}")
    return Case.of(options.question, answer.text or answer.reasoning, fault)
