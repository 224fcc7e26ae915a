"""Send many different prompts at once, and count the faulty answers."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from topstitch.recipe.check_model import Degeneration
from topstitch.serving.checks.faults import Fault, FaultKind, answer_fault
from topstitch.serving.checks.name_tags import foreign_name, names_in
from topstitch.serving.checks.prompts import Messages, prompts_for, question_of, shares_prefix
from topstitch.serving.checks.results import Case, CheckResult
from topstitch.serving.checks.significance import fault_rate_bound
from topstitch.serving.client.answer import Answer
from topstitch.serving.client.chat import NO_THINKING, Client
from topstitch.serving.load.generator import allow_connections


async def check_degeneration(client: Client, options: Degeneration) -> CheckResult:
    """Send many different prompts at once, and check each answer for garbled text and loops."""
    prompts = prompts_for(options)
    requests = [
        {"messages": messages, "max_tokens": options.max_tokens, **NO_THINKING}
        for messages in prompts
    ]
    hits = [index for index, messages in enumerate(prompts) if shares_prefix(messages)][1:]
    # These wait for a second wave: sent with the first request that has the shared prefix, they
    # would find nothing in the cache yet.
    held = {index for index in hits if index < options.concurrency}
    streams = min(options.concurrency, len(requests) - len(held))
    allow_connections(streams)
    answers = await client.chat_all(requests, streams, held=held)
    names = ["" if options.file else names_in(question_of(each))[0] for each in prompts]
    given = set(names)
    cases = [_case(*each, given) for each in zip(prompts, answers, names, strict=True)]

    faults = sum(bool(case.fault) for case in cases)
    bound = fault_rate_bound(faults, len(cases))
    summary = _summary(cases, streams, bound)
    if not (faults or options.file):
        named = sum(own in names_in(case.answer) for own, case in zip(names, cases, strict=True))
        summary += f"; {named:,} held their request's name, by which a crossed answer shows"
    passed = faults / len(cases) <= options.max_fault_rate and not any(
        case.kind is FaultKind.CROSSED for case in cases
    )
    return CheckResult("degeneration", passed, summary, tuple(cases), bound)


def _case(messages: Messages, answer: Answer, own: str, given: Collection[str]) -> Case:
    """Check one answer for faults, including a name tag that was given to another request."""
    fault = answer_fault(answer, "\n".join(str(each.get("content")) for each in messages))
    if name := foreign_name(f"{answer.reasoning}\n{answer.text}", own, given):
        fault = Fault(FaultKind.CROSSED, f"{FaultKind.CROSSED}: it holds that one's name, {name}")
    case = Case.of(question_of(messages), answer.text or answer.reasoning, fault)
    return replace(case, shares_prefix=shares_prefix(messages))


def _summary(cases: list[Case], streams: int, bound: float) -> str:
    """Sum up how many answers were faulty, of which kinds, or what rate could be missed."""
    faulty = [case for case in cases if case.fault]
    sample = f"{len(faulty):,} of {len(cases):,} answers faulty, {streams} at a time"
    if not faulty:
        return f"{sample}; a fault rate up to {bound:.2%} could have been missed (95% confidence)"
    kinds = Counter(case.kind for case in faulty)
    counts = ", ".join(f"{kind}: {count}" for kind, count in kinds.most_common())
    if len(faulty) > 1 and all(case.shares_prefix for case in faulty):
        counts += "; all on prompts that can hit the prefix cache"
    return f"{sample} ({counts}); the true rate may be up to {bound:.2%} (95% confidence)"
