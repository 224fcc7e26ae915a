"""URLs made fit for documents that anyone who can pull the image can read."""

import re
from urllib.parse import quote

# A password that was typed as it is may hold / and @; a port is told from one by its digits.
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)\S*|[^/\s]*)@")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&])[^=&#\s]*(?:token|key|secret|sig|pass|auth(?!or=)|credential|jwt)[^=&#\s]*=[^&#\s]*&?",
    re.IGNORECASE,
)
_REMOTE = re.compile(
    r"(https?|ssh|git)://(?:[^?]*@)?([\w.-]+(?::\d+)?/[^?#@]*)(?:[?#].*)?", re.IGNORECASE
)
_SCP_REMOTE = re.compile(r"(?:.*@)?([\w.-]{2,}):(?![/:]/|:)/?([^?#@]+)")


def without_credentials(text: str) -> str:
    """Drop the user, the password, and query parameters that are named like secrets."""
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
