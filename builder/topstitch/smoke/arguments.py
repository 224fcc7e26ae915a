"""Arguments of a profile that a shell in the entrypoint would never pass on."""

import posixpath
import re
import shlex

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.recipe.profile_model import Profile

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")


def refuse_dropped_arguments(profile: Profile, config: Config) -> None:
    own = config.runtime.get("Entrypoint") or ()
    entrypoint = list(own if profile.entrypoint is None else profile.entrypoint)
    words = [*entrypoint, *profile.args]
    at = _script_position(words)
    if at is None or at + 1 == len(words) or not profile.args:
        return
    script, is_first_ours = words[at], at + 1 >= len(entrypoint)
    if not re.search(r"\$\{?[@*\d]|\bfor +\w+ *(?:;|do\b)", script):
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
            for at in range(start + 1, len(words) - 1):
                if re.fullmatch(r"-[a-z]*c[a-z]*", words[at]):
                    return at + 1
                if not (words[at].startswith("-") or words[at - 1].endswith("o")):
                    break
    return None
