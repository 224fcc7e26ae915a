"""Take the secrets out of a service's entrypoint and command."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from topstitch.importing.changes.omissions import Omissions
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.changes.secret_values import Secret, find_secrets, variable_name
from topstitch.syntax.shell import single_quoted_spans
from topstitch.syntax.shell_words import shell_text_positions

# vLLM reads each of these from the variable too.
_VLLM_FLAGS = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}
_FLAG = re.compile(r"--[a-z][\w.-]*")


@dataclass
class CommandSecrets:
    """Takes secrets out of a command, and collects the variables that the profile then needs."""

    secrets: SecretFilter
    variables: Mapping[str, str | None]  # Where a secret's value may have come from.
    omissions: Omissions
    names: list[str] = field(default_factory=list)

    def cleaned(self, entrypoint: Sequence[str], args: Sequence[str]) -> list[list[str]]:
        """Return the entrypoint and the arguments without their secrets.

        The two are read together, since a flag in one may have its value in the other.
        """
        kept = list(self._kept([*entrypoint, *args]))
        return [
            [word for at, word in kept if (at < len(entrypoint)) == is_first]
            for is_first in (True, False)
        ]

    def _kept(self, words: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yield each word that stays, with its position. Shell text has its secrets replaced."""
        scripts, at = set(shell_text_positions(words)), 0
        while at < len(words):
            word, end = words[at], at + 1
            flag, equals, value = word.partition("=")
            if _FLAG.fullmatch(flag) and not equals and at not in scripts:
                end = _end_of_values(words, at)
                value = " ".join(words[at + 1 : end])
            if at in scripts:
                yield at, self._script(word)
            elif not self._holds_secret(word, flag, value):
                yield from ((each, words[each]) for each in range(at, end))
            else:
                self._drop(flag if _FLAG.fullmatch(flag) or equals else "", at)
            at = end

    def _holds_secret(self, word: str, flag: str, value: str) -> bool:
        """Whether a word of a command is a secret, by its flag's name or by its own form."""
        is_named = re.fullmatch(r"--[a-z][\w.-]*|[A-Z_][A-Z0-9_]*", flag)
        if self.secrets.lets_in(flag if is_named else "command"):
            return False
        if flag.replace("_", "-") in _VLLM_FLAGS:
            return True
        if is_named:
            return bool(value) and self.secrets.is_secret(flag, value)
        return bool(self.secrets.in_command([word]))

    def _drop(self, flag: str, position: int) -> None:
        """Record a removed secret: as a variable for the profile if possible, else as held back."""
        if variable := _VLLM_FLAGS.get(flag.replace("_", "-")):
            self.names.append(variable)
            self.omissions.notes.append(
                f"{flag} became the secret {variable}, which vLLM reads in its place; "
                "another server needs its own variable"
            )
        elif re.fullmatch(r"[A-Z_][A-Z0-9_]*", flag):  # As in `env NAME=VALUE`.
            self.names.append(flag)
        else:
            name = flag if _FLAG.fullmatch(flag) else "command"
            self.omissions.hold_back(
                f"command {flag}" if name == flag else f"word {position + 1} of the command",
                "it holds a secret; pass that in a variable that is named under `secrets`, "
                f"or let it in with --include={name}",
                changes_code=True,
            )

    def _script(self, script: str) -> str:
        """Shell text with a variable in place of each secret."""
        found = find_secrets(script, self.secrets.known)
        quoted = single_quoted_spans(script) if found else []
        for secret in reversed(found):
            if self.secrets.lets_in(secret.name or "command"):
                continue
            self.names.append(name := self._variable_for(secret, len(self.names)))
            is_literal = any(start < secret.start < end for start, end in quoted)
            new = f"'\"${{{name}}}\"'" if is_literal else f"${{{name}}}"
            script = script[: secret.start] + new + script[secret.end :]
        return script

    def _variable_for(self, secret: Secret, number: int) -> str:
        """Choose the name of the variable that stands for a secret in shell text."""
        origins = (name for name, value in self.variables.items() if value == secret.value)
        name = _VLLM_FLAGS.get((secret.name or "").replace("_", "-")) or next(origins, secret.name)
        usable = variable_name(name or "")
        return usable if usable[:1].isalpha() else f"COMMAND_SECRET_{number + 1}"


def _end_of_values(words: Sequence[str], at: int) -> int:
    """Where a flag's value ends. vLLM's --api-key takes several."""
    most = len(words) if words[at] == "--api-key" else min(len(words), at + 2)
    return next((each for each in range(at + 1, most) if words[each].startswith("-")), most)
