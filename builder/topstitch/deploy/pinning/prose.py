"""Tell the comments and prose in a script or other text from what it runs."""

import re

from topstitch.deploy.pinning.uses import blanked
from topstitch.deploy.pinning.words import without_comments

# The start of a line that continues no command.
_NEW_LINE = r"(?<!\\\n)(?<!\\\r\n)^"
_OTHER_COMMENTS = re.compile(
    # Not a path such as //host/share, nor a shell's `;;`.
    r"^[ \t]*//.*|(?<!\S)//(?![\w.$-]+/).*|^[ \t]*/\*(?s:.*?)\*/|<!--(?s:.*?)-->"
    rf"|{_NEW_LINE}[ \t]*(?:;(?!;)|(?i:rem) ).*",
    re.MULTILINE,
)
_DOCSTRING = re.compile(r"""(?:\A|(?<!["']):[ \t]*\r?\n)\s*+r?(\"{3}|'{3})(?s:.*?)\1""")
_USAGE_TEXT = re.compile(
    r"""^[ \t]*cat +(?:>&2 +)?<<-? ?(["']?)(\w+)\1(?: +>&2)?[ \t]*\r?\n"""
    r"\s*+(?i:usage)\b(?:.*+\n){1,300}?\s*\2\r?$",
    re.MULTILINE,
)
# A line that only prints several words. A single word may be a function's result.
_MESSAGE = re.compile(
    r"^[ \t]*@?(?:echo(?: +-\w+)?|printf?|die|fail|log\w*\.\w+|(?:log_)?(?:warn|info|error)|log)"
    r"""[ (]++f?+(?!["']? *(?:image:|FROM ))"""
    r"""(?:"[^"\n ]* [^"\n]*+"|'[^'\n ]* [^'\n]*+'|[^\s"'|>;&]+ [^\n"'|>;&]++)"""
    r"\)?(?: *1?>&2)?[ \t]*\r?$",
    re.MULTILINE,
)
# Topstitch's own commands take the base and the image as arguments, and deploy neither.
_OWN_COMMAND = re.compile(r"(?<![\w.-])topstitch +[a-z]+ (?:[^\n;&|\\]|\\\r?\n?)*+")
_QUOTE_OR_PLAIN_LINE = re.compile(
    rf"""(?<!\w)(?:"[^"\n]*+"|'[^'\n]*+')|{_NEW_LINE}[^"=\n]++$""", re.MULTILINE
)
# Words of English that are no keywords of a programming language.
_ENGLISH = frozenset(
    ("a", "an", "the", "was", "were", "are", "we", "our", "of", "on", "to", "that", "it", "by")
)
_COMMAND = re.compile(
    r"\b(?:docker|podman|nerdctl|kubectl|helm|srun|sbatch|enroot|apptainer|singularity) "
    r"+(?:-|run|create|service|pull|exec|set|install|upgrade|import)"
)


def is_sentence(text: str) -> bool:
    """Whether text reads as English, and holds no command that starts a container."""
    words = _ENGLISH.intersection(text.strip("\"'").lower().split())
    return ("the" in words or len(words) > 1) and not _COMMAND.search(text)


def without_prose(text: str) -> str:
    """Blank comments, docstrings, help texts, printed messages and sentences, keeping offsets."""
    code = blanked(_OTHER_COMMENTS, without_comments(text))
    for pattern in (_DOCSTRING, _USAGE_TEXT, _OWN_COMMAND):
        code = blanked(pattern, code)
    code = _MESSAGE.sub(lambda line: line[0] if "$(" in line[0] else " " * len(line[0]), code)
    return _QUOTE_OR_PLAIN_LINE.sub(
        lambda found: " " * len(found[0]) if is_sentence(found[0]) else found[0], code
    )
