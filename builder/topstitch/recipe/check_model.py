"""The models of the checks that a test can run against a server."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from topstitch.errors import InputError, did_you_mean
from topstitch.recipe.fields import Count, LocalPath, Many, Regex, Section, Text

MOST_PROMPTS = 100_000
MOST_CONCURRENCY = 10_000
LONGEST_PROMPT = 10_000_000


def _without_separators(value: object) -> object:
    """Remove the commas from a number that is written like 32,000."""
    return value.replace(",", "") if isinstance(value, str) else value


Fraction = Annotated[float, Field(ge=0, le=1)]
# `[29,000]` is two numbers in YAML; the lower bound turns that slip into an error.
PromptLength = Annotated[
    int, Field(ge=100, le=LONGEST_PROMPT), BeforeValidator(_without_separators)
]


class Completion(Section):
    prompt: Text = "Say in one sentence what a lighthouse is for."
    """The prompt to send."""
    expect: Regex | None = None
    """A regular expression that the answer must contain."""
    max_tokens: Count = 64
    """The longest answer to ask for."""


class Stream(Completion):
    pass


class ToolCall(Section):
    choice: Literal["required", "auto"] = "required"
    """The request's `tool_choice`. `auto` also tests the server's tool-call parser."""
    stream: bool = False
    """Ask for the call as a stream."""
    max_tokens: Count = 512
    """The longest answer to ask for."""
    optional: bool = False
    """Fail only on a call with no `id` or with its markup in the content, not on a missing call."""


class Reasoning(Section):
    question: Text = (
        "A depot has 17 shelves with 23 boxes on each. Then 48 boxes are shipped. "
        "How many boxes are left?"
    )
    """The question to ask. Give `answer` with it."""
    answer: Annotated[Text, Field(min_length=1)] = "343"
    """The text that the reply must hold."""
    max_tokens: Count = 4096
    """The longest answer to ask for."""

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        """Refuse `question` without `answer`, and the reverse."""
        if len(self.model_fields_set & {"question", "answer"}) == 1:
            raise ValueError("give `question` and `answer` together")
        return self


class Needle(Section):
    tokens: Annotated[Many[PromptLength], Field(min_length=1)] = (1000,)
    """Prompt lengths, sized by the server's own counts to within 2%. A server that cuts long
    prompts therefore fails.
    """
    depths: Annotated[Many[Fraction], Field(min_length=1)] = (0.1, 0.5, 0.9)
    """Where the fact is hidden: 0 is the start of the prompt and 1 its end."""
    max_tokens: Count = 256
    """The longest answer to ask for."""


class Degeneration(Section):
    prompts: Annotated[Count, Field(le=MOST_PROMPTS)] | None = None
    """How many prompts to send. By default 450, or all of `file`."""
    file: LocalPath | None = None
    """A JSON Lines file in UTF-8, each line with a `prompt` or `messages`."""
    seed: int = 0
    """The seed of the generated prompts."""
    concurrency: Annotated[Count, Field(le=MOST_CONCURRENCY)] = 16
    """How many requests to keep open."""
    max_tokens: Count = 256
    """The longest answer to ask for."""
    max_fault_rate: Fraction = 0
    """The largest share of faulty answers allowed."""


class Fidelity(Section):
    prompts: Annotated[Count, Field(ge=4, le=10_000)] = 16
    """How many prompts to send. Each is sent twice: alone, and with others."""
    seed: int = 1
    """The seed of the prompts. Keep it unlike that of `degeneration`, to avoid cache hits."""
    concurrency: Annotated[Count, Field(le=MOST_CONCURRENCY)] = 16
    """How many requests to keep open."""
    max_tokens: Count = 32
    """The longest answer to ask for."""
    tolerance: Fraction = 0.03
    """The mean share of probability that may move, however steady the baseline is."""


CheckOptions = Completion | ToolCall | Reasoning | Needle | Degeneration | Fidelity


class Check(Section):
    """One check: its name alone, or its name with options under it."""

    completion: Completion | None = None
    """Passes if one answer has none of the faults that `degeneration` looks for."""
    stream: Stream | None = None
    """Passes if a streamed answer is sound, with no error inside and no early end."""
    tool_call: ToolCall | None = None
    """Passes if the server calls the right function, with an `id`, valid JSON and the right
    arguments, and with no markup in the content.
    """
    reasoning: Reasoning | None = None
    """Passes if the known answer is in the reply, outside the model's thoughts."""
    needle: Needle | None = None
    """Passes if the server finds a code hidden at each depth of each prompt length."""
    degeneration: Degeneration | None = None
    """Passes if no answer to many different prompts, sent concurrently, is faulty."""
    fidelity: Fidelity | None = None
    """Passes if the log probabilities are those of the unpatched base."""

    @model_validator(mode="after")
    def _is_one_check(self) -> Self:
        """Refuse a list item that does not name exactly one check."""
        if len(self.model_fields_set) != 1:
            raise ValueError(
                "give each check its own list item, with its options indented under it"
            )
        return self

    @property
    def name(self) -> str:
        """The name of the one check that is set."""
        return next(iter(self.model_fields_set))

    @property
    def options(self) -> CheckOptions:
        """The options of the one check that is set."""
        options: CheckOptions = getattr(self, self.name)
        return options


def checks_named(names: Iterable[str], *, others: Iterable[str] = ()) -> tuple[Check, ...]:
    """Build the named checks with their default options. Raise InputError for an unknown name.

    The error also offers `others`, which are names that the caller handles itself.
    """
    checks, offered = [], [*Check.keys(), *others]
    for name in names:
        if name not in Check.model_fields:
            known = f"The checks are: {', '.join(offered)}."
            raise InputError(f"there is no check {name!r}", did_you_mean(name, offered) or known)
        checks.append(Check.model_validate({name: {}}))
    return tuple(checks)


def _with_options(value: object) -> object:
    """Turn a check that is written as a bare name into a mapping with empty options."""
    if isinstance(value, dict):
        return {name: {} if options is None else options for name, options in value.items()}
    return {value: {}} if isinstance(value, str) else value


_CheckName = Literal[
    "completion", "stream", "tool_call", "reasoning", "needle", "degeneration", "fidelity"
]
Checks = Many[
    Annotated[Check, BeforeValidator(_with_options, json_schema_input_type=_CheckName | Check)]
]
