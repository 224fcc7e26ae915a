"""The summary and upstream links in the mail or DEP-3 header above a diff."""

import re
from contextlib import suppress
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header, make_header

_FIELD = re.compile(r"(?m)^(?:# ?)?([A-Za-z][\w-]*):[ \t]*(.*(?:\n[ \t]+\S.*)*)")
_LINK_FIELD = re.compile(
    r"origin|bug(-\w+)?|forwarded|applied-upstream|upstream(-\w+)?|fixes|closes|resolves|link"
    r"|source"
)
# The DEP-3 and Yocto fields that mark a patch as not meant for upstream.
_OURS_ALONE = re.compile(r"(?i)forwarded: not[- ]needed|upstream-status: inappropriate")
_URL = re.compile(r"https?://[^\s<>]*[^\s<>.,;:)\]]")
_NOT_PROSE = re.compile(r"[\w-]+: |diff |From \w{40}|commit \w{7}|Only in |```|\W*$")


@dataclass(frozen=True)
class Header:
    """What the text above a diff says: a summary and upstream links."""

    summary: str
    upstream: tuple[str, ...]
    is_ours_alone: bool = False  # It is not meant for upstream.


def read_header(prose: str) -> Header:
    """Read the header. Links come only from fields, since they go into the image's label."""
    fields = [(name.lower(), text) for name, text in _FIELD.findall(prose)]
    links = (_URL.findall(text) for name, text in fields if _LINK_FIELD.fullmatch(name))
    upstream = tuple(dict.fromkeys(url for urls in links for url in urls))
    is_ours_alone = any(_OURS_ALONE.match(f"{name}: {text}") for name, text in fields)
    return Header(_summary(dict(reversed(fields)), prose), upstream, is_ours_alone)


def _summary(fields: dict[str, str], prose: str) -> str:
    """Take a patch's summary from its Subject, its Description or its first line of prose."""
    if subject := " ".join(fields.get("subject", "").split()):
        with suppress(HeaderParseError, LookupError, UnicodeError):
            subject = str(make_header(decode_header(subject)))
        return re.sub(r"^\[[^\]]*PATCH[^\]]*\] *", "", subject)
    if description := fields.get("description", "").strip():
        return description.splitlines()[0]
    lines = (line for line in prose.splitlines() if not _NOT_PROSE.match(line))
    return next(lines, "").strip("# \t")
