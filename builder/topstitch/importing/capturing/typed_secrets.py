"""Refuse secrets in what a person typed: a patch's description, or changes in the work tree."""

from collections.abc import Iterable, Sequence

from topstitch.authoring.diffs import NewDiff
from topstitch.errors import CheckError, InputError, Problem
from topstitch.importing.changes.noise import CREDENTIALS, noise
from topstitch.importing.changes.secret_filter import LET_IN, SecretFilter
from topstitch.importing.changes.secret_values import find_secrets
from topstitch.secrets import without_credentials


def refuse_secret_description(summary: str | None, upstream: Sequence[str]) -> None:
    """Raise if `--summary` or an `--upstream` link holds a secret."""
    if found := find_secrets(summary or "", is_code=True):
        raise InputError(f"--summary holds {found[0].kind}", "Take it out.")
    if any(without_credentials(link) != link or find_secrets(link) for link in upstream):
        raise InputError("--upstream holds a login or a token", "Give the link without it.")


def refuse_secret_diffs(diffs: Iterable[NewDiff], secrets: SecretFilter) -> None:
    """Raise an error if a diff holds a secret or is of a credentials file.

    Context lines count too, since they are also written to the project.
    """
    problems = []
    for file in (file for diff in diffs for file in diff.edit.parsed.files):
        path = f"/{file.path}"
        lines = b"\n".join(line[1:] for line in file.text.splitlines())
        found, by_name = secrets.secrets_of(path, lines), noise(path)
        if secrets.lets_in(path):
            continue
        if found:
            problems.append(f"the diff of {file.path} would hold {found[0].kind}; {LET_IN}")
        elif by_name and by_name.reason == CREDENTIALS and file.hunks:
            problems.append(f"{file.path}: {CREDENTIALS}")
    if problems:
        raise CheckError.of([Problem(each, "Nothing was written.") for each in problems])
