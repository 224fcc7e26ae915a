"""Hide a fact in a long prompt, and ask for it back."""

import random
import re
from itertools import cycle, islice

from topstitch.recipe.check_model import Needle
from topstitch.serving.checks.faults import Fault, FaultKind, answer_fault, wrong
from topstitch.serving.checks.results import Case, CheckResult
from topstitch.serving.client.answer import Answer
from topstitch.serving.client.chat import NO_THINKING, Client, asking

_FILLER = (
    "The river runs past the old mill.",
    "Clouds gather over the northern hills.",
    "A cart rolls slowly along the road.",
    "The market opens early in summer.",
    "Leaves fall on the quiet square.",
)
_PROBES = (0, 4 * len(_FILLER))
_ATTEMPTS = 3


async def check_needle(client: Client, options: Needle) -> CheckResult:
    """Check that the model recalls a code hidden at each depth in prompts of each length."""
    # Usage counts what the model really read, template included, and every server gives it.
    probes = [await _ask(client, sentences, 0.5, "100000", 1) for sentences in _PROBES]
    bare, filled = (probe.prompt_tokens or 0 for probe in probes)
    if not 0 < bare < filled:
        fault = probes[0].error or probes[1].error or "the server does not count prompt tokens"
        case = Case.of("sizing the prompt", "", Fault(FaultKind.REQUEST, fault))
        return CheckResult("needle", False, fault, (case,))
    per_sentence = (filled - bare) / _PROBES[1]
    cases = [
        await _case(client, tokens, depth, bare, per_sentence, options.max_tokens)
        for tokens in options.tokens
        for depth in options.depths
    ]
    found = sum(case.fault is None for case in cases)
    lengths = ", ".join(f"{tokens:,}" for tokens in options.tokens)
    summary = f"found {found} of {len(cases)} facts in prompts of {lengths} tokens"
    return CheckResult("needle", found == len(cases), summary, tuple(cases))


async def _case(
    client: Client, tokens: int, depth: float, bare: int, per_sentence: float, max_tokens: int
) -> Case:
    """Ask for a hidden code, resizing the prompt until the server counts about `tokens` in it."""
    code = str(100_000 + int(random.Random(f"{tokens} {depth}").random() * 900_000))
    label = f"{tokens:,} tokens, depth {depth:.0%}"
    sentences = max(0, int((tokens - bare) / per_sentence))
    for _ in range(_ATTEMPTS):
        answer = await _ask(client, sentences, depth, code, max_tokens)
        if answer.error:
            return Case.of(label, answer.text, answer_fault(answer))
        counted = answer.prompt_tokens or 0
        if abs(counted - tokens) <= max(0.02 * tokens, 2 * per_sentence):
            is_found = code in re.sub(r"(?<=\d)[, ](?=\d)", "", answer.text)
            miss = None if is_found else wrong(f"{code} is not in the answer")
            label += f" ({counted:,} counted)"
            return Case.of(label, answer.text, answer_fault(answer) or miss)
        sentences = max(0, sentences + int((tokens - counted) / per_sentence))
    cut = wrong(f"the server read {counted:,} tokens; does it cut prompts?")
    return Case.of(label, answer.text, cut)


async def _ask(client: Client, sentences: int, depth: float, code: str, max_tokens: int) -> Answer:
    """Hide the code at `depth` among filler sentences, and ask the model for it."""
    text = list(islice(cycle(_FILLER), sentences))
    text.insert(round(depth * sentences), f"The secret code is {code}.")
    prompt = f"{' '.join(text)}\n\nWhat is the secret code?"
    return await client.chat(asking(prompt, max_tokens) | NO_THINKING)
