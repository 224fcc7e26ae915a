"""Prompts for the checks that send many: generated from a seed, or read from the user's file."""

import itertools
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from topstitch.errors import InputError, Place
from topstitch.recipe.check_model import MOST_PROMPTS, Check, Degeneration
from topstitch.serving.checks.name_tags import name_tags

Messages = list[dict[str, Any]]

BUILT_IN_COUNT = 450
_SHARING_EVERY = 4
_LARGEST_FILE = 256 << 20
_FORM = 'Write each line as {"prompt": "..."} or {"messages": [...]}.'

_TASKS = (
    "Explain {} to {}.",
    "Write a short story about {} for {}.",
    "List five facts about {} for {}.",
    "Make a small Markdown table about {} for {}.",
    "Write a Python function that has to do with {}, with comments for {}.",
    "Describe a common mistake about {} in a letter to {}.",
    "Write three quiz questions about {}, with answers, for {}.",
    "Sum up the history of {} in a paragraph for {}.",
    "Describe {} as a JSON object with four keys, for {}.",
    "Write two sentences in French about {} for {}.",
    "Make up a sum that involves {} and solve it step by step for {}.",
    "Give the case for and against spending money on {}, addressing {}.",
)
_TOPICS = (
    "tides, bread baking, railway signals, honey bees, compound interest, volcanoes, chess, "
    "vaccines, suspension bridges, the printing press, solar panels, coral reefs, jazz, "
    "weather forecasts, public libraries, bicycles, glaciers, tea, satellites, sleep, "
    "crop rotation, maps, batteries, bird migration, glass making, elections, telescopes, "
    "recycling, marathons, clocks, sailing, databases, deserts, photography, canals, "
    "earthquakes, pottery, radio, forests, postal services"
)
_READERS = (
    "a child, an engineer, a tourist, a nurse, a town council, a farmer, a student, "
    "a journalist, a shopkeeper, a retired teacher"
)
# About 550 tokens: four of the 128-token blocks of vLLM on a CPU, and 34 of its usual 16. It is
# prose with no repeats, since a small model would continue a pattern into a loop.
SHARED_PREFIX = """\
You help at the enquiry desk of a small museum of science and everyday life. Here is some \
background, followed by one request.

The museum stands beside a harbour, in a brick warehouse that once held wool and grain. It opened \
forty years ago with three rooms and a borrowed cabinet of fossils. Today it fills four floors. \
The ground floor is given to transport, with a tram that visitors may board and a fishing boat \
that they may not. Above it are the galleries of light, sound and electricity, where most exhibits \
have a handle to turn. The third floor shows how people have cooked, washed and kept warm over two \
centuries. Under the roof there is a reading room, and a terrace with a view of the estuary.

Visitors come for many reasons. Schools arrive in the morning, usually with a worksheet and little \
time. Families prefer wet weekends. Some people have worked all their lives with the machines on \
display, and know far more about them than the labels say. Others are only waiting for the ferry. \
A good number write to us from abroad, because a relative once sailed from this port or because \
they have found an odd tool in an attic.

The desk answers all of them with the same care. We use plain words, and explain a technical term \
when it first appears. We give the main point early, since a reader may stop at any line. An \
example from the kitchen or the street is often worth more than a definition. When a figure is \
uncertain we say so, and when experts disagree we mention both opinions without taking a side. We \
never laugh at a question. Jokes are welcome if they are kind and short.

Requests take all sorts of forms. One person wants a story for bedtime, another a table for a \
newsletter, and a third a few lines of a program for a club that meets on Thursdays. Teachers ask \
for quizzes. Now and then a committee needs arguments before it votes on a budget. Please follow \
the form that is asked for, and write in English unless another language is named. The subject \
need not be one that our collection covers, and there is no need to mention the building, its \
opening hours or the price of a ticket.

Replies are printed on a card or sent by post, so they must make sense without pictures or links. \
A colleague reads each one before it leaves, but she is busy and will not rewrite it. Keep to a \
length that someone could read while standing in a queue, and stop when the question has been \
answered.

Here is today's request.

"""


def prompts_for(options: Degeneration) -> list[Messages]:
    """Return the prompts of a degeneration check, from its file or else generated."""
    if options.file is None:
        return generated_prompts(options.prompts or BUILT_IN_COUNT, options.seed)
    prompts = read_prompts(options.file)
    if len(prompts) < (options.prompts or 0):
        raise InputError(
            f"{options.prompts:,} prompts are wanted, but the file holds {len(prompts):,}",
            "Add prompts, or ask for fewer.",
            Place(options.file),
        )
    return prompts[: options.prompts]


def check_prompt_files(checks: Iterable[Check]) -> None:
    """Validate the checks' prompt files now, before a server takes minutes to start."""
    for check in checks:
        if check.degeneration and check.degeneration.file:
            prompts_for(check.degeneration)


def generated_prompts(count: int, seed: int) -> list[Messages]:
    """Distinct prompts, the same for one seed on every machine.

    Each holds a name of its own, and every fourth begins with the shared prefix.
    """
    choices = itertools.product(_TASKS, _TOPICS.split(", "), _READERS.split(", "))
    texts = [task.format(topic, reader) for task, topic, reader in choices]
    # Only `random()` itself is promised to stay the same between Python versions.
    draw = random.Random(seed).random
    texts.sort(key=lambda _: draw())
    prompts = []
    for index, name in enumerate(itertools.islice(name_tags(seed), count)):
        lap, position = divmod(index, len(texts))
        limit = f" Use at most {100 + 10 * lap} words." if lap else ""
        prefix = "" if index % _SHARING_EVERY else SHARED_PREFIX
        greeting = f' Begin your answer with "Dear {name}".'
        prompts.append(_from_user(prefix + texts[position] + limit + greeting))
    return prompts


def shares_prefix(messages: Messages) -> bool:
    """Whether a prompt begins with the long opening that is meant to hit the prefix cache."""
    return str(messages[-1].get("content")).startswith(SHARED_PREFIX)


def question_of(messages: Messages) -> str:
    """The last message, as a report shows it."""
    return str(messages[-1].get("content")).replace(SHARED_PREFIX, "[shared prefix] ", 1)


def read_prompts(file: Path) -> list[Messages]:
    """Read prompts from a JSON Lines file."""
    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise InputError("the file is past the limit of 256 MiB", "Split it.", Place(file))
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        message = f"cannot read it: {error.strerror}"
        raise InputError(message, "Check the path.", Place(file)) from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", Place(file)) from None
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not 0 < len(numbered) <= MOST_PROMPTS:
        message = f"the file holds {len(numbered):,} prompts"
        raise InputError(message, f"Give it from 1 to {MOST_PROMPTS:,}.", Place(file))
    return [_parsed(line, Place(file, number)) for number, line in numbered]


def _parsed(line: str, place: Place) -> Messages:
    """Parse one line of a prompt file into chat messages, or raise."""
    try:
        entry = json.loads(line.strip())
    except (ValueError, RecursionError):
        raise InputError("the line is not one JSON value", _FORM, place) from None
    match entry:
        case str(text) | {"prompt": str(text)} if text.strip():
            return _from_user(text)
        case {"messages": [_, *_] as messages} if all(
            isinstance(message, dict) and "role" in message for message in messages
        ):
            return list(messages)
    raise InputError("the line holds no prompt", _FORM, place)


def _from_user(text: str) -> Messages:
    """Wrap a text as a chat of one user message."""
    return [{"role": "user", "content": text}]
