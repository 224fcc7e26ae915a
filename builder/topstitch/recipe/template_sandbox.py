"""Render a Jinja template with limits on its time and memory."""

import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache

from jinja2 import StrictUndefined, nodes
from jinja2.sandbox import SandboxedEnvironment

MOST_CPU_SECONDS = 2
_MOST_MEMORY = 512 << 20
_MOST_ADDED_CHARACTERS = 64 << 10

# With only these, the work is bounded by the template's length.
_BOUNDED_NODES = (
    nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.Getattr, nodes.Getitem,
    nodes.Slice, nodes.Neg, nodes.Concat, nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand,
    nodes.And, nodes.Or, nodes.Not,
)  # fmt: skip
_BOUNDED_FILTERS = ("default", "first", "last", "lower", "trim", "upper")
_LONGEST_WITH_REPLACE = 200


class _PastLimitError(Exception):
    pass


def render_in_sandbox(template: str, names: Mapping[str, object]) -> str:
    """Render a template in Jinja's sandbox. Raise ValueError with the reason if that fails."""
    try:
        if _is_bounded(template):
            return _environment().from_string(template).render(names)
        return _render_apart(json.dumps([template, names]))
    except _PastLimitError as error:
        raise ValueError(f"cannot render {template!r}: {error}; simplify it") from None
    except Exception as error:  # An expression in a template can raise anything.
        raise ValueError(
            f"cannot render {template!r}: {error}; "
            "the names are base.name, base.tag, base.digest, inputs and recipe"
        ) from None


def _is_bounded(template: str) -> bool:
    """Whether a template is too simple to use much time or memory, so needs no subprocess."""
    others = [
        node.name if isinstance(node, nodes.Filter) else ""
        for node in _environment().parse(template).find_all(nodes.Node)
        if not isinstance(node, _BOUNDED_NODES)
    ]
    others = [name for name in others if name not in _BOUNDED_FILTERS]
    # Each `replace` can multiply the length.
    is_short = len(others) <= 2 and len(template) <= _LONGEST_WITH_REPLACE
    return not others or (is_short and set(others) == {"replace"})


@lru_cache(maxsize=64)
def _render_apart(request: str) -> str:
    """Render in a subprocess with kernel limits, as Jinja limits neither time nor memory."""
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=request.encode(), capture_output=True, check=False)
    if done.returncode < 0:
        raise _PastLimitError(f"it runs past the limit of {MOST_CPU_SECONDS} s")
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    text: str | None = json.loads(done.stdout)
    if text is None:
        raise _PastLimitError("it makes more text than a tag or a label can hold")
    return text


def _answer_request() -> None:
    """In the subprocess, set the limits, render the template on stdin and print the result."""
    import resource

    limits = {resource.RLIMIT_CPU: MOST_CPU_SECONDS, resource.RLIMIT_AS: _MOST_MEMORY}
    for kind, most in limits.items():
        with suppress(ValueError):  # A lower limit is already set.
            resource.setrlimit(kind, (most, most))
    template, names = json.load(sys.stdin)
    text: str | None
    try:
        pieces, room = [], len(template) + _MOST_ADDED_CHARACTERS
        for piece in _environment().from_string(template).generate(names):
            pieces.append(piece)
            if (room := room - len(piece)) < 0:
                raise MemoryError
        text = "".join(pieces)
    except MemoryError:
        text = None
    except Exception as error:
        sys.exit(str(error))
    json.dump(text, sys.stdout)


@cache
def _environment() -> SandboxedEnvironment:
    """Make the Jinja sandbox for templates: no globals, no `random`, and no `*` or `**`."""
    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    environment.globals.clear()  # `lipsum` is random and `range` invites long loops.
    del environment.filters["random"]
    # Neither is of use in a tag, and both can fill the memory.
    environment.intercepted_binops = frozenset(("*", "**"))
    del environment.binop_table["*"], environment.binop_table["**"]
    return environment


if __name__ == "__main__":
    _answer_request()
