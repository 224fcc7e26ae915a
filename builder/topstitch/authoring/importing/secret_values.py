"""Tell the settings that must not be written into a recipe."""

import re

_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|PASS|PWD|APIKEY|KEY|CREDENTIALS?|AUTH|PAT)S?(?:_|$)"
)
# Names that only speak of a secret, or of a model's tokens.
_ABOUT = re.compile(r"_(?:PATH|FILE|DIR|URL|TYPE|NAME|MODE|IDS?)$|TOKENS(?:_|$)|^(?:OLD)?PWD$")
_SWITCH = re.compile(r"(?i)\d{1,5}|true|false|yes|no|on|off|none|auto|/[\w./-]*")
SECRET_VALUE = re.compile(
    r"(?<![\w-])(?:hf_[A-Za-z0-9]{20,}|(?:sk|nvapi|glpat|xox[bp])-[\w-]{16,}|gh[pousr]_\w{20,}"
    r"|github_pat_\w{20,}|AKIA[A-Z0-9]{16})|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|-----BEGIN [A-Z ]*PRIVATE KEY"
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
