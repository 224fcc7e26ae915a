"""Decide which settings and files hold a secret, and so stay out of the project."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from topstitch.authoring.snapshot import LARGEST_TEXT
from topstitch.importing.changes.noise import is_matched
from topstitch.importing.changes.secret_values import (
    Secret,
    certain_secrets,
    find_secrets,
    is_secret_setting,
)

LET_IN = "pass that in a variable or a mount instead, or let the file in with --include"
_CODE = re.compile(
    r".*\.(?:pyi?|[ch](?:pp|uh?)?|cc|cu|rs|go|[jt]sx?|md|rst|html|j2|jinja)|.*/METADATA"
)
# Searching a file of weights or kernels would take minutes.
_LARGEST_BINARY = 32 << 20
_SHORTEST_KNOWN = 6
# Git's three lines of context, and those between two changes that share a hunk.
_CONTEXT_LINES = 4


def quoted_lines(before: bytes, after: bytes) -> bytes:
    """The lines of `before` that a diff may quote: those near any place where the two differ."""
    old, new = ([b"", *data.splitlines(), b""] for data in (before, after))
    kept_pairs = Counter(pairwise(new))
    old_pairs = Counter(pairwise(old))
    near = {
        number
        for at, pair in enumerate(pairwise(old))
        if kept_pairs[pair] != old_pairs[pair]
        for number in range(max(0, at - _CONTEXT_LINES), min(len(old), at + _CONTEXT_LINES + 2))
    }
    # The header of a hunk repeats the last line above it that starts in the first column.
    header = None
    for number, line in enumerate(old):
        if number in near and header is not None:
            near.add(header)
        if line[:1].isalpha() or line[:1] in (b"_", b"$"):
            header = number
    return b"\n".join(old[number] for number in sorted(near))


@dataclass(frozen=True)
class SecretFilter:
    """Finds secrets in settings, commands and files, except in what `--include` names."""

    include: Sequence[str] = ()  # Paths and settings that the user lets in.
    known: frozenset[str] = frozenset()  # The values of secret variables.

    def with_variables(self, variables: Mapping[str, str | None]) -> Self:
        """A filter that also finds the secrets among these variables wherever they recur."""
        values = (
            value
            for name, value in variables.items()
            if value and is_secret_setting(name, value) and not self.lets_in(name)
        )
        return replace(self, known=self.known | {v for v in values if len(v) >= _SHORTEST_KNOWN})

    def with_arguments(self, words: Iterable[str]) -> Self:
        """A filter that also finds the secrets among these arguments wherever they recur."""
        return replace(self, known=self.known | {each.value for each in self.in_command(words)})

    def lets_in(self, name: str) -> bool:
        """Whether `--include` names this setting, this path, or a folder above it."""
        return name in self.include or is_matched(name, self.include)

    def is_secret(self, name: str, value: str) -> bool:
        """Whether a variable, a label or a flag must be held back."""
        holds_one = is_secret_setting(name, value) or bool(find_secrets(value, self.known))
        return holds_one and not self.lets_in(name)

    def in_command(self, words: Iterable[str]) -> list[Secret]:
        """Find the secrets in the words of a command."""
        return find_secrets(" ".join(words), self.known)

    def in_file(self, path: str, data: bytes, before: bytes = b"") -> str | None:
        """Why a file must be held back for a secret, or None.

        In a text file, only the lines that `before` lacks are searched.
        """
        if self.lets_in(path):
            return None
        if found := self.secrets_of(path, data, before):
            line = data.count(b"\n", 0, max(0, data.find(found[0].value.encode()))) + 1
            return f"line {line} holds {found[0].kind}"
        return None

    def secrets_of(self, path: str, data: bytes, before: bytes = b"") -> list[Secret]:
        """The secrets in a file's content, without those that `before` already has."""
        # A variable's value such as "changeme" may well be an ordinary word of a file.
        known = [value for value in self.known if not re.fullmatch("[a-z]+|[A-Z]+", value)]
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16", "replace").encode()
        if b"\0" in data:
            largest = LARGEST_TEXT if data.startswith(b"\x7fELF") else _LARGEST_BINARY
            found = certain_secrets(data.decode("latin-1") if len(data) <= largest else "", known)
            return [each for each in found if each.value.encode("latin-1") not in before]
        old = set(before.splitlines())
        added = b"\n".join(line for line in data.splitlines() if line not in old)
        text, is_code = added.decode("utf-8-sig", "replace"), bool(_CODE.fullmatch(path))
        secrets = find_secrets(text, known, is_code=is_code)
        # The base has it already, on a line that was edited or moved.
        earlier = self.secrets_of(path, before) if secrets and before else []
        return [each for each in secrets if all(each.value != e.value for e in earlier)]
