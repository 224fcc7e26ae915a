"""Tell the settings and files that hold what must not be written into a project."""

import re
from collections.abc import Sequence

from topstitch.authoring.snapshot import LARGEST_TEXT
from topstitch.files.view import FileView, Kind
from topstitch.importing.changes.comparison import FileChanges
from topstitch.progress import Progress

_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|PASS|PWD|APIKEY|KEY|CREDENTIALS?|AUTH|PAT)S?(?:_|$)"
    r"|PASSWORD|AUTHORIZATION"
)
# Names that only speak of a secret, or of a model's tokens.
_ABOUT = re.compile(r"_(?:PATH|FILE|DIR|URL|TYPE|NAME|MODE|IDS?)$|TOKENS(?:_|$)|^(?:OLD)?PWD$")
_SWITCH = re.compile(r"(?i)\d{1,5}|true|false|yes|no|on|off|none|auto|/[\w./-]*")
SECRET_VALUE = re.compile(
    r"(?<![\w-])(?:hf_[A-Za-z0-9]{20,}|(?:sk|nvapi|glpat|xox[bp])-[\w-]{16,}|gh[pousr]_\w{20,}"
    r"|github_pat_\w{20,}|AKIA[A-Z0-9]{16})|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|(?<=Basic )(?=\S*[\d=])[A-Za-z0-9+/=]{8,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
)


def is_secret_name(name: str) -> bool:
    name = name.upper().replace("-", "_")
    return bool(_NAME.search(name)) and not _ABOUT.search(name)


def is_secret(name: str, value: str) -> bool:
    if SECRET_VALUE.search(value):
        return True
    # Even a weak key is one, while HF_HUB_DISABLE_IMPLICIT_TOKEN=1 is a switch.
    is_certain = name.upper().endswith(("API_KEY", "PASSWORD")) and len(value) > 1
    return is_secret_name(name) and (is_certain or not _SWITCH.fullmatch(value))


def is_secret_flag(flag: str, value: str) -> bool:
    # --eos-token and its like are about the model's tokens.
    is_models = re.search(r"(?:[be]os|pad|stop|start|end|mask|first|per|image)[-_]token", flag)
    return (
        not is_models and is_secret_name(flag[2:]) and is_secret(flag[2:].replace("-", "_"), value)
    )


def holds_secret(words: Sequence[str]) -> bool:
    """Whether a command does."""
    text = " ".join(words)
    given = re.findall(r"(--[a-z][\w-]*)[= ]+[\"']?([^\s\"'$-][^\s\"']*)", text)
    return bool(SECRET_VALUE.search(text)) or any(is_secret_flag(*each) for each in given)


def warn_of_secrets(changed: FileChanges, progress: Progress) -> None:
    """Such a file may be code that the image needs, so it is written all the same."""

    def found(files: FileView, path: str) -> set[str]:
        entry = files.entry(path)
        is_read = entry and entry.kind is Kind.FILE and entry.size <= LARGEST_TEXT
        return (
            {*SECRET_VALUE.findall(files.read(path).decode(errors="replace"))} if is_read else set()
        )

    for path in changed.written:
        if (new := found(changed.after, path)) and new - found(changed.before, path):
            progress.warn(
                f"{path} seems to hold a secret; take it out of the patch before you commit"
            )
