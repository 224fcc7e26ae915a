"""Detect a shell in the entrypoint that would not pass a profile's arguments to the server."""

import json
import re
import shlex

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.recipe.profile_model import Profile
from topstitch.syntax.shell import single_quoted_spans
from topstitch.syntax.shell_words import shell_text_positions
from topstitch.yaml_source import Splice, spliced

_TAKES_ALL = re.compile(r"\$\{?[@*]|\bfor +\w+ *(?:;|do\b)|\bshift\b")
_AS_ONE_TEXT = "Write `args` as a list of one text, which holds the server's whole command."


def refuse_dropped_arguments(profile: Profile, config: Config) -> None:
    """Raise if the server would not get all of the profile's `args`."""
    own = config.runtime.get("Entrypoint") or ()
    entrypoint = list(own if profile.entrypoint is None else profile.entrypoint)
    words = [*entrypoint, *profile.args]
    at = next(shell_text_positions(words), None)
    if at is None or at + 1 == len(words) or not profile.args:
        return
    script, is_first_ours = words[at], at + 1 >= len(entrypoint)
    script = spliced(script, (Splice(*each, "") for each in single_quoted_spans(script)))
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
