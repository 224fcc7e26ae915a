"""Detect a shell in the entrypoint that would not pass a profile's arguments to the server."""

import json
import posixpath
import re
import shlex

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.python_env.shell_words import SHELLS, shell_operand
from topstitch.recipe.profile_model import Profile

_TAKES_ALL = re.compile(r"\$\{?[@*]|\bfor +\w+ *(?:;|do\b)|\bshift\b")
# The shell expands nothing in these, unless they lie within double quotes.
_SINGLE_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*")|'[^']*'""")
_AS_ONE_TEXT = "Write `args` as a list of one text, which holds the server's whole command."


def refuse_dropped_arguments(profile: Profile, config: Config) -> None:
    """Raise if the server would not get all of the profile's `args`."""
    own = config.runtime.get("Entrypoint") or ()
    entrypoint = list(own if profile.entrypoint is None else profile.entrypoint)
    words = [*entrypoint, *profile.args]
    at = _script_position(words)
    if at is None or at + 1 == len(words) or not profile.args:
        return
    script, is_first_ours = words[at], at + 1 >= len(entrypoint)
    script = _SINGLE_QUOTED.sub(lambda quoted: quoted[1] or "", script)
    last = max(map(int, re.findall(r"\$\{?(\d+)", script)), default=-1)
    takes_all = bool(_TAKES_ALL.search(script))
    if not takes_all and last < len(words) - at - 2:
        what = "the profile's `args`"
    elif is_first_ours and at < len(entrypoint) and not re.search(r"\$\{?0", script):
        what = f"the profile's first argument, {words[at + 1]}, which the shell takes for its name"
    else:
        return
    raise InputError(
        f"the entrypoint `{shlex.join(words[: at + 1])}` would drop {what}",
        _remedy(words[:at], words[at], takes_all) if at < len(entrypoint) else _AS_ONE_TEXT,
    )


def _remedy(shell: list[str], script: str, takes_all: bool) -> str:
    """Suggest the same shell text with the arguments passed on, so that what it sources is kept."""
    passing = [*shell, script if takes_all else f'{script.rstrip().rstrip(";")} "$@"', "--"]
    return f"Give the profile one that passes them on: `entrypoint: {json.dumps(passing)}`."


def _script_position(words: list[str]) -> int | None:
    """The index of the script after `sh -c`, which may follow a launcher such as tini."""
    for start, word in enumerate(words):
        if posixpath.basename(word) in SHELLS:
            at, has_text = shell_operand(words[start:])
            return start + at if has_text and start + at < len(words) else None
    return None
