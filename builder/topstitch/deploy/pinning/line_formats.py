"""References in Dockerfiles, systemd and Quadlet units, `.env` files and scripts."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.uses import ImageUse, TagKeys, blanked, refusal
from topstitch.deploy.pinning.words import find_loose_words, find_words, without_comments

_HASH_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_UNIT_COMMENT = re.compile(r"^[ \t]*[#;].*", re.MULTILINE)
_HEREDOC = re.compile(
    r"""(?<!<)<<-?(["']?)([A-Za-z_]\w*)\1.*\n(?:.*+\n){0,1000}?\t*\2\r?$""", re.MULTILINE
)
_ASSIGNMENT = re.compile(r"""(?<![\w.])([\w.]++)[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'|\S*)""")
_LINE = re.compile(r"[^\r\n]+")
_FROM = re.compile(r"\s*FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
_FROM_FLAG = re.compile(r"(?:--from=|--mount=(?:\S*,)?from=)([^\s,]+)")
_QUADLET_UNITS = (".image", ".build")


def dockerfile_uses(text: str) -> Iterator[ImageUse]:
    """Yield the references in a Dockerfile's `FROM` and `ARG` lines and its `from=` flags."""
    escape = "`" if re.search(r"^#\s*escape\s*=\s*`", text, re.MULTILINE | re.I) else "\\"
    code = _joined(blanked(_HEREDOC, blanked(_HASH_LINE, text)), escape)
    stages, gets_a_tag = {"scratch"}, _gets_a_tag_elsewhere(code)
    for line in _LINE.finditer(code):
        keyword = "".join(line[0].split()[:1]).upper()
        if keyword == "ARG":
            yield from _variable_uses(line[0], line.start(), gets_a_tag)
        source = _FROM.match(line[0])
        flags = _FROM_FLAG.finditer(line[0]) if keyword in ("COPY", "RUN", "ONBUILD") else ()
        for named in [source] if source else flags:
            if named[1].lower() not in stages and not named[1].isdigit():
                yield from find_words(named[1], line.start() + named.start(1), certain=True)
        if source and source[2]:
            stages.add(source[2].lower())


def unit_uses(text: str) -> Iterator[ImageUse]:
    """Yield the image references in a systemd or Quadlet unit."""
    code = _joined(blanked(_UNIT_COMMENT, text), "\\")
    gets_a_tag = _gets_a_tag_elsewhere(code)
    for line in _LINE.finditer(code):
        key, _, value = line[0].partition("=")
        start, key = line.start() + len(key) + 1, key.strip()
        if key == "Image":
            if not value.strip().endswith(_QUADLET_UNITS):
                yield from find_words(value, start, certain=True)
        elif key == "Environment":
            yield from _variable_uses(value, start, gets_a_tag)
        elif key not in ("Description", "Documentation", "ImageTag", "Label", "Annotation"):
            yield from find_words(value, start, certain=False, untagged=key.startswith("Exec"))


def env_uses(text: str) -> Iterator[ImageUse]:
    """Find the image references in a `.env` file."""
    code = without_comments(text)
    return _variable_uses(code, 0, _gets_a_tag_elsewhere(code))


def script_uses(text: str) -> Iterator[ImageUse]:
    """Find the image references in a script, outside its comments and messages."""
    return find_loose_words(without_prose(text), 0)


def list_uses(text: str) -> Iterator[ImageUse]:
    """Yield the references in a text file that have a line to themselves. The rest is prose."""
    for line in re.finditer(r"^(?:\w+=)?\S+(?=[ \t\r]*$)", without_comments(text), re.MULTILINE):
        yield from find_words(line[0], line.start(), certain=False)


def _joined(text: str, escape: str) -> str:
    """Join continued lines with spaces, keeping all offsets."""
    return re.sub(rf"{re.escape(escape)}[ \t]*\r?\n\s*", lambda match: " " * len(match[0]), text)


def _variable_uses(text: str, offset: int, gets_a_tag: Callable[[str], bool]) -> Iterator[ImageUse]:
    """Yield the references in text with `NAME=value` assignments.

    A name without a tag refuses rewriting if its tag may be added elsewhere.
    """
    yield from find_words(blanked(_ASSIGNMENT, text), offset, certain=False)
    for assignment in _ASSIGNMENT.finditer(text):
        variable = assignment[1]
        certain = variable.upper().endswith("IMAGE")
        start = offset + assignment.start(2)
        for use in find_words(assignment[2], start, certain=certain, untagged=True):
            if use.tag is None and use.digest is None:
                if "/" not in use.name:
                    continue
                if not certain or gets_a_tag(variable):
                    reason = f"{variable} holds only the name, and the tag is added elsewhere"
                    use = replace(use, rewrite=refusal(reason))
            yield use


def _gets_a_tag_elsewhere(text: str) -> Callable[[str], bool]:
    """Return a function that tells whether the text may add a tag to a variable's value."""
    followed = set(re.findall(r"\$\{?([\w.]+)\}?[:@]", text))
    tag_keys = TagKeys(assignment[1] for assignment in _ASSIGNMENT.finditer(text))
    return lambda variable: variable in followed or tag_keys.of(variable) is not None
