"""Mask the secrets that error messages of Compose, Helm and Kustomize may quote."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from topstitch.secrets import masked

_SECRET_NAME = re.compile(r"token|secret|pass|key|credential|auth", re.IGNORECASE)
# Shorter values are ports and switches, and masking them would garble the message.
_SHORTEST_VALUE, _SHORTEST_NAMED_SECRET = 8, 4
# A setting that could not be parsed or interpolated is quoted whole.
_QUOTED_SETTING = re.compile(r""""(?:[^"\\\n]|\\.)*+"|(?<!\w)'[^'\n]*+'|`[^`\n]*+`""")
_RAW_SETTING = re.compile(r"(?<=with another \$\.)\s.*|(?<=Invalid template:)\s.*", re.DOTALL)


def without_secrets(message: str, env_files: Sequence[Path]) -> str:
    """A tool's message with *** for each value from `env_files` and each setting that it quotes."""
    for file in env_files:
        # What follows a parser's complaint about this file is a part of it, in any form.
        name = re.escape(file.name)
        message = re.sub(rf"""(?s)({name}: [^"'`\n]*)["'`].*""", r"\1***", message)
    message = _RAW_SETTING.sub(" ***", message)
    message = _QUOTED_SETTING.sub(lambda m: "***" if re.search("[$=]", m[0]) else m[0], message)
    return masked(message, [*_values_in(env_files), *_secrets_of_the_shell()])


def _values_in(env_files: Sequence[Path]) -> Iterator[str]:
    """Yield the values in `.env` files that are long enough to be masked."""
    for file in env_files:
        with suppress(OSError):
            for line in file.read_text("utf-8-sig", "replace").splitlines():
                name, is_assignment, value = line.partition("=")
                value = (value.partition(" #")[0] if is_assignment else name).strip("\"' \t")
                shortest = _SHORTEST_NAMED_SECRET if _SECRET_NAME.search(name) else _SHORTEST_VALUE
                if len(value) >= shortest:
                    yield value


def _secrets_of_the_shell() -> list[str]:
    """The values of the environment variables whose names suggest a secret."""
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value for value in named if len(value) >= _SHORTEST_VALUE]
