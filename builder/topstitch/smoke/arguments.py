"""Arguments of a profile that a shell in the entrypoint would never pass on."""

import posixpath
import re
import shlex

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.recipe.profile_model import Profile

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_TAKES_ALL = re.compile(r"\$\{?[@*]|\bfor +\w+ *(?:;|do\b)|\bshift\b")
# The shell expands nothing in these, unless they lie within double quotes.
_SINGLE_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*")|'[^']*'""")


def refuse_dropped_arguments(profile: Profile, config: Config) -> None:
    own = config.runtime.get("Entrypoint") or ()
    entrypoint = list(own if profile.entrypoint is None else profile.entrypoint)
    words = [*entrypoint, *profile.args]
    at = _script_position(words)
    if at is None or at + 1 == len(words) or not profile.args:
        return
    script, is_first_ours = words[at], at + 1 >= len(entrypoint)
    script = _SINGLE_QUOTED.sub(lambda quoted: quoted[1] or "", script)
    last = max(map(int, re.findall(r"\$\{?(\d+)", script)), default=-1)
    if not _TAKES_ALL.search(script) and last < len(words) - at - 2:
        what = "the profile's `args`"
    elif is_first_ours and at < len(entrypoint) and not re.search(r"\$\{?0", script):
        what = f"the profile's first argument, {words[at + 1]}, which the shell takes for its name"
    else:
        return
    raise InputError(
        f"the entrypoint `{shlex.join(words[: at + 1])}` would drop {what}",
        "Give the profile its own `entrypoint`, such as [vllm, serve].",
    )


def _script_position(words: list[str]) -> int | None:
    """Of the text after `sh -c`, perhaps behind a launcher such as tini."""
    for start, word in enumerate(words):
        if posixpath.basename(word) in _SHELLS:
            has_script = False
            for at in range(start + 1, len(words)):
                if words[at].startswith(("-", "+")):
                    has_script |= bool(re.fullmatch(r"-[a-z]*c[a-z]*", words[at]))
                elif not re.fullmatch(r"[-+][a-z]*[oO]", words[at - 1]):
                    return at if has_script else None
    return None
