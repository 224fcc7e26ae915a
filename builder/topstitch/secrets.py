"""Keep secrets out of messages, logs and published documents."""

import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

# A shorter part of a secret could stand in other text by chance.
_SHORTEST_PIECE = 8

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
    """Make text safe to print: `secrets` become ***, and URLs lose their login and query.

    The whole query goes, because a signed URL's parameters can have any name.
    """
    forms = {form for secret in filter(None, secrets) for form in _printed_forms(secret)}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    # Both are found before either is cut: a password may hold a ?, and a query an @.
    spans = sorted(found.span() for pattern in (_USER, _QUERY) for found in pattern.finditer(text))
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = max(position, end)
    return "".join(kept) + text[position:]


def masked_stream(chunks: Iterable[str], secrets: Iterable[str]) -> Iterator[str]:
    """Yield text as it arrives, with *** in place of `secrets`, also where chunks divide one."""
    forms = {form for secret in filter(None, secrets) for form in _printed_forms(secret)}
    if not forms:
        yield from chunks
        return
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    held = ""
    for chunk in chunks:
        text = held + chunk
        cut = _start_of_unfinished(text, forms)
        cut = max([cut, *(found.end() for found in pattern.finditer(text) if found.start() < cut)])
        held = text[cut:]
        yield pattern.sub("***", text[:cut])
    yield pattern.sub("***", held)


def _start_of_unfinished(text: str, forms: set[str]) -> int:
    """The first position from which more text could complete one of the forms."""
    for start in range(max(0, len(text) - max(map(len, forms))), len(text)):
        tail = text[start:]
        if any(form.startswith(tail) and form != tail for form in forms):
            return start
    return len(text)


def _printed_forms(secret: str) -> set[str]:
    """A secret as a program may print it: plain, in a URL, JSON or repr, or in Base64."""
    data = secret.encode(errors="surrogateescape")
    forms = {secret, quote(data), quote(data, safe=""), quote_plus(data)}
    forms |= {json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    # A key of several lines is often printed line by line.
    pieces = {line.strip() for line in secret.splitlines()}
    # Inside longer Base64, such as that of `user:secret`, it can start at any of three offsets.
    for start in range(3):
        whole_groups = data[start : start + (len(data) - start) // 3 * 3]
        pieces |= {b64encode(whole_groups).decode(), urlsafe_b64encode(whole_groups).decode()}
    return forms | {piece for piece in pieces if len(piece) >= _SHORTEST_PIECE}


def without_credentials(text: str) -> str:
    """Remove a link's login and the parameters named like secrets, and keep the rest."""
    text, dropped = _SECRET_PARAMETER.subn("", _USER.sub("", text))
    return re.sub(r"[?&](?=#|$)", "", text) if dropped else text


def public_link(link: str) -> str:
    """Return a link that is safe to publish: without credentials, and percent-encoded."""
    return quote(without_credentials(link.strip()), safe="%/:=&?~#+!$,;'@()*")


def public_remote(remote: str) -> str | None:
    """A Git remote's scheme, host and path; None for a folder or a form that is not understood."""
    if url := _REMOTE.fullmatch(remote):
        return public_link(f"{url[1].lower()}://{url[2]}")
    if "://" not in remote and (short := _SCP_REMOTE.fullmatch(remote)):
        return public_link(f"ssh://{short[1]}/{short[2]}")
    return None
