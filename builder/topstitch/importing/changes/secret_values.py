"""Find secrets in text: by the shape of a value, or by the name that it is given to."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache


@dataclass(frozen=True, order=True)
class Secret:
    """A secret that was found in a text: its place, value and kind."""

    start: int
    end: int
    value: str = field(repr=False)
    kind: str  # For a message, such as "a token".
    name: str | None = None  # The variable, key or flag that it is the value of.


_TOKEN = (
    r"(?<![\w-])(?P<value>hf_[A-Za-z0-9]{20,}\b|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|(?:sk|nvapi|glpat|gldt|xai|pypi|xox[abprs])-(?=[\w-]*(?:\d|[A-Za-z]{20}))[\w-]{16,}"
    r"|(?:sk_live|npm|gsk)_[A-Za-z0-9]{24,}\b|dckr_pat_[\w-]{20,}|A[KS]IA[A-Z0-9]{16}\b"
    r"|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]{8,})"
)
_PRIVATE_KEY = r"(?P<value>-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/=][^-]*)"
_BARE = r"""[^\s"'`;&|,)\\]+"""
# No placeholder looks like these, so they count as secrets anywhere, in binary files too.
_CERTAIN = [("a token", re.compile(_TOKEN)), ("a private key", re.compile(_PRIVATE_KEY))]
# Each match holds one of the signs, which are searched for twenty times faster than a pattern.
_BY_POSITION = [
    (kind, signs.split(), re.compile(pattern))
    for kind, signs, pattern in (
        ("a URL's password", "://", r"""://[^/\s:@"']*:(?P<value>(?!\d+/)[^\s@"']+)@[\w$\[{]"""),
        (
            "a URL's login",
            "://",
            r"""https?://(?P<value>[^/\s:@"'\\,]+)(?::x-oauth-basic|:)?@[\w$]""",
        ),
        (
            "a URL's signature",
            "=",
            r"(?i)[?&;](?:sig|sas|jwt|auth|key|[\w-]*(?:signature|credential|token|api_?key|secret"
            r"""|password))=(?P<value>[^\s&#"'`)]{4,})""",
        ),
        (
            "a webhook",
            "/services /webhooks",
            r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]{24,})",
        ),
        ("a bearer token", "earer", r"\b[Bb]earer +(?P<value>(?![a-z]+\b(?!-))[\w.~+/=-]{8,})"),
        ("a password", "Basic", r"\bBasic (?P<value>(?=[A-Za-z+/]*[\d=])[A-Za-z0-9+/=]{8,})"),
        (
            "a password",
            "curl",
            rf"""\bcurl\b.* (?:-u ?|--user[ =])["']?[^\s:]+:(?P<value>{_BARE})""",
        ),
        (
            "a password",
            "sshpass login",
            rf"""\b(?:sshpass|login)\b.* -p ?["']?(?P<value>{_BARE})""",
        ),
        ("a password", "chpasswd", r"""[\w-]+:(?P<value>[^\s"']+)["']? *\| *chpasswd"""),
        (
            "a password",
            "password",
            rf"(?m)(?:\bmachine \S+ login \S+|^[ \t]*) ?password (?P<value>{_BARE})$",
        ),
        (
            "a password",
            "</",
            r"(?i)<(?:password|passphrase|secret|api_?key)>(?P<value>[^<\s]{4,})</",
        ),
        (
            "a password",
            "requirepass masterauth",
            rf"""(?m)(?:^|--)(?:requirepass|masterauth) +["']?(?P<value>{_BARE})""",
        ),
        (
            "a password",
            "mysql mariadb",
            rf"""\b(?:mysql|mariadb)\w* (?:.* )?-p["']?(?P<value>{_BARE})""",
        ),
        (
            "a password",
            "--password-stdin",
            rf"""\b(?:echo|printf) +(?:-n +|\S*%s\S* +)?["']?(?P<value>{_BARE})["']? *\|"""
            r".*--password-stdin",
        ),
        (
            "a password",
            "auth Auth",
            r"""(?:\bauth ?= ?|Auth)\(["'][^"']+["'], *["'](?P<value>[^"'\s]{4,})["']\)""",
        ),
        (
            "a passphrase",
            "PASS",
            r"""(?m)^(?:export )?\w*PASS(?:WORD|PHRASE)=(["'])(?P<value>[^"'$\n]{4,})\1""",
        ),
        ("a token", "login", r"\b(?:wandb|vault) login +(?:--\S+ +)*(?P<value>[\w.-]{16,})"),
        ("a password's hash", "$", r"(?P<value>\$(?:[156y]|2[aby])\$[\w./$=]{20,})"),
    )
]
_NAMED = re.compile(
    rf"""(?<![\w.-])(?P<name>[\w.-]{{3,80}}+)
    (?:(?P<assigns>
          :[ ]*[>|]-?\r?\n[ \t]+  # A block in YAML.
        | ["']?\]?[ \t]*(?::[ ]*str[\w |]*=|:[-=]|=(?!=)|:)[ \t]*  # =, :, and a shell's ${{A:-b}}
        | ["'],[ ]*(?=["'])  # Two items of a list, or two arguments.
        | ["']?\r?\n[ \t]*value:[ ]*)  # Kubernetes
      | [ \t]+)
    (?=(?P<quote>["'])(?P<quoted>[^"'\n]*)(?P=quote)|(?!-)(?P<bare>{_BARE}))""",
    re.VERBOSE,
)
_SECRET_WORD = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASSWD|PASS|PWD|APIKEY|KEY|CREDENTIAL|CRED|AUTH|PAT)S?(?:_|$)"
    r"|PASSWORD|PASSPHRASE|AUTHORIZATION"
)
# Names of things that are only about a secret, such as its path, and of a model's tokens.
_ABOUT = re.compile(
    r"_(?:PATH|FILE|DIR|URL|TYPE|NAME|MODE|IDS?|ENV|VAR|HEADER|PREFIX|METHOD|STDIN)$|^(?:OLD)?PWD$"
    r"|TOKENS(?:_|$)|(?:^|_)(?:[BE]OS|PAD|UNK|SEP|CLS|STOP|START|END|MASK|FIRST|NEXT|PER|IMAGE"
    r"|VIDEO|AUDIO|THINK|SPECIAL)_TOKEN|(?:PUBLIC|GPG|CACHE)_KEY"
)
# Code has "token" and "key" everywhere. Under these names even a weak value is a secret.
_UNAMBIGUOUS = re.compile(
    r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|(?:API|ACCESS|SECRET|LICENSE|MASTER|ACCOUNT)_?KEY"
    r"|(?:AUTH|ACCESS|API|HF|HUB|GITHUB|GH|GITLAB|PRIVATE|BEARER|REFRESH|SESSION|BOT)_?TOKEN)$"
)
_SWITCH = re.compile(r"(?i)\d{1,5}|true|false|yes|no|on|off|none|null|auto|(?:~|\.*)/[\w./-]*")
_PLACEHOLDER = re.compile(
    r"^[%<{\[(*]|\$[{(]|[{<(\[]\w*[]>)}]|\w[(\[]|\.\.\.|\*\*\*|^EMPTY$|^[A-Z]+(?:_[A-Z]+)+$"
    r"|(?i:^(?:your|dummy|example|placeholder)|^(?:x+|git|user(?:name)?|pass(?:word)?|token)$)"
    # A leading $ makes a reference only before what people name variables: $ecr3tPass is a value.
    r"|^\$+(?:[A-Z_][A-Z\d_]*|[a-z_]+\d?|[A-Za-z][a-z]+(?:[A-Z][a-z]+)+|[\d@*])?(?![\w!#%^])"
)
# Kubernetes, Helm and Compose refer to a stored secret by a name that says what it holds.
_REFERS = re.compile(
    r"^(?:EXISTING_)?SECRETS?$|^EXISTING_SECRET_KEY$"
    r"|(?:^|_)(?:EXISTING|PULL|TLS|TOKEN|KEY|PASSWORD|CREDENTIALS?)_SECRETS?$"
)
_NAME_OF_A_SECRET = re.compile(
    r"(?:(?!(?:my|super|very|top|secret)[-_])[a-z]{1,12}\d?[-_]){1,4}"
    r"(?:secrets?|token|key|password|creds?|credentials?|auth|tls|cert)"
)
_RANDOM = re.compile(
    r"(?=[\w+/=.-]{16,}$).*?(?:(?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z0-9]{16}|-\w{4}-\w{4}-\w{12})"
)


