"""References in Dockerfiles, systemd and Quadlet units, `.env` files and scripts."""

import re
from collections.abc import Iterator
from dataclasses import replace

from topstitch.deploy.pinning.uses import Use, blanked, may_hold_tag_of, refusal
from topstitch.deploy.pinning.words import find_loose_words, find_words, without_comments

_HASH_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_UNIT_COMMENT = re.compile(r"^[ \t]*[#;].*", re.MULTILINE)
_SLASH_COMMENT = re.compile(r"(?<!\S)//.*|^[ \t]*/\*(?s:.*?)\*/", re.MULTILINE)
_HEREDOC = re.compile(
    r"""(?<!<)<<-?(["']?)([A-Za-z_]\w*)\1.*\n(?:.*+\n){0,1000}?\t*\2\r?$""", re.MULTILINE
)
_ASSIGNMENT = re.compile(r"""(?<![\w.])([\w.]++)[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'|\S*)""")
_LINE = re.compile(r"[^\r\n]+")
_FROM = re.compile(r"\s*FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
_FROM_FLAG = re.compile(r"(?:--from=|--mount=(?:\S*,)?from=)([^\s,]+)")
_QUADLET_UNITS = (".image", ".build")


def dockerfile_uses(text: str) -> Iterator[Use]:
    escape = "`" if re.search(r"^#\s*escape\s*=\s*`", text, re.MULTILINE | re.I) else "\\"
    code = _joined(blanked(_HEREDOC, blanked(_HASH_LINE, text)), escape)
    stages = {"scratch"}
    for line in _LINE.finditer(code):
        keyword = "".join(line[0].split()[:1]).upper()
        if keyword == "ARG":
            yield from _variable_uses(line[0], line.start(), code)
        source = _FROM.match(line[0])
        flags = _FROM_FLAG.finditer(line[0]) if keyword in ("COPY", "RUN", "ONBUILD") else ()
        for named in [source] if source else flags:
            if named[1].lower() not in stages and not named[1].isdigit():
                yield from find_words(named[1], line.start() + named.start(1), certain=True)
        if source and source[2]:
            stages.add(source[2].lower())


def unit_uses(text: str) -> Iterator[Use]:
    code = _joined(blanked(_UNIT_COMMENT, text), "\\")
    for line in _LINE.finditer(code):
        key, _, value = line[0].partition("=")
        start, key = line.start() + len(key) + 1, key.strip()
        if key == "Image":
            if not value.strip().endswith(_QUADLET_UNITS):
                yield from find_words(value, start, certain=True)
        elif key == "Environment":
            yield from _variable_uses(value, start, code)
        elif key not in ("Description", "Documentation", "ImageTag", "Label", "Annotation"):
            yield from find_words(value, start, certain=False, untagged=key.startswith("Exec"))


def env_uses(text: str) -> Iterator[Use]:
    code = without_comments(text)
    return _variable_uses(code, 0, code)


def script_uses(text: str) -> Iterator[Use]:
    return find_loose_words(blanked(_SLASH_COMMENT, without_comments(text)), 0)


def _joined(text: str, escape: str) -> str:
    """Continued lines become one, at unchanged offsets."""
    return re.sub(rf"{re.escape(escape)}[ \t]*\r?\n\s*", lambda match: " " * len(match[0]), text)


def _variable_uses(text: str, offset: int, whole_file: str) -> Iterator[Use]:
    yield from find_words(blanked(_ASSIGNMENT, text), offset, certain=False)
    for assignment in _ASSIGNMENT.finditer(text):
        variable = assignment[1]
        certain = variable.upper().endswith("IMAGE")
        start = offset + assignment.start(2)
        for use in find_words(assignment[2], start, certain=certain, untagged=True):
            if use.tag is None and use.digest is None:
                if "/" not in use.name:
                    continue
                if not certain or _gets_a_tag_elsewhere(variable, whole_file):
                    reason = f"{variable} holds only the name, and the tag is added elsewhere"
                    use = replace(use, rewrite=refusal(reason))
            yield use


def _gets_a_tag_elsewhere(variable: str, text: str) -> bool:
    if re.search(rf"\$\{{?{re.escape(variable)}\}}?[:@]", text):
        return True
    return any(may_hold_tag_of(other[1], variable) for other in _ASSIGNMENT.finditer(text))
