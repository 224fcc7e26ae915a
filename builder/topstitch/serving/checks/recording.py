"""Record one server's log probabilities under greedy decoding, for `fidelity` to compare."""

from dataclasses import dataclass

from topstitch.recipe.check_model import Fidelity
from topstitch.serving.checks.faults import Fault, answer_fault
from topstitch.serving.checks.prompts import generated_prompts, question_of, shares_prefix
from topstitch.serving.client.answer import Answer, Token
from topstitch.serving.client.chat import NO_THINKING, Client
from topstitch.serving.load.generator import allow_connections

TOP = 5


@dataclass(frozen=True)
class Trace:
    """One answer, token by token."""

    prompt: str
    shares_prefix: bool
    text: str
    tokens: tuple[Token, ...]
    fault: Fault | None


@dataclass(frozen=True)
class Recording:
    """A server's answers to the same prompts, sent one at a time and then in a batch.

    The two runs show how much the server varies by itself.
    """

    options: Fidelity
    alone: tuple[Trace, ...] = ()
    batched: tuple[Trace, ...] = ()
    lack: str | None = None  # Why there are no traces, worded to follow "the baseline".
    refused_fields: tuple[str, ...] = ()

    @property
    def traces(self) -> tuple[Trace, ...]:
        """All recorded answers: those sent alone, and then those sent in a batch."""
        return (*self.alone, *self.batched)


async def record(client: Client, options: Fidelity) -> Recording:
    """Send the prompts one at a time and then together, and record the log probabilities."""
    prompts = generated_prompts(options.prompts, options.seed)
    fixed = {"max_tokens": options.max_tokens, "logprobs": True, "top_logprobs": TOP, **NO_THINKING}
    requests = [{"messages": messages, **fixed} for messages in prompts]

    def traces(answers: list[Answer]) -> tuple[Trace, ...]:
        """Pair each prompt with its answer's text, tokens and fault."""
        return tuple(
            Trace(
                question_of(messages),
                shares_prefix(messages),
                answer.text or answer.reasoning,
                tuple(answer.tokens),
                answer_fault(answer),
            )
            for messages, answer in zip(prompts, answers, strict=True)
        )

    first = await client.chat(requests[0])
    if _lacks_probabilities(first):
        return Recording(options, (), (), "gives no log probabilities", client.refused_fields)
    if first.timed_out:
        alone = batched = [first] * len(requests)
    else:
        alone = [first, *await client.chat_all(requests[1:], 1)]
        allow_connections(min(options.concurrency, len(requests)))
        batched = await client.chat_all(requests, options.concurrency)
    return Recording(options, traces(alone), traces(batched), None, client.refused_fields)


def _lacks_probabilities(answer: Answer) -> bool:
    """Whether a successful answer gives no alternatives for any token.

    Some servers list only the token that they chose, as certain.
    """
    has_any = any(token.top is None or len(token.top) > 1 for token in answer.tokens)
    return not answer.error and bool(answer.text or answer.reasoning) and not has_any
