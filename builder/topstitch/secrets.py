"""Keep secrets out of messages, logs and published documents."""

import re
from collections.abc import Iterable
from urllib.parse import quote

# An unescaped password may hold / and @. Digits alone after the colon are a port.
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)\S*|[^/\s]*)@")
# Not tied to a scheme, since pip and urllib3 also quote bare paths with their queries.
_QUERY = re.compile(r"(?<=\S)\?[\w%&=~.+/-]\S*")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&])[^=&#\s]*(?:token|key|secret|sig|pass|auth(?!or=)|credential|jwt)[^=&#\s]*=[^&#\s]*&?",
    re.IGNORECASE,
)
_REMOTE = re.compile(
    r"(https?|ssh|git)://(?:[^?]*@)?([\w.-]+(?::\d+)?/[^?#@]*)(?:[?#].*)?", re.IGNORECASE
)
_SCP_REMOTE = re.compile(r"(?:.*@)?([\w.-]{2,}):(?![/:]/|:)/?([^?#@]+)")


def masked(text: str, secrets: Iterable[str | None]) -> str:
    """Text that is safe to print: `secrets` become ***, and URLs lose their login and query.

    The whole query goes, because a signed URL's parameters can have any name.
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    # Both are found before either is cut: a password may hold a ?, and a query an @.
    spans = sorted(found.span() for pattern in (_USER, _QUERY) for found in pattern.finditer(text))
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = max(position, end)
    return "".join(kept) + text[position:]


def without_credentials(text: str) -> str:
    """A link that still works, without its login and the parameters named like secrets."""
    text, dropped = _SECRET_PARAMETER.subn("", _USER.sub("", text))
    return re.sub(r"[?&](?=#|$)", "", text) if dropped else text


def public_link(link: str) -> str:
    return quote(without_credentials(link.strip()), safe="%/:=&?~#+!$,;'@()*")


def public_remote(remote: str) -> str | None:
    """A Git remote's scheme, host and path; None for a folder or a form that is not understood."""
    if url := _REMOTE.fullmatch(remote):
        return public_link(f"{url[1].lower()}://{url[2]}")
    if "://" not in remote and (short := _SCP_REMOTE.fullmatch(remote)):
        return public_link(f"ssh://{short[1]}/{short[2]}")
    return None