def variable_name(name: str) -> str:
    """A key, label or flag, spelt as a variable: apiKey and --api-key give API_KEY."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", words).strip("_").upper()


@lru_cache(1 << 14)
def is_secret_name(name: str) -> bool:
    """Whether a variable's or flag's name says that its value is a secret."""
    name = variable_name(name)
    return bool(_SECRET_WORD.search(name)) and not _ABOUT.search(name)


def _names_a_secret(name: str, value: str) -> bool:
    """Whether a setting refers to a stored secret, as `secret: hf-token-secret` does."""
    return bool(_REFERS.search(variable_name(name)) and _NAME_OF_A_SECRET.fullmatch(value))


def is_secret_setting(name: str, value: str) -> bool:
    """Whether a variable, label or flag is named like a secret and its value is no mere switch."""
    if not is_secret_name(name) or _names_a_secret(name, value):
        return False
    # Even a weak key or password is a secret, while HF_HUB_DISABLE_IMPLICIT_TOKEN=1 is a switch.
    is_certain = variable_name(name).endswith(("API_KEY", "PASSWORD")) and len(value) > 1
    return is_certain or not _SWITCH.fullmatch(value)


def find_secrets(text: str, known: Collection[str] = (), *, is_code: bool = False) -> list[Secret]:
    """Find the secrets in a text, in order and without overlaps. `known` values count anywhere.

    `is_code` says that the text is code or prose. There a word without quotes is seldom a value,
    unlike in a shell script or a `.env` file.
    """
    positioned = (
        Secret(*match.span("value"), match["value"], kind)
        for kind, signs, pattern in _BY_POSITION
        if any(sign in text for sign in signs)
        for match in pattern.finditer(text)
        if kind == "a password's hash" or not _PLACEHOLDER.search(match["value"])
    )
    found = [*_named(text, is_code), *certain_secrets(text, known), *positioned]
    secrets: list[Secret] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not secrets or each.start >= secrets[-1].end:
            secrets.append(each)
    return secrets


def certain_secrets(text: str, known: Collection[str] = ()) -> Iterator[Secret]:
    """The secrets that need no context to be recognised."""
    for kind, pattern in _CERTAIN:
        for match in pattern.finditer(text):
            yield Secret(*match.span("value"), match["value"], kind)
    for value in known:
        for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", text):
            yield Secret(*match.span(), value, "the value of a secret variable")


def without_secrets(text: str, known: Collection[str] = (), *, is_code: bool = False) -> str:
    """The text with *** in place of each secret."""
    for secret in reversed(find_secrets(text, known, is_code=is_code)):
        text = f"{text[: secret.start]}***{text[secret.end :]}"
    return text


def _named(text: str, is_code: bool) -> Iterator[Secret]:
    """Find the values that are given to secret-looking names, as in `API_KEY=value`."""
    for match in _NAMED.finditer(text):
        name, group = match["name"], "quoted" if match["quote"] else "bare"
        value = match[group]
        if len(value) < 4 or not is_secret_name(name):
            continue
        if "${" in text[max(0, match.start() - 2) : match.start()]:
            value = value.partition("}")[0]
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()].lstrip()
        is_stated = match["assigns"] or name.startswith("--") or line in ("ENV ", "setenv ")
        # As in `set -x HF_TOKEN VALUE` or `Authorization: token VALUE`.
        is_stated = is_stated or (_RANDOM.match(value) and _is_credentials_name(name))
        if is_stated and _is_secret_value(name, value, match, is_code or line.startswith("#")):
            start = match.start(group)
            yield Secret(start, start + len(value), value, f"a value for {name}", name)


def _is_credentials_name(name: str) -> bool:
    """Whether a name leaves no doubt that it holds a credential, as one ending in TOKEN does."""
    variable = variable_name(name)
    return variable.endswith("TOKEN") or _UNAMBIGUOUS.search(variable) is not None


def _is_secret_value(name: str, value: str, match: re.Match[str], is_code: bool) -> bool:
    """Whether the value given to a secret-looking name is a real one, not a placeholder or code."""
    variable = variable_name(name)
    if _PLACEHOLDER.search(value) or _SWITCH.fullmatch(value) or " " in value:
        return False
    if f"_{variable}".endswith(f"_{variable_name(value)}") or _names_a_secret(name, value):
        return False
    if _RANDOM.match(value):
        return True
    is_identifier = re.fullmatch(r"[A-Za-z_][A-Za-z_.]*\W*", value) is not None
    is_pair = "," in (match["assigns"] or "")
    if is_code and not match["quote"] and (is_identifier or "_" in value):
        return False
    if value.rstrip("}").isdecimal() and not match["quote"] and ":" in (match["assigns"] or ""):
        return False  # A tokenizer's vocabulary.
    if is_pair and is_identifier and not (name.isupper() or name.startswith("--")):
        return False
    if _UNAMBIGUOUS.search(variable):
        return True
    is_setting = name.startswith("--") or (name.isupper() and not is_code)
    is_plain_token = variable == "TOKEN" and re.fullmatch(r"[\w.+/=-]{8,}", value)
    if is_setting:
        return variable.endswith(("TOKEN", "PASS", "PWD", "PAT", "AUTH", "CREDENTIALS"))
    return bool(is_plain_token) and not is_identifier
